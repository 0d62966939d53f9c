"""How host code is compiled and cached."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

# No fastmath: it would contract and reorder, and the bits would depend on what was fused.
OPTIONS = {"error_model": "numpy", "_nrt": False}


@cache
def _sources_digest(folder: Path) -> str:
    """Of the folder's files and all that they draw on."""
    package = Path(__file__).parents[1]
    folders = {folder, *(package / name for name in ("_native", "_plan", "raw_kernels"))}
    paths = sorted({package / "_random.py", *(path for each in folders for path in each.glob("*.py"))})
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in paths)):08x}"


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is called for every pixel, so that a call would keep the loop from vectorising."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)


def slicer(function: Callable[..., Any]) -> Any:
    """A helper that returns part of an array, which Numba allows here only once it has pasted the helper in."""
    return numba.njit(function, inline="always", **OPTIONS)


def kernel(function: Callable[..., Any], brief: bool = False) -> Any:
    """A function that Python calls. It is compiled on first use and cached on disk.

    One that is `brief` keeps the GIL, since getting that back from another thread would take longer than it runs.
    """
    return _cached(
        lambda cache: numba.njit(function, nogil=not brief, cache=cache, no_cfunc_wrapper=True, **OPTIONS), function
    )


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that they vectorise. It is not for pixels."""
    options = {**OPTIONS, "fastmath": {"reassoc", "contract"}}
    return _cached(
        lambda cache: numba.njit(function, nogil=True, cache=cache, no_cfunc_wrapper=True, **options), function
    )


def routine(function: Callable[..., int]) -> Any:
    """Compile a function of integers that kernels will call by its `.address`."""
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    return _cached(lambda cache: numba.cfunc(signature, cache=cache, **OPTIONS)(function), function)


def _cached(build: Callable[[bool], Any], function: Callable[..., Any]) -> Any:
    # Numba names the cache after the function and checks only that function's file, missing edits to its helpers.
    function.__qualname__ = f"{function.__name__}_{_sources_digest(Path(function.__code__.co_filename).parent)}"
    try:
        return build(True)
    except (RuntimeError, OSError):  # Neither the package's folder nor the user's cache folder is writable.
        return build(False)
