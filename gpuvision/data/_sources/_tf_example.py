"""Reading the protocol buffer `tf.train.Example`, without TensorFlow. The walk is compiled, and trusts nothing."""

from typing import Any

import numpy as np

from ..._native import byte_at, helper, kernel
from ...interop._host_memory import address_of_bytes

# The walk lists each feature, and after it its values, as rows of three numbers. A feature's row is its kind and the
# addresses where its name starts and ends. A value's row is PART and such addresses, or INTEGER and the number.
EMPTY, BYTES, FLOATS, INTEGERS, PART, INTEGER = range(6)

_VARINT, _FIXED_8, _SIZED, _FIXED_4 = 0, 1, 2, 5
_ENDLESS, _UNKNOWN, _PAST_THE_END, _ODD_FLOATS = -1, -2, -3, -4
_PROBLEMS = {
    _ENDLESS: "a number does not end",
    _UNKNOWN: "a field has an unknown type",
    _PAST_THE_END: "a field runs past the end",
    _ODD_FLOATS: "a list of floats has a part of one",
}


@helper
def _varint(at: int, end: int) -> tuple[int, int]:
    """A protobuf varint's value, and the address after it. A negative address is a key of `_PROBLEMS`."""
    value = 0
    for k in range(min(end - at, 10)):
        value |= (byte_at(at + k) & 127) << 7 * k
        if byte_at(at + k) < 128:
            return value, at + k + 1
    return 0, _ENDLESS


@helper
def _field(at: int, end: int) -> tuple[int, int, int]:
    """A protobuf field's tag, and the start and end of its content. A negative end is a key of `_PROBLEMS`."""
    tag, start = _varint(at, end)
    if start < 0:
        return 0, 0, start
    wire = tag & 7
    if wire == _VARINT:
        return tag, start, _varint(start, end)[1]
    size = 8 if wire == _FIXED_8 else 4
    if wire == _SIZED:
        size, start = _varint(start, end)
    elif wire != _FIXED_8 and wire != _FIXED_4:
        start = _UNKNOWN
    return tag, start, start if start < 0 else start + size if 0 <= size <= end - start else _PAST_THE_END


@helper
def _last_sized(at: int, end: int, lowest: int, highest: int) -> tuple[int, int, int]:
    """The number, start and end of the last length-prefixed field in this range of numbers, or a negative problem."""
    found = 0, at, at
    while at < end:
        tag, start, at = _field(at, end)
        if at < 0:
            return at, 0, 0
        if tag & 7 == _SIZED and lowest <= tag >> 3 <= highest:
            found = tag >> 3, start, at
    return found


@helper
def _add_row(rows: Any, count: int, kind: int, first: int, second: int) -> int:
    if count < len(rows):
        rows[count, 0], rows[count, 1], rows[count, 2] = kind, first, second
    return count + 1


@helper
def _list_feature(entry: int, entry_end: int, rows: Any, count: int) -> int:
    problem, name, name_end = _last_sized(entry, entry_end, 1, 1)
    if problem < 0:
        return problem
    _, feature, feature_end = _last_sized(entry, entry_end, 2, 2)
    kind, at, end = _last_sized(feature, feature_end, BYTES, INTEGERS)
    if kind < 0:
        return kind
    count = _add_row(rows, count, kind, name, name_end)
    while at < end:
        tag, start, at = _field(at, end)
        if at < 0:
            return at
        if tag >> 3 != 1 or (kind == BYTES and tag & 7 != _SIZED):
            continue
        if kind == FLOATS and (at - start) % 4:
            return _ODD_FLOATS
        if kind != INTEGERS:
            count = _add_row(rows, count, PART, start, at)
        while kind == INTEGERS and start < at:  # Packed or not, they are varints.
            value, start = _varint(start, at)
            if start < 0:
                return start
            count = _add_row(rows, count, INTEGER, value, 0)
    return count


@helper
def list_features(at: int, end: int, rows: Any) -> int:
    """Fill `rows`, as far as they go. Returns how many it takes, or a negative problem."""
    count: Any = np.int64(0)
    while 0 <= at < end:
        tag, entry, at = _field(at, end)
        while tag == 1 << 3 | _SIZED and entry < at:
            entry_tag, start, entry = _field(entry, at)
            if entry < 0:
                return entry
            count = _list_feature(start, entry, rows, count) if entry_tag == 1 << 3 | _SIZED else count
            if count < 0:
                return count
    return at if at < 0 else count


@kernel
def _list_one(at: int, end: int, rows: Any) -> int:
    return list_features(at, end, rows)


def parse_example(data: bytes, size: int | None = None) -> dict[str, Any]:
    """Each feature, as a list of bytes or an array of float32 or int64. Raises ValueError if it is not one.

    With `size`, it takes only that many of the bytes.
    """
    base, rows = address_of_bytes(data), np.empty((256, 3), np.int64)
    while (count := _list_one(base, base + len(memoryview(data)[:size]), rows)) > len(rows):
        rows = np.empty((count, 3), np.int64)
    if count < 0:
        raise ValueError(_PROBLEMS[count])
    features: dict[str, Any] = {}
    starts = (rows[:count, 0] < PART).nonzero()[0].tolist()
    for start, end in zip(starts, [*starts[1:], count], strict=False):
        kind = rows[start, 0]
        spans = (rows[start : start + 1 if kind == INTEGERS else end, 1:] - base).tolist()
        name, *parts = (data[low:high] for low, high in spans)
        if kind == FLOATS:
            features[name.decode()] = np.frombuffer(b"".join(parts), "<f4").astype(np.float32)
        else:
            features[name.decode()] = rows[start + 1 : end, 1].copy() if kind == INTEGERS else parts
    return features
