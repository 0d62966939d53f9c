"""The same methods as `CudaOps`, on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base._threads import for_each, get_num_threads
from ...raw_kernels._op_arguments import Convolution, Pooling
from . import _deform, _nms, _overlap, _roi


def _fixed(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that Numba compiles one version of a kernel for whatever comes."""
    array = np.ascontiguousarray(array).view()
    array.setflags(write=False)
    return array


_NO_LABELS = _fixed(np.empty(0, np.int64))


def _in_ranges(work: Callable[[tuple[int, int]], object], count: int, multiple: int) -> None:
    if count <= multiple:
        work((0, count))
        return
    step = max(-(-count // (get_num_threads() * multiple)), 1) * multiple
    for_each(work, [(start, min(start + step, count)) for start in range(0, count, step)])


def _sampled(given: Sequence[Any], convolution: Convolution) -> tuple[Any, ...]:
    images, offset, mask = given
    mask = np.empty((0,) * 4, images.dtype) if mask is None else mask
    arrays = images.transpose(0, 2, 3, 1), np.zeros(images.shape[1], images.dtype), offset, mask
    return (*map(_fixed, arrays), tuple(convolution))


class CpuOps:
    packed = staticmethod(np.ascontiguousarray)

    def nms(
        self, boxes: Any, scores: Any, labels: Any, threshold: float, least: float | None, kept: Any, totals: Any
    ) -> None:
        def run(k: int) -> None:
            own = _NO_LABELS if labels is None else _fixed(labels[k])
            totals[k] = _nms.greedy(_fixed(boxes[k]), own, _nms.ranking(_fixed(scores[k]), least), threshold, kept[k])
            kept[k, totals[k] :] = -1

        for_each(run, range(len(scores)))

    def soft_nms(self, boxes: Any, scores: Any, labels: Any, settings: Sequence[float], results: Sequence[Any]) -> None:
        (kept, kept_scores, total), labels = results, _NO_LABELS if labels is None else _fixed(labels)
        kept[...], kept_scores[...] = np.arange(len(kept)), scores
        arguments, done, end = (
            (_fixed(boxes), labels, *map(scores.dtype.type, settings), kept_scores, kept),
            0,
            len(kept),
        )
        while done < end:
            done, end = _nms.soft(*arguments, done, end)
        total[...] = done

    def rotated_ious(self, first: Any, second: Any, ious: Any) -> None:
        first, second = _fixed(first), _fixed(second)
        _in_ranges(lambda rows: _overlap.rotated_ious(first[slice(*rows)], second, ious[slice(*rows)]), len(first), 16)

    def pool(self, maps: Sequence[Any], boxes: Any, pooling: Pooling, pooled: Any, peaks: Any) -> None:
        if peaks is not None:  # Here searching again costs less than keeping track.
            peaks[...] = 0
        _roi.pool(maps, _fixed(boxes), pooling, pooled)

    def pool_gradient(
        self, maps: Sequence[Any], boxes: Any, pooling: Pooling, gradient: Any, results: Sequence[Any], peaks: Any
    ) -> None:
        for result in results:
            result[...] = 0
        _roi.pool(maps, _fixed(boxes), pooling, gradient, results)

    def fill_columns(self, given: Sequence[Any], convolution: Convolution, first: int, columns: Any) -> None:
        arguments = *_sampled(given, convolution), first, columns
        _in_ranges(lambda positions: _deform.fill_columns(*arguments, positions), columns.shape[1], 16)

    def spread_columns(
        self, given: Sequence[Any], convolution: Convolution, first: int, columns: Any, results: Sequence[Any]
    ) -> None:
        arguments, (of_input, of_offset, of_mask) = (*_sampled(given, convolution), first, _fixed(columns)), results
        targets = of_offset, of_offset if of_mask is None else of_mask
        _in_ranges(lambda positions: _deform.offset_gradients(*arguments, positions, *targets), columns.shape[1], 16)
        images = of_input.transpose(0, 2, 3, 1)
        _in_ranges(lambda channels: _deform.add_to_input(images, *arguments[2:], channels), images.shape[3], 16)
