"""The sampling half of a deformable convolution. deform.cu has the layout of the columns; the input is NHWC."""

from typing import Any

import numpy as np

from ..._native._jit import helper, kernel, slicer, summing_kernel
from ._overlap import ONE


@helper
def _sample(shape: Any, offset: Any, mask: Any, convolution: Any, position: int, tap: int, group: int) -> Any:
    """Its index in `mask`, the top left of its four pixels, how far it is past that, and its strength."""
    (rows, columns), stride, padding, dilation = convolution[:4]
    real = type(offset[0, 0, 0, 0])
    line, column = divmod(position, offset.shape[3])
    (image, row), plane = divmod(line, offset.shape[2]), group * rows * columns + tap
    y = real(row * stride[0] - padding[0] + tap // columns * dilation[0]) + offset[image, 2 * plane, row, column]
    x = real(column * stride[1] - padding[1] + tap % columns * dilation[1]) + offset[image, 2 * plane + 1, row, column]
    if not (-1 <= y < shape[1] and -1 <= x < shape[2]):
        y = x = real(-2)
    strength = mask[image, plane, row, column] if mask.size else real(1)
    return (image, plane, row, column), int(np.floor(y)), int(np.floor(x)), y - np.floor(y), x - np.floor(x), strength


@slicer
def _pixel(images: Any, outside: Any, image: int, y: int, x: int, start: int, end: int) -> Any:
    return (
        images[image, y, x, start:end] if 0 <= y < images.shape[1] and 0 <= x < images.shape[2] else outside[start:end]
    )


@slicer
def _corners(images: Any, outside: Any, image: int, y: int, x: int, start: int, end: int) -> Any:
    return (
        _pixel(images, outside, image, y, x, start, end),
        _pixel(images, outside, image, y, x + 1, start, end),
        _pixel(images, outside, image, y + 1, x, start, end),
        _pixel(images, outside, image, y + 1, x + 1, start, end),
    )


@helper
def _weights(down: Any, right: Any, strength: Any) -> Any:
    upper, lower = (ONE - down) * strength, down * strength
    return upper * (ONE - right), upper * right, lower * (ONE - right), lower * right


@slicer
def _run(columns: Any, position: int, tap: int, start: int, limit: int) -> Any:
    """The column's entries for the channels from `start` on, as far as their group or `limit` goes."""
    group, first = divmod(start, columns.shape[3])
    return columns[group, position, tap, first : first + limit - start]


@kernel
def fill_columns(
    images: Any, zeros: Any, offset: Any, mask: Any, convolution: Any, first: int, columns: Any, positions: Any
) -> None:
    width = images.shape[3] // convolution[5]
    for position in range(positions[0], positions[1]):
        for group in range(convolution[5]):
            for tap in range(columns.shape[2]):
                place, y, x, down, right, strength = _sample(
                    images.shape, offset, mask, convolution, first + position, tap, group
                )
                (wa, wb, wc, wd), start = _weights(down, right, strength), group * width
                while start < (group + 1) * width:
                    run = _run(columns, position, tap, start, (group + 1) * width)
                    a, b, c, d = _corners(images, zeros, place[0], y, x, start, start + len(run))
                    for k in range(len(run)):
                        run[k] = wa * a[k] + wb * b[k] + wc * c[k] + wd * d[k]
                    start += len(run)


@summing_kernel
def offset_gradients(
    images: Any,
    zeros: Any,
    offset: Any,
    mask: Any,
    convolution: Any,
    first: int,
    columns: Any,
    positions: Any,
    of_offset: Any,
    of_mask: Any,
) -> None:
    width = images.shape[3] // convolution[5]
    for position in range(positions[0], positions[1]):
        for group in range(convolution[5]):
            for tap in range(columns.shape[2]):
                place, y, x, down, right, strength = _sample(
                    images.shape, offset, mask, convolution, first + position, tap, group
                )
                (image, plane, row, column), start = place, group * width
                da = db = dc = dd = type(down)(0)
                while start < (group + 1) * width:
                    run = _run(columns, position, tap, start, (group + 1) * width)
                    a, b, c, d = _corners(images, zeros, image, y, x, start, start + len(run))
                    for k in range(len(run)):
                        da, db, dc, dd = da + run[k] * a[k], db + run[k] * b[k], dc + run[k] * c[k], dd + run[k] * d[k]
                    start += len(run)
                upper, lower = da + right * (db - da), dc + right * (dd - dc)
                of_offset[image, 2 * plane, row, column] = strength * (lower - upper)
                of_offset[image, 2 * plane + 1, row, column] = strength * ((ONE - down) * (db - da) + down * (dd - dc))
                if mask.size:
                    of_mask[place] = upper + down * (lower - upper)


@kernel
def add_to_input(
    gradient: Any, offset: Any, mask: Any, convolution: Any, first: int, columns: Any, channels: Any
) -> None:
    """Threads take different `channels`, so the bits do not depend on them."""
    width = gradient.shape[3] // convolution[5]
    for position in range(columns.shape[1]):
        for group in range(channels[0] // width, (channels[1] - 1) // width + 1):
            for tap in range(columns.shape[2]):
                place, y, x, down, right, strength = _sample(
                    gradient.shape, offset, mask, convolution, first + position, tap, group
                )
                weights, start, limit = (
                    _weights(down, right, strength),
                    max(group * width, channels[0]),
                    min((group + 1) * width, channels[1]),
                )
                while start < limit:
                    run = _run(columns, position, tap, start, limit)
                    for corner in range(4):
                        if 0 <= y + corner // 2 < gradient.shape[1] and 0 <= x + corner % 2 < gradient.shape[2]:
                            pixel, weight = gradient[place[0], y + corner // 2, x + corner % 2, start:], weights[corner]
                            for k in range(len(run)):
                                pixel[k] += weight * run[k]
                    start += len(run)
