"""Non-maximum suppression."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._base._finite import check_finite
from .._base._limits import LIMITS, past_limit
from ._arrays import library_of, on_its_gpu
from ._boxes import box_convert
from ._primitive import Options, Primitive, Shape, Workplace, define, expect_shape


def _check(shapes: Sequence[Shape], columns: int, may_be_batch: bool = False) -> None:
    boxes = shapes[0]
    expect_shape("boxes", boxes, ("B", "N", columns) if may_be_batch and len(boxes) > 2 else ("N", columns))
    for name, shape in zip(("scores", "labels"), shapes[1:], strict=False):
        expect_shape(name, shape, boxes[:-1], "boxes", boxes)


@lru_cache(maxsize=64)
def _below(threshold: float, dtype: np.dtype) -> float:
    """The number of `dtype` that exactly the same numbers exceed."""
    with np.errstate(over="ignore"):
        rounded = dtype.type(threshold)
    return float(np.nextafter(rounded, dtype.type(-np.inf)) if float(rounded) > threshold else rounded)


def _labels_in(inputs: Sequence[Any]) -> Any:
    return inputs[2].astype(np.int64, copy=False) if len(inputs) > 2 else None


def _greedy_results(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    """The options are the boxes' columns, the threshold, the most to keep or -1, and any least score."""
    is_padded, (*lead, count, _) = options[2] >= 0, (None, None, *shapes[0])[-max(len(shapes[0]), 2) :]
    _check(shapes, int(options[0]), is_padded)
    return [((*lead, int(options[2]) if is_padded else count), True), (tuple(lead), True)]


def _run_greedy(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    arrays = [*inputs[:2], _labels_in(inputs), *results]
    if inputs[0].ndim == 2:
        arrays = [None if array is None else array[None] for array in arrays]
    boxes, scores, labels, kept, totals = arrays
    least = float(scores.dtype.type(options[3])) if len(options) > 3 else None
    place.kernels().nms(boxes, scores, labels, _below(options[1], boxes.dtype), least, kept, totals)


def _soft_results(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    _check(shapes, 4)
    return [(shapes[1], True), (shapes[1], False), ((), True)]


def _run_soft(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    place.kernels().soft_nms(inputs[0], inputs[1], _labels_in(inputs), options, results)


_NMS = define(Primitive("nms", _greedy_results, _run_greedy, trimmed=True))
_PADDED = define(Primitive("nms_padded", _greedy_results, _run_greedy))
_SOFT = define(Primitive("soft_nms", _soft_results, _run_soft, trimmed=True))


def _apply(name: str, boxes: Any, scores: Any, labels: Any, options: Options) -> Any:
    if any(math.isnan(option) for option in options):
        raise ValueError("a threshold is NaN; give a number")
    library, boxes, scores, labels = library_of(boxes, scores, labels)
    inputs = [*library.reals(boxes, scores), *([] if labels is None else [library.indices(labels)])]
    return library.apply(name, [library.constant(array) for array in inputs], options)


@on_its_gpu
def nms(boxes: Any, scores: Any, iou_threshold: float) -> Any:
    """Drop the boxes that overlap a better box too much, and return the indices of the rest, best first.

    Args:
        boxes: an (N, 4) array of XYXY boxes.
        scores: an (N,) array. Of equal scores, the lower index is the better.
        iou_threshold: a box is dropped if its IoU with a better kept box is more than this.

    Examples:
        >>> import numpy as np
        >>> from gpuvision import ops
        >>> boxes = np.float32([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
        >>> ops.nms(boxes, np.float32([0.8, 0.9, 0.7]), iou_threshold=0.5).tolist()
        [1, 2]
    """
    return _apply(_NMS, boxes, scores, None, (4, float(iou_threshold), -1))[0]


@on_its_gpu
def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """Run `nms` for each class by itself, and return the indices of the kept boxes, best first.

    Args:
        boxes: an (N, 4) array of XYXY boxes.
        scores: an (N,) array. Of equal scores, the lower index is the better.
        idxs: an integer for each box, such as its class. Boxes with different ones never suppress each other.
        iou_threshold: a box is dropped if its IoU with a better kept box is more than this.
    """
    return _apply(_NMS, boxes, scores, idxs, (4, float(iou_threshold), -1))[0]


@on_its_gpu
def nms_rotated(boxes: Any, scores: Any, iou_threshold: float, *, labels: Any = None, fmt: str = "cxcywhr") -> Any:
    """Run `nms` on rotated boxes.

    Args:
        boxes: an array with a box in each row.
        scores: an (N,) array. Of equal scores, the lower index is the better.
        iou_threshold: a box is dropped if its IoU with a better kept box is more than this.
        labels: an integer for each box, such as its class. Boxes with different labels never suppress each other.
        fmt: "cxcywhr", "xywhr" or "xyxyxyxy".
    """
    library, boxes = library_of(boxes)
    centred = box_convert(library.reals(boxes)[0], fmt, "cxcywhr")
    return _apply(_NMS, centred, scores, labels, (5, float(iou_threshold), -1))[0]


@on_its_gpu
def nms_padded(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    max_output: int,
    *,
    labels: Any = None,
    score_threshold: float | None = None,
) -> tuple[Any, Any]:
    """Run `nms` with results of a fixed size, so that it can be compiled and the host never waits for the GPU.

    Returns the kept indices of each image, padded with -1, and the number of real ones.

    Args:
        boxes: XYXY boxes, of shape (N, 4) for one image or (B, N, 4) for a batch.
        scores: a score for each box. Of equal scores, the lower index is the better.
        iou_threshold: a box is dropped if its IoU with a better kept box is more than this.
        max_output: the number of indices to return for each image.
        labels: an integer for each box, such as its class. Boxes with different labels never suppress each other.
        score_threshold: only boxes with a higher score take part.
    """
    check_finite("max_output", max_output)
    if max_output > LIMITS["max_output"]:
        raise ValueError(f"max_output is {max_output:,}, {past_limit('max_output')}")
    if max_output < 0 or max_output != int(max_output):
        raise ValueError(f"max_output must be a whole number and not negative, got {max_output}")
    least = () if score_threshold is None else (float(score_threshold),)
    kept, counts = _apply(_PADDED, boxes, scores, labels, (4, float(iou_threshold), int(max_output), *least))
    return kept, counts


@on_its_gpu
def soft_nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 0.001,
    method: str = "gaussian",
    *,
    labels: Any = None,
) -> tuple[Any, Any]:
    """Lower the scores of overlapping boxes instead of dropping them (Bodla et al., 2017).

    Returns the indices of the kept boxes and their lowered scores, best first.

    Args:
        boxes: an (N, 4) array of XYXY boxes.
        scores: an (N,) array. Of equal scores, the lower index is the better.
        iou_threshold: the "linear" method lowers a score only if the IoU is more than this.
        sigma: the width of the "gaussian" method.
        score_threshold: a box is dropped once its score is no longer above this.
        method: "gaussian" multiplies a score by `exp(-IoU ** 2 / sigma)`, and "linear" by `1 - IoU`.
        labels: an integer for each box, such as its class. Boxes with different labels never suppress each other.
    """
    check_finite("sigma", sigma)
    check_finite("iou_threshold", iou_threshold)
    if method not in ("gaussian", "linear") or not sigma > 0:
        raise ValueError(f"method must be 'gaussian' or 'linear' and sigma positive, got {method!r} and {sigma}")
    settings = (0.0, float(sigma)) if method == "gaussian" else (float(iou_threshold), 0.0)
    kept, lowered = _apply(_SOFT, boxes, scores, labels, (*settings, float(score_threshold)))
    return kept, lowered
