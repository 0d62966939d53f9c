"""Host buffers that every framework can share."""

import contextlib
import ctypes
import math
from typing import Any

import numpy as np

from ._dtypes import SUPPORTED, as_dtype

# JAX copies what is less aligned than this, and TensorFlow aborts the process on it.
ALIGNMENT = 64

# The C library gives large blocks straight back to the system, which must zero them again before the next batch can
# be written. That costs about as much as resizing, so such blocks are kept for later results of about their sizes.
LARGE_BYTES = 1 << 20
_MOST_KEPT_BYTES = 1 << 29
_spare: dict[int, list[np.ndarray]] = {}  # by size

BYTES_HEADER = bytes.__basicsize__ - 1  # before the content of a bytes object

_addressof, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


class _Loan:
    """The base of a large result. Its block becomes spare only when no array of any framework uses it any more."""

    def __init__(self, block: np.ndarray) -> None:
        self.block, self.spare, self.most_bytes = block, _spare, _MOST_KEPT_BYTES
        self.__array_interface__: dict[str, Any] = block.__array_interface__

    def __del__(self) -> None:
        kept = 0
        for size, blocks in self.spare.copy().items():
            kept += size * len(blocks)
        if self.block.size + kept > self.most_bytes:
            self.spare.clear()
        self.spare.setdefault(self.block.size, []).append(self.block)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, int]:
    """A contiguous array, and its address."""
    size = math.prod(shape) * dtype.itemsize + ALIGNMENT
    raw = _large_block(size) if LARGE_BYTES <= size <= _MOST_KEPT_BYTES else np.empty(size, np.uint8)
    address = address_of(raw)
    offset = -address % ALIGNMENT
    return np.ndarray(shape, dtype, raw, offset), address + offset


def _large_block(size: int) -> np.ndarray:
    size += -size % (1 << size.bit_length() - 3)  # Four sizes for each doubling. Pages that stay unused cost nothing.
    try:
        block = _spare[size].pop()
    except LookupError:
        _give_back(size)
        block = np.empty(size, np.uint8)
    return np.asarray(_Loan(block))


def _give_back(count: int) -> None:
    """Free this many spare bytes for a new block, so that keeping blocks does not raise the peak of memory."""
    for size, blocks in _spare.copy().items():
        with contextlib.suppress(IndexError):
            while count > 0:
                count -= blocks.pop().size
        if not blocks:
            _spare.pop(size, None)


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
