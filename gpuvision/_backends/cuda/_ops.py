"""The detection ops on a GPU. Arrays are CuPy's, `queue` is active, and the host never waits."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...interop._dtypes import FLOAT32, FLOAT64
from ...interop._gpu import Queue
from ...raw_kernels._kernel import MAX_BLOCKS, THREADS, OpKernel
from ...raw_kernels._op_arguments import MOST_LEVELS, NMS_CHUNK, OP_SIZES, Convolution, Pooling, PoolKind

_FILES = {
    "nms": ("nms_pick", "nms_rank", "nms_merge", "nms_mark", "nms_scan", "soft_nms"),
    "overlaps": ("rotated_ious",),
    "roi": ("roi_forward", "roi_forward_turned", "roi_scatter", "roi_gather"),
    "deform": ("deform_columns", "deform_offsets", "deform_scatter"),
}
KERNELS = {
    (name, real): OpKernel(file, name, real)
    for file, names in _FILES.items()
    for name in names
    for real in (FLOAT32, FLOAT64)
}
_MOST_MARK_BYTES = 1 << 26
_MOST_LOOPING_BLOCKS = 1 << 20
_RUN, _MERGED, _SHARE, _TILE_BINS, _SIDE = OP_SIZES.values()
_NO_TENSOR = (0, (0,) * 4, (0,) * 4)


def _blocks_for(threads: int) -> int:
    return min(-(-threads // THREADS), _MOST_LOOPING_BLOCKS)


def _tensor(array: Any) -> tuple[Any, ...]:
    return _NO_TENSOR if array is None else (array.data.ptr if array.size else 0, array.strides, array.shape)


def _maps(arrays: Sequence[Any], pooling: Pooling) -> tuple[Any, ...]:
    spare = MOST_LEVELS - len(arrays)
    levels = [*map(_tensor, arrays), *[_NO_TENSOR] * spare]
    return levels, pooling.scales + (0,) * spare, pooling.least_areas + (0,) * spare, len(arrays)


class CudaOps:
    def __init__(self, queue: Queue, deterministic: bool) -> None:
        self.queue, self.deterministic = queue, deterministic
        self.packed = queue.gpu.cupy.ascontiguousarray

    def _launch(self, name: str, real: np.dtype, blocks: int, *arguments: Any) -> None:
        """Numbers and tuples take the type that the kernel declares."""
        kernel = KERNELS[name, real]
        typed = [
            value if parameter.is_pointer else np.array(value, parameter.dtype)[()]
            for parameter, value in zip(kernel.parameters, arguments, strict=True)
        ]
        if blocks:
            kernel.launch(self.queue, blocks, *typed)

    def nms(
        self, boxes: Any, scores: Any, labels: Any, threshold: float, least: float | None, kept: Any, totals: Any
    ) -> None:
        """Each has a first axis of images."""
        count = scores.shape[1]
        tiles = -(-min(count, NMS_CHUNK) // THREADS)
        step = _MOST_MARK_BYTES // max((tiles * THREADS) ** 2 // 8, 1)
        for first in range(0, len(scores), step):
            arrays = boxes, scores, labels, kept, totals
            own = [None if array is None else self.packed(array[first : first + step]) for array in arrays]
            self._nms(own, threshold, least, tiles)

    def _nms(self, arrays: Sequence[Any], threshold: float, least: float | None, tiles: int) -> None:
        boxes, scores, labels, kept, totals = arrays
        queue, real, (images, count, columns), most = self.queue, boxes.dtype, boxes.shape, kept.shape[1]
        lengths = [images * (tiles * THREADS) ** 2 // 32, images, *[images * count] * 3]
        scratch, ends = queue.empty((sum(lengths),), np.int32), list(itertools.accumulate(lengths))
        marks, counts, picked, order, removed = map(scratch.__getitem__, map(slice, [0, *ends], ends))
        results, filters = (most, kept, totals), least is not None
        if filters:
            counts.data.memset_async(0, counts.nbytes, queue.stream)
            self._launch("nms_pick", real, _blocks_for(images * count), scores, images, count, least, picked, counts)
        groups = max(-(-count // (THREADS // 32)), 1)
        ranking = scores, picked, filters, counts, count, groups, order, removed
        self._launch("nms_rank", real, images * groups, *ranking, *results)
        run, shares = _RUN, -(-count // (THREADS * _MERGED))
        while run < count:
            self._launch("nms_merge", real, images * shares, scores, counts, count, shares, run, order, picked)
            order, picked, run = picked, order, 2 * run
        given = boxes, columns, totals if labels is None else labels, labels is not None, threshold
        for start in range(0, count if most else 0, NMS_CHUNK):
            parts, chunk = tiles * THREADS // 32 * (2 if start else 1), (order, counts, count, start, tiles)
            self._launch("nms_mark", real, images * tiles * parts, *given, *chunk, parts, *results, marks, removed)
            self._launch("nms_scan", real, images, marks, removed, *chunk, *results)

    def soft_nms(self, boxes: Any, scores: Any, labels: Any, settings: Sequence[float], results: Sequence[Any]) -> None:
        given = self.packed(boxes), self.packed(scores), results[0] if labels is None else self.packed(labels)
        left = self.queue.empty(scores.shape, scores.dtype)
        self._launch("soft_nms", boxes.dtype, 1, *given, labels is not None, len(scores), *settings, left, *results)

    def rotated_ious(self, first: Any, second: Any, ious: Any) -> None:
        self._launch(
            "rotated_ious",
            ious.dtype,
            _blocks_for(ious.size),
            self.packed(first),
            self.packed(second),
            *ious.shape,
            ious,
        )

    def _parts(self, pooled: Any) -> int:
        """The blocks that share a box."""
        boxes, channels, rows, columns = pooled.shape
        return min(-(-channels * rows * columns // (4 * THREADS)), MAX_BLOCKS // max(boxes, 1), 1024)

    def pool(self, maps: Sequence[Any], boxes: Any, pooling: Pooling, pooled: Any, peaks: Any) -> None:
        given, (_, channels, rows, columns) = (_maps(maps, pooling), self.packed(boxes), pooling[:3]), pooled.shape
        is_turned = maps[0].strides[1] == pooled.dtype.itemsize != pooled.strides[1]
        if is_turned and channels >= 32 and pooling.kind != PoolKind.MAX:
            tiles = -(-channels // (32 * _SHARE)) * -(-rows * columns // _TILE_BINS)
            parts = min(tiles, MAX_BLOCKS // max(len(boxes), 1))
            self._launch("roi_forward_turned", boxes.dtype, len(boxes) * parts, *given, parts, _tensor(pooled))
        else:
            parts = self._parts(pooled)
            self._launch("roi_forward", boxes.dtype, len(boxes) * parts, *given, parts, _tensor(pooled), _tensor(peaks))

    def pool_gradient(
        self, maps: Sequence[Any], boxes: Any, pooling: Pooling, gradient: Any, results: Sequence[Any], peaks: Any
    ) -> None:
        given, tensors = (_maps(maps, pooling), self.packed(boxes), pooling[:3]), (_tensor(gradient), _tensor(peaks))
        for level, result in enumerate(results):
            if self.deterministic:
                parts = math.prod(
                    -(-size // step) for size, step in zip(result.shape[1:], (_SHARE, _SIDE, _SIDE), strict=True)
                )
                self._launch(
                    "roi_gather", boxes.dtype, len(result) * parts, *given, level, parts, *tensors, _tensor(result)
                )
            else:
                result[...] = 0
        if not self.deterministic:
            parts = self._parts(gradient)
            self._launch(
                "roi_scatter", boxes.dtype, len(boxes) * parts, *given, parts, *tensors, _maps(results, pooling)
            )

    def fill_columns(self, given: Sequence[Any], convolution: Convolution, first: int, columns: Any) -> None:
        """`given` is the input, the offset and the mask or None."""
        _, count, taps, _ = columns.shape
        blocks = _blocks_for(32 * count * taps * convolution.offset_groups)
        self._launch("deform_columns", columns.dtype, blocks, *map(_tensor, given), convolution, first, count, columns)

    def spread_columns(
        self, given: Sequence[Any], convolution: Convolution, first: int, columns: Any, results: Sequence[Any]
    ) -> None:
        """From the gradient of the columns to those of `given`. The input's is added to."""
        (_, count, taps, _), real, tensors = columns.shape, columns.dtype, [*map(_tensor, given), convolution, first]
        blocks, parts = _blocks_for(32 * count * taps * convolution.offset_groups), 1 if self.deterministic else count
        self._launch("deform_offsets", real, blocks, *tensors, count, columns, *map(_tensor, results[1:]))
        blocks = _blocks_for(parts * given[0].shape[1])
        self._launch("deform_scatter", real, blocks, *tensors[1:], count, parts, columns, _tensor(results[0]))
