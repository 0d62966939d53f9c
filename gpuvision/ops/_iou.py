"""How much every box of one list overlaps every box of another. (..., N, 4) and (..., M, 4) give (..., N, M)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base._finite import check_finite
from ._arrays import library_of, on_its_gpu
from ._boxes import ROTATED, box_convert, columns_of, parse_fmt, to_ends
from ._primitive import Options, Primitive, Shape, Workplace, define, expect_shape


class Pairs(NamedTuple):
    """`first` and `second` are the left, top, right and bottom, shaped to broadcast against each other."""

    xp: Any
    first: list[Any]
    second: list[Any]
    iou: Any
    union: Any

    def hull(self) -> list[Any]:
        """The width and height of the box around both."""
        xp, p, q = self[:3]
        return [xp.clip(xp.maximum(p[k + 2], q[k + 2]) - xp.minimum(p[k], q[k]), 0, None) for k in range(2)]

    def distance_iou(self, eps: float) -> Any:
        check_finite("eps", eps)
        p, q, (width, height) = self.first, self.second, self.hull()
        across, down = [(p[k] + p[k + 2]) / 2 - (q[k] + q[k + 2]) / 2 for k in range(2)]
        return self.iou - (across**2 + down**2) / (width**2 + height**2 + eps)

    def generalized_iou(self, eps: float) -> Any:
        width, height = self.hull()
        return self.iou - (width * height - self.union) / (width * height + eps)

    def complete_iou(self, eps: float) -> Any:
        one, other = [self.xp.arctan((b[2] - b[0]) / (b[3] - b[1])) for b in (self.first, self.second)]
        unlikeness = ((one - other) * (2 / math.pi)) ** 2
        return self.distance_iou(eps) - self.xp.constant(unlikeness / (1 - self.iou + unlikeness + eps)) * unlikeness


def _pairs(boxes1: Any, boxes2: Any, fmt: str = "xyxy") -> Pairs:
    xp, boxes1, boxes2 = library_of(boxes1, boxes2)
    boxes1, boxes2 = xp.reals(boxes1, boxes2)
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        expect_shape(name, tuple(boxes.shape), (*boxes.shape[:-2], "N", 4))
    for size, other in zip(tuple(boxes1.shape)[-3::-1], tuple(boxes2.shape)[-3::-1], strict=False):
        if size != other and 1 not in (size, other):
            expect_shape("boxes2", tuple(boxes2.shape), (*boxes1.shape[:-2], "M", 4), "boxes1", boxes1.shape)
    p, q = to_ends(columns_of(boxes1[..., None, :]), fmt), to_ends(columns_of(boxes2[..., None, :, :]), fmt)
    return pairs_of(xp, p, q)


def pairs_of(xp: Any, p: list[Any], q: list[Any], eps: float = 0.0) -> Pairs:
    width, height = [xp.clip(xp.minimum(p[k + 2], q[k + 2]) - xp.maximum(p[k], q[k]), 0, None) for k in range(2)]
    shared = width * height
    union = (p[2] - p[0]) * (p[3] - p[1]) + (q[2] - q[0]) * (q[3] - q[1]) - shared
    return Pairs(xp, p, q, shared / (union + eps if eps else union), union)


def _rotated_results(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    expect_shape("boxes1", shapes[0], ("N", 5))
    expect_shape("boxes2", shapes[1], ("M", 5), "boxes1", shapes[0])
    return [((shapes[0][0], shapes[1][0]), False)]


def _run_rotated(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    place.kernels().rotated_ious(*inputs, *results)


_ROTATED = define(Primitive("box_iou_rotated", _rotated_results, _run_rotated))


@on_its_gpu
def box_iou_rotated(boxes1: Any, boxes2: Any, fmt: str = "cxcywhr") -> Any:
    """Return the intersection over union of every pair of rotated boxes, of shape (N, M). It has no gradient.

    Args:
        boxes1: N boxes.
        boxes2: M boxes.
        fmt: "cxcywhr", "xywhr" or "xyxyxyxy".
    """
    xp, boxes1, boxes2 = library_of(boxes1, boxes2)
    return xp.apply(
        _ROTATED, [xp.constant(box_convert(boxes, fmt, "cxcywhr")) for boxes in xp.reals(boxes1, boxes2)], ()
    )[0]


@on_its_gpu
def box_iou(boxes1: Any, boxes2: Any, fmt: str = "xyxy") -> Any:
    """Return the intersection over union of every pair of boxes, of shape (..., N, M).

    Two upright boxes of no area give NaN.

    Args:
        boxes1: N boxes.
        boxes2: M boxes.
        fmt: their format, which is any of those of `box_convert`.
    """
    fmt = parse_fmt(fmt)
    return box_iou_rotated(boxes1, boxes2, fmt) if fmt in ROTATED else _pairs(boxes1, boxes2, fmt).iou


@on_its_gpu
def generalized_box_iou(boxes1: Any, boxes2: Any) -> Any:
    """Return the generalized IoU of every pair: the IoU, minus the empty share of the box around both.

    Args:
        boxes1: XYXY boxes, of shape (..., N, 4).
        boxes2: XYXY boxes, of shape (..., M, 4).
    """
    return _pairs(boxes1, boxes2).generalized_iou(0.0)


@on_its_gpu
def distance_box_iou(boxes1: Any, boxes2: Any, eps: float = 1e-7) -> Any:
    """Return the distance IoU of every pair: the IoU, minus a term for the distance between their centres.

    The term is the squared distance, divided by the squared diagonal of the box around both.

    Args:
        boxes1: XYXY boxes, of shape (..., N, 4).
        boxes2: XYXY boxes, of shape (..., M, 4).
        eps: a small number that keeps divisions away from zero.
    """
    return _pairs(boxes1, boxes2).distance_iou(eps)


@on_its_gpu
def complete_box_iou(boxes1: Any, boxes2: Any, eps: float = 1e-7) -> Any:
    """Return the complete IoU of every pair: `distance_box_iou`, minus a term for their different shapes.

    Args:
        boxes1: XYXY boxes, of shape (..., N, 4).
        boxes2: XYXY boxes, of shape (..., M, 4).
        eps: a small number that keeps divisions away from zero.
    """
    return _pairs(boxes1, boxes2).complete_iou(eps)
