"""Stages so simple that a trip through floats would be most of their time: uint8 crops, inverted or posterized."""

import math
import struct
from functools import lru_cache

from ..._native._intrinsics import address_of, pointer, row_at
from ..._native._jit import kernel
from ..._native._scalars import uint8
from ...raw_kernels._table import Border, Op

_SOLARIZE, _POSTERIZE, _PAD = map(struct.Struct, ("=2i2f", "=2if2i2f2if", "=6if"))


@lru_cache(maxsize=64)
def as_bit_operations(program: bytes) -> tuple[int, int] | None:
    """The level from which the program inverts and the bits that it then keeps, if that is all it does to uint8."""
    if not program:
        return 256, 255
    if len(program) == _SOLARIZE.size:
        op, count, threshold, white = _SOLARIZE.unpack(program)
        if (op, count, white) == (Op.SOLARIZE, 2, 255) and threshold <= 255:
            return math.ceil(max(threshold, 0)), 255
    if len(program) == _POSTERIZE.size:
        words = _POSTERIZE.unpack(program)
        for step in (2**bits for bits in range(1, 9)):
            if words == (Op.MULTIPLY, 1, 1 / step, Op.FLOOR, 2, 0, 256 // step - 1, Op.MULTIPLY, 1, step):
                return 256, 256 - step
    return None


def as_fill(program: bytes, border: int) -> bytes | None:
    """The program of `move` for one channel of one byte, if all that this one does is pad."""
    if len(program) != _PAD.size or border != Border.CONSTANT:  # A fill can lie over another kind of border.
        return None if program else b""
    op, count, *_, fill = _PAD.unpack(program)
    return struct.pack("=q", int(fill)) if (op, count) == (Op.FILL_OUTSIDE, 5) else None


@kernel
def map_runs(table: bytes, threshold: int, mask: int) -> bool:
    """Run a row with no filter or border, unless its lines are not runs of bytes in the source and the target alike."""
    row = row_at(address_of(table))
    x_stride, channels, n = row.x.source_stride * row.x.step, row.source_channels, row.x.length
    is_packed = x_stride == channels and row.source_channel_stride == 1 and row.target_channel_stride == 1
    if x_stride != row.x.target_stride or not (is_packed or x_stride == 1):
        return False
    planes, n = (1, n * channels) if is_packed else (channels + 0, n + 0)
    source = row.source + row.y.origin * row.y.source_stride + row.x.origin * row.x.source_stride
    flip, lowest, kept = uint8(255 if threshold < 256 else 0), uint8(threshold), uint8(mask)
    is_one_run = row.y.step * row.y.source_stride == n and row.y.target_stride == n
    lines, n = (1, n * row.y.length) if is_one_run else (row.y.length + 0, n)
    for c in range(planes):
        for y in range(lines):
            old = pointer(source + c * row.source_channel_stride + y * row.y.step * row.y.source_stride, uint8)
            new = pointer(row.target + c * row.target_channel_stride + y * row.y.target_stride, uint8)
            for i in range(n):
                new[i] = uint8(old[i] ^ (flip if old[i] >= lowest else uint8(0))) & kept
    return True
