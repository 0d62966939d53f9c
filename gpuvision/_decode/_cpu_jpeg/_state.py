"""What one thread keeps while it decodes a file, and setting that up from the file's tables."""

import numpy as np

from ..._native._intrinsics import byte_at, record_reader
from ..._native._jit import helper
from ...raw_kernels._jpeg import JPEG
from ._blocks import PLACES
from ._huffman_tables import SCRATCH_BYTES, TABLE, build_table
from ._scan import BUFFER_BYTES, SCAN

# One of the blocks of an MCU. All but the last two are addresses.
_BLOCK = np.dtype(
    [
        ("dc_table", np.int64),
        ("ac_table", np.int64),
        ("previous_dc", np.int64),
        ("quantization", np.int64),
        ("target", np.int64),  # for the window's first MCU in an even row
        ("column_stride", np.int64),  # from there to the next MCU's
        ("row_stride", np.int64),  # and to an odd row's
    ]
)
_DECODER = np.dtype(
    [
        ("quantization", np.int16, 3 * 128),  # as `inverse_dct` takes it, for each component
        ("coefficients", np.int16, 96),  # a block, and its spare place
        ("blocks", _BLOCK, 10),
        ("previous_dc", np.int64, 3),
        # The address of each component's samples. A ring holds two rows of MCUs, since the last line of one row takes
        # some of its chroma from the next.
        ("rings", np.int64, 3),
        ("upsampled", np.int64),  # the address of a line for each chroma component
        ("pitch", np.int64),  # of those and of the rings
        ("position", np.int64),  # in the scan
        ("mcu", np.int64),  # the number of the one at that position
        ("segment", np.int64),  # and of its segment
        ("scan", SCAN),
        ("jpeg", JPEG),
        ("table_scratch", np.uint8, SCRATCH_BYTES),
        ("tables", TABLE, 6),  # DC and AC for each component
        ("buffer", np.uint8, BUFFER_BYTES + 7 & -8),  # last, where tests can put an unreadable page after it
    ]
)
DECODER_BYTES = _DECODER.itemsize
RING_LINES = 32
COEFFICIENTS, BLOCKS, PREVIOUS_DC, BUFFER, _TABLE_SCRATCH, _TABLES = (
    _DECODER.fields[name][1]  # type: ignore[index]
    for name in ("coefficients", "blocks", "previous_dc", "buffer", "table_scratch", "tables")
)
BLOCK_BYTES, _TABLE_BYTES = _BLOCK.itemsize, TABLE.itemsize
decoder_at, block_at = map(record_reader, (_DECODER, _BLOCK))


@helper
def prepare_components(address: int, data: int) -> None:
    """For the decoder at `address`, which has its geometry and rings, and the file whose bytes are at `data`."""
    decoder = decoder_at(address)
    jpeg, blocks, tables = decoder.jpeg, address + BLOCKS, 0
    for c in range(jpeg.components):
        steps = data + jpeg.quantization[c] + 1
        is_wide = byte_at(steps - 1) >> 4
        for k in range(64):
            step = byte_at(steps + 2 * k) << 8 | byte_at(steps + 2 * k + 1) if is_wide else byte_at(steps + k)
            decoder.quantization[128 * c + PLACES[k]] = step
            decoder.quantization[128 * c + 64 + PLACES[k]] = 32767 // max(step, 1)

        if (
            c == 0
            or jpeg.huffman[2 * c] != jpeg.huffman[2 * c - 2]
            or jpeg.huffman[2 * c + 1] != jpeg.huffman[2 * c - 1]
        ):
            tables = address + _TABLES + 2 * c * _TABLE_BYTES
            for is_ac in range(2):
                definition = data + jpeg.huffman[2 * c + is_ac]
                build_table(tables + is_ac * _TABLE_BYTES, definition, is_ac, address + _TABLE_SCRATCH)

        decoder.previous_dc[c] = 0
        across, down = (jpeg.chroma_across, jpeg.chroma_down) if c else (jpeg.across, jpeg.down)
        for k in range(across * down):
            block, blocks = block_at(blocks), blocks + BLOCK_BYTES
            block.dc_table, block.ac_table = tables, tables + _TABLE_BYTES
            block.previous_dc, block.quantization = address + PREVIOUS_DC + 8 * c, address + 256 * c
            block.target = decoder.rings[c] + 8 * (k // across * decoder.pitch + k % across)
            block.column_stride, block.row_stride = 8 * across, 8 * down * decoder.pitch
