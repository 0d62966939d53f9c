"""Resizing, cropping, flipping and padding."""

import numbers
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._base._errors import depth_of_caller, warn_of_guess
from ..._base._random import rng
from ..._record._columns import map_rows
from ..._record._extents import draw_crop
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, HostPoints, take_entries
from ..._record._pending import Pending
from ..._record._rules import ever, holds, larger, require_single_row
from . import functional as F
from ._labels import parse_labels_getter, positions_of
from ._transform import Transform, _RandomApplyTransform
from ._utils import for_type_of, query_size
from .functional._arguments import parse_border, parse_padding, parse_size
from .functional._resize import Interpolation, filter_for, requested_sides

FillByType = float | Sequence[float] | dict[Any, Any] | None


def check_fill(fill: FillByType) -> None:
    for value in fill.values() if isinstance(fill, dict) else [fill]:
        if value is not None and not isinstance(value, numbers.Number | tuple | list):
            raise TypeError(f"fill must be a number, one per channel, None, or a dict of those by type; got {value!r}")


def _checked_padding(padding: Any) -> Any:
    try:
        parse_padding(padding)
    except TypeError as error:
        raise ValueError(str(error)) from None
    return list(padding) if isinstance(padding, Sequence) else padding


class Resize(Transform):
    """Resize the image.

    Args:
        size: the result's (height, width). One number is the length of the shorter side, and keeps the aspect ratio.
            With None, the longer side becomes `max_size`.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        max_size: the most that the longer side may be, if `size` is one number or None.
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.transforms import v2
        >>> image = np.zeros((300, 400, 3), np.uint8)
        >>> v2.Resize(150)(image).shape  # the shorter side
        (150, 200, 3)
        >>> v2.Resize((150, 150))(image).shape
        (150, 150, 3)
    """

    fusable = True

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        try:
            self.size = requested_sides(size, max_size) or None
        except TypeError as error:
            raise ValueError(str(error)) from None
        filter_for(interpolation, True)
        self.interpolation = interpolation
        self.max_size = max_size
        self.antialias = antialias

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.resize, inpt, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """Cut out the middle of the image. A smaller image is first padded with zeros.

    Args:
        size: the result's (height, width), or one number for a square.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.transforms import v2
        >>> v2.CenterCrop(2)(np.arange(16, dtype=np.uint8).reshape(4, 4)).tolist()
        [[5, 6], [9, 10]]
    """

    fusable = True

    def __init__(self, size: int | Sequence[int], *, device: Any = None) -> None:
        super().__init__(device=device)
        self.size = parse_size(size)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.center_crop, inpt, self.size)


class RandomResizedCrop(Transform):
    """Cut out a region of a random size and shape, and resize it to `size`.

    Args:
        size: the result's (height, width), or one number for a square.
        scale: a (low, high) range for the region's share of the area.
        ratio: a (low, high) range for its width divided by its height.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> from gpuvision import io
        >>> from gpuvision.transforms import v2
        >>> v2.RandomResizedCrop(224, scale=(0.5, 1.0))(io.EncodedImage("cat.jpg")).shape
        (224, 224, 3)
    """

    fusable = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.size = parse_size(size)
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            if not isinstance(bounds, Sequence) or len(bounds) != 2:
                raise TypeError(f"{name} must be (low, high), got {bounds!r}")
            if bounds[0] > bounds[1]:
                warnings.warn(f"{name}={bounds} should be (low, high)", stacklevel=depth_of_caller())
        if not (min(scale) >= 0 and min(ratio) > 0):
            raise ValueError(f"scale and ratio must be positive, got {scale} and {ratio}")
        filter_for(interpolation, True)
        self.scale = scale
        self.ratio = ratio
        self.interpolation = interpolation
        self.antialias = antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Return a random (top, left, height, width), to give to `functional.resized_crop`.

        Args:
            img: the image to choose them for.
            scale: a (low, high) range for the region's share of the area.
            ratio: a (low, high) range for its width divided by its height.
        """
        height, width = F.get_size(img)
        return draw_crop(rng(), height, width, scale, ratio, 10)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        height, width = query_size(flat_inputs)
        top, left, height, width = draw_crop(rng(), height, width, self.scale, self.ratio, 10)
        return {"top": top, "left": left, "height": height, "width": width}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        top, left, height, width = params["top"], params["left"], params["height"], params["width"]
        return self._call_kernel(
            F.resized_crop, inpt, top, left, height, width, self.size, self.interpolation, self.antialias
        )


class RandomHorizontalFlip(_RandomApplyTransform):
    """Swap left and right, with probability `p`.

    Args:
        p: the probability that it is applied.
        flip_index: for keypoints: point k of each object becomes what was point `flip_index[k]`, so that a left eye
            stays a left eye.
        visibility_getter: a function that finds the sample's arrays of shape (..., K), to reorder along with the
            keypoints.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.transforms import v2
        >>> v2.RandomHorizontalFlip(p=1)(np.uint8([[1, 2, 3]])).tolist()
        [[3, 2, 1]]
    """

    fusable = True
    flip_index: list[int] | None = None
    _edits_labels = False

    def __init__(
        self,
        p: float = 0.5,
        *,
        flip_index: Sequence[int] | None = None,
        visibility_getter: Callable[[Any], Any] | None = None,
        device: Any = None,
    ) -> None:
        super().__init__(p, device=device)
        if flip_index is not None:
            self.flip_index = list(map(int, flip_index))
            if sorted(self.flip_index) != list(range(len(flip_index))):
                raise ValueError(f"flip_index must have each of 0 to {len(flip_index) - 1} once, got {flip_index}")
        elif visibility_getter is not None:
            raise ValueError("visibility_getter needs flip_index")
        self._visibility_getter, self._edits_labels = (
            parse_labels_getter(visibility_getter),
            visibility_getter is not None,
        )

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if self.flip_index is None:
            if type(inpt) is HostPoints and inpt.data.ndim > 2 and inpt.data.shape[-2] > 1:
                _warn_of_sides(inpt.data.shape[-2])
            return self._call_kernel(F.horizontal_flip, inpt)
        return self._call_kernel(F.horizontal_flip, inpt, flip_index=self.flip_index)

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {
            "visibility_getter": self._visibility_getter if self._edits_labels else None
        }

    def _edit_labels(self, group: Group, params: dict[str, Any]) -> None:
        for i in positions_of(group, self._visibility_getter) if self._edits_labels else ():
            group.leaves[i] = map_rows(partial(_reordered, self.flip_index or [], group.name_of(i)), group.leaves[i])


def _warn_of_sides(count: int) -> None:
    warn_of_guess(
        f"RandomHorizontalFlip has no flip_index, so each object's {count} keypoints keep their order, and a left eye "
        f"becomes a right one. Pass flip_index, such as a data set's flip_idx, or range({count}) if they have no sides"
    )


def _reordered(order: list[int], name: str, flags: Any) -> Any:
    if type(flags) in (Pending, *ON_HOST):
        require_single_row()
    if flags.shape[0] and flags.shape[-1] != len(order):
        raise ValueError(f"{name} has shape {tuple(flags.shape)}, but flip_index has {len(order)} entries")
    return take_entries(flags, order, -1) if flags.shape[0] else flags


class RandomVerticalFlip(_RandomApplyTransform):
    """Swap top and bottom, with probability `p`.

    Args:
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.vertical_flip, inpt)


