"""The JPEG decoder's kernels, and the constants and structs that they share with the host.

jpeg.cuh says what each field means.
"""

from enum import IntEnum

import numpy as np

from ._kernel import THREADS, Kernel, layout_assertions, prelude

PIECE_BITS = 512  # of a scan, for one thread
PART_PIECES = THREADS - 16  # for one block; jpeg_guess.cuh says what its other threads do
PART_BYTES = PART_PIECES * PIECE_BITS // 8
READ_AHEAD = PIECE_BITS // 8 + 16  # bytes that a kernel may load past the end of a scan
GROUP_BLOCKS = THREADS  # 8x8 blocks, for one block of threads
TILE_PIXELS = 32 * THREADS
MOST_FILE_BYTES = 500_000_000  # Positions in a scan are counted in bits, in 32-bit integers.

# The row-major index of each coefficient, in the order in which a file has them.
ZIGZAG = (
    *(0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48),
    *(41, 34, 27, 20, 13, 6, 7, 14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23),
    *(30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63),
)

# The Loeffler-Ligtenberg-Moschytz inverse DCT in fixed point, which is libjpeg's accurate integer one. Each pair
# weighs two of the inputs v0 to v7; `inverse_dct` in jpeg_transform.cuh shows how the sums are combined.
IDCT_BITS = 13
IDCT_COLUMN_SHIFT, IDCT_ROW_SHIFT = 11, 18  # The columns go first, and keep two more bits for the rows.
IDCT_EVEN = ((10703, 4433), (4433, -10704))  # both of (v2, v6)
IDCT_SHARED = ((9633, 6437), (-6436, 9633))  # both of (v7 + v3, v5 + v1)
IDCT_ODD = ((4926, -7373), (4177, -20995), (-4176, -20995), (-4927, -7373))  # (v1, v7), (v3, v5), (v5, v3), (v7, v1)

# What each chroma sample, less 128, adds to the luma. The sum for a channel is rounded once.
COLOUR_BITS = 16
CR_TO_RED, CB_TO_GREEN, CR_TO_GREEN, CB_TO_BLUE = 91881, -22554, -46802, 116130


class Status(IntEnum):
    """Why a file is left to the next decoder."""

    SOUND = 0
    BAD_MARKER = 1  # A restart marker is lost or out of order, or the scan ends in another marker than end-of-image.
    BAD_SCAN = 2  # A code is in no table, a block has too many coefficients, or a segment has too few blocks.
    NOT_SETTLED = 3  # Finding where the blocks start would take the GPU longer than the CPU.
    OUT_OF_RANGE = 4  # A sample is so far from mid-gray that libjpeg-turbo's versions disagree on it.


_NARROW_FIELDS = (
    *("scan", "end", "height", "width", "components", "across", "down", "chroma_across", "chroma_down"),
    *("per_mcu", "component_of_block", "mcus_across", "mcus", "interval", "restarts"),
    *("top", "bottom", "left", "pitch", "mcu_top", "mcu_left", "mcu_height", "mcu_width"),
    *("parts", "first_part", "first_group", "first_tile"),
)
JPEG = np.dtype(
    [
        *((name, np.int64) for name in ("file", "first_byte", "first_segment", "first_block", "first_pixel")),
        *((name, np.int32) for name in _NARROW_FIELDS),
        ("quantization", np.int32, 3),
        ("huffman", np.int32, 6),
    ],
    align=True,
)
_TABLE_ENTRIES, _SKIP_BITS = 736, 10
_STATES = [("state", "u2", 16)]
_STRUCTS = {
    "Jpeg": JPEG,
    "Tables": np.dtype(
        [("table", "u2", (2, _TABLE_ENTRIES)), ("skips", "u2", 1 << _SKIP_BITS), ("flat_codes", "u4", 4)], True
    ),
    "Part": np.dtype([("end", "i4"), ("bytes", "u4"), ("restarts", "u4"), ("unused", "u4")], True),
    "States": np.dtype(_STATES, True),
    "Piece": np.dtype([("starts", _STATES), ("links", "u8"), ("tallies", "u8", 15)], True),
    "Settled": np.dtype([("start", "u4"), ("before", [("dc", "u4", 3), ("blocks", "u4"), ("flags", "u4")])], True),
    "Start": np.dtype([("bit", "u4"), ("dc", "u4")], True),
}

# Each scratch array's bytes for each file, part, byte, segment, block or pixel.
SCRATCH = {
    "tables": 3 * _STRUCTS["Tables"].itemsize,
    "parts": _STRUCTS["Part"].itemsize,
    "pieces": PART_PIECES * _STRUCTS["Piece"].itemsize,
    "exits": _STRUCTS["States"].itemsize,
    "settled": PART_PIECES * _STRUCTS["Settled"].itemsize,
    "clean": 1,
    "bounds": 4,
    "starts": _STRUCTS["Start"].itemsize,
    "planes": 64,
    "pixels": 4,
}

_CONSTANTS = {
    "PIECE": PIECE_BITS,
    "PART_PIECES": PART_PIECES,
    "TABLE_ENTRIES": _TABLE_ENTRIES,
    "SKIP_BITS": _SKIP_BITS,
    "PART_BYTES": PART_BYTES,
    "TILE_PIXELS": TILE_PIXELS,
    "IDCT_BITS": IDCT_BITS,
    "IDCT_COLUMN_SHIFT": IDCT_COLUMN_SHIFT,
    "IDCT_ROW_SHIFT": IDCT_ROW_SHIFT,
    "COLOUR_BITS": COLOUR_BITS,
    "CR_TO_RED": CR_TO_RED,
    "CB_TO_GREEN": CB_TO_GREEN,
    "CR_TO_GREEN": CR_TO_GREEN,
    "CB_TO_BLUE": CB_TO_BLUE,
}
_ARRAYS = {"ZIGZAG": ZIGZAG, "IDCT_EVEN": IDCT_EVEN, "IDCT_SHARED": IDCT_SHARED, "IDCT_ODD": IDCT_ODD}


class JpegKernel(Kernel):
    """One of the kernels in jpeg.cu."""

    types = {**Kernel.types, **_STRUCTS}  # noqa: RUF012

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.file = "jpeg"

    def _finished(self, body: str) -> str:
        constants = ", ".join(f"{name} = {value}" for name, value in _CONSTANTS.items())
        arrays = "".join(_c_array(name, values) for name, values in _ARRAYS.items())
        return prelude(constants, [Status]) + arrays + body.replace("ASSERT_JPEG_LAYOUT;", layout_assertions(_STRUCTS))


def _c_array(name: str, values: tuple) -> str:
    shape = "".join(f"[{length}]" for length in np.shape(values))
    return f"__device__ const int {name}{shape} = {str(values).replace('(', '{').replace(')', '}')};\n"


KERNELS = {
    name: JpegKernel(name)
    for name in (
        *("jpeg_tables", "jpeg_count", "jpeg_unstuff", "jpeg_guess", "jpeg_settle", "jpeg_locate"),
        *("jpeg_transform", "jpeg_colour"),
    )
}
