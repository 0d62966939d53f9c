"""A GPU that does nothing, so that timing the real GPU path gives all of our own work and none of CUDA's."""

import contextlib
import ctypes
import functools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from gpuvision._backends.cuda import _first_run
from gpuvision._decode import _first_use, _nvimgcodec
from gpuvision.interop._gpu import Driver, Gpu


class _Nothing:
    """Any CuPy object or function, doing nothing."""

    ptr, id, done = 256, 0, True

    def __getattr__(self, name: str) -> Any:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    __enter__ = __call__

    def __exit__(self, *error: object) -> None:
        pass


class _Pointer:
    ptr = 256

    def __init__(self, *_: object) -> None:
        pass

    def __add__(self, offset: int) -> "_Pointer":
        return self

    copy_from_host_async = memset_async = __init__


class _Array:
    """It has what a launch checks, and no memory."""

    data, device = _Pointer(), SimpleNamespace(id=0)
    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, shape: tuple[int, ...], dtype: Any, *_: object) -> None:
        self.shape, self.dtype, self.size = shape, np.dtype(dtype), math.prod(shape)
        self.nbytes, self.strides = self.size * self.dtype.itemsize, (0,) * len(shape)

    def __getitem__(self, rows: slice) -> "_Array":
        return _Array((len(range(self.size)[rows]),), self.dtype)

    def view(self, dtype: Any) -> "_Array":
        return _Array((self.nbytes // np.dtype(dtype).itemsize,), dtype)

    def get(self, stream: object, out: np.ndarray, blocking: bool) -> None:
        out[:] = 0


_spare: defaultdict[int, list[Any]] = defaultdict(list)


@functools.cache
def _pinned_type(size: int) -> Any:
    """Like CuPy's pool, it takes back what is dropped."""

    class Lent(ctypes.c_char * size):  # type: ignore[misc]
        def __del__(self) -> None:
            _spare[size].append(self.block)

    return Lent


def _pinned(size: int) -> Any:
    size = 1 << (size - 1).bit_length()
    block = _spare[size].pop() if _spare[size] else bytearray(size)
    lent = _pinned_type(size).from_buffer(block)
    lent.block = block
    return lent


@contextlib.contextmanager
def _as_module(name: str, module: Any) -> Iterator[None]:
    """`mock.patch.dict` would also forget the modules that are imported meanwhile, and Numba's cannot load twice."""
    before, sys.modules[name] = sys.modules.get(name), module
    try:
        yield
    finally:
        del sys.modules[name]
        if before is not None:
            sys.modules[name] = before


@contextlib.contextmanager
def idle_gpu() -> Iterator[list[str]]:
    """Yields the names of the kernels as they are launched."""
    launched: list[str] = []
    cupy, codec, pixels = _Nothing(), _nvimgcodec.library(), np.empty((8, 8, 3), np.uint8)
    vars(cupy).update(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        MemoryPointer=_Pointer,
        MemoryPool=lambda: SimpleNamespace(malloc=_Pointer, free_all_blocks=lambda: None),
        PinnedMemoryPool=lambda: SimpleNamespace(malloc=_pinned, free_all_blocks=lambda: None),
        memGetInfo=lambda: (1 << 40, 1 << 40),
        ctxGetCurrent=lambda: 1,
        is_capturing=lambda: False,
        empty=_Array,
        ndarray=_Array,
        get_function=lambda name: lambda *_: launched.append(name),
    )
    # The library's own wrapping is timed on host memory, since it asks CUDA about a device address.
    idle_codec = SimpleNamespace(**vars(codec))
    idle_codec.as_images = lambda slots, cuda_stream: codec.as_images([pixels] * len(slots))
    idle_codec.Decoder = lambda **_: SimpleNamespace(decode=lambda streams, images, **_: images)
    with (
        mock.patch.multiple(Driver, cupy=cupy, problem=None, library=lambda: cupy),
        mock.patch.object(Gpu, "instances", {}),
        _as_module("cupy", cupy),
        mock.patch.multiple(_nvimgcodec, library=lambda: idle_codec, _can_load_nvjpeg=lambda *_: True),
        mock.patch.object(_nvimgcodec, "nvjpeg_version", lambda: _nvimgcodec.OLDEST_NVJPEG),
        mock.patch.object(_first_use, "compare_with_pillow", lambda *_: None),  # There are no pixels to compare.
        mock.patch.object(_first_run, "compare_with_pillow", lambda *_: None),
        mock.patch.dict(_nvimgcodec.idle_decoders, clear=True),
    ):
        yield launched
