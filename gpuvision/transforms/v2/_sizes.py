"""Random sizes, and several crops of one image."""

import operator
from collections.abc import Sequence
from typing import Any

from ..._base._random import Stream, rng
from ..._record._extents import Box, Pair
from ..._record._group import Group
from ..._record._rules import larger, pick, rule, smaller
from . import functional as F
from ._geometry import FillByType, check_fill
from ._ranges import ordered, sequence_of
from ._transform import Transform, _RandomApplyTransform
from ._utils import for_type_of, query_size, refuse_targets
from .functional._arguments import parse_size
from .functional._resize import Interpolation, filter_for


class _RandomSize(Transform):
    fusable = True

    def __init__(self, interpolation: Interpolation, antialias: bool | None, device: Any) -> None:
        super().__init__(device=device)
        filter_for(interpolation, True)
        self.interpolation = interpolation
        self.antialias = antialias

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.resize, inpt, params["size"], self.interpolation, antialias=self.antialias)


@rule
def _scaled(height: int, width: int, factor: float) -> tuple[int, int]:
    return max(int(height * factor), 1), max(int(width * factor), 1)


class RandomResize(_RandomSize):
    """Resize the shorter side to a random length, and keep the aspect ratio.

    Args:
        min_size: the least length.
        max_size: one more than the greatest length.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(interpolation, antialias, device)
        self.min_size, self.max_size = operator.index(min_size), operator.index(max_size)
        if not 0 < min_size < max_size:
            raise ValueError(f"min_size must be positive and below max_size, got {min_size} and {max_size}")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"size": [rng().integers(self.min_size, self.max_size)]}


class RandomShortestSize(_RandomSize):
    """Resize the shorter side to a length chosen from a list, and keep the aspect ratio.

    Args:
        min_size: the lengths to choose from, or one length.
        max_size: the most that the longer side may be. The image is made smaller if it would be more.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(interpolation, antialias, device)
        self.min_size = [min_size] if isinstance(min_size, int) else list(min_size)
        if min(self.min_size, default=0) < 1 or (max_size is not None and max_size < 1):
            raise ValueError(f"min_size must have a size, and all must be positive; got {min_size} and {max_size}")
        self.max_size = max_size

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        height, width = query_size(flat_inputs)
        factor = pick(self.min_size, rng().integers(len(self.min_size))) / smaller(height, width)
        factor = smaller(factor, self.max_size / larger(height, width)) if self.max_size else factor
        return {"size": _scaled(height, width, factor)}


class ScaleJitter(_RandomSize):
    """Resize the image to fit a target size, times a random factor. It keeps the aspect ratio.

    Args:
        target_size: the (width, height) to fit within.
        scale_range: a (low, high) range of factors.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        target_size: tuple[int, int],
        scale_range: tuple[float, float] = (0.1, 2.0),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(interpolation, antialias, device)
        parse_size(sequence_of(target_size, "target_size", 2), "target_size")
        self.target_size = target_size
        self.scale_range = ordered(scale_range, "scale_range", 0)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        height, width = query_size(flat_inputs)
        fit = smaller(self.target_size[0] / width, self.target_size[1] / height)
        return {"size": _scaled(height, width, fit * rng().uniform(*self.scale_range))}


@rule
def _draw_margins(stream: Stream, height: int, width: int, factors: Pair) -> Box:
    factor = stream.uniform(factors[0], factors[1])
    rows, columns = int(height * factor) - height, int(width * factor) - width
    top, left = int(rows * stream.chance()), int(columns * stream.chance())
    return left, top, columns - left, rows - top


class RandomZoomOut(_RandomApplyTransform):
    """Put the image at a random place on a larger background, with probability `p`.

    Args:
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        side_range: a (low, high) range for how many times larger the background's sides are.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self, fill: FillByType = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5, *, device: Any = None
    ) -> None:
        super().__init__(p, device=device)
        check_fill(fill)
        self.fill = fill
        self.side_range = ordered(side_range, "side_range", 1)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"padding": list(_draw_margins(rng(), *query_size(flat_inputs), tuple(self.side_range)))}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.pad, inpt, params["padding"], for_type_of(inpt, self.fill, "fill", None))


class FiveCrop(Transform):
    """Replace each image by a tuple of five crops: its four corners and its middle.

    Args:
        size: the result's (height, width), or one number for a square.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, size: int | Sequence[int], *, device: Any = None) -> None:
        super().__init__(device=device)
        self.size = parse_size(size)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        refuse_targets(self, flat_inputs)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.five_crop, inpt, self.size)

    def _apply(self, group: Group) -> None:
        super()._apply(group)
        group.has_views = True


class TenCrop(FiveCrop):
    """Replace each image by a tuple of ten crops: the five of `FiveCrop`, then the five of its mirror image.

    Args:
        size: the result's (height, width), or one number for a square.
        vertical_flip: whether the mirror image is flipped vertically instead of horizontally.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, size: int | Sequence[int], vertical_flip: bool = False, *, device: Any = None) -> None:
        super().__init__(size, device=device)
        self.vertical_flip = vertical_flip

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.ten_crop, inpt, self.size, self.vertical_flip)
