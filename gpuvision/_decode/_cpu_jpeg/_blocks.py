"""Reading one block's coefficients from a scan, or passing over them.

Each function takes and returns the position, and `bits`, whose top 26 or more are the scan's from there on. The next
look-up starts from those while a fresh word is still being loaded.
"""

from typing import Any

import numpy as np

from ..._native._intrinsics import big_endian_at, pointer, top_bits
from ..._native._jit import helper, inlined
from ..._native._scalars import int64
from ...raw_kernels._jpeg import ZIGZAG
from ._huffman_tables import (
    DC_BITS,
    END_OF_BLOCK,
    NO_CODE,
    PAIR_BITS,
    RUN_BITS,
    RUNS,
    advance_of,
    pair_at,
    run_at,
    table_at,
)
from ._idct import place_of

LAST = 63  # in the zigzag order
# Where each coefficient goes. Whatever lies past a block's end goes to a spare place, so that it needs no branch.
PLACES = np.array([*map(place_of, ZIGZAG), *[64] * (256 - 64)], np.uint8)


@inlined
def peek(position: int) -> int:
    """At least 57 bits from this position on, at the top of a word."""
    return big_endian_at(position >> 3) << (position & 7)


@helper
def _search(address: int, bits: int) -> tuple[int, int, int]:
    """The bits, advance and value of any one symbol, the slow way."""
    table, top, length = table_at(address), top_bits(bits, 16), 1
    for k in range(16):
        length += top >= table.limits[k]
    if length > 16:
        return 16, NO_CODE, 0
    symbol = int64(table.definition[table.offsets[length - 1] + (top >> 16 - length)])
    size = symbol & 15
    value = top_bits(bits, length + size) & (1 << size) - 1
    return length + size, advance_of(symbol), value if bits << length < 0 else value - (1 << size) + 1


@inlined
def read_dc(table: int, position: int, bits: int) -> tuple[int, int, int, bool]:
    """Also returns the difference from the component's previous DC value, and whether the code was sound."""
    entry, bits = pair_at(table + 8 * top_bits(bits, DC_BITS)), peek(position)
    used = int64(entry.bits)
    if used:
        return position + used, bits << used, top_bits(bits, used) + entry.bias, True
    used, advance, value = _search(table, bits)
    return position + used, bits << used, value, advance != NO_CODE


@inlined
def read_ac(table: int, position: int, bits: int, block: int) -> tuple[int, int, int]:
    """Write the coefficients that are not zero to `block`. Also returns where in the zigzag order that ended."""
    values, k = pointer(block, np.int16), int64(0)
    while True:
        entry, bits = pair_at(table + 8 * top_bits(bits, PAIR_BITS)), peek(position)
        used, first, k = int64(entry.bits), k + entry.first_advance, k + entry.advance
        first_value, value = entry.first_value, top_bits(bits, used) + entry.bias
        values[_place(first)] = first_value
        values[_place(k)] = value
        if k >= LAST:
            if not used:
                used, advance, value = _search(table, bits)
                k += advance - END_OF_BLOCK
                values[_place(k)] = value
            else:  # If the first symbol filled the block, the second belongs to the next one.
                first_bits = int64(entry.first_bits)
                used, k = (first_bits if first >= LAST else used), (first if first >= LAST else k)
            if k >= LAST:
                return position + used, bits << used, k
        position, bits = position + used, bits << used


@inlined
def _place(k: int) -> Any:
    return PLACES[np.uint64(k)]


@inlined
def skip_ac(table: int, position: int, bits: int) -> tuple[int, int, int]:
    """As `read_ac`, for a block outside the window."""
    k = int64(0)
    while True:
        run, bits = run_at(table + RUNS + 2 * top_bits(bits, RUN_BITS)), peek(position)
        used, after = int64(run.bits), k + run.advance
        if after >= LAST:
            if not END_OF_BLOCK <= after < END_OF_BLOCK + LAST:  # The block may be full before the run's last symbol.
                entry = pair_at(table + 8 * top_bits(bits, PAIR_BITS))
                used, advance = int64(entry.first_bits), int64(entry.first_advance)
                if not used:
                    used, advance, _ = _search(table, bits)
                after = k + advance
            if after >= LAST:
                return position + used, bits << used, after
        position, bits, k = position + used, bits << used, after


@inlined
def is_sound(k: int) -> bool:
    """Whether a block that ended here in the zigzag order ended as it should."""
    return (k == LAST) | (k >= END_OF_BLOCK)
