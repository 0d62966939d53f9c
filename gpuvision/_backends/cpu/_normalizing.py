"""The end of the commonest chains in one pass: bytes, scaled and normalized into float planes."""

from typing import Any

from ..._native._intrinsics import pointer
from ..._native._jit import helper
from ..._native._scalars import float32, int32, int64, uint8
from ._codes import Element, Op
from ._pointwise import ONE, ZERO, per_channel


@helper
def _find_arguments(row: Any, program: int) -> tuple[int, int, int, bool]:
    """Where the program has a factor, a mean and a std, in that order, or else 0; and whether it has nothing more."""
    words, at, factor, mean, std = pointer(program, int32), int64(row.program_start), 0, 0, 0
    if at < row.program_end and words[at] == Op.MULTIPLY:
        factor, at = program + 4 * at + 8, at + 2 + words[at + 1]
    if at < row.program_end and words[at] == Op.SUBTRACT:
        mean, at = program + 4 * at + 8, at + 2 + words[at + 1]
    if at < row.program_end and words[at] == Op.DIVIDE:
        std, at = program + 4 * at + 8, at + 2 + words[at + 1]
    return factor, mean, std, at == row.program_end


@helper
def is_normalization(row: Any, program: int) -> bool:
    is_planar = row.x.target_stride == 4 and row.target_element == Element.FLOAT32 and not row.cut.copies
    return is_planar and row.source_element == Element.UINT8 and not row.border and _find_arguments(row, program)[3]


@helper
def normalize(row: Any, program: int, blended: int, blended_width: int) -> None:
    """For a row that `is_normalization`. `blended` is as `resample` leaves it."""
    width, line_bytes = int64(row.x.length), row.source_channels * blended_width + 63 & -64
    factors, means, stds, _ = _find_arguments(row, program)
    for c in range(row.source_channels):
        # The missing ones get numbers that change no bit.
        factor = per_channel(factors, c) if factors else ONE
        mean, std = per_channel(means, c) if means else ZERO, per_channel(stds, c) if stds else ONE
        for y in range(row.y.length):
            line = row.y.origin + y * row.y.step - row.y.used_low
            old = pointer(blended + line * line_bytes + c * blended_width, uint8)
            new = pointer(row.target + c * row.target_channel_stride + y * row.y.target_stride, float32)
            if row.x.step > 0:
                for x in range(width):
                    new[x] = (float32(old[x]) * factor - mean) / std
            else:
                for x in range(width):
                    new[x] = (float32(old[width - 1 - x]) * factor - mean) / std
