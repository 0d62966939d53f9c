"""Walking a scan, an MCU at a time. That is the smallest rectangle of whole blocks of every component.

MCUs outside the window are only passed over, for their DC values, and not even that if a restart marker comes before
the next one that is needed.
"""

import numpy as np

from ..._native._intrinsics import pointer
from ..._native._jit import helper, inlined
from ..._native._libc import memset
from ...raw_kernels._jpeg import Status
from ._blocks import is_sound, peek, read_ac, read_dc, skip_ac
from ._idct import inverse_dct
from ._scan import next_segment, refill
from ._state import BLOCK_BYTES, BLOCKS, COEFFICIENTS, PREVIOUS_DC, block_at, decoder_at

SOUND, BAD_MARKER, _BAD_SCAN = map(int, (Status.SOUND, Status.BAD_MARKER, Status.BAD_SCAN))
_OUT_OF_RANGE = int(Status.OUT_OF_RANGE)


@inlined
def _decode_mcu(address: int, position: int, bits: int, column: int, row: int) -> tuple[int, int, int]:
    """Into this column of the rings, or nowhere if that is negative. Returns a status after the position and bits."""
    decoder, all_sound, overflows = decoder_at(address), True, 0
    for k in range(decoder.jpeg.per_mcu):
        block = block_at(address + BLOCKS + k * BLOCK_BYTES)
        position, bits, difference, is_known = read_dc(block.dc_table, position, bits)
        dc = pointer(block.previous_dc, np.int64)
        dc[0] += difference
        if column < 0:
            position, bits, end = skip_ac(block.ac_table, position, bits)
        else:
            decoder.coefficients[0] = dc[0]
            position, bits, end = read_ac(block.ac_table, position, bits, address + COEFFICIENTS)
            target = block.target + column * block.column_stride + (row & 1) * block.row_stride
            overflows |= inverse_dct(address + COEFFICIENTS, block.quantization, target, decoder.pitch)
        all_sound &= is_known & is_sound(end)
    return position, bits, _BAD_SCAN if not all_sound else _OUT_OF_RANGE if overflows else SOUND


@helper
def decode_row(address: int, row: int) -> int:
    """Go on to the window's part of this row of MCUs, and put its samples in the rings. Returns a status."""
    decoder = decoder_at(address)
    jpeg, scan, position, mcu = decoder.jpeg, decoder.scan, decoder.position, decoder.mcu
    first, bits = row * jpeg.mcus_across + jpeg.mcu_left, peek(position)
    while mcu < first + jpeg.mcu_width:
        if (decoder.segment + 1) * jpeg.interval <= max(mcu, first):
            position = next_segment(scan, decoder.segment)
            if not position:
                return BAD_MARKER
            decoder.segment += 1
            mcu, bits = decoder.segment * jpeg.interval, peek(position)
            memset(address + PREVIOUS_DC, 0, 3 * 8)
            continue
        position, bits, status = _decode_mcu(address, position, bits, mcu - first, row)
        if status:
            return status
        if position > scan.limit:
            position = refill(scan, position)
            if not position:
                return _BAD_SCAN
            bits = peek(position)
        mcu += 1
    decoder.position, decoder.mcu = position, mcu
    return SOUND
