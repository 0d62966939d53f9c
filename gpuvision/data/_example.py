"""Reading the protocol buffer `tf.train.Example`, without TensorFlow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for k, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * k
        if byte < 128:
            return value & 2**64 - 1, at + k + 1
    raise ValueError("a number does not end")


def _fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each one's number, its type on the wire and its bytes."""
    at = 0
    while at < len(data):
        tag, start = _varint(data, at)
        wire = tag & 7
        if wire == _SIZED:
            size, start = _varint(data, start)
        elif wire == _VARINT:
            size = _varint(data, start)[1] - start
        elif (size := _FIXED_SIZES.get(wire, -1)) < 0:
            raise ValueError(f"a field has the unknown type {wire}")
        if (at := start + size) > len(data):
            raise ValueError("a field runs past the end")
        yield tag >> 3, wire, data[start:at]


def _parts(data: memoryview, number: int) -> Iterator[memoryview]:
    return (part for own, wire, part in _fields(data) if own == number and wire == _SIZED)


def _values(feature: memoryview) -> Any:
    found: Any = []
    for kind, wire, values in _fields(feature):
        if wire != _SIZED:
            continue
        if kind == _BYTES:
            found = [bytes(part) for part in _parts(values, 1)]
        elif kind in (_FLOATS, _INTEGERS):  # Packed or not, their bytes follow each other.
            packed = memoryview(b"".join(part for number, _, part in _fields(values) if number == 1))
            found = np.frombuffer(packed, "<f4").astype(np.float32) if kind == _FLOATS else _integers(packed)
    return found


def _integers(packed: memoryview) -> np.ndarray:
    values, at = [], 0
    while at < len(packed):
        value, at = _varint(packed, at)
        values.append(value)
    return np.array(values, np.uint64).view(np.int64)


def parse_example(data: bytes | memoryview) -> dict[str, Any]:
    """Each feature, as a list of bytes or an array of float32 or int64. Raises ValueError if it is not one."""
    features = {}
    for block in _parts(memoryview(data), 1):
        for entry in _parts(block, 1):
            parts = {number: part for number, wire, part in _fields(entry) if wire == _SIZED}
            features[str(parts.get(1, b""), "utf-8")] = _values(parts.get(2, memoryview(b"")))
    return features
