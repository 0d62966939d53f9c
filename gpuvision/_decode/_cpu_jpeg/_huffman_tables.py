"""Look-up tables that decode more than one Huffman symbol at a time.

A symbol is a code, then `size` bits of a value. It advances the decoder along a block's zigzag order. Decoding waits
for each look-up before it can start the next, so the number of look-ups sets the speed.
"""

from typing import Any

import numpy as np

from ..._native._intrinsics import byte_at, pointer, record_reader
from ..._native._jit import helper, inlined
from ..._native._libc import memcmp, memcpy
from ..._native._scalars import int64

DC_BITS, PAIR_BITS, RUN_BITS = 9, 11, 12  # that one look-up sees
# Advances that take the decoder out of any block. After END_OF_BLOCK all is well.
NO_CODE, END_OF_BLOCK = 64, 128

# One or two symbols, with their values. The last one's is the `bits` that both take, as a number, plus `bias`: that
# takes away the codes, and moves a value whose first bit is 0 below zero. In an entry of one symbol the first is also
# the last, and `first_value` is overwritten. An entry of no `bits` stands for a code that is too long for the table.
PAIR = np.dtype(
    [
        *((name, np.uint8) for name in ("bits", "advance", "first_bits", "first_advance")),
        *((name, np.int16) for name in ("first_value", "bias")),
    ]
)
# As many symbols as fit, without their values.
RUN = np.dtype([("bits", np.uint8), ("advance", np.uint8)])

TABLE = np.dtype(
    [
        ("pairs", np.int64, 1 << PAIR_BITS),
        ("runs", np.uint16, 1 << RUN_BITS),
        ("limits", np.int32, 16),  # for each length, the first code after those of that length, at the top of 16 bits
        ("offsets", np.int32, 16),  # for each length, what turns a code into its symbol's number
        ("definition", np.uint8, 16 + 256),  # as in the file: the number of codes of each length, then the symbols
        ("is_built", np.int64),
    ]
)
RUNS, _DEFINITION = (TABLE.fields[name][1] for name in ("runs", "definition"))  # type: ignore[index]
table_at, pair_at, run_at = map(record_reader, (TABLE, PAIR, RUN))
SCRATCH_BYTES = max(8 << PAIR_BITS, 2 << RUN_BITS)


@inlined
def advance_of(symbol: int) -> int:
    zeros, size = symbol >> 4, symbol & 15
    return zeros + 1 if size or zeros == 15 else END_OF_BLOCK


@inlined
def _pair(bits: int, advance: int, first_bits: int, first_advance: int, first_value: int, bias: int) -> int:
    return bits | advance << 8 | first_bits << 16 | first_advance << 24 | (first_value & 0xFFFF) << 32 | bias << 48


@helper
def _fill_singles(table: Any, looked_at: int, entries: Any) -> None:
    """An entry of one symbol for each index. Its `first_value` is how many of the index's bits decide that entry."""
    for index in range(1 << looked_at):
        entries[index] = _pair(0, END_OF_BLOCK, 0, END_OF_BLOCK, 0, 0)
    code = number = 0
    for length in range(1, looked_at + 1):
        for _ in range(table.definition[length - 1]):
            symbol = int64(table.definition[16 + number])
            size, advance, first = symbol & 15, advance_of(symbol), code << looked_at - length
            deciding, count = length + (size > 0), 1 << looked_at - length  # The sign is the value's first bit.
            entry = _pair(length + size, advance, length + size, advance, deciding, -(code << size))
            for index in range(count if deciding <= looked_at else 0):
                entries[first + index] = entry - ((1 << size) - 1 << 48 if 2 * index < count else 0)
            code, number = code + 1, number + 1
        code *= 2


@helper
def _fill_pairs(singles: Any, pairs: Any) -> None:
    for index in range(1 << PAIR_BITS):
        first = singles[index]
        bits, advance = first & 255, first >> 8 & 255
        last = singles[index << bits & (1 << PAIR_BITS) - 1]
        last_bits, taken = last & 255, index << bits >> PAIR_BITS
        value, bias = taken + (first >> 48), (last >> 48) - (taken << last_bits)
        pair = _pair(bits + last_bits, advance + (last >> 8 & 255), bits, advance, value, bias)
        fits = (advance < END_OF_BLOCK) & (last_bits > 0) & (bits + (last >> 32 & 255) <= PAIR_BITS)
        pairs[index] = pair if fits else first


@helper
def _fill_runs(table: Any, looked_at: int, address: int, shorter: int) -> None:
    """The runs in `looked_at` bits. Those in n bits, for each smaller n, are from entry 2**n on at `shorter`."""
    runs, filled, number = pointer(address, np.uint16), 0, 0
    for length in range(1, looked_at + 1):
        for _ in range(table.definition[length - 1]):
            symbol = int64(table.definition[16 + number])
            bits, advance = length + (symbol & 15), advance_of(symbol)
            left = max(looked_at - bits, 0) if advance < END_OF_BLOCK else 0
            rest, mask = pointer(shorter + (2 << left), np.uint16), (1 << left) - 1
            for index in range(1 << looked_at - length):
                run = int64(rest[index & mask])
                stays_in_block = (run >> 8 & END_OF_BLOCK - 1) + (advance & END_OF_BLOCK - 1) < NO_CODE
                runs[filled + index] = (bits | advance << 8) + (run if stays_in_block else 0)
            filled, number = filled + (1 << looked_at - length), number + 1
    for index in range(filled, 1 << looked_at):
        runs[index] = NO_CODE << 8 if looked_at == RUN_BITS else 0


@helper
def build_table(address: int, definition: int, is_ac: bool, scratch: int) -> None:
    """Cameras and most encoders use the same tables in every file, so one that is already at `address` is kept."""
    table, size, code = table_at(address), 16, 0
    for length in range(1, 17):
        count = byte_at(definition + length - 1)
        table.offsets[length - 1], table.limits[length - 1] = size - code, code + count << 16 - length
        size, code = size + count, 2 * (code + count)
    if table.is_built and not memcmp(address + _DEFINITION, definition, size):
        return
    memcpy(address + _DEFINITION, definition, size)
    table.is_built = 1
    _fill_singles(table, PAIR_BITS if is_ac else DC_BITS, pointer(scratch if is_ac else address, np.int64))
    if is_ac:
        _fill_pairs(pointer(scratch, np.int64), pointer(address, np.int64))
        for looked_at in range(RUN_BITS + 1):
            _fill_runs(
                table, looked_at, scratch + (2 << looked_at) if looked_at < RUN_BITS else address + RUNS, scratch
            )
