"""Separable resampling: the width, then the height.

The horizontal pass takes 16 source lines at a time and transposes them, so that a tap is one vector operation whatever
the scale, layout or channel count. Its results are transposed back into a ring of lines that stays in cache, from which
the vertical pass makes each output line as soon as its taps are there.
"""

from typing import Any

from ..._native._intrinsics import (
    LANES,
    blend_four,
    blend_one,
    blend_three,
    bytes_in,
    call,
    calloc,
    free,
    malloc,
    pointer,
    row_at,
    transpose,
)
from ..._native._jit import helper
from ..._native._scalars import float32, int32, int64, uint8
from ..._native._vectors import Vector, vector_code
from ._codes import Element
from ._elements import load_float
from ._filters import most_taps, weigh, weights_bytes
from ._normalizing import is_normalization, normalize
from ._slots import DONE, OUT_OF_MEMORY, PLACE


@helper
def _transpose_run(like: Any, source: int, y_stride: int, last_line: int, n: int, band: int) -> None:
    size, i = bytes_in(like), 0
    while i < n:
        i = i if i + LANES <= n else n - LANES  # The last block overlaps the one before; nothing is over-read.
        transpose(like, source + i * size, y_stride, last_line, band + i * size * LANES, size * LANES)
        i += LANES


@vector_code
def _copy_lanes(source: Vector, target: Vector) -> None:
    source.load(8, LANES).store(target)


@vector_code
def _reverse_lanes(source: Vector, target: Vector) -> None:
    source.load(8, LANES).pick(reversed(range(LANES))).store(target)


