"""The end of the commonest chains in one pass: resized bytes, scaled and normalized into float planes."""

from functools import lru_cache

import numpy as np

from ..._native._intrinsics import address_of, pointer, row_at
from ..._native._jit import helper
from ..._native._scalars import float32, int64, uint8
from ..._plan._program import instructions_in
from ._codes import Op

_NORMALIZATIONS = ([Op.MULTIPLY], [Op.SUBTRACT, Op.DIVIDE], [Op.MULTIPLY, Op.SUBTRACT, Op.DIVIDE])


@lru_cache(maxsize=32)
def as_normalization(program: bytes, channels: int) -> bytes:
    """Each channel's factor, mean and std, if the program is no more than those three, in that order; else nothing."""
    found = list(instructions_in(program))
    if [op for op, _ in found] not in _NORMALIZATIONS:
        return b""
    # The missing ones get numbers that change no bit.
    arguments = list(({Op.MULTIPLY: (1.0,), Op.SUBTRACT: (0.0,), Op.DIVIDE: (1.0,)} | dict(found)).values())
    return np.array(
        [[each[min(c, len(each) - 1)] for each in arguments] for c in range(channels)], np.float32
    ).tobytes()


@helper
def normalize(table: bytes, numbers: bytes, blended: int, blended_width: int) -> None:
    """For a row with no border and contiguous target lines. `blended` is as `resample` leaves it."""
    row = row_at(address_of(table))
    width, line_bytes = int64(row.x.length), row.source_channels * blended_width + 63 & -64
    for c in range(row.source_channels):
        own = pointer(address_of(numbers) + 12 * c, float32)
        factor, mean, std = own[0], own[1], own[2]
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
