"""Storers that add pixels to a statistic, and the instructions that use one, as in statistics.cuh and measure.cu."""

from typing import Any

from ..._native._intrinsics import bits_float, float_bits, fma, or32, pointer, row_at, signed_right32, wide_at, xor32
from ..._native._jit import inlined
from ..._native._scalars import float32, int32, int64, uint32
from ._codes import BINS, LINK_WORDS, Op, Statistic
from ._pointwise import FULL, ZERO, clamp


@inlined
def _key_of(value: Any) -> Any:
    bits = float_bits(value)
    return uint32(xor32(bits, or32(signed_right32(bits, 31), 0x80000000)))


@inlined
def _value_of(key: Any) -> Any:
    return bits_float(int64(key) & 0x7FFFFFFF if int32(key) < 0 else ~int64(key))


def add_to_sum(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    plane, total = pointer(planes, float32), 0
    for i in range(n):
        total += int32(plane[i])
    pointer(at, int64)[0] += total
    return 0


def add_to_range(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    for c in range(channels):
        plane, keys = pointer(planes + c * pitch, float32), pointer(at + c * c_stride, uint32)
        least, most = uint32(~keys[0]), keys[1]  # Negating a float inverts its key.
        for i in range(n):
            key, is_number = _key_of(plane[i]), plane[i] == plane[i]
            least, most = min(least, key if is_number else uint32(-1)), max(most, key if is_number else uint32(0))
        keys[0], keys[1] = ~least, most
    return 0


def add_to_counts(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    for c in range(channels):
        plane, bins = pointer(planes + c * pitch, float32), pointer(planes + c * pitch, int32)
        for i in range(n):
            bins[i] = int32(clamp(plane[i], ZERO, FULL))
    # Neighbours often share a bin, and would wait for each other. Three channels do not.
    for i in range(n if channels == 3 else 0):
        for c in range(3):
            pointer(at + c * c_stride, uint32)[pointer(planes + c * pitch, int32)[i]] += uint32(1)
    for c in range(0 if channels == 3 else channels):
        for i in range(n):
            pointer(at + c * c_stride, uint32)[pointer(planes + c * pitch, int32)[i]] += uint32(1)
    return 0


def equalize(at: int, c_stride: int, channels: int) -> int:
    for c in range(channels):
        counts, table = pointer(at + c * c_stride, uint32), pointer(at + c * c_stride, float32)
        total = last = below = 0
        for level in range(BINS):
            last = int64(counts[level]) if counts[level] else last
            total += int64(counts[level])
        step = (total - last) // 255
        for level in range(BINS):
            count = int64(counts[level])
            table[level] = min((below + step // 2) // step, 255) if step else level
            below += count
    return 0


def blend_mean(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    a = pointer(arguments + 4 * LINK_WORDS, float32)
    of_value, of_mean, mean = a[0], a[1], float32(pointer(wide_at(arguments), int64)[0]) / a[2]
    for c in range(channels):
        plane = pointer(planes + c * pitch, float32)
        for i in range(lines * row_at(row).x.length):
            plane[i] = fma(mean, of_mean, plane[i] * of_value)
    return channels


def stretch(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    for c in range(channels):
        plane, keys = (
            pointer(planes + c * pitch, float32),
            pointer(wide_at(arguments) + c * wide_at(arguments + 24), uint32),
        )
        least, most = -_value_of(keys[0]), _value_of(keys[1])
        divisor = (most - least) * pointer(arguments, float32)[LINK_WORDS]
        for i in range(lines * row_at(row).x.length if most > least else 0):
            plane[i] = (plane[i] - least) / divisor
    return channels


def look_up(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    for c in range(channels):
        plane, bins = pointer(planes + c * pitch, float32), pointer(planes + c * pitch, int32)
        table = pointer(wide_at(arguments) + c * wide_at(arguments + 24), float32)
        for i in range(lines * row_at(row).x.length):
            bins[i] = int32(clamp(plane[i], ZERO, FULL))
        for i in range(lines * row_at(row).x.length):
            plane[i] = table[bins[i]]
    return channels


STORERS = {Statistic.SUM: add_to_sum, Statistic.RANGE: add_to_range, Statistic.HISTOGRAM: add_to_counts}
INSTRUCTIONS = {Op.BLEND_MEAN: blend_mean, Op.STRETCH: stretch, Op.LOOK_UP: look_up}
