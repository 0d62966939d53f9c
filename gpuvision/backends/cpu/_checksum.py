"""CRC-32C, eight bytes at a time."""

from typing import Any

import numpy as np

from ._intrinsics import address_of, wide_at
from ._jit import kernel


def _tables() -> np.ndarray:
    tables = np.empty((8, 256), np.int64)
    row = np.arange(256)
    for table in tables:
        for _ in range(8):
            row = row >> 1 ^ (row & 1) * 0x82F63B78
        table[:] = row
    return tables


_TABLES = _tables()


@kernel
def _crc(data: Any, start: int, end: int, tables: Any) -> int:
    crc, whole = 0xFFFFFFFF, end - (end - start) % 8
    for at in range(start, whole, 8):
        word, crc = wide_at(address_of(data) + at) ^ crc, 0
        for k in range(8):
            crc ^= tables[7 - k, word >> 8 * k & 255]
    for at in range(whole, end):
        crc = crc >> 8 ^ tables[0, (crc ^ data[at]) & 255]
    return crc ^ 0xFFFFFFFF


def crc32c(data: bytes, length: int) -> int:
    """Of the first `length` bytes."""
    return int(_crc(data, 0, min(length, len(data)), _TABLES))