class Pad(Transform):
    """Add a border around the image.

    Args:
        padding: one amount for all sides, (x, y), or (left, top, right, bottom). A negative amount crops.
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        padding_mode: "constant" uses `fill`, and "edge" repeats the last pixel. "reflect" mirrors the image without
            repeating that pixel, and "symmetric" mirrors it with that pixel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self, padding: int | Sequence[int], fill: FillByType = 0, padding_mode: str = "constant", *, device: Any = None
    ) -> None:
        super().__init__(device=device)
        check_fill(fill)
        parse_border(padding_mode)
        self.padding = _checked_padding(padding)
        self.fill = fill
        self.padding_mode = padding_mode

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(
            F.pad, inpt, self.padding, for_type_of(inpt, self.fill, "fill", None), self.padding_mode
        )


class RandomCrop(Transform):
    """Cut out a region of a fixed size at a random place.

    Args:
        size: the result's (height, width), or one number for a square.
        padding: added before cropping: one amount for all sides, (x, y), or (left, top, right, bottom).
        pad_if_needed: whether an image that is too small is padded. Otherwise it is an error.
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        padding_mode: "constant" uses `fill`, and "edge" repeats the last pixel. "reflect" mirrors the image without
            repeating that pixel, and "symmetric" mirrors it with that pixel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: FillByType = 0,
        padding_mode: str = "constant",
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.size = parse_size(size)
        check_fill(fill)
        parse_border(padding_mode)
        self.padding = None if padding is None else _checked_padding(padding)
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """Return a random (top, left, height, width), to give to `functional.crop`.

        Args:
            img: the image to choose them for.
            output_size: the crop's (height, width).
        """
        params = RandomCrop(output_size).make_params([img])
        return params["top"], params["left"], params["height"], params["width"]

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        image_height, image_width = query_size(flat_inputs)
        height, width = self.size
        left, top, right, bottom = (0, 0, 0, 0) if self.padding is None else parse_padding(self.padding)
        spare_rows, spare_columns = top + image_height + bottom - height, left + image_width + right - width
        if not self.pad_if_needed and ever((spare_rows < 0) | (spare_columns < 0)):
            raise ValueError(
                f"cannot crop {height}x{width} from {height + spare_rows}x{width + spare_columns} pixels; "
                "resize first, or pass pad_if_needed=True"
            )
        # What is missing is added on both sides, so that the image can still land anywhere in the crop.
        rows, columns = larger(-spare_rows, 0), larger(-spare_columns, 0)
        padding, stream = [left + columns, top + rows, right + columns, bottom + rows], rng()
        return {
            "needs_crop": spare_rows | spare_columns != 0,
            "top": stream.integers(abs(spare_rows) + 1),
            "left": stream.integers(abs(spare_columns) + 1),
            "height": height,
            "width": width,
            "needs_pad": padding[0] | padding[1] | padding[2] | padding[3] != 0,
            "padding": padding,
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if holds(params["needs_pad"]):
            inpt = self._call_kernel(
                F.pad, inpt, params["padding"], for_type_of(inpt, self.fill, "fill", None), self.padding_mode
            )
        return self._call_kernel(F.crop, inpt, params["top"], params["left"], params["height"], params["width"])
