"""How the CPU kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from ...raw_kernels import _table

# No fastmath: it would contract and reorder, and the bits would depend on what was fused.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def _sources_digest() -> str:
    paths = [*sorted(Path(__file__).parent.glob("*.py")), Path(_table.__file__)]
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in paths)):08x}"


_DIGEST = _sources_digest()


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is called for every pixel, so that a call would keep the loop from vectorising."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is compiled on first use and cached on disk."""
    return _cached(
        lambda cache: numba.njit(function, nogil=True, cache=cache, no_cfunc_wrapper=True, **_OPTIONS), function
    )


def routine(function: Callable[..., int]) -> Any:
    """Compile a function of integers that kernels will call by its `.address`."""
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    return _cached(lambda cache: numba.cfunc(signature, cache=cache, **_OPTIONS)(function), function)


def _cached(build: Callable[[bool], Any], function: Callable[..., Any]) -> Any:
    # Numba names the cache after the function and checks only that function's file, missing edits to its helpers.
    function.__qualname__ = f"{function.__name__}_{_DIGEST}"
    try:
        return build(True)
    except (RuntimeError, OSError):  # Neither the package's folder nor the user's cache folder is writable.
        return build(False)
