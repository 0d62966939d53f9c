"""The input stage of DALI's EfficientDet example: as two functions on batches, and as a chain on files."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base._errors import name_sample
from .._base._random import Stream, derive, rng, sample_streams
from .._record._group import Group
from .._record._host_targets import host_array, take_entries, to_host
from .._record._pending import Pending, lift
from .._record._sample import samples_of
from ..interop._eager import eager
from ..transforms import v2
from ..transforms.v2 import functional as F
from ..transforms.v2._labels import LabelsGetter, drop_objects, parse_labels_getter, stated_getter
from ..transforms.v2._ranges import ordered, probability
from ..transforms.v2.functional import _box_formats as formats
from ..transforms.v2.functional._arguments import parse_size
from ..transforms.v2.functional._dali_boxes import kept_by_window, like, relative_boxes, seen_from
from ._classification import IMAGENET_MEAN, IMAGENET_STD, normalized

Scaling = Sequence[float] | None

_ATTEMPTS = 64


def _draw_window(
    stream: Stream, size: tuple[int, int], boxes: np.ndarray, output: tuple[int, int], scaling: Scaling
) -> dict[str, Any]:
    """The size to resize to, the window's corner on that, its ends as shares of it, and which boxes it keeps."""
    factor = (1 if scaling is None else stream.uniform(*scaling)) * min(output[0] / size[0], output[1] / size[1])
    height, width = (max(math.floor(side * factor + 0.5), 1) for side in size)
    for _ in range(_ATTEMPTS):
        spares = height - output[0], width - output[1]
        top, left = (0 if scaling is None else stream.integers(min(spare, 0), max(spare, 0) + 1) for spare in spares)
        window = np.array([left, top, left + output[1], top + output[0]]) / (width, height, width, height)
        keep = kept_by_window(boxes, window)
        if keep.any() or not len(boxes):
            break
    return {"size": (height, width), "top": top, "left": left, "window": window, "keep": keep}


def _each_sample(
    work: Any, images: Any, columns: dict[str, Any], salt: int, seed: int | None, epoch: int, indices: Any
) -> list[Any]:
    """`work(stream, pending image, its entry of each column)` for each image, with errors in its name."""
    images = samples_of(images, "HWC")
    for name, column in columns.items():
        if column is not None and len(column) != len(images):
            raise ValueError(f"got {len(column)} {name} for {len(images)} images; give one for each")
    results = []
    for i, stream in enumerate(sample_streams(len(images), seed, epoch, indices)):
        try:
            entries = [None if column is None else column[i] for column in columns.values()]
            results.append(work(Stream(derive(stream.bits(), salt)), lift(images[i], "HWC"), *entries))
        except Exception as error:
            raise name_sample(error, i, getattr(images[i], "path", None)) from None
    return [list(column) for column in zip(*results, strict=True)]


@eager
def normalize_flip(
    images: Any,
    bboxes: Sequence[Any],
    p: float = 0.5,
    *,
    seed: int | None = None,
    epoch: int = 0,
    indices: Iterable[int] | None = None,
    device: Any = None,
) -> tuple[list[Any], list[Any]]:
    """Flip each image and its boxes at random, and normalize the image with ImageNet's statistics.

    Returns a list of float32 HWC images and a list of boxes.

    Args:
        images: uint8 images, which are HWC in every framework, or `EncodedImage`s.
        bboxes: an (N, 4) array for each image: left, top, right and bottom, from 0 to 1.
        p: the probability of a flip.
        seed: the seed of the random parameters, as in `batch`.
        epoch: change it to get other random parameters from the same seed.
        indices: each image's index in your data set. The default is `range(N)`.
        device: "cpu", "gpu" or a GPU such as "cuda:1", as in `batch`.
    """
    probability(p)

    def work(stream: Stream, image: Pending, boxes: Any) -> tuple[Pending, Any]:
        if image.dtype != np.uint8:
            raise TypeError(f"normalize_flip needs uint8 images, got {image.dtype}")
        flips = stream.chance() < p
        image = F.normalize(
            F.to_dtype(F.horizontal_flip(image) if flips else image, scale=True), IMAGENET_MEAN, IMAGENET_STD
        )
        return image, F.bb_flip(boxes, horizontal=flips, ltrb=True)

    pending, boxes = _each_sample(work, images, {"bboxes": bboxes}, 1, seed, epoch, indices)
    return v2.Identity().batch(pending, seed=0, layout="HWC", device=device, collate="list"), boxes


