"""Stages so simple that a trip through floats would be most of their time: uint8 crops, inverted or posterized."""

import math
from typing import Any

from ..._native._intrinsics import pointer, row_at
from ..._native._jit import helper
from ..._native._scalars import float32, int32, int64, uint8
from ._codes import Border, Element, Op
from ._slots import DONE


@helper
def _lies_in_runs(row: Any) -> bool:
    """Whether the source's lines are planar or packed as the target's are, or are three planes to be packed."""
    x_stride, channels = row.x.source_stride * row.x.step, row.source_channels
    if row.x.target_stride == 1:
        return x_stride == 1
    is_packed = row.x.target_stride == channels and row.target_channel_stride == 1
    is_packed_too = x_stride == channels and row.source_channel_stride == 1
    return is_packed and (is_packed_too or (x_stride == 1 and channels == 3))


@helper
def bit_operations(row: Any, program: int) -> tuple[int, int]:
    """The level from which a row inverts, and the bits that it then keeps; or 0 and 0 if `copy_bytes` cannot run it."""
    is_bytes = row.source_element == Element.UINT8 and row.target_element == Element.UINT8
    if not is_bytes or row.filter or row.border or not _lies_in_runs(row):
        return 0, 0
    words, numbers = pointer(program, int32), pointer(program, float32)
    if row.program_end == 0:
        return 256, 255
    if row.program_end == 4 and words[0] == Op.SOLARIZE and numbers[3] == 255 and numbers[2] <= 255:
        return math.ceil(max(numbers[2], 0)), 255
    # Posterizing divides by a power of two, rounds down, and multiplies again.
    if row.program_end == 10 and words[0] == Op.MULTIPLY and words[3] == Op.FLOOR and words[7] == Op.MULTIPLY:
        for bits in range(1, 8):
            step = 1 << bits
            is_whole_range = numbers[5] == 0 and numbers[6] == 256 // step - 1
            if words[1] == 1 and numbers[2] == 1 / step and is_whole_range and numbers[9] == step:
                return 256, 256 - step
    return 0, 0


@helper
def write_as_fill(row: Any, program: int) -> bool:
    """Whether `move` can run a row of one channel of one byte. If all that it does is pad, rewrite its program so."""
    is_one_plane = row.source_channels == 1 and row.target_channels == 1
    if not is_one_plane or row.source_element != row.target_element or row.source_element > Element.INT8:
        return False
    # A fill can lie over another kind of border.
    if row.program_end == 7 and pointer(program, int32)[0] == Op.FILL_OUTSIDE and row.border == Border.CONSTANT:
        is_one_fill = pointer(program, int32)[1] == 5
        if is_one_fill:
            pointer(program, int64)[0] = int64(pointer(program, float32)[6])
        return is_one_fill
    return row.program_end == 0


@helper
def _changed(value: Any, lowest: Any, flip: Any, kept: Any) -> Any:
    return uint8(value ^ (flip if value >= lowest else uint8(0))) & kept


def copy_bytes(address: int, program: int, routines: int) -> int:
    """Run a row that has `bit_operations`."""
    row = row_at(address)
    threshold, mask = bit_operations(row, program)
    flip, lowest, kept = uint8(255 if threshold < 256 else 0), uint8(threshold), uint8(mask)
    source = row.source + row.y.origin * row.y.source_stride + row.x.origin * row.x.source_stride
    y_stride, plane, n = row.y.step * row.y.source_stride, row.source_channel_stride, int64(row.x.length)
    if row.x.source_stride * row.x.step != row.x.target_stride:
        for y in range(row.y.length):
            line, new = source + y * y_stride, pointer(row.target + y * row.y.target_stride, uint8)
            red, green, blue = pointer(line, uint8), pointer(line + plane, uint8), pointer(line + 2 * plane, uint8)
            for i in range(n):
                r, g, b = red[i], green[i], blue[i]
                new[3 * i] = _changed(r, lowest, flip, kept)
                new[3 * i + 1] = _changed(g, lowest, flip, kept)
                new[3 * i + 2] = _changed(b, lowest, flip, kept)
        return DONE
    planes, n = row.source_channels // row.x.target_stride, n * row.x.target_stride
    lines, n = (1, n * row.y.length) if y_stride == n and row.y.target_stride == n else (int64(row.y.length), n)
    for c in range(planes):
        for y in range(lines):
            old = pointer(source + c * plane + y * y_stride, uint8)
            new = pointer(row.target + c * row.target_channel_stride + y * row.y.target_stride, uint8)
            for i in range(n):
                new[i] = _changed(old[i], lowest, flip, kept)
    return DONE
