"""How a sequential JPEG is divided into blocks, and which of them a window needs. Compiled."""

from typing import Any

from .._native._jit import helper
from .._native._scalars import int64


@helper
def fill_geometry(jpeg: Any, file: Any, top: int, left: int, bottom: int, right: int) -> None:
    """Describe `file`, a row of the header table, in `jpeg`, a `JPEG` record. The window is in stored pixels.

    The fields that depend on where a decoder keeps its data are left to it: `file`, `top`, `bottom`, `left`, `pitch`,
    `parts` and those that start with `first_`.
    """
    jpeg.scan, jpeg.end = file.scan, file.end
    jpeg.height, jpeg.width, jpeg.components = file.height, file.width, file.components
    for c in range(3):
        jpeg.quantization[c] = file.quantization[c]
        jpeg.huffman[2 * c], jpeg.huffman[2 * c + 1] = file.huffman[2 * c], file.huffman[2 * c + 1]
    across, down = int64(file.sampling[0]), int64(file.sampling[1])
    jpeg.across, jpeg.down, jpeg.chroma_across, jpeg.chroma_down = across, down, file.sampling[2], file.sampling[3]
    luma, chroma = across * down, jpeg.chroma_across * jpeg.chroma_down
    jpeg.per_mcu, jpeg.component_of_block = luma + (file.components - 1) * chroma, 0
    for block in range(luma, jpeg.per_mcu):
        jpeg.component_of_block |= 1 + (block - luma) // chroma << 2 * block
    mcus_across, mcus_down = -(-file.width // (8 * across)), -(-file.height // (8 * down))
    jpeg.mcus_across, jpeg.mcus = mcus_across, mcus_across * mcus_down
    jpeg.interval = min(file.interval or jpeg.mcus, jpeg.mcus)
    jpeg.restarts = (jpeg.mcus - 1) // jpeg.interval

    # Smoothed chroma reads one pixel further.
    rim_x, rim_y = int64(across > jpeg.chroma_across), int64(down > jpeg.chroma_down)
    jpeg.mcu_left, jpeg.mcu_top = max(left - rim_x, 0) // (8 * across), max(top - rim_y, 0) // (8 * down)
    jpeg.mcu_width = min((right - 1 + rim_x) // (8 * across) + 1, mcus_across) - jpeg.mcu_left
    jpeg.mcu_height = min((bottom - 1 + rim_y) // (8 * down) + 1, mcus_down) - jpeg.mcu_top
