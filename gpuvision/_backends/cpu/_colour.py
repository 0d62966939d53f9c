"""Instructions on the colour of one pixel, as in colour.cuh. `_pointwise` explains their arguments."""

from typing import Any

from ..._native._intrinsics import fabs, floor, fma, pointer, row_at
from ..._native._jit import helper, inlined
from ..._native._scalars import float32, int32
from ._codes import Op
from ._pointwise import ONE, ZERO, clamp
from ._series import exp_2, log_2

_TWO, _FOUR, _SIX, _TWELVE = map(float32, (2, 4, 6, 12))


@helper
def _colours(planes: int, pitch: int) -> tuple[Any, Any, Any]:
    return pointer(planes, float32), pointer(planes + pitch, float32), pointer(planes + 2 * pitch, float32)


def gray(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    (red, green, blue), a = _colours(planes, pitch), pointer(arguments, float32)
    of_red, of_green, of_blue = a[0], a[1], a[2]
    for i in range(lines * row_at(row).x.length):
        red[i] = fma(blue[i], of_blue, fma(green[i], of_green, red[i] * of_red))
    return 1


def saturate(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    (red, green, blue), a = _colours(planes, pitch), pointer(arguments, float32)
    of_red, of_green, of_blue, of_colour, of_gray, floors = a[0], a[1], a[2], a[3], a[4], a[5] != 0
    for i in range(lines * row_at(row).x.length):
        r, g, b = red[i], green[i], blue[i]
        level = fma(b, of_blue, fma(g, of_green, r * of_red))
        level = floor(level) if floors else level
        red[i], green[i] = fma(level, of_gray, r * of_colour), fma(level, of_gray, g * of_colour)
        blue[i] = fma(level, of_gray, b * of_colour)
    return channels


@inlined
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inlined
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inlined
def _on_trapezium(phase: Any, most: Any, spread: Any) -> Any:
    phase -= _TWELVE if phase >= _TWELVE else _SIX if phase >= _SIX else ZERO
    depth = _smaller(_smaller(phase, _FOUR - phase), ONE)
    return clamp(most - spread * depth, ZERO, ONE) if depth > 0 else most


def turn_hue(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    (red, green, blue), sixths = _colours(planes, pitch), pointer(arguments, float32)[0]
    for i in range(lines * row_at(row).x.length):
        r, g, b = red[i], green[i], blue[i]
        most = _larger(_larger(r, g), b)
        spread = most - _smaller(_smaller(r, g), b)
        lead = g - b if most == r else b - r if most == g else r - g
        hue = (ZERO if most == r else _TWO if most == g else _FOUR) + lead / (spread if spread > 0 else ONE) + sixths
        red[i] = _on_trapezium(hue + float32(5), most, spread)
        green[i] = _on_trapezium(hue + float32(3), most, spread)
        blue[i] = _on_trapezium(hue + ONE, most, spread)
    return channels


def power(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    exponent, if_negative = pointer(arguments, float32)[0], pointer(arguments, float32)[1]
    for c in range(channels):
        plane = pointer(planes + c * pitch, float32)
        for i in range(lines * row_at(row).x.length):
            base = plane[i]
            size = fabs(base)
            result = exp_2(exponent * log_2(size)) * (if_negative if base < 0 else ONE)
            plane[i] = result if size >= float32(2.0**-126) else ZERO if size == size else base
    return channels


def pick_channels(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    picks, n = pointer(arguments, int32), lines * row_at(row).x.length
    count, spare = picks[-1], planes + pitch * (4 if row_at(row).target_channels < 4 else row_at(row).target_channels)
    for source, target, picked in ((planes, spare, True), (spare, planes, False)):
        for c in range(count):
            old = pointer(source + (picks[c] if picked else c) * pitch, float32)
            new = pointer(target + c * pitch, float32)
            for i in range(n if picks[c] != c else 0):
                new[i] = old[i]
    return count


INSTRUCTIONS = {
    Op.GRAY: gray,
    Op.SATURATE: saturate,
    Op.HUE: turn_hue,
    Op.POWER: power,
    Op.PICK_CHANNELS: pick_channels,
}
