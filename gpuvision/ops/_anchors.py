"""Matching boxes to anchors and coding them against those, as DALI's `box_encoder` does. Boxes and anchors are XYXY."""

from collections.abc import Sequence
from typing import Any

from .._base._finite import check_finite
from ._arrays import library_of, on_its_gpu
from ._boxes import columns_of, from_ends, to_ends
from ._iou import box_iou
from ._primitive import expect_shape

Four = Sequence[float]


@on_its_gpu
def match_anchors(boxes: Any, anchors: Any, criteria: float = 0.5, *, counts: Any = None) -> Any:
    """Return the index of each anchor's box, or -1 if it has none.

    Each box first claims its best anchor. Ties go to the later index.

    Args:
        boxes: XYXY boxes, of shape (M, 4) or (B, M, 4).
        anchors: an (A, 4) array of XYXY boxes.
        criteria: an anchor that no box claims takes its best box if their IoU is more than this.
        counts: for a padded batch, how many of each image's boxes are real, as `gpuvision.data.Padded` gives it.
    """
    xp, boxes, anchors, counts = library_of(boxes, anchors, counts)
    expect_shape("anchors", tuple(anchors.shape), ("A", 4), "boxes", boxes.shape)
    check_finite("criteria", criteria)
    if not 0 <= criteria <= 1:
        raise ValueError(f"criteria must be an IoU from 0 to 1, got {criteria}")
    ious = xp.constant(box_iou(boxes, anchors))
    if 0 in ious.shape:
        return xp.indices(xp.any(ious > 0, -2)) - 1
    ious = xp.where(ious == ious, ious, 0.0)
    rows, columns = xp.positions(ious, -2)[:, None], xp.positions(ious, -1)
    favourites = xp.amax(xp.indices(ious == xp.amax(ious, -1)[..., None]) * columns, -1)
    ious = xp.where(favourites[..., None] == columns, 2.0, ious)
    if counts is not None:
        expect_shape("counts", tuple(counts.shape), boxes.shape[:-2], "boxes", boxes.shape)
        ious = xp.where(rows < xp.indices(counts)[..., None, None], ious, -1.0)
    best = xp.amax(ious, -2)
    return (xp.amax(xp.indices(ious == best[..., None, :]) * rows, -2) + 1) * xp.indices(best > criteria) - 1


def _prepared(values: Any, anchors: Any, means: Four, stds: Four) -> tuple[Any, list[Any], list[Any]]:
    xp, values, anchors = library_of(values, anchors)
    values, anchors = xp.reals(values, anchors)
    expect_shape(
        "anchors", tuple(anchors.shape), tuple(values.shape)[-max(len(anchors.shape), 1) :], "boxes", values.shape
    )
    check_finite("means", means)
    check_finite("stds", stds)
    if len(means) != 4 or len(stds) != 4 or 0 in stds:
        raise ValueError(f"means and stds must be four numbers each, and no std 0; got {means} and {stds}")
    return xp, columns_of(values), from_ends(columns_of(anchors, name="anchors"), "cxcywh")


@on_its_gpu
def encode_boxes(boxes: Any, anchors: Any, means: Four = (0, 0, 0, 0), stds: Four = (1, 1, 1, 1)) -> Any:
    """Turn boxes into offsets from their anchors, for a model to predict.

    A code is the centre's shift in x and y, in units of the anchor's size, and then the logarithms of the ratios of the
    sides.

    Args:
        boxes: XYXY boxes of shape (..., A, 4), one for each anchor.
        anchors: an (A, 4) array of XYXY boxes.
        means: four numbers that are subtracted from each code.
        stds: four numbers that each code is then divided by.
    """
    xp, ends, anchor = _prepared(boxes, anchors, means, stds)
    box = from_ends(ends, "cxcywh")
    codes = [(box[k] - anchor[k]) / anchor[k + 2] for k in (0, 1)] + [xp.log(box[k] / anchor[k]) for k in (2, 3)]
    return xp.stack([(codes[k] - means[k]) / stds[k] for k in range(4)], -1)


@on_its_gpu
def decode_boxes(codes: Any, anchors: Any, means: Four = (0, 0, 0, 0), stds: Four = (1, 1, 1, 1)) -> Any:
    """Turn a model's offsets from anchors into XYXY boxes. It undoes `encode_boxes`.

    Args:
        codes: an array of shape (..., A, 4).
        anchors: an (A, 4) array of XYXY boxes.
        means: as they were given to `encode_boxes`.
        stds: as they were given to `encode_boxes`.
    """
    xp, columns, anchor = _prepared(codes, anchors, means, stds)
    plain = [columns[k] * stds[k] + means[k] for k in range(4)]
    box = [plain[k] * anchor[k + 2] + anchor[k] for k in (0, 1)] + [xp.exp(plain[k]) * anchor[k] for k in (2, 3)]
    return xp.stack(to_ends(box, "cxcywh"), -1)


@on_its_gpu
def box_encoder(
    boxes: Any,
    labels: Any,
    anchors: Any,
    *,
    criteria: float = 0.5,
    offset: bool = False,
    means: Four = (0, 0, 0, 0),
    stds: Four = (1, 1, 1, 1),
    scale: float = 1.0,
    counts: Any = None,
) -> tuple[Any, Any]:
    """Return the box and the label that `match_anchors` gives each anchor, as DALI's operator does.

    An anchor with no box gets the label 0.

    Args:
        boxes: XYXY boxes, of shape (M, 4) or (B, M, 4).
        labels: an integer for each box.
        anchors: an (A, 4) array of XYXY boxes.
        criteria: an anchor that no box claims takes its best box if their IoU is more than this.
        offset: whether the boxes are coded by `encode_boxes`, with zeros for an anchor that has none. Otherwise they
            are CXCYWH, and such an anchor gets itself.
        means: four numbers that are subtracted from each code.
        stds: four numbers that each code is then divided by.
        scale: accepted as in DALI, where it cancels out.
        counts: for a padded batch, how many of each image's boxes are real, as `gpuvision.data.Padded` gives it.
    """
    xp, boxes, labels, anchors = library_of(boxes, labels, anchors)
    check_finite("scale", scale)
    expect_shape("labels", tuple(labels.shape), boxes.shape[:-1], "boxes", boxes.shape)
    (boxes, anchors), matches = xp.reals(boxes, anchors), match_anchors(boxes, anchors, criteria, counts=counts)
    matched, rows, nothing = matches >= 0, xp.clip(matches, 0, None), xp.zeros_like(matches)

    def picked(values: Any) -> Any:
        return xp.cast_like(nothing, values) if values.shape[-1] == 0 else xp.pick(values, rows)

    ends = [
        xp.where(matched, picked(own), other) for own, other in zip(columns_of(boxes), columns_of(anchors), strict=True)
    ]
    classes = xp.where(matched, picked(labels), xp.cast_like(nothing, labels))
    if not offset:
        return xp.stack(from_ends(ends, "cxcywh"), -1), classes
    return xp.where(matched[..., None], encode_boxes(xp.stack(ends, -1), anchors, means, stds), 0.0), classes
