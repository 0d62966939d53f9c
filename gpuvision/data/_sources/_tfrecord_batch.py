"""Finding the image and the label in each of a batch's TFRecords, in compiled code."""

from typing import Any

import numpy as np

from ..._native import byte_at, helper, kernel, pair_at
from ._tf_example import BYTES, INTEGERS, PART, list_features
from ._tfrecord_checksum import checksum_at

# What a record turns out to be. UNUSUAL includes damaged.
UNUSUAL, LABELLED, BARE = range(3)

# Each pair is in order of preference.
_NAMES = (b"image/encoded", b"image", b"image/class/label", b"label", b"image/object/", b"objects/bbox")
_TEXTS = np.array([list(name.ljust(20, b"\0")) for name in _NAMES], np.uint8)
_LENGTHS = np.array([len(name) for name in _NAMES])
_OBJECTS = 4


@helper
def _starts_with(start: int, end: int, name: int) -> bool:
    same = 0
    while same < min(_LENGTHS[name], end - start) and byte_at(start + same) == _TEXTS[name, same]:
        same += 1
    return same == _LENGTHS[name]


@helper
def _first_value(rows: Any, count: int, preferred: int) -> int:
    """The row of the first value of the feature named `_TEXTS[preferred]`, or else by the next text. 0 for neither."""
    for name in range(preferred, preferred + 2):
        found = 0
        for k in range(count):
            if rows[k, 0] < PART and rows[k, 2] - rows[k, 1] == _LENGTHS[name]:  # noqa: SIM102
                if _starts_with(rows[k, 1], rows[k, 2], name):
                    found = k + 1 if k + 1 < count and rows[k + 1, 0] >= PART else 0
        if found:
            return found
    return 0


@helper
def _examine(start: int, end: int, rows: Any) -> tuple[int, int, int, int]:
    count = list_features(start, end, rows) if checksum_at(start, end) == pair_at(end) | pair_at(end + 2) << 16 else -1
    if not 0 <= count <= len(rows):
        return UNUSUAL, 0, 0, 0
    has_objects = False
    for k in range(count):
        if rows[k, 0] < PART:
            for name in range(_OBJECTS, len(_LENGTHS)):
                has_objects = has_objects or _starts_with(rows[k, 1], rows[k, 2], name)
            for at in range(rows[k, 1], rows[k, 2]):
                if byte_at(at) > 127:  # The name may be invalid UTF-8, which the slow path reports.
                    return UNUSUAL, 0, 0, 0
    image, label = _first_value(rows, count, np.int64(0)), _first_value(rows, count, np.int64(2))
    if not image or rows[image - 1, 0] != BYTES or (rows[label - 1, 0] != INTEGERS if label else has_objects):
        return UNUSUAL, 0, 0, 0
    for first in (image, label):
        if first and first + 1 < count and rows[first + 1, 0] >= PART:  # It has several values.
            return UNUSUAL, 0, 0, 0
    return LABELLED if label else BARE, rows[image, 1], rows[image, 2] - rows[image, 1], rows[label, 1]


@kernel
def examine_records(starts: Any, sizes: Any, found: Any, rows: Any) -> None:
    """`found` gets each one's kind, its image's address and size, and its label. `rows` is scratch memory.

    A record's checksum follows it. One with a negative size was not read.
    """
    for k in range(len(starts)):
        if sizes[k] >= 0:
            found[k, 0], found[k, 1], found[k, 2], found[k, 3] = _examine(starts[k], starts[k] + sizes[k], rows)
