"""Pooling boxes, and its gradient.

A task is one image's boxes on one block of channels. No two tasks write the same memory, so the bits do not depend on
the threads. A block whose channels are not neighbours in memory is first interleaved, in scratch that fits a cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._native._intrinsics import LANES, bytes_in, pointer, transpose
from ..._native._jit import helper, kernel
from ..._threads import for_each
from ...interop._host_memory import address_of, aligned_empty
from ...raw_kernels._op_arguments import Pool, Pooling
from ._lanes import WIDTH, add_scaled, lanes_of, load_lanes, store_lanes, where_larger
from ._taps import Group, find_taps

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
    taps, groups = find_taps([each.shape for each in maps], boxes, pooling, (rows, columns))
    pooled = pooled.reshape(count, channels, rows * columns)
    if not gradients and sum(len(group.members) for group in groups) < count:
        pooled[...] = 0

    def run(task: tuple[Group, int]) -> None:
        (level, image, members, window), first = task
        own, given = pooled[:, first : first + WIDTH], (members, *taps, rows)
        target, like = (address_of(own), *own.strides), real.type(0)
        if pooling.kind >= Pool.PS_ALIGN:
            planes = (gradients or maps)[level][image, first * rows * columns :]
            _by_position(like, (address_of(planes), *planes.strides), target, own.shape[1], bool(gradients), *given)
            return
        cells, address = aligned_empty((rows * columns + 2, WIDTH), real)
        cells.fill(0)
        block = _Block((gradients or maps)[level][image, first : first + WIDTH], window, read=not gradients)
        if pooling.kind == Pool.MAX:
            source = _Block(maps[level][image, first : first + WIDTH], window, read=True) if gradients else block
            _maxima(like, source.lanes, block.lanes, target, own.shape[1], bool(gradients), address, *given)
        else:
            (_spread if gradients else _sum)(like, block.lanes, target, own.shape[1], address, *given)
        if gradients:
            block.write_back()

    for_each(run, [(group, first) for group in groups for first in range(0, channels, WIDTH)])


class _Block:
    """A window of some planes, with `WIDTH` channels side by side. `lanes` is its origin and its y and x strides."""

    def __init__(self, planes: np.ndarray, window: tuple[int, ...], read: bool) -> None:
        top, left, bottom, right = window
        self.planes, self.scratch = planes[:, top:bottom, left:right], None
        self.lanes = address_of(planes), *planes.strides[1:]
        if len(planes) < WIDTH or planes.strides[0] != planes.itemsize:
            self.scratch, address = aligned_empty((bottom - top, right - left, WIDTH), planes.dtype)
            if len(planes) < WIDTH or not read:
                self.scratch.fill(0)
            y_stride, x_stride, _ = self.scratch.strides
            self.lanes = address - top * y_stride - left * x_stride, y_stride, x_stride
            if read:
                self._copy(self.planes, self.scratch.transpose(2, 0, 1))

    def write_back(self) -> None:
        if self.scratch is not None:
            self._copy(self.scratch.transpose(2, 0, 1), self.planes)

    def _copy(self, source: np.ndarray, target: np.ndarray) -> None:
        _copy_planes(source.dtype.type(0), self.planes.shape, *((address_of(a), *a.strides) for a in (source, target)))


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


@kernel
def _copy_planes(like: Any, shape: Any, source: Any, target: Any) -> None:
    for y in range(shape[1]):
        _copy(
            like,
            shape[0],
            shape[2],
            (source[0] + y * source[2], source[1], source[3]),
            (target[0] + y * target[2], target[1], target[3]),
        )


@kernel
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


@kernel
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


@kernel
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
