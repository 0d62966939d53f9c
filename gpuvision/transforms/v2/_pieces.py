"""What vision-language models do to an image: a resize to a budget of pixels, tiles, and patches."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._record._cut import Cut, CutSource, View, cut_up, views_of
from ..._record._extents import MAX_SIDE
from ..._record._group import Group
from ..._record._pending import Kind, Pending, role_of
from ..._record._rules import ever
from ..._run._call import Call
from ..._run._gather import as_pieces
from . import functional as F
from ._grids import Sides, closest_in_shape, fitted, grids_between, keeping_most_pixels, over_sizes, within_budget
from ._transform import Transform
from ._utils import query_size
from .functional._arguments import parse_size
from .functional._resize import Interpolation, filter_for

MOST_TILES = 4096  # Every grid is tried for every image.


def counted(value: Any, name: str, least: int = 1, most: int = MAX_SIDE) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, got {value!r}")
    return operator.index(value)


def _one_of(value: Any, name: str, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


@over_sizes
def _never_over_budget(height: np.ndarray, width: np.ndarray, multiple: int, least: int, most: int) -> Sides:
    """Rounding up, to `least` or to one multiple, may overshoot. The longer side then gives way."""
    sides = np.array(within_budget(height, width, multiple, least, most))
    shorter = np.minimum(sides.min(0), np.sqrt(most) // multiple * multiple)
    longer = np.minimum(sides.max(0), most // shorter // multiple * multiple)
    return np.where(height <= width, shorter, longer), np.where(height <= width, longer, shorter)


class ResizeToBudget(Transform):
    """Resize so that the sides are multiples of a number and the area is within a budget, as Qwen2-VL does.

    An image that is within the budget only has its sides rounded. Any other keeps its shape as nearly as it can.
    With `ResizeToBudget(1280 * 28 * 28, multiple=28)`, 3000x4000 pixels become 840x1148.

    Args:
        max_pixels: the most pixels that the result has.
        min_pixels: an image with fewer pixels is enlarged.
        multiple: both sides are multiples of this, such as the side of a patch.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        max_pixels: int,
        min_pixels: int = 0,
        multiple: int = 1,
        interpolation: Interpolation = "bicubic",
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        filter_for(interpolation, True)
        self.multiple, self.interpolation = counted(multiple, "multiple"), interpolation
        self.max_pixels = counted(max_pixels, "max_pixels", self.multiple**2, MAX_SIDE**2)
        self.min_pixels = counted(min_pixels, "min_pixels", 0, self.max_pixels)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        size = _never_over_budget(*query_size([inpt]), self.multiple, self.min_pixels, self.max_pixels)
        return self._call_kernel(F.resize, inpt, size, self.interpolation)


def refuse_targets(leaves: list[Any]) -> None:
    if Kind.TARGET in map(role_of, leaves):
        raise TypeError(
            "boxes, masks and keypoints cannot follow an image into tiles or patches; "
            "put ToPureTensor() first to keep them as they are"
        )


class _Cutting(Transform):
    """Each image becomes its pieces."""

    fusable = True
    _gathers_images = True

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        call.arrange = as_pieces
        return super()._record(groups, call)

    def _lifts_first(self) -> bool:
        return not self._overrides_call

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        refuse_targets(flat_inputs)


