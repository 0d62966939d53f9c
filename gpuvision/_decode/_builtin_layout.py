"""The builtin decoder's table, compiled: which blocks each window needs, and where each file's scratch memory lies."""

import numpy as np

from .._native._intrinsics import pointer, record_reader
from .._native._jit import kernel
from ..raw_kernels._jpeg import GROUP_BLOCKS, JPEG, PART_BYTES, TILE_PIXELS
from ._parse import FILE_BYTES, file_at

_jpeg_at = record_reader(JPEG)
_JPEG_BYTES = JPEG.itemsize


@kernel
def lay_out(files: int, count: int, windows: int, places: int, rows: int, memory: int) -> tuple[int, ...]:
    """Fill `rows`, and `memory` as in `Decoded`, but counting from the start of the pixels. Returns the totals."""
    window, layout = pointer(windows, np.int64), pointer(memory, np.int64)
    clean = segments = blocks = pixels = parts = groups = tiles = 0
    for k in range(count):
        file, jpeg = file_at(files + k * FILE_BYTES), _jpeg_at(rows + k * _JPEG_BYTES)
        jpeg.file, jpeg.scan, jpeg.end = pointer(places, np.int64)[k], file.scan, file.end
        jpeg.height, jpeg.width, jpeg.components = file.height, file.width, file.components
        for c in range(3):
            jpeg.quantization[c] = file.quantization[c]
            jpeg.huffman[2 * c], jpeg.huffman[2 * c + 1] = file.huffman[2 * c], file.huffman[2 * c + 1]
        across, down = np.int64(file.sampling[0]), np.int64(file.sampling[1])
        jpeg.across, jpeg.down, jpeg.chroma_across, jpeg.chroma_down = across, down, file.sampling[2], file.sampling[3]
        luma, chroma = across * down, jpeg.chroma_across * jpeg.chroma_down
        jpeg.per_mcu, jpeg.component_of_block = luma + (file.components - 1) * chroma, 0
        for block in range(luma, jpeg.per_mcu):
            jpeg.component_of_block |= 1 + (block - luma) // chroma << 2 * block
        mcus_across, mcus_down = -(-file.width // (8 * across)), -(-file.height // (8 * down))
        jpeg.mcus_across, jpeg.mcus = mcus_across, mcus_across * mcus_down
        jpeg.interval = min(file.interval or jpeg.mcus, jpeg.mcus)
        jpeg.restarts = (jpeg.mcus - 1) // jpeg.interval

        top, left, bottom, right = window[k], window[count + k], window[2 * count + k], window[3 * count + k]
        # Smoothed chroma reads one pixel further.
        rim_x, rim_y = np.int64(across > jpeg.chroma_across), np.int64(down > jpeg.chroma_down)
        jpeg.mcu_left, jpeg.mcu_top = max(left - rim_x, 0) // (8 * across), max(top - rim_y, 0) // (8 * down)
        jpeg.mcu_width = min((right - 1 + rim_x) // (8 * across) + 1, mcus_across) - jpeg.mcu_left
        jpeg.mcu_height = min((bottom - 1 + rim_y) // (8 * down) + 1, mcus_down) - jpeg.mcu_top
        left, pitch = left & -4, (right + 3 & -4) - (left & -4)  # whole 16-byte stores
        jpeg.top, jpeg.bottom, jpeg.left, jpeg.pitch = top, bottom, left, pitch
        layout[k], layout[count + k] = 4 * (pixels - top * pitch - left), 4 * pitch
        layout[2 * count + k], layout[3 * count + k] = 4, 1

        jpeg.first_byte, jpeg.first_segment, jpeg.first_block, jpeg.first_pixel = clean, segments, blocks, pixels
        jpeg.first_part, jpeg.first_group, jpeg.first_tile = parts, groups, tiles
        own_blocks, area = jpeg.mcu_width * jpeg.mcu_height * jpeg.per_mcu, pitch * (bottom - top)
        length = file.end - file.scan
        clean, segments = clean + (length + 31 & -16), segments + jpeg.restarts + 1  # The bit reader looks ahead.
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
