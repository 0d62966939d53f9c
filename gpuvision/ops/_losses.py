"""The losses of detectors, in each framework's own arithmetic, so that it can compile and differentiate them."""

from collections.abc import Callable
from typing import Any

from .._base._finite import check_finite
from ._arrays import library_of, on_its_gpu
from ._boxes import columns_of
from ._iou import Pairs, pairs_of
from ._primitive import expect_shape


def _reduced(xp: Any, losses: Any, reduction: str) -> Any:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return losses if reduction == "none" else xp.total(losses, reduction == "mean")


@on_its_gpu
def sigmoid_focal_loss(
    inputs: Any, targets: Any, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Any:
    """RetinaNet's loss: binary cross-entropy that counts the easy examples for less.

    Args:
        inputs: logits, of any shape.
        targets: of the same shape, with 1 for the positive class and 0 for the negative.
        alpha: the weight of positives, from 0 to 1; negatives get the rest. With -1, both count in full.
        gamma: the higher it is, the less an easy example counts.
        reduction: "none" gives each element's loss; "mean" and "sum" give one number.
    """
    check_finite("gamma", gamma)
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ValueError(f"alpha must be from 0 to 1, or -1 for no weighting; got {alpha}")
    xp, given, targets = library_of(inputs, targets)
    expect_shape("targets", tuple(targets.shape), tuple(given.shape), "inputs", given.shape)
    logits, targets = xp.reals(given, targets)
    if_positive, if_negative = xp.softplus(-logits), xp.softplus(logits)
    entropy = targets * if_positive + (1 - targets) * if_negative
    # The chance of the wrong class. Its floor keeps the gradient of a fractional power finite.
    miss = xp.clip(targets * xp.exp(-if_negative) + (1 - targets) * xp.exp(-if_positive), 1e-30, None)
    losses = entropy * miss**gamma
    if alpha >= 0:
        losses = losses * (alpha * targets + (1 - alpha) * (1 - targets))
    losses = _reduced(xp, losses, reduction)
    return xp.cast_like(losses, given) if xp.is_float(given) else losses


def _iou_loss(measure: Callable[[Pairs, float], Any], boxes1: Any, boxes2: Any, reduction: str, eps: float) -> Any:
    check_finite("eps", eps)
    xp, boxes1, boxes2 = library_of(boxes1, boxes2)
    if len(boxes1.shape) > 1 and tuple(boxes2.shape)[-2:-1] not in ((), (1,)):
        expect_shape("boxes2", tuple(boxes2.shape)[-2:], tuple(boxes1.shape)[-2:], "boxes1", boxes1.shape)
    boxes1, boxes2 = xp.reals(boxes1, boxes2)
    pairs = pairs_of(xp, columns_of(boxes1, name="boxes1"), columns_of(boxes2, name="boxes2"), eps)
    return _reduced(xp, 1 - measure(pairs, eps), reduction)


@on_its_gpu
def generalized_box_iou_loss(boxes1: Any, boxes2: Any, reduction: str = "none", eps: float = 1e-7) -> Any:
    """One minus `generalized_box_iou`, between each box and the one in the same place of the other array.

    Args:
        boxes1: XYXY boxes, of shape (..., 4).
        boxes2: XYXY boxes, of the same shape.
        reduction: "none" gives each pair's loss. "mean" and "sum" give one number.
        eps: a small number that keeps divisions away from zero.
    """
    return _iou_loss(Pairs.generalized_iou, boxes1, boxes2, reduction, eps)


@on_its_gpu
def distance_box_iou_loss(boxes1: Any, boxes2: Any, reduction: str = "none", eps: float = 1e-7) -> Any:
    """One minus `distance_box_iou`, between each box and the one in the same place of the other array.

    Args:
        boxes1: XYXY boxes, of shape (..., 4).
        boxes2: XYXY boxes, of the same shape.
        reduction: "none" gives each pair's loss. "mean" and "sum" give one number.
        eps: a small number that keeps divisions away from zero.
    """
    return _iou_loss(Pairs.distance_iou, boxes1, boxes2, reduction, eps)


@on_its_gpu
def complete_box_iou_loss(boxes1: Any, boxes2: Any, reduction: str = "none", eps: float = 1e-7) -> Any:
    """One minus `complete_box_iou`, between each box and the one in the same place of the other array.

    Args:
        boxes1: XYXY boxes, of shape (..., 4).
        boxes2: XYXY boxes, of the same shape.
        reduction: "none" gives each pair's loss. "mean" and "sum" give one number.
        eps: a small number that keeps divisions away from zero.
    """
    return _iou_loss(Pairs.complete_iou, boxes1, boxes2, reduction, eps)
