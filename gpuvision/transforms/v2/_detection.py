"""The crops and fits of detection models."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import repeat
from typing import Any

import numpy as np

from ..._base._limits import check_repeats
from ..._base._random import Stream, rng
from ..._record._columns import examples
from ..._record._extents import Box
from ..._record._host_targets import ON_HOST, is_target, to_host
from ..._record._pending import Kind, Pending, is_pil, role_of
from ..._record._rules import always, ever, holds, require_single_row, rule
from ...tv_tensors import BoundingBoxes
from . import functional as F
from ._geometry import FillByType, check_fill
from ._ranges import ordered
from ._transform import Transform
from ._utils import for_type_of, get_bounding_boxes, query_size
from .functional import _box_formats as formats
from .functional._arguments import parse_border, parse_size
from .functional._boxes_and_points import from_host_like


class RandomIoUCrop(Transform):
    """Cut out a random region that overlaps at least one box well enough, as SSD does.

    Boxes whose centre is outside the crop become zeros, so follow it with `SanitizeBoundingBoxes`.

    Args:
        min_scale: the least fraction of each side that the crop keeps.
        max_scale: the greatest fraction.
        min_aspect_ratio: the least width divided by height.
        max_aspect_ratio: the greatest width divided by height.
        sampler_options: the IoUs from which the required overlap is chosen. A value of 1 or more means no crop.
        trials: the number of crops to try before another overlap is chosen.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: list[float] | None = None,
        trials: int = 40,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.min_scale, self.max_scale = ordered((min_scale, max_scale), "(min_scale, max_scale)", 0)
        self.min_aspect_ratio, self.max_aspect_ratio = ordered(
            (min_aspect_ratio, max_aspect_ratio), "the aspect ratios", 0
        )
        self.options = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0] if sampler_options is None else list(sampler_options)
        if not self.options or operator.index(trials) < 1:
            raise ValueError(
                f"sampler_options must not be empty, and trials must be at least 1; got {sampler_options} and {trials}"
            )
        check_repeats(trials, "trials")
        self.trials = trials

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"sampler_options": self.options}

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        box_sets = sum(map(isinstance, flat_inputs, repeat(BoundingBoxes)))
        if not (box_sets and any(role_of(examples(leaf)[0]) in (Kind.IMAGE, Kind.ARRAY) for leaf in flat_inputs)):
            raise TypeError("RandomIoUCrop needs an image and its boxes, as tv_tensors.BoundingBoxes")
        if box_sets > 1:
            require_single_row()  # Only then can `transform` check that the sets are equally long.

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        (height, width), boxes = query_size(flat_inputs), to_host(get_bounding_boxes(flat_inputs))
        from ._iou_crop import draw_iou_crops  # Importing Numba takes longer than all the rest.

        ends = formats.converted(boxes.data, boxes.format, formats.XYXY)
        (top, left, rows, columns), inside = draw_iou_crops(self, rng(), height, width, ends, boxes.owners)
        if ever(rows < 0):
            raise ValueError("no crop overlaps these boxes enough; add 1.0, which is no crop, to sampler_options")
        if always(is_uncropped := rows == 0):
            return {}
        params = {"top": top, "left": left, "height": rows, "width": columns, "is_within_crop_area": inside}
        if ever(is_uncropped):  # These rows of a group take their whole image, which is cheaper than to split it.
            params.update(height=rows + height * is_uncropped, is_uncropped=is_uncropped)
        return params

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not params:
            return inpt
        cropped = self._call_kernel(F.crop, inpt, params["top"], params["left"], params["height"], params["width"])
        if isinstance(cropped, BoundingBoxes):
            boxes, inside = to_host(cropped), np.asarray(params["is_within_crop_area"])
            if len(boxes.data) != len(inside):
                raise ValueError(
                    f"this sample has sets of {len(inside)} and {len(boxes.data)} boxes; RandomIoUCrop takes one"
                )
            cropped = from_host_like(
                boxes.but(np.where(inside[:, None], boxes.data, 0).astype(boxes.data.dtype)), cropped
            )
        if "is_uncropped" in params and type(inpt) in ON_HOST:  # Their boxes are not even clamped.
            return cropped.but(np.where(inpt.per_row(params["is_uncropped"]), inpt.data, cropped.data))
        return cropped


