"""How host code is compiled and cached."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

# No fastmath: it would contract and reorder, and the bits would depend on what was fused.
OPTIONS = {"error_model": "numpy", "_nrt": False}


@cache
def _sources_digest(folder: Path) -> str:
    """Of the folder's files and all that they draw on."""
    package = Path(__file__).parents[1]
    folders = {folder, *(package / name for name in ("_native", "_plan", "raw_kernels"))}
    if folder.parent == package / "_decode":  # A decoder's own folder draws on the header table.
        folders.add(folder.parent)
    paths = sorted({package / "_base/_random.py", *(path for each in folders for path in each.glob("*.py"))})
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
    return _cached(numba.njit(function, nogil=not brief, no_cfunc_wrapper=True, **OPTIONS), function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that they vectorise. It is not for pixels."""
    options = {**OPTIONS, "fastmath": {"reassoc", "contract"}}
    return _cached(numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options), function)


def routine(function: Callable[..., int]) -> Any:
    """Compile a function of integers that kernels will call by its `.address`."""
    signature = (numba.int64,) * function.__code__.co_argcount, numba.int64
    compiled = _cached(CFunc(function, signature, {}, dict(OPTIONS)), function)
    compiled.compile()
    return compiled


class _Cache(FunctionCache):
    """A killed job or a full disk may leave its files cut short or unwritable. That only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    # Numba names the cache after the function and checks only that function's file, missing edits to its helpers.
    function.__qualname__ = f"{function.__name__}_{_sources_digest(Path(function.__code__.co_filename).parent)}"
    with contextlib.suppress(RuntimeError, OSError):  # Neither the package's folder nor the user's is writable.
        compiled._cache = _Cache(function)
    return compiled
