"""Which rows of `gather` and `resample` go to the kernels that are tuned for uint8 RGB. It is compiled."""

from typing import Any

import numpy as np

from .._native._intrinsics import pointer, row_at
from .._native._jit import helper, kernel
from .._native._libc import memcpy
from ..raw_kernels._table import ROW, Element, Filter, Op

_ROW_BYTES = ROW.itemsize
_UINT8, _LINEAR, _TRIANGLE, _LANCZOS, _CLAMP = map(
    int, (Element.UINT8, Filter.LINEAR, Filter.TRIANGLE, Filter.LANCZOS, Op.CLAMP)
)
# Sets, as a bit for each member.
_TARGETS = sum(1 << each for each in (Element.UINT8, Element.FLOAT16, Element.BFLOAT16, Element.FLOAT32))
_CUBICS = 1 << Filter.CUBIC | 1 << Filter.SHARP_CUBIC
_ON_ONE_VALUE = sum(1 << op for op in Op if op <= Op.TO_BOOL or Op.CLAMP <= op <= Op.POWER)


@helper
def _ops_in(row: Any, programs: int) -> int:
    words, ops, at = pointer(programs, np.int32), 0, np.int64(row.program_start)
    while at < row.program_end:
        ops, at = ops | 1 << words[at], at + 2 + words[at + 1]
    return ops


@helper
def _weight_words(axis: Any, kind: int) -> int:
    """As weights.cuh lays them out, for the most taps that filters.cuh can give."""
    radius = 3 if kind == _LANCZOS else 2 if _CUBICS >> kind & 1 else 1
    widening = max(axis.size / axis.resized, 1.0) if kind >= _TRIANGLE else 1.0
    return axis.length * (2 + min(int(2 * radius * widening) + 2, axis.size))


@helper
def _suits(row: Any, programs: int) -> bool:
    is_rgb = row.source_element == _UINT8 and row.source_channels == 3 and row.target_channels == 3
    is_picked = row.filter < _LINEAR and (row.x.size != row.x.resized or row.y.size != row.y.resized)
    if not is_rgb or row.border or is_picked or not _TARGETS >> row.target_element & 1:
        return False
    return not _ops_in(row, programs) & ~_ON_ONE_VALUE


@kernel
def sort_rows(table: int, count: int, programs: int, sorted_rows: int, starts: int) -> tuple[int, bool, int]:
    """Copy the rows for a general kernel to the start of `sorted_rows`, and those for a tuned one after them.

    Returns how many are general, whether those need all the instructions, and the words that the others' weights take:
    none if no row resizes. `starts` gets where the weights of each tuned row's axes lie.
    """
    general, resizes = count, False
    for k in range(count):
        row = row_at(table + k * _ROW_BYTES)
        if _suits(row, programs):
            general, resizes = general - 1, resizes or row.filter >= _LINEAR
    if 4 * general > count:  # Two launches that each leave the GPU half empty would cost more than is saved.
        general, resizes = count, False
    next_general = tuned = general_ops = words = 0
    for k in range(count):
        row = row_at(table + k * _ROW_BYTES)
        if general < count and _suits(row, programs):
            if resizes:  # A row that needs no resize shares the launch, with weights that copy.
                pointer(starts, np.int64)[2 * tuned] = words
                words += _weight_words(row.x, row.filter)
                pointer(starts, np.int64)[2 * tuned + 1] = words
                words += _weight_words(row.y, row.filter)
            place, tuned = general + tuned, tuned + 1
        else:
            place, next_general, general_ops = next_general, next_general + 1, general_ops | _ops_in(row, programs)
        memcpy(sorted_rows + place * _ROW_BYTES, table + k * _ROW_BYTES, _ROW_BYTES)
    return general, general_ops >> _CLAMP != 0, words
