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


class Statistic(IntEnum):
    """What a stage may store in place of elements, for each channel. statistics.cuh has the layouts."""

    SUM = 13
    RANGE = 14
    HISTOGRAM = 15


class Filter(IntEnum):
    """How a stage makes its canvas. Filters before LINEAR pick one pixel; TRIANGLE to HAMMING widen when shrinking."""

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
    # These have settings, which blur.cu and warp.cu explain.
    BLUR = 13
    WARP = 14


class Rim(IntEnum):
    """What a warp makes of taps outside the image."""

    ZERO = 0
    FADE = 1  # They are zero, and the sum then fades to the fill by their share of the weight.
    CUT = 2  # They repeat the edge, but a position outside the image is the fill.


class Border(IntEnum):
    """What lies outside the content."""

    NONE = 0
    CONSTANT = 1
    EDGE = 2
    REFLECT = 3
    SYMMETRIC = 4


class Op(IntEnum):
    """Pointwise instructions, each stored as 32-bit words: the code, the number of arguments, the arguments.

    Where the arguments are per channel, the last one serves all later channels. A "corner" is four integers: where the
    image's first line and column lie on the canvas, each followed by its direction. A "link" is `LINK`.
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
    CLAMP = 14  # lowest, highest; NaN stays
    WRAP = 15  # modulo 256
    SOLARIZE = 16  # threshold, white
    POWER = 17  # the exponent, and the factor for a negative base
    GRAY = 18  # the weights of red, green and blue; leaves one channel
    SATURATE = 19  # GRAY's weights, the shares of colour and of gray, and whether gray is rounded down
    HUE = 20  # sixths of a turn, in [0, 6]
    PICK_CHANNELS = 21  # the old index of each new channel, at most 4, as integers
    FILL_INSIDE = 22  # as FILL_OUTSIDE
    GRID_MASK = 23  # a corner; cosine, sine, x shift, y shift, tile, hole
    NOISE = 24  # a corner, two keys and the first frame as integers; then see positions.cuh
    BLEND_MEAN = 25  # a link to a SUM; the share of the value, the share of the mean, and the sum's divisor
    STRETCH = 26  # a link to a RANGE; 1 / white
    LOOK_UP = 27  # a link to a HISTOGRAM
    # These take a link to another image, then top, bottom, left, right, first and end channel as integers.
    PASTE = 28
    ADD_OTHER = 29  # and the other's weight
    SHARPEN = 30  # the value is the sum of the other's 3x3 pixels; the smoothed copy's share, and whether it is rounded


AXIS = np.dtype(
    [(name, np.int64) for name in ("source_stride", "target_stride")]
    + [
        (name, np.int32)
        for name in ("size", "resized", "low", "high", "origin", "step", "length", "used_low", "used_high")
    ],
    align=True,
)

CUT = np.dtype(
    [(name, np.int64) for name in ("piece_stride", "copy_stride")]
    + [(name, np.int32) for name in ("height", "width", "group_height", "group_width", "across", "copies")],
    align=True,
)

ROW = np.dtype(
    [(name, np.int64) for name in ("source", "target", "source_channel_stride", "target_channel_stride")]
    + [("y", AXIS), ("x", AXIS), ("cut", CUT)]
    + [
        (name, np.int32)
        for name in (
            "filter",
            "border",
            "source_element",
            "target_element",
            "source_channels",
            "target_channels",
            "settings",
            "program_start",
            "program_end",
            "frame",
        )
    ],
    align=True,
)

RESIZING = np.dtype([("weights", np.int64, 2), ("tile_lines", np.int32), ("is_tabulated", np.int32)], align=True)

STRUCTS = {"Axis": AXIS, "Cut": CUT, "Row": ROW, "Resizing": RESIZING}
ENUMS = (Element, Statistic, Filter, Rim, Border, Op)

# Other memory that a program reads: where canvas position (0, 0) would be, the y, x and channel strides, the element.
LINK = struct.Struct("=4qi")
HISTOGRAM_BINS = 256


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
