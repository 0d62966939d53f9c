"""What a file's header says: as a row of a batch's table, and as a tuple for one file."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Header(NamedTuple):
    """Sizes are as stored. `mode` is Pillow's name for the pixels; `ordinary` marks a tidy gray or YCbCr JPEG."""

    format: str
    height: int
    width: int
    mode: str
    orientation: int
    ordinary: bool
    frame: int = 0  # where a JPEG's frame header is


class Status(IntEnum):
    JPEG = 0
    OTHER_FORMAT = 1
    UNREADABLE = 2
    # A JPEG that no decoder is given.
    HEADER_CUT = 3
    TWO_FRAMES = 4
    SCAN_CUT = 5
    NO_SIZE = 6
    NOT_8_BITS = 7
    TOO_LARGE = 8
    TOO_SHORT = 9


class Coding(IntEnum):
    """How far the parser understood a JPEG. All but the first are tidy gray or YCbCr."""

    UNUSUAL = 0
    PROGRESSIVE = 1
    SEQUENTIAL = 2
    CHECKED = 3  # sequential, in one scan, and with every field and table checked, but not the scan's data
    UNFINISHED = 4  # progressive, but it lacks scans; libjpeg smooths its blocks, and other decoders do not
    QUARTER_CHROMA = 5  # as CHECKED, with one chroma sample for four pixels across (4:1:1 or 4:1:0)


# The fields that Python reads for one file come first.
LEADING_FIELDS = (
    "status",
    "height",  # as stored
    "width",
    "components",
    "orientation",  # as the file has it
    "coding",
    "frame",
    "mode",  # the value of the ImageReadMode that was asked for
    "oriented",  # whether the orientation is applied
    "allow_truncated",
    "address",  # of its bytes in memory
    "size",
)
FILE = np.dtype(
    [
        *((name, np.int64) for name in LEADING_FIELDS),
        ("channels", np.int64),  # of the result, or 0 if that is not uint8
        ("bits", np.int64),
        ("finished", np.int64),  # how many coefficients of a progressive file's components get their last bit
        # The rest is set for CHECKED files. Positions count from the file's first byte.
        ("scan", np.int64),  # where the entropy-coded data starts
        ("end", np.int64),  # past an end-of-image marker
        ("interval", np.int64),  # MCUs between restart markers, or 0
        ("sampling", np.int32, 4),  # blocks across and down in an MCU: luma's, then chroma's
        ("quantization", np.int32, 4),  # each component's table, from the byte that gives its precision
        ("huffman", np.int32, 6),  # each component's DC table and AC table, from their code counts
        ("defined", np.int32, 12),  # the parser's notes: 4 DC, 4 AC and 4 quantization tables, by their numbers
    ]
)
