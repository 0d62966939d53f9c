"""Host buffers that every framework can share."""

import ctypes
import math
from collections import deque
from typing import Any

import numpy as np

from ._dtypes import SUPPORTED, as_dtype

# JAX copies what is less aligned than this, and TensorFlow aborts the process on it.
ALIGNMENT = 64

# The C library gives large blocks straight back to the system, which must zero them again before the next batch can
# be written. That costs about as much as resizing, so the last few such blocks are kept for results of their sizes.
LARGE_BYTES = 1 << 22
_MOST_KEPT_BYTES = 1 << 29
_spare: deque[np.ndarray] = deque(maxlen=16)  # A batch has a block for each view of its samples.

BYTES_HEADER = bytes.__basicsize__ - 1  # before the content of a bytes object

_addressof, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


class _Loan:
    """The base of a large result. Its block becomes spare only when no array of any framework uses it any more."""

    def __init__(self, block: np.ndarray) -> None:
        self.block, self.spare, self.most_bytes = block, _spare, _MOST_KEPT_BYTES
        self.__array_interface__: dict[str, Any] = block.__array_interface__

    def __del__(self) -> None:
        if self.block.size + sum(block.size for block in self.spare.copy()) > self.most_bytes:
            self.spare.clear()
        self.spare.append(self.block)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, int]:
    """A contiguous array, and its address."""
    size = math.prod(shape) * dtype.itemsize + ALIGNMENT
    raw = _large_block(size) if LARGE_BYTES <= size <= _MOST_KEPT_BYTES else np.empty(size, np.uint8)
    address = address_of(raw)
    offset = -address % ALIGNMENT
    return np.ndarray(shape, dtype, raw, offset), address + offset


def _large_block(size: int) -> np.ndarray:
    """If no spare block has this size, the sizes have changed, and the spare ones are given back."""
    others = []
    try:
        while (block := _spare.pop()).size != size:
            others.append(block)
        _spare.extend(others)
    except IndexError:
        others.clear()
        block = np.empty(size, np.uint8)
    return np.asarray(_Loan(block))


def drop_spare() -> None:
    _spare.clear()


def address_of(array: np.ndarray) -> int:
    try:
        return _addressof(_first_byte(array))  # type: ignore[arg-type]  # Several times faster, where it applies.
    except (TypeError, ValueError, BufferError):
        return array.ctypes.data


def address_of_bytes(data: bytes) -> int:
    return id(data) + BYTES_HEADER


def packed_on_host(array: np.ndarray) -> np.ndarray:
    """`array` if it is contiguous, aligned and exportable, or else such a copy of it."""
    dtype = array.dtype if array.dtype in SUPPORTED else as_dtype(array.dtype)
    if array.flags.carray and dtype == array.dtype and address_of(array) % ALIGNMENT == 0:
        return array
    copy, _ = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy
