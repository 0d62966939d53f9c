"""Chains for detection and segmentation. They take (image, {"boxes": ..., "labels": ...}), with masks or keypoints too.

`labels_getter` is `SanitizeBoundingBoxes`'s, and finds what must be dropped along with a box.
"""

import operator
from collections.abc import Sequence
from typing import Any

from .. import tv_tensors
from .._base._random import Stream, rng
from .._record._extents import Box
from .._record._rules import rule
from ..transforms import v2
from ..transforms.v2._labels import LabelsGetter
from ..transforms.v2._ranges import probability
from ._classification import normalized

_MEAN_COLOUR = {tv_tensors.Mask: 0, "others": (123, 117, 104)}


def _visibility(sample: Any) -> Any:
    """The keypoints' visibility, where `Coco` and `Yolo` put it."""
    target = sample[1] if isinstance(sample, tuple | list) else sample
    return target.get("visibility") if isinstance(target, dict) else None


v2.register_transform(_visibility, "gpuvision.visibility")


def _flip(flip_index: Sequence[int] | None) -> v2.RandomHorizontalFlip:
    return v2.RandomHorizontalFlip(flip_index=flip_index, visibility_getter=None if flip_index is None else _visibility)


def ssd(
    size: int | None = 300, labels_getter: LabelsGetter = "default", *, flip_index: Sequence[int] | None = None
) -> v2.Compose:
    """Return SSD's training pipeline: colour distortion, zoom-out, IoU crop and flip, with values from 0 to 1.

    Args:
        size: the side of the square result. None leaves the resizing to the model, as torchvision's models expect.
        labels_getter: finds the arrays that must be dropped along with a box, as in `SanitizeBoundingBoxes`.
        flip_index: for keypoints, as in `RandomHorizontalFlip`. A target's "visibility" is reordered with them.
    """
    return v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill=_MEAN_COLOUR),
            v2.RandomIoUCrop(),
            _flip(flip_index),
            *([] if size is None else [v2.Resize((size, size))]),
            v2.ToDtype("float32", scale=True),
            v2.SanitizeBoundingBoxes(labels_getter=labels_getter),
        ]
    )


def large_scale_jitter(
    size: int = 1024, labels_getter: LabelsGetter = "default", *, flip_index: Sequence[int] | None = None
) -> v2.Compose:
    """Return a pipeline that scales by 0.1 to 2 and then crops or pads to a square, with values from 0 to 1.

    Args:
        size: the side of the square result, in pixels.
        labels_getter: finds the arrays that must be dropped along with a box, as in `SanitizeBoundingBoxes`.
        flip_index: for keypoints, as in `RandomHorizontalFlip`. A target's "visibility" is reordered with them.
    """
    return v2.Compose(
        [
            v2.ScaleJitter((size, size)),
            v2.FixedSizeCrop(size, fill=_MEAN_COLOUR),
            _flip(flip_index),
            v2.ToDtype("float32", scale=True),
            v2.SanitizeBoundingBoxes(labels_getter=labels_getter),
        ]
    )


@rule
def _draw_box(stream: Stream, height: int, width: int, shortest: int, longest: int) -> Box:
    rows = min(shortest, height) + stream.integers(min(longest, height) - min(shortest, height) + 1)
    columns = min(shortest, width) + stream.integers(min(longest, width) - min(shortest, width) + 1)
    return stream.integers(height - rows + 1), stream.integers(width - columns + 1), rows, columns


class _RandomSizeCrop(v2.Transform, saved_as="RandomSizeCrop"):
    """A crop whose sides are each drawn from `shortest` to `longest`, as far as the image allows."""

    fusable = True

    def __init__(self, shortest: int, longest: int) -> None:
        super().__init__()
        self.shortest, self.longest = operator.index(shortest), operator.index(longest)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        box = _draw_box(rng(), *v2.query_size(flat_inputs), self.shortest, self.longest)
        return dict(zip(("top", "left", "height", "width"), box, strict=True))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(v2.functional.crop, inpt, **params)


