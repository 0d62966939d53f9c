"""The stage table: one row per image, read by the CUDA kernels and the CPU kernels alike.

`table.cuh` declares the same structs and says what each field means. The enums reach CUDA from here, with an assertion
for every field's offset.
"""

import struct
from enum import IntEnum

import numpy as np


class Element(IntEnum):
    """Element types. From INT32 on, float32 cannot hold every value."""

    BOOL = 0
    UINT8 = 1
    INT8 = 2
    UINT16 = 3
    INT16 = 4
    FLOAT16 = 5
    BFLOAT16 = 6
    FLOAT32 = 7
    INT32 = 8
    UINT32 = 9
    INT64 = 10
    UINT64 = 11
    FLOAT64 = 12


class Filter(IntEnum):
    """Resampling filters. Those before LINEAR pick one pixel; from TRIANGLE on they widen when shrinking."""

    NONE = 0
    NEAREST = 1
    # Four ways to find the pixel under an output's centre, which differ only at ties.
    NEAREST_CENTRE = 2  # torch, for small outputs
    NEAREST_SHIFTED = 3  # torch, for large outputs
    NEAREST_STEPPED = 4  # Pillow
    NEAREST_DOUBLE = 5  # Pillow, for 16-bit modes
    LINEAR = 6
    SHARP_CUBIC = 7
    TRIANGLE = 8
    CUBIC = 9
    LANCZOS = 10
    BOX = 11
    HAMMING = 12


class Border(IntEnum):
    """What lies outside the content."""

    NONE = 0
    CONSTANT = 1
    EDGE = 2
    REFLECT = 3
    SYMMETRIC = 4


class Op(IntEnum):
    """Pointwise instructions, each stored as 32-bit words: the code, the number of arguments, the arguments.

    Where the arguments are per channel, the last one serves all later channels.
    """

    MULTIPLY = 0  # per channel
    DIVIDE = 1  # per channel
    SUBTRACT = 2  # per channel
    TRUNCATE = 3  # lowest, highest
    ROUND = 4  # lowest, highest; halves go to even
    FLOOR = 5  # lowest, highest
    TO_FLOAT16 = 6
    TO_BFLOAT16 = 7
    TO_BOOL = 8
    FILL_OUTSIDE = 9  # top, bottom, left, right as integers on the canvas; then per channel
    ADD_CHANNELS = 10  # the new count as an integer; the added channels are zero
    PREMULTIPLY = 11  # by the last channel, on 0-255
    UNPREMULTIPLY = 12
    REPEAT_CHANNEL = 13  # the new count, at most 4, as an integer; all become copies of the first


AXIS = np.dtype(
    [(name, np.int64) for name in ("source_stride", "target_stride")]
    + [
        (name, np.int32)
        for name in ("size", "resized", "low", "high", "origin", "step", "length", "used_low", "used_high")
    ],
    align=True,
)

ROW = np.dtype(
    [(name, np.int64) for name in ("source", "target", "source_channel_stride", "target_channel_stride")]
    + [("y", AXIS), ("x", AXIS)]
    + [
        (name, np.int32)
        for name in (
            "filter",
            "border",
            "source_element",
            "target_element",
            "source_channels",
            "target_channels",
            "program_start",
            "program_end",
        )
    ],
    align=True,
)

STRUCTS = {"Axis": AXIS, "Row": ROW}
ENUMS = (Element, Filter, Border, Op)


def _struct_format(dtype: np.dtype) -> str:
    if dtype.fields is None:
        return {4: "i", 8: "q"}[dtype.itemsize]
    text, end = "", 0
    for field, offset, *_ in dtype.fields.values():
        text += "x" * (offset - end) + _struct_format(field)
        end = offset + field.itemsize
    return text + "x" * (dtype.itemsize - end)


# Several times faster than filling a structured array.
pack_row = struct.Struct("=" + _struct_format(ROW)).pack
