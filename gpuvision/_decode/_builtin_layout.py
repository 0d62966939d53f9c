"""The builtin decoder's table, compiled: where each file's scratch memory lies, and which threads work on it."""

import numpy as np

from .._native._intrinsics import pointer, record_reader
from .._native._jit import kernel
from ..raw_kernels._jpeg import GROUP_BLOCKS, JPEG, PART_BYTES, READ_AHEAD, TILE_PIXELS
from ._jpeg_geometry import fill_geometry
from ._parse import FILE_BYTES, file_at

_jpeg_at = record_reader(JPEG)
_JPEG_BYTES = JPEG.itemsize


@kernel
def lay_out(files: int, windows: np.ndarray, places: np.ndarray, rows: int, memory: np.ndarray) -> tuple[int, ...]:
    """Fill `rows`, and `memory` as in `Decoded`, but counting from the start of the pixels. Returns the totals."""
    clean = segments = blocks = pixels = parts = groups = tiles = 0
    for k in range(len(places)):
        file, jpeg = file_at(files + k * FILE_BYTES), _jpeg_at(rows + k * _JPEG_BYTES)
        top, left, bottom, right = windows[0, k], windows[1, k], windows[2, k], windows[3, k]
        fill_geometry(jpeg, file, top, left, bottom, right)
        jpeg.file = places[k]
        left, pitch = left & -4, (right + 3 & -4) - (left & -4)  # whole 16-byte stores
        jpeg.top, jpeg.bottom, jpeg.left, jpeg.pitch = top, bottom, left, pitch
        memory[0, k], memory[1, k], memory[2, k], memory[3, k] = 4 * (pixels - top * pitch - left), 4 * pitch, 4, 1

        jpeg.first_byte, jpeg.first_segment, jpeg.first_block, jpeg.first_pixel = clean, segments, blocks, pixels
        jpeg.first_part, jpeg.first_group, jpeg.first_tile = parts, groups, tiles
        own_blocks, area = jpeg.mcu_width * jpeg.mcu_height * jpeg.per_mcu, pitch * (bottom - top)
        length = file.end - file.scan
        clean, segments = clean + (length + READ_AHEAD + 15 & -16), segments + jpeg.restarts + 1
        blocks, pixels = blocks + own_blocks, pixels + area
        jpeg.parts = -(-(length + (jpeg.file + file.scan & 15)) // PART_BYTES)  # They start on a 16-byte boundary.
        parts, groups, tiles = parts + jpeg.parts, groups - -own_blocks // GROUP_BLOCKS, tiles - -area // TILE_PIXELS
    return clean, segments, blocks, pixels, parts, groups, tiles


@kernel
def list_owners(rows: int, count: int, parts: int, groups: int, tiles: int) -> None:
    """After the rows, write the row of each part, then of each group of blocks, then of each tile of pixels."""
    owners = pointer(rows + count * _JPEG_BYTES, np.int32)
    part, group, tile = parts, groups, tiles
    for k in range(count - 1, -1, -1):
        jpeg = _jpeg_at(rows + k * _JPEG_BYTES)
        for at in range(jpeg.first_part, part):
            owners[at] = k
        for at in range(jpeg.first_group, group):
            owners[parts + at] = k
        for at in range(jpeg.first_tile, tile):
            owners[parts + groups + at] = k
        part, group, tile = jpeg.first_part, jpeg.first_group, jpeg.first_tile
