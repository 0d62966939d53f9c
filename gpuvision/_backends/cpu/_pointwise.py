"""The pointwise instructions, as in pointwise.cuh.

Each takes the row's address, its arguments' address, and `lines` whole output lines from line `top`, held as one float
plane per channel, `pitch` bytes apart. It returns the number of channels that it leaves.
"""

from collections.abc import Callable
from typing import Any

from ..._native._intrinsics import bits_float, float_bits, floor, pointer, rint, row_at, trunc
from ..._native._jit import helper
from ..._native._scalars import float32, int32, int64
from ._codes import Op
from ._elements import float16_bits, float16_value

ZERO, ONE, FULL = float32(0), float32(1), float32(255)


@helper
def clamp(value: Any, lowest: Any, highest: Any) -> Any:
    value = value if value > lowest else lowest  # NaN becomes `lowest`, as with CUDA's fmaxf
    return value if value < highest else highest


@helper
def per_channel(arguments: int, index: int) -> Any:
    count = pointer(arguments, int32)[-1]
    return pointer(arguments, float32)[index if index < count else count - 1]


def _mapping(op: int) -> Callable[..., int]:
    """An instruction that maps each value by itself. `op` is a constant, so only its branch is compiled."""

    def instruction(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
        lowest, highest = per_channel(arguments, int64(0)), per_channel(arguments, int64(1))
        for c in range(channels):
            plane, argument = pointer(planes + c * pitch, float32), per_channel(arguments, c)
            for i in range(lines * row_at(row).x.length):
                value = plane[i]
                if op == Op.MULTIPLY:
                    value = value * argument
                elif op == Op.DIVIDE:
                    value = value / argument
                elif op == Op.SUBTRACT:
                    value = value - argument
                elif op == Op.TRUNCATE:  # Adding zero turns -0 into 0, as storing an integer would.
                    value = trunc(clamp(value, lowest, highest)) + ZERO
                elif op == Op.ROUND:
                    value = rint(clamp(value, lowest, highest)) + ZERO
                elif op == Op.FLOOR:
                    value = floor(clamp(value, lowest, highest)) + ZERO
                elif op == Op.TO_FLOAT16:
                    value = float16_value(float16_bits(value))
                elif op == Op.TO_BFLOAT16:
                    bits = float_bits(value)
                    value = bits_float(bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000 if value == value else 0x7FC00000)
                elif op == Op.CLAMP:
                    value = lowest if value < lowest else highest if value > highest else value
                elif op == Op.WRAP:
                    value = value - float32(256) * floor(value * float32(2.0**-8))
                elif op == Op.SOLARIZE:
                    value = (highest - value if value >= lowest else value) + ZERO  # or it is a slow masked store
                else:
                    value = float32(value != 0)
                plane[i] = value
        return channels

    instruction.__name__ = f"map_{op}"
    return instruction


def add_channels(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    count, added = pointer(arguments, int32)[0], pointer(planes + channels * pitch, float32)
    for i in range((count - channels) * pitch >> 2):
        added[i] = 0
    return count


def repeat_channel(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    count = pointer(arguments, int32)[0]
    for c in range(1, count):
        first, copy = pointer(planes, float32), pointer(planes + c * pitch, float32)
        for i in range(pitch >> 2):
            copy[i] = first[i]
    return count


def premultiply(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    alpha = pointer(planes + (channels - 1) * pitch, float32)
    for c in range(channels - 1):
        plane = pointer(planes + c * pitch, float32)
        for i in range(lines * row_at(row).x.length):
            plane[i] = rint(plane[i] * alpha[i] / FULL)
    return channels


def unpremultiply(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    alpha = pointer(planes + (channels - 1) * pitch, float32)
    for c in range(channels - 1):
        plane = pointer(planes + c * pitch, float32)
        for i in range(lines * row_at(row).x.length):
            plane[i] = plane[i] if alpha[i] == 0 else clamp(trunc(FULL * plane[i] / alpha[i]), ZERO, FULL)
    return channels


INSTRUCTIONS = {
    **{op: _mapping(op) for op in (*range(Op.TO_BOOL + 1), Op.CLAMP, Op.WRAP, Op.SOLARIZE)},
    Op.ADD_CHANNELS: add_channels,
    Op.REPEAT_CHANNEL: repeat_channel,
    Op.PREMULTIPLY: premultiply,
    Op.UNPREMULTIPLY: unpremultiply,
}
