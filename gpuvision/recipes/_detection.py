"""Chains for detection and segmentation. They take (image, {"boxes": ..., "labels": ...}), with masks or keypoints too.

`labels_getter` is `SanitizeBoundingBoxes`'s, and finds what must be dropped along with a box.
"""

from typing import Any

from .. import tv_tensors
from .._random import Stream, rng
from .._record._geometry import Box
from .._record._rules import rule
from ..transforms import v2
from ..transforms.v2._labels import LabelsGetter
from ._classification import normalized

_MEAN_COLOUR = {tv_tensors.Mask: 0, "others": (123, 117, 104)}


def ssd(size: int | None = 300, labels_getter: LabelsGetter = "default") -> v2.Compose:
    """SSD's distortion, zoom and crop, from 0 to 1. With no `size`, the model resizes, as torchvision's do."""
    return v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill=_MEAN_COLOUR),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            *([] if size is None else [v2.Resize((size, size))]),
            v2.ToDtype("float32", scale=True),
            v2.SanitizeBoundingBoxes(labels_getter=labels_getter),
        ]
    )


def large_scale_jitter(size: int = 1024, labels_getter: LabelsGetter = "default") -> v2.Compose:
    """A scale from 0.1 to 2, then a crop or a pad to a square, from 0 to 1."""
    return v2.Compose(
        [
            v2.ScaleJitter((size, size)),
            v2.FixedSizeCrop(size, fill=_MEAN_COLOUR),
            v2.RandomHorizontalFlip(),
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
        self.shortest, self.longest = shortest, longest

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        box = _draw_box(rng(), *v2.query_size(flat_inputs), self.shortest, self.longest)
        return dict(zip(("top", "left", "height", "width"), box, strict=True))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(v2.functional.crop, inpt, **params)


def detr_multiscale(labels_getter: LabelsGetter = "default") -> v2.Compose:
    """DETR's ragged sizes, with boxes as normalized CXCYWH. Collate with `gpuvision.data.Padded`."""
    closer = v2.Compose([v2.RandomShortestSize([400, 500, 600]), _RandomSizeCrop(384, 600)])
    return v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.RandomApply([closer], p=0.5),
            v2.RandomShortestSize(list(range(480, 801, 32)), max_size=1333),
            *normalized(),
            v2.SanitizeBoundingBoxes(labels_getter=labels_getter),
            v2.NormalizeBoundingBoxes("CXCYWH"),
        ]
    )


def yolo(size: int = 640, mosaic: bool = True, labels_getter: LabelsGetter = "default") -> v2.Compose:
    """YOLO's mosaic, zoom, shift and colour gains, from 0 to 1. With `mosaic`, each sample is a list of four."""
    gray, shift = {tv_tensors.Mask: 0, "others": 114}, 0.05 if mosaic else 0.1
    return v2.Compose(
        [
            v2.Mosaic(size) if mosaic else v2.Letterbox(size),
            v2.RandomAffine(0, (shift, shift), (0.5, 1.5), interpolation="bilinear", fill=gray),
            v2.CenterCrop(size),
            v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015),
            v2.RandomHorizontalFlip(),
            v2.ToDtype("float32", scale=True),
            v2.SanitizeBoundingBoxes(min_size=2, labels_getter=labels_getter),
        ]
    )


def yolo_eval(size: int = 640) -> v2.Compose:
    """YOLO's letterbox, from 0 to 1. `batch(..., return_geometry=True)` gives the way back for its predictions."""
    return v2.Compose([v2.Letterbox(size), v2.ToDtype("float32", scale=True)])


def segmentation(base_size: int = 520, crop_size: int = 480, ignore: int = 255) -> v2.Compose:
    """torchvision's semantic segmentation, on (image, mask). The mask is padded with `ignore`, and ends as int64."""
    return v2.Compose(
        [
            v2.RandomResize(base_size // 2, base_size * 2),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(crop_size, pad_if_needed=True, fill={tv_tensors.Mask: ignore, "others": 0}),
            *normalized(),
            v2.ToDtype({tv_tensors.Mask: "int64", "others": None}),
        ]
    )
