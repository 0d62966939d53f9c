"""Pooling boxes, and its gradient.

A task is one image's boxes on one block of channels. No two tasks write the same memory, so the bits do not depend on
the threads. A block whose channels are not neighbours in memory is first interleaved, in scratch that fits a cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base._threads import for_each
from ..._native._intrinsics import LANES, bytes_in, pointer, transpose
from ..._native._jit import helper, kernel
from ..._native._libc import memset
from ...interop._dtypes import UINT8
from ...interop._host_memory import address_of, aligned_empty
from ...raw_kernels._op_arguments import Pooling, PoolKind
from ._lanes import WIDTH, add_scaled, lanes_of, load_lanes, store_lanes, where_larger
from ._taps import find_taps

_MAX, _PS_ALIGN = int(PoolKind.MAX), int(PoolKind.PS_ALIGN)
_LOWEST = np.finfo(np.float32).min


def pool(
    maps: Sequence[np.ndarray],
    boxes: np.ndarray,
    pooling: Pooling,
    pooled: np.ndarray,
    gradients: Sequence[np.ndarray] = (),
) -> None:
    """Fill `pooled`; or, if `gradients` of zeros are given, take it as a gradient and fill those."""
    (count, channels, rows, columns), real = pooled.shape, pooled.dtype
    taps, order, groups = find_taps([each.shape for each in maps], boxes, pooling, (rows, columns))
    pooled, like, backward = pooled.reshape(count, channels, rows * columns), real.type(0), bool(gradients)
    if not backward and (not groups or groups[0][6]):
        pooled[...] = 0
    read = [(address_of(each), *each.strides) for each in maps]
    written, (cells, *strides) = (
        [(address_of(each), *each.strides) for each in gradients],
        (address_of(pooled), *pooled.strides),
    )

    def run(task: tuple[list[int], int]) -> None:
        (level, image, top, left, bottom, right, start, end), first = task
        target, width, given = (
            (cells + first * strides[1], *strides),
            min(channels - first, WIDTH),
            (order[start:end], *taps, rows),
        )
        planes = _from(
            written[level] if backward else read[level], image, first * (rows * columns if by_position else 1)
        )
        if by_position:
            _by_position(like, planes, target, width, backward, *given)
            return
        source, pixel = _from(read[level], image, first), WIDTH * real.itemsize
        is_apart = [width < WIDTH or each[1] != real.itemsize for each in (planes, source)]
        room, cell_bytes = (bottom - top) * (right - left) * pixel, (rows * columns + 2) * pixel
        rooms = room * is_apart[0], room * (is_apart[1] and is_max and backward)
        memory, at = aligned_empty((cell_bytes + sum(rooms),), UINT8)
        scratch = at, rooms[0] and at + cell_bytes, rooms[1] and at + cell_bytes + rooms[0]
        _pool_block(like, is_max, backward, source, planes, (top, left, bottom, right), scratch, target, width, *given)
        del memory

    by_position, is_max = pooling.kind >= _PS_ALIGN, pooling.kind == _MAX
    for_each(run, [(group, first) for group in groups for first in range(0, channels, WIDTH)])


def _from(memory: tuple[int, ...], image: int, channel: int) -> tuple[int, int, int, int]:
    """The planes of a map from this one on: their address, and their channel, y and x strides."""
    address, image_stride, channel_stride, y_stride, x_stride = memory
    return address + image * image_stride + channel * channel_stride, channel_stride, y_stride, x_stride


@helper
def _copy_window(like: Any, planes: Any, lanes: Any, channels: int, window: Any, into_lanes: bool) -> None:
    top, left, bottom, right = window
    for y in range(top, bottom):
        planar = planes[0] + y * planes[2] + left * planes[3], planes[1], planes[3]
        interleaved = lanes[0] + y * lanes[1] + left * lanes[2], bytes_in(like), lanes[2]
        source, target = (planar, interleaved) if into_lanes else (interleaved, planar)
        _copy(like, channels, right - left, source, target)


@helper
def _as_lanes(like: Any, planes: Any, channels: int, window: Any, scratch: int, is_read: bool) -> tuple[int, int, int]:
    """The origin and the y and x strides of a window with `WIDTH` channels side by side, in `scratch` if it has any."""
    (top, left, bottom, right), pixel = window, WIDTH * bytes_in(like)
    if not scratch:
        return planes[0], planes[2], planes[3]
    lanes = scratch - (top * (right - left) + left) * pixel, (right - left) * pixel, pixel
    if channels < WIDTH or not is_read:
        memset(scratch, 0, (bottom - top) * lanes[1])
    if is_read:
        _copy_window(like, planes, lanes, channels, window, is_read)
    return lanes


@kernel
def _pool_block(
    like: Any, is_max: bool, backward: bool, maps: Any, planes: Any, window: Any, scratch: Any, pooled: Any,
    channels: int, members: Any, spans: Any, indices: Any, weights: Any, rows: int,
) -> None:  # fmt: skip
    """`planes` are the maps, or backwards their gradients. `scratch` is for the bins, `planes` and `maps`, or 0."""
    cells = memset(scratch[0], 0, (rows * (spans.shape[1] - rows) + 2) * WIDTH * bytes_in(like))
    lanes = _as_lanes(like, planes, channels, window, scratch[1], not backward)
    if is_max:
        source = lanes
        if backward:
            source = _as_lanes(like, maps, channels, window, scratch[2], backward)
        _maxima(like, source, lanes, pooled, channels, backward, cells, members, spans, indices, weights, rows)
    elif backward:
        _spread(like, lanes, pooled, channels, cells, members, spans, indices, weights, rows)
    else:
        _sum(like, lanes, pooled, channels, cells, members, spans, indices, weights, rows)
    if backward and scratch[1]:
        _copy_window(like, planes, lanes, channels, window, not backward)


@helper
def _copy(like: Any, rows: int, columns: int, source: Any, target: Any) -> None:
    """Each of the two is an address, a row stride and a column stride."""
    size, whole_rows, whole_columns = bytes_in(like), 0, 0
    if source[2] != size and source[1] == size:
        rows, columns = columns, rows
        source, target = (source[0], source[2], source[1]), (target[0], target[2], target[1])
    if source[2] == target[2] == size:
        for r in range(rows):
            old, new = pointer(source[0] + r * source[1], like), pointer(target[0] + r * target[1], like)
            for c in range(columns):
                new[c] = old[c]
        return
    if source[2] == target[1] == size and min(rows, columns) >= LANES:
        whole_rows, whole_columns = rows, columns
    for row in range(0, whole_rows, LANES):
        for column in range(0, whole_columns, LANES):
            r, c = min(row, rows - LANES), min(column, columns - LANES)  # The last tiles overlap the ones before.
            transpose(
                like,
                source[0] + r * source[1] + c * size,
                source[1],
                LANES,
                target[0] + r * size + c * target[2],
                target[2],
            )
    for r in range(rows - whole_rows):
        for c in range(columns):
            pointer(target[0] + r * target[1] + c * target[2], like)[0] = pointer(
                source[0] + r * source[1] + c * source[2], like
            )[0]


@helper
def _sum(
    like: Any,
    lanes: Any,
    pooled: Any,
    channels: int,
    cells: int,
    members: Any,
    spans: Any,
    indices: Any,
    weights: Any,
    rows: int,
) -> None:
    (origin, y_stride, x_stride), size, columns = lanes, bytes_in(like), spans.shape[1] - rows
    for box in members:
        for i in range(rows):
            for j in range(columns):
                total, across = (
                    lanes_of(like),
                    range(np.uint64(spans[box, rows + j, 0]), np.uint64(spans[box, rows + j, 1])),
                )
                for a in range(spans[box, i, 0], spans[box, i, 1]):
                    line, down = origin + indices[a] * y_stride, weights[a]
                    for b in across:
                        total = add_scaled(total, down * weights[b], load_lanes(like, line + indices[b] * x_stride))
                store_lanes(cells + (i * columns + j) * WIDTH * size, total)
        _copy(
            like,
            channels,
            rows * columns,
            (cells, size, WIDTH * size),
            (pooled[0] + box * pooled[1], pooled[2], pooled[3]),
        )


@helper
def _spread(
    like: Any,
    lanes: Any,
    pooled: Any,
    channels: int,
    cells: int,
    members: Any,
    spans: Any,
    indices: Any,
    weights: Any,
    rows: int,
) -> None:
    (origin, y_stride, x_stride), size, columns = lanes, bytes_in(like), spans.shape[1] - rows
    for box in members:
        _copy(
            like,
            channels,
            rows * columns,
            (pooled[0] + box * pooled[1], pooled[2], pooled[3]),
            (cells, size, WIDTH * size),
        )
        for i in range(rows):
            for j in range(columns):
                given = load_lanes(like, cells + (i * columns + j) * WIDTH * size)
                across = range(np.uint64(spans[box, rows + j, 0]), np.uint64(spans[box, rows + j, 1]))
                for a in range(spans[box, i, 0], spans[box, i, 1]):
                    line, down = origin + indices[a] * y_stride, weights[a]
                    for b in across:
                        at = line + indices[b] * x_stride
                        store_lanes(at, add_scaled(load_lanes(like, at), down * weights[b], given))


@helper
def _maxima(
    like: Any, lanes: Any, result: Any, pooled: Any, channels: int, backward: bool, cells: int,
    members: Any, spans: Any, indices: Any, weights: Any, rows: int,
) -> None:  # fmt: skip
    size, columns, real = bytes_in(like), spans.shape[1] - rows, type(like)
    peaks = cells + rows * columns * WIDTH * size  # their rows, then their columns
    for box in members:
        own = pooled[0] + box * pooled[1], pooled[2], pooled[3]
        if backward:
            _copy(like, channels, rows * columns, own, (cells, size, WIDTH * size))
        for cell in range(rows * columns):
            down, across = spans[box, cell // columns], spans[box, rows + cell % columns]
            best = lanes_of(real(_LOWEST) if down[0] < down[1] and across[0] < across[1] else like)
            best_y = best_x = lanes_of(real(-1))
            for y in indices[down[0] : down[1]]:
                line, before = lanes[0] + y * lanes[1], best
                for x in indices[across[0] : across[1]]:
                    values = load_lanes(like, line + x * lanes[2])
                    if backward:
                        best_x = where_larger(values, best, lanes_of(real(x)), best_x)
                    best = where_larger(values, best, values, best)
                best_y = where_larger(best, before, lanes_of(real(y)), best_y)
            if not backward:
                store_lanes(cells + cell * WIDTH * size, best)
                continue
            store_lanes(peaks, best_y)
            store_lanes(peaks + WIDTH * size, best_x)
            for c in range(channels):
                y, x = int(pointer(peaks, like)[c]), int(pointer(peaks, like)[WIDTH + c])
                if y >= 0:
                    pointer(result[0] + y * result[1] + x * result[2], like)[c] += pointer(cells, like)[
                        cell * WIDTH + c
                    ]
        if not backward:
            _copy(like, channels, rows * columns, (cells, size, WIDTH * size), own)


@kernel
def _by_position(
    like: Any,
    planes: Any,
    pooled: Any,
    channels: int,
    backward: bool,
    members: Any,
    spans: Any,
    indices: Any,
    weights: Any,
    rows: int,
) -> None:
    """Each bin has planes of its own, so one plane at a time stays in cache for all the boxes."""
    columns = spans.shape[1] - rows
    for plane in range(channels * rows * columns):
        (c, cell), origin = divmod(plane, rows * columns), planes[0] + plane * planes[1]
        i, j = cell // columns, rows + cell % columns
        for box in members:
            own, total = pointer(pooled[0] + box * pooled[1] + c * pooled[2] + cell * pooled[3], like), like
            for a in range(spans[box, i, 0], spans[box, i, 1]):
                for b in range(spans[box, j, 0], spans[box, j, 1]):
                    pixel = pointer(origin + indices[a] * planes[2] + indices[b] * planes[3], like)
                    if backward:
                        pixel[0] += weights[a] * weights[b] * own[0]
                    else:
                        total += weights[a] * weights[b] * pixel[0]
            if not backward:
                own[0] = total