@eager
def random_crop_resize(
    images: Any,
    bboxes: Sequence[Any],
    classes: Sequence[Any],
    widths: Sequence[int] | None,
    heights: Sequence[int] | None,
    output_size: Sequence[int],
    scaling: Scaling = (0.1, 2.0),
    *,
    seed: int | None = None,
    epoch: int = 0,
    indices: Iterable[int] | None = None,
    device: Any = None,
) -> tuple[Any, list[Any], list[Any]]:
    """Resize each image to fit `output_size` times a random scale, and cut out a region of `output_size`.

    It tries up to 64 regions for one that holds some box's centre. The region is 0 outside the image. For evaluation
    the scale is 1, and the image is at the top left.

    Returns the (N, height, width, C) batch, a list of the boxes whose centre is inside, and a list of their classes.

    Args:
        images: HWC images, as `normalize_flip` returns them.
        bboxes: an (N, 4) array for each image: left, top, right and bottom, from 0 to 1.
        classes: an (N,) array for each image.
        widths: each image's width, or None. They are only checked.
        heights: each image's height, or None. They are only checked.
        output_size: the result's (height, width).
        scaling: a (low, high) range for the random scale. None is for evaluation, and leaves out all that is random.
        seed: the seed of the random parameters, as in `batch`.
        epoch: change it to get other random parameters from the same seed.
        indices: each image's index in your data set. The default is `range(N)`.
        device: "cpu", "gpu" or a GPU such as "cuda:1", as in `batch`.
    """
    output, scaling = (
        parse_size(output_size, "output_size"),
        None if scaling is None else ordered(scaling, "scaling", 0),
    )

    def work(
        stream: Stream, image: Pending, boxes: Any, labels: Any, width: Any, height: Any
    ) -> tuple[Pending, Any, Any]:
        ends, size, labels = (
            relative_boxes(boxes),
            (image.height, image.width),
            labels if hasattr(labels, "shape") else np.asarray(labels),
        )
        if any(
            given is not None and host_array(given).item() != side
            for given, side in zip((height, width), size, strict=True)
        ):
            raise ValueError(f"its height and width are given as {height} and {width}, but the HWC image has {size}")
        if labels.shape[0] != len(ends):
            raise ValueError(f"it has {labels.shape[0]} classes for {len(ends)} boxes")
        drawn = _draw_window(stream, size, ends, output, scaling)
        image = F.crop(F.resize(image, drawn["size"]), drawn["top"], drawn["left"], *output)
        return (
            image,
            like(seen_from(ends[drawn["keep"]], drawn["window"]), boxes),
            take_entries(labels, np.flatnonzero(drawn["keep"]).tolist()),
        )

    columns = {"bboxes": bboxes, "classes": classes, "widths": widths, "heights": heights}
    pending, boxes, kept = _each_sample(work, images, columns, 2, seed, epoch, indices)
    return v2.Identity().batch(pending, seed=0, layout="HWC", device=device), boxes, kept


class _ScaleAndCrop(v2.Transform, saved_as="EfficientDetCrop"):
    fusable = True
    _takes_groups = False

    def __init__(self, size: tuple[int, int], scaling: Scaling, labels_getter: LabelsGetter) -> None:
        super().__init__()
        self.size, self.scaling = parse_size(size), None if scaling is None else ordered(scaling, "scaling", 0)
        self._labels_getter = parse_labels_getter(labels_getter)

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"labels_getter": stated_getter(self._labels_getter)}

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        size, boxes = v2.query_size(flat_inputs), to_host(v2.get_bounding_boxes(flat_inputs))
        ends = formats.converted(formats.as_floats(boxes.data), boxes.format, formats.XYXY) / (size[::-1] * 2)
        return _draw_window(rng(), size, ends, self.size, self.scaling)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        inpt = self._call_kernel(F.resize, inpt, params["size"])
        return self._call_kernel(F.crop, inpt, params["top"], params["left"], *self.size)

    def _edit_labels(self, group: Group, params: dict[str, Any]) -> None:
        drop_objects(group, params["keep"], self._labels_getter, v2.get_bounding_boxes(group.leaves))


class _GridMask(v2.GridMask, saved_as="EfficientDetGridMask"):
    _takes_groups = False

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        (height, width), stream = v2.query_size(flat_inputs), rng()
        shortest, longest = sorted((max(height // 2, 1), max(width * 3 // 10, 1)))
        return {
            "tile": stream.integers(shortest, longest + 1),
            "ratio": 0.4,
            "angle": math.radians(stream.normal(-10, 10)),
        }


def efficientdet(
    output_size: int | Sequence[int] = 512,
    scaling: Scaling = (0.1, 2.0),
    grid_mask: bool = False,
    labels_getter: LabelsGetter = "default",
) -> v2.Compose:
    """Return the pipeline of DALI's EfficientDet example: `normalize_flip`, then `random_crop_resize`.

    It takes (image, {"boxes": BoundingBoxes, "labels": ...}). Boxes come out as left, top, right and bottom, from 0 to
    1.

    Args:
        output_size: the result's (height, width).
        scaling: a (low, high) range for the random scale. None is for evaluation, and leaves out all that is random.
        grid_mask: whether half the images get a GridMask first.
        labels_getter: finds the arrays that must be dropped along with a box, as in `SanitizeBoundingBoxes`.
    """
    return v2.Compose(
        [
            *([_GridMask(p=0.5)] if grid_mask else []),
            v2.RandomHorizontalFlip(0 if scaling is None else 0.5),
            *normalized(),
            _ScaleAndCrop(parse_size(output_size, "output_size"), scaling, labels_getter),
            v2.NormalizeBoundingBoxes("XYXY"),
        ]
    )
