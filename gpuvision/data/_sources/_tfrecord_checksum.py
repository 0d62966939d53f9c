"""TFRecord's checksum: a masked CRC-32C, eight bytes at a time."""

import numpy as np

from ..._native import byte_at, helper, kernel, wide_at
from ...interop._host_memory import address_of_bytes


def _tables() -> np.ndarray:
    tables = np.empty((8, 256), np.int64)
    row = np.arange(256)
    for table in tables:
        for _ in range(8):
            row = row >> 1 ^ (row & 1) * 0x82F63B78
        table[:] = row
    return tables


_TABLES = _tables()


@helper
def checksum_at(start: int, end: int) -> int:
    crc, whole = 0xFFFFFFFF, end - (end - start) % 8
    for at in range(start, whole, 8):
        word, crc = wide_at(at) ^ crc, 0
        for k in range(8):
            crc ^= _TABLES[7 - k, word >> 8 * k & 255]
    for at in range(whole, end):
        crc = crc >> 8 ^ _TABLES[0, (crc ^ byte_at(at)) & 255]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def _checksum(start: int, end: int) -> int:
    return checksum_at(start, end)


def checksum(data: bytes, length: int) -> int:
    """The checksum of the first `length` bytes."""
    return int(_checksum(address_of_bytes(data), address_of_bytes(data) + min(length, len(data))))
