"""The JPEG decoder's kernels, and the structs that they share with the host. jpeg.cuh says what each field means."""

import numpy as np

from ._kernel import THREADS, Kernel, layout_assertions, prelude

PIECE_BITS = 1024  # of a scan, for one thread
PART_BYTES = THREADS * PIECE_BITS // 8  # of a scan, for one block
GROUP_BLOCKS = THREADS  # 8x8 blocks, for one block of threads
TILE_PIXELS = 16 * THREADS
MOST_FILE_BYTES = 500_000_000  # Positions in a scan are counted in bits, in 32-bit integers.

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
_STATE = [("bit", "u4"), ("place", "u4")]
_STRUCTS = {
    "Jpeg": JPEG,
    "Table": np.dtype([("fast", "u2", 1024), ("slow", "u2", 256), ("limit", "i4", 18), ("offset", "i4", 18)], True),
    "Part": np.dtype([("exit", _STATE), ("end", "i4"), ("bytes", "u4"), ("restarts", "u4"), ("unused", "u4")], True),
    "Piece": np.dtype([("start", _STATE), ("tally", [("dc", "u8"), ("blocks", "u4"), ("flags", "u4")])], True),
    "Start": np.dtype([("bit", "u4"), ("dc", "u4")], True),
}

# Each scratch array's element, and how many there are for each file, part, byte, segment, block or pixel.
SCRATCH = {
    "tables": (np.uint8, 6 * _STRUCTS["Table"].itemsize),
    "parts": (np.uint8, _STRUCTS["Part"].itemsize),
    "pieces": (np.uint8, THREADS * _STRUCTS["Piece"].itemsize),
    "clean": (np.uint8, 1),
    "bounds": (np.uint32, 1),
    "starts": (np.uint8, _STRUCTS["Start"].itemsize),
    "planes": (np.uint8, 64),
    "pixels": (np.uint32, 1),
}


class JpegKernel(Kernel):
    """One of the kernels in jpeg.cu."""

    types = {**Kernel.types, **_STRUCTS}  # noqa: RUF012

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.file = "jpeg"

    def _finished(self, body: str) -> str:
        constants = f"PIECE = {PIECE_BITS}, PART_BYTES = {PART_BYTES}, TILE_PIXELS = {TILE_PIXELS}"
        return prelude(constants, ()) + body.replace("ASSERT_JPEG_LAYOUT;", layout_assertions(_STRUCTS))


KERNELS = {
    name: JpegKernel(name)
    for name in (
        *("jpeg_tables", "jpeg_count", "jpeg_unstuff", "jpeg_guess", "jpeg_settle", "jpeg_locate"),
        *("jpeg_transform", "jpeg_colour"),
    )
}