@helper
def _load_band(like: Any, row: Any, corner: int, last_line: int, width: int, band: int) -> tuple[int, int, int]:
    """Transpose `width` pixels of 16 lines. Returns where the first pixel went, and the x and channel strides."""
    x_stride, y_stride, channel_stride = row.x.source_stride, row.y.source_stride, row.source_channel_stride
    channels, element = row.source_channels, int64(row.source_element)
    size, vector = bytes_in(like), LANES * bytes_in(like)
    native = size == 1 or element == Element.FLOAT32
    before = (width - 1) * -x_stride if x_stride < 0 else 0
    step = -x_stride if x_stride < 0 else x_stride
    if native and width >= LANES and step <= (channels + 1) * size and step & (size - 1) == 0:
        if step == size:
            for c in range(channels):
                plane = corner - before + c * channel_stride
                _transpose_run(like, plane, y_stride, last_line, width, band + c * width * vector)
            return band + before * LANES, x_stride * LANES, width * vector
        if step > 0 and (channel_stride == size or channel_stride == -size):
            before += (channels - 1) * size if channel_stride < 0 else 0
            _transpose_run(like, corner - before, y_stride, last_line, (width - 1) * step // size + channels, band)
            return band + before * LANES, x_stride * LANES, channel_stride * LANES
    if size == 1 and last_line >= LANES - 1 and (y_stride == 1 or y_stride == -1):  # as in a photo that EXIF turns
        for c in range(channels):
            for x in range(width):
                source, target = corner + c * channel_stride + x * x_stride, band + (c * width + x) * LANES
                if y_stride > 0:
                    _copy_lanes(source, target)
                else:
                    _reverse_lanes(source - (LANES - 1), target)
        return band, vector, width * vector
    for c in range(channels):
        for line in range(last_line + 1 if last_line < LANES else LANES):
            source = corner + c * channel_stride + line * y_stride
            lanes = pointer(band + c * width * vector + line * size, like)
            for x in range(width):
                address = source + x * x_stride
                lanes[x * LANES] = pointer(address, like)[0] if native else load_float(address, element)
    return band, vector, width * vector


@helper
def _resample(row: Any, like: Any, target: int, padded_width: int) -> bool:
    """Fill `target` with the used part of the resized image. False means out of memory.

    It is computed in the type of `like`, uint8 or float32. A target line holds each channel's `padded_width` values
    in turn, and is padded to 64 values.
    """
    size, vector = bytes_in(like), LANES * bytes_in(like)
    kind, channels = int64(row.filter), int64(row.source_channels)
    width, height = row.x.used_high - row.x.used_low, row.y.used_high - row.y.used_low
    line_bytes = (channels * padded_width + 63 & -64) * size
    ring_lines = 2 * LANES
    while ring_lines < most_taps(row.y, kind) + LANES:
        ring_lines *= 2
    source_width = int(width * (row.x.size / row.x.resized)) + most_taps(row.x, kind) + 2
    x_bytes, y_bytes = weights_bytes(row.x, kind), weights_bytes(row.y, kind)
    band_bytes = source_width * (channels + 1) * vector + 63 & -64
    total = 64 + x_bytes + y_bytes + band_bytes + (LANES + ring_lines) * line_bytes
    memory = malloc(total) if size == 1 else calloc(total, 1)  # Padding lanes must not hold slow subnormal floats.
    if not memory:
        return False
    aligned = memory + 63 & -64
    columns, column_stride = weigh(row.x, kind, size == 1, aligned)
    lines, line_stride = weigh(row.y, kind, size == 1, aligned + x_bytes)
    band = aligned + x_bytes + y_bytes
    narrow = band + band_bytes
    ring = narrow + LANES * line_bytes

    left, last = pointer(columns, int32)[0], pointer(columns + (width - 1) * column_stride, int32)
    needed_width = last[0] + last[1] - left
    top, last = pointer(lines, int32)[0], pointer(lines + (height - 1) * line_stride, int32)
    bottom = last[0] + last[1]
    narrow_plane = padded_width * vector

    done = 0  # source lines since `top` that are in the ring or were not needed
    for y in range(height):
        record = lines + y * line_stride
        first, count = pointer(record, int32)[0] - top, pointer(record, int32)[1]
        done = done if done > first else first & -LANES
        while done < first + count:
            corner = row.source + (top + done) * row.y.source_stride + left * row.x.source_stride
            start, x_step, plane = _load_band(like, row, corner, bottom - 1 - top - done, needed_width, band)
            c = 0
            while c < channels:
                three = c + 3 <= channels
                for x in range(width):
                    at = columns + x * column_stride
                    source = start + c * plane + (pointer(at, int32)[0] - left) * x_step
                    taps, into = pointer(at, int32)[1], narrow + c * narrow_plane + x * vector
                    if three:
                        blend_three(like, source, x_step, 0, -1, taps, at + 8, plane, into, narrow_plane)
                    else:
                        blend_one(like, source, x_step, 0, -1, taps, at + 8, plane, into, narrow_plane)
                c += 3 if three else 1
            slot = ring + (done & ring_lines - 1) * line_bytes
            for block in range(channels * padded_width // LANES):
                transpose(like, narrow + block * LANES * vector, vector, LANES, slot + block * vector, line_bytes)
            done += LANES
        for block in range(line_bytes // (4 * vector)):
            source, into = ring + block * 4 * vector, target + y * line_bytes + block * 4 * vector
            blend_four(like, source, line_bytes, first, ring_lines - 1, count, record + 8, vector, into, vector)
    free(memory)
    return True


@helper
def _resample_and_place(like: Any, address: int, program: int, routines: int) -> int:
    row, place = row_at(address), pointer(routines, int64)[PLACE]
    normalizes = bytes_in(like) == 1 and is_normalization(row, program)
    if not normalizes and not place:
        return PLACE
    height, width = row.y.used_high - row.y.used_low, row.x.used_high - row.x.used_low + LANES - 1 & -LANES
    memory = malloc(height * (row.source_channels * width + 63 & -64) * bytes_in(like) + 64)
    blended, status = memory + 63 & -64, DONE
    if not memory or not _resample(row, like, blended, width):
        status = OUT_OF_MEMORY
    elif normalizes:
        normalize(row, program, blended, width)
    else:
        status = call(place, (address, program, routines, blended, width))
    free(memory)
    return status


def resample_bytes(address: int, program: int, routines: int) -> int:
    return _resample_and_place(uint8(0), address, program, routines)


def resample_floats(address: int, program: int, routines: int) -> int:
    return _resample_and_place(float32(0), address, program, routines)