def detr_multiscale(labels_getter: LabelsGetter = "default", *, flip_index: Sequence[int] | None = None) -> v2.Compose:
    """Return DETR's training pipeline, whose boxes come out as CXCYWH from 0 to 1.

    Its images differ in size, so collate them with `gpuvision.data.Padded`.

    Args:
        labels_getter: finds the arrays that must be dropped along with a box, as in `SanitizeBoundingBoxes`.
        flip_index: for keypoints, as in `RandomHorizontalFlip`. A target's "visibility" is reordered with them.
    """
    closer = v2.Compose([v2.RandomShortestSize([400, 500, 600]), _RandomSizeCrop(384, 600)])
    return v2.Compose(
        [
            _flip(flip_index),
            v2.RandomApply([closer], p=0.5),
            v2.RandomShortestSize(list(range(480, 801, 32)), max_size=1333),
            *normalized(),
            v2.SanitizeBoundingBoxes(labels_getter=labels_getter),
            v2.NormalizeBoundingBoxes("CXCYWH"),
        ]
    )


def yolo(
    size: int = 640,
    mosaic: bool | float = True,
    labels_getter: LabelsGetter = "default",
    *,
    mixup: float = 0.0,
    flip_index: Sequence[int] | None = None,
) -> v2.Compose:
    """Return YOLO's training pipeline: mosaic, zoom, shift, colour changes and flip, with values from 0 to 1.

    With a mosaic, each sample is a list of four. MixUp makes that eight, or two with no mosaic. A `Loader` supplies
    these lists by itself.

    Args:
        size: the side of the square result, in pixels.
        mosaic: whether to join four samples, or the probability of it.
        labels_getter: finds the arrays that must be dropped along with a box, as in `SanitizeBoundingBoxes`.
        mixup: the probability of blending two such images, with the boxes of both, before the colour changes.
        flip_index: for keypoints, as in `RandomHorizontalFlip`. A target's "visibility" is reordered with them.
    """
    mosaic, mixup = probability(float(mosaic or 0), "mosaic"), probability(mixup, "mixup")
    gray, shift = {tv_tensors.Mask: 0, "others": 114}, 0.05 if mosaic else 0.1
    placing: list[Any] = [
        v2.Mosaic(size) if mosaic == 1 else v2.RandomMosaic(size, p=mosaic) if mosaic else v2.Letterbox(size),
        v2.RandomAffine(0, (shift, shift), (0.5, 1.5), interpolation="bilinear", fill=gray),
        v2.CenterCrop(size),
    ]
    return v2.Compose(
        [
            *([v2.DetectionMixUp(v2.Compose(placing), p=mixup)] if mixup else placing),
            v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015),
            _flip(flip_index),
            v2.ToDtype("float32", scale=True),
            v2.SanitizeBoundingBoxes(min_size=2, labels_getter=labels_getter),
        ]
    )


def yolo_eval(size: int = 640) -> v2.Compose:
    """Return YOLO's letterbox, with values from 0 to 1. Use `return_geometry=True` to map its predictions back.

    Args:
        size: the side of the square result, in pixels.
    """
    return v2.Compose([v2.Letterbox(size), v2.ToDtype("float32", scale=True)])


def segmentation(base_size: int = 520, crop_size: int = 480, ignore: int = 255) -> v2.Compose:
    """Return torchvision's training pipeline for semantic segmentation. It takes (image, mask), and gives int64 masks.

    Args:
        base_size: the shorter side is resized to between half of this and twice this.
        crop_size: the side of the square result.
        ignore: the class that masks are padded with.
    """
    return v2.Compose(
        [
            v2.RandomResize(base_size // 2, base_size * 2),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(crop_size, pad_if_needed=True, fill={tv_tensors.Mask: ignore, "others": 0}),
            *normalized(),
            v2.ToDtype({tv_tensors.Mask: "int64", "others": None}),
        ]
    )