def on_canvas(image: Pending, content: Sequence[Any], canvas: Sequence[Any], how: Any, is_centred: bool) -> Pending:
    """Resized to the size `content` by the filter `how`, and padded with black to the size `canvas`."""
    down, across = canvas[0] - content[0], canvas[1] - content[1]
    top, left = (down // 2, across // 2) if is_centred else (0, 0)
    return F.pad(F.resize(image, content, how), [left, top, across - left, down - top])


def tiled(canvas: Pending, size: Sequence[int], thumbnail: Pending | None, is_first: bool, always: bool) -> Pending:
    """The canvas's tiles, and the thumbnail. Unless it is `always` wanted, a single tile has none."""
    grid = canvas.height // size[0], canvas.width // size[1]
    views = [View(canvas)]
    if thumbnail is not None:
        views.insert(0 if is_first else 1, View(thumbnail, always or grid[0] * grid[1] > 1))
    return cut_up(views, Cut(*size), grid)  # type: ignore[arg-type]


class Tiles(_Cutting):
    """Resize an image to the grid of tiles that suits it best, and cut it into those tiles and a thumbnail.

    `Tiles(448)` makes a photo of 600x900 pixels a stack of 7 tiles: 2 rows of 3, in reading order, then the thumbnail.
    In a batch, the images become `Pieces`. A file is decoded once for all its tiles.

    Only `Patches`, and steps that treat each pixel alone such as `ToDtype` and `Normalize`, can follow it.

    Args:
        size: a tile's (height, width), or one number for a square.
        max_tiles: the most tiles in a grid. The thumbnail is not counted.
        min_tiles: the fewest tiles in a grid.
        grids: a list of the (rows, columns) to choose from, in place of `min_tiles` and `max_tiles`.
        fit: "stretch" takes the grid that is nearest in shape and fills it, as InternVL does. "pad" takes the smallest
            grid that keeps the most pixels, and centres the image on black, as LLaVA-NeXT does.
        thumbnail: whether the whole image, at a tile's size, comes "first" or "last"; or None for no thumbnail. A
            grid of one tile has none.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        max_tiles: int = 12,
        *,
        min_tiles: int = 1,
        grids: Sequence[Sequence[int]] | None = None,
        fit: str = "stretch",
        thumbnail: str | None = "last",
        interpolation: Interpolation = "bicubic",
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        filter_for(interpolation, True)
        self.size, self.interpolation = parse_size(size), interpolation
        self.max_tiles = counted(max_tiles, "max_tiles", 1, MOST_TILES)
        self.min_tiles = counted(min_tiles, "min_tiles", 1, self.max_tiles)
        if grids is not None and np.shape(grids)[1:] != (2,):
            raise ValueError(f"grids must be a list of (rows, columns), got {grids!r}")
        self.grids = None if grids is None else [[counted(n, "a grid's side", 1, MOST_TILES) for n in g] for g in grids]
        self.fit = _one_of(fit, "fit", ("stretch", "pad"))
        self.thumbnail = _one_of(thumbnail, "thumbnail", ("first", "last", None))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        image, (height, width) = inpt.as_array(), self.size
        grids = grids_between(self.min_tiles, self.max_tiles) if self.grids is None else np.array(self.grids).T
        if self.fit == "stretch":
            rows, columns = closest_in_shape(image.height, image.width, grids, height * width)
            content = canvas = rows * height, columns * width
        else:
            canvas = keeping_most_pixels(image.height, image.width, grids * [[height], [width]])
            content = fitted(image.height, image.width, *canvas, np.ceil)
        thumbnail = F.resize(image, self.size, self.interpolation) if self.thumbnail else None
        image = on_canvas(image, content, canvas, self.interpolation, is_centred=True)
        return tiled(image, self.size, thumbnail, self.thumbnail == "first", always=False)


def in_patches(image: Pending, cut: Cut) -> Pending:
    """Of an image, or of each of its tiles."""
    rows, columns = cut.height * cut.group[0], cut.width * cut.group[1]
    if ever((image.height % rows != 0) | (image.width % columns != 0)):
        raise ValueError(
            f"{image.height}x{image.width} pixels cannot be cut into parts of {rows}x{columns}; "
            f"resize or pad the image first, as ResizeToBudget(..., multiple={rows}) does"
        )
    grid = image.height // cut.height, image.width // cut.width
    if type(image.source) is not CutSource:
        return cut_up([View(image)], cut, grid)
    views, tiles = views_of(image)
    if tiles is None or tiles.axes is not None or cut.group != (1, 1):
        raise ValueError("Patches can follow Tiles only with merge=1, and cannot follow Patches")
    return cut_up(views, cut._replace(group=grid), image.source.grid)


class Patches(_Cutting):
    """Cut an image into the flat patches that a vision transformer takes.

    `Patches(16)` makes an RGB image of 64x96 pixels an array of shape (24, 768). In a batch, the images become
    `Pieces`. After `Tiles`, it gives the patches of each tile in turn.

    Only steps that treat each pixel alone, such as `ToDtype` and `Normalize`, can follow it.

    Args:
        size: a patch's (height, width), or one number for a square. The image's sides must be multiples of these.
        merge: the patches of each block of `merge` by `merge` come one after another, for a model that merges them
            into one token. With 1, all are in reading order.
        frames: how often each patch is repeated, for a model that takes an image as a still video.
        order: the order of the values in a patch, from the slowest axis to the fastest: C for channels, T for frames,
            H and W. Qwen2-VL has "CTHW" and SigLIP 2 has "HWC". T comes first if it is left out.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self, size: int | Sequence[int], *, merge: int = 1, frames: int = 1, order: str = "CTHW", device: Any = None
    ) -> None:
        super().__init__(device=device)
        self.size, self.merge, self.frames = parse_size(size), counted(merge, "merge"), counted(frames, "frames")
        if not isinstance(order, str) or sorted(order) not in (sorted("CHW"), sorted("CTHW")) or "HW" not in order:
            raise ValueError(f"order must have C, HW and perhaps T, such as 'CTHW' or 'HWC'; got {order!r}")
        self.order = order

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        axes = self.order if "T" in self.order else f"T{self.order}"
        return in_patches(inpt, Cut(*self.size, (self.merge, self.merge), self.frames, axes, merged=4))
