"""From one line of luma and chroma to lines of red, green and blue, as libjpeg upsamples and converts.

Every function takes whole runs of 32 pixels, so it reads and writes a little past the end of a line.
"""

from ..._native._jit import helper
from ..._native._libc import memcpy, memset
from ..._native._vectors import Vector, vector_code
from ...raw_kernels._jpeg import CB_TO_BLUE, CB_TO_GREEN, COLOUR_BITS, CR_TO_GREEN, CR_TO_RED

RUN = 32
_ONE = 1 << COLOUR_BITS
_GRAY_WEIGHTS = 19595, 38470, 7471  # Pillow's, for convert("L")


def _samples(address: Vector, count: int = RUN) -> Vector:
    return address.load(8, count).widened(is_signed=False)


def _blend_lines(nearer: Vector, farther: Vector) -> Vector:
    return _samples(nearer) * 3 + _samples(farther)


@vector_code
def _upsample_height(nearer: Vector, farther: Vector, bias: Vector, target: Vector) -> None:
    (_blend_lines(nearer, farther) + bias.truncated(16).repeated(RUN) >> 2).truncated(8).store(target)


@vector_code
def _upsample_both(
    nearer: Vector, farther: Vector, reach: Vector, bias: Vector, odd_bias: Vector, into: Vector
) -> None:
    own = _blend_lines(nearer, farther) * 3
    even = own + _blend_lines(nearer - reach, farther - reach) + bias.truncated(16).repeated(RUN) >> 4
    odd = own + _blend_lines(nearer + reach, farther + reach) + odd_bias.truncated(16).repeated(RUN) >> 4
    (even | odd << 8).store(into)


@helper
def upsample(nearer: int, farther: int, y: int, wide: int, tall: int, is_smooth: bool, count: int, target: int) -> None:
    """Line `y` of a chroma plane at full size, by the triangle filter, from the two stored lines beside it.

    `wide` and `tall` are 1 if that direction is halved. libjpeg alternates the rounding, so that it has no bias. It
    only repeats the samples of a plane that is two wide or less, which is not `is_smooth`.
    """
    if not wide:
        for x in range(0, count, RUN):
            _upsample_height(nearer + x, farther + x, 1 + (y & 1), target + x)
        return
    farther, even_bias, odd_bias = farther if is_smooth else nearer, 8 if tall else 4, 7 if tall else 8
    for x in range(0, count + 1 >> 1, RUN):
        _upsample_both(nearer + x, farther + x, is_smooth, even_bias, odd_bias, target + 2 * x)


@vector_code
def _store_four_times(source: Vector, target: Vector) -> None:
    source.load(8, RUN // 4).pick(k // 4 for k in range(RUN)).store(target)


@helper
def repeat_samples(source: int, count: int, target: int) -> None:
    """A line of a chroma plane that is a quarter as wide, at full size. libjpeg does not smooth those."""
    for x in range(0, count, RUN):
        _store_four_times(source + (x >> 2), target + x)


def _split(factor: int) -> tuple[int, int]:
    """A fixed-point factor as its nearest whole number, and the rest, which fits 16 bits."""
    whole = round(factor / _ONE)
    return whole, factor - whole * _ONE


def _times(chroma: Vector, factor: int) -> Vector:
    """Rounded to the nearest. Taking the high half of twice the product keeps this in 16-bit lanes."""
    whole, rest = _split(factor)
    return chroma * whole + (((chroma + chroma).widened() * rest >> COLOUR_BITS).truncated(16) + 1 >> 1)


def _to_rgb(luma: Vector, blue: Vector, red: Vector) -> list[Vector]:
    y, cb, cr = _samples(luma), _samples(blue) - 128, _samples(red) - 128
    whole, rest = _split(CR_TO_GREEN)
    green = (cb.widened() * CB_TO_GREEN + cr.widened() * rest + _ONE // 2 >> COLOUR_BITS).truncated(16) + cr * whole
    return [(y + change).clamped(0, 255) for change in (_times(cr, CR_TO_RED), green, _times(cb, CB_TO_BLUE))]


@vector_code
def _store_rgb(luma: Vector, blue: Vector, red: Vector, target: Vector, plane: Vector) -> None:
    for c, values in enumerate(_to_rgb(luma, blue, red)):
        values.truncated(8).store(target + plane * c)


@vector_code
def _store_gray(luma: Vector, blue: Vector, red: Vector, target: Vector) -> None:
    r, g, b = (each.widened() * weight for each, weight in zip(_to_rgb(luma, blue, red), _GRAY_WEIGHTS, strict=True))
    (r + g + b + 0x8000 >> 16).truncated(8).store(target)


@helper
def convert(luma: int, blue: int, red: int, count: int, channels: int, target: int, plane: int) -> None:
    """Write a line of each of `channels` planes: gray or RGB, and perhaps alpha. A gray file has no `blue`."""
    colours = 1 if channels < 3 else 3
    if not blue:
        for c in range(colours):
            memcpy(target + c * plane, luma, count)
    elif colours == 3:
        for x in range(0, count, RUN):
            _store_rgb(luma + x, blue + x, red + x, target + x, plane)
    else:
        for x in range(0, count, RUN):
            _store_gray(luma + x, blue + x, red + x, target + x)
    if channels > colours:
        memset(target + colours * plane, 255, count)