def fill_for(leaf: Any, fill: FillByType) -> Any:
    """The fill for one leaf. Unless `fill` is a dict by type, it is a colour for images, and masks get 0."""
    return for_type_of(leaf, fill, "fill", None) if isinstance(fill, dict) else 0 if is_target(leaf) else fill


def resized(transform: Transform, leaf: Any, size: Sequence[int], antialias: bool | None) -> Any:
    """`F.resize` of one leaf. A PIL image is always antialiased, and here that gives no warning."""
    is_picture = leaf.form.pil_mode is not None if type(leaf) is Pending else is_pil(leaf)
    return transform._call_kernel(F.resize, leaf, size, antialias=antialias or is_picture)


@rule
def _fit(height: int, width: int, size: tuple[int, int], may_grow: bool, stride: int) -> Box:
    """The height and width to resize to, and then how many rows and columns of padding that leaves."""
    factor = min(size[0] / height, size[1] / width)
    factor = factor if may_grow else min(factor, 1.0)
    height, width = max(round(height * factor), 1), max(round(width * factor), 1)
    if stride:
        return height, width, -height % stride, -width % stride
    return height, width, size[0] - height, size[1] - width


class Letterbox(Transform):
    """Resize the image to fit within `size` with its aspect ratio kept, and pad the rest, as YOLO does.

    Args:
        size: the result's (height, width), or one number for a square.
        fill: the value of the padding, on the image's own scale. Masks get 0, unless you give a dict by type.
        center: whether the image goes in the middle, with any odd pixel after it. Otherwise it goes at the top left.
        scale_up: whether a small image is enlarged.
        stride: if it is given, the image is padded only to a multiple of this, so results differ in size.
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        size: int | Sequence[int],
        fill: FillByType = 114,
        center: bool = True,
        scale_up: bool = True,
        stride: int | None = None,
        antialias: bool = False,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        check_fill(fill)
        if stride is not None and operator.index(stride) < 1:
            raise ValueError(f"stride must be positive or None, got {stride}")
        self.size = parse_size(size)
        self.fill = fill
        self.center = center
        self.scale_up = scale_up
        self.stride = stride
        self.antialias = antialias

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        fit = _fit(*query_size(flat_inputs), self.size, bool(self.scale_up), self.stride or 0)
        *size, rows, columns = fit
        left, top = (columns // 2, rows // 2) if self.center else (0, 0)
        return {"size": size, "padding": [left, top, columns - left, rows - top]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        fitted = resized(self, inpt, params["size"], self.antialias)
        return self._call_kernel(F.pad, fitted, params["padding"], fill_for(inpt, self.fill))


@rule
def _draw_window(stream: Stream, height: int, width: int, size: tuple[int, int]) -> Box:
    share, rows, columns = stream.chance(), min(height, size[0]), min(width, size[1])
    return int(share * (height - rows)), int(share * (width - columns)), rows, columns


class FixedSizeCrop(Transform):
    """Crop at a random place where the image is larger than `size`, and pad below and to the right where it is smaller.

    This is the crop of large-scale jitter. One random number sets both offsets. Follow it with `SanitizeBoundingBoxes`.

    Args:
        size: the result's (height, width), or one number for a square.
        fill: the value of new pixels, on the image's own scale. Masks get 0, unless you give a dict by type.
        padding_mode: "constant" uses `fill`, and "edge" repeats the last pixel. "reflect" mirrors the image without
            repeating that pixel, and "symmetric" mirrors it with that pixel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self, size: int | Sequence[int], fill: FillByType = 0, padding_mode: str = "constant", *, device: Any = None
    ) -> None:
        super().__init__(device=device)
        check_fill(fill)
        parse_border(padding_mode)
        self.size = parse_size(size)
        self.fill = fill
        self.padding_mode = padding_mode

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        box = _draw_window(rng(), *query_size(flat_inputs), self.size)
        return {"box": box, "padding": [0, 0, self.size[1] - box[3], self.size[0] - box[2]]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        cropped = self._call_kernel(F.crop, inpt, *params["box"])
        if holds(reduce(operator.or_, params["padding"]) == 0):
            return cropped
        return self._call_kernel(F.pad, cropped, params["padding"], fill_for(inpt, self.fill), self.padding_mode)
