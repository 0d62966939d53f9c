"""A scan's bits, a piece at a time, without the stuffed zeros that follow each 0xFF.

Restart markers divide a scan into segments. The buffer holds a piece of one segment. A position in it is the address
of a bit: eight times its byte's address, plus the bits that come before it in that byte.
"""

from typing import Any

import numpy as np

from ..._native._intrinsics import byte_at, pointer, trailing_zeros
from ..._native._jit import helper
from ..._native._libc import memmove
from ..._native._vectors import Vector, vector_code

_PIECE, _STRIDE = 16384, 32
# Ten blocks of 64 symbols of 31 bits, and the word that a reader looks ahead. No MCU takes more, whatever it holds,
# so the position needs checking only between MCUs.
_MOST_MCU_BYTES = 10 * 64 * 31 // 8 + 8
_FIRST_RESTART, _NOT_A_MARKER = 0xD0, 0x100

SCAN = np.dtype(
    [
        ("next", np.int64),  # the address of the first byte of the file that has not been copied
        ("end", np.int64),  # of the file
        ("marker", np.int64),  # what ended the segment, or 0 if its end has not been reached
        ("start", np.int64),  # of the buffer
        ("filled", np.int64),  # the end of the bytes in it
        ("limit", np.int64),  # the last position that is in order after an MCU
    ]
)
BUFFER_BYTES = _PIECE + _STRIDE + _MOST_MCU_BYTES


@vector_code
def _copy_and_find_escapes(source: Vector, target: Vector) -> Vector:
    data = source.load(8, _STRIDE)
    data.store(target)
    return data.lanes_where("==", 0xFF)


@helper
def _fill(scan: Any, target: int) -> None:
    """Copy more of the segment to `target` on, until it ends or the buffer is full."""
    source, end, full, marker = scan.next, scan.end, scan.start + _PIECE, 0
    while target < full and not marker:
        if source + _STRIDE < end:
            escapes = _copy_and_find_escapes(source, target)
            if not escapes:
                source, target = source + _STRIDE, target + _STRIDE
                continue
            source, target = source + trailing_zeros(escapes), target + trailing_zeros(escapes)
        elif source + 1 >= end:
            marker = _NOT_A_MARKER
            break
        pointer(target, np.uint8)[0] = byte_at(source)
        if byte_at(source) != 0xFF:
            source, target = source + 1, target + 1
        elif byte_at(source + 1) == 0:
            source, target = source + 2, target + 1
        else:
            while source + 2 < end and byte_at(source + 1) == 0xFF:  # Fill bytes may come before a marker.
                source += 1
            # libjpeg's two readers disagree on fill bytes before a stuffed zero.
            source, marker = source + 2, byte_at(source + 1) or _NOT_A_MARKER
    scan.next, scan.marker, scan.filled = source, marker, target
    scan.limit = 8 * (target if marker else target - _MOST_MCU_BYTES)


@helper
def start_scan(scan: Any, first: int, end: int, buffer: int) -> int:
    """Returns the position of the first segment."""
    scan.next, scan.end, scan.start = first, end, buffer
    _fill(scan, buffer)
    return 8 * buffer


@helper
def refill(scan: Any, position: int) -> int:
    """For a position past `scan.limit`. Returns where that bit is now, or 0 if the segment ended before it."""
    if scan.marker:
        return 0
    kept = scan.filled - (position >> 3)
    _fill(scan, memmove(scan.start, position >> 3, kept) + kept)
    return 8 * scan.start + (position & 7)


@helper
def next_segment(scan: Any, finished: int) -> int:
    """Pass over the rest of segment number `finished`. Returns the next one's position, or 0 if that is not there."""
    while not scan.marker:
        _fill(scan, scan.start)
    if scan.marker != _FIRST_RESTART + finished % 8:
        return 0
    _fill(scan, scan.start)
    return 8 * scan.start
