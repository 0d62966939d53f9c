"""The rules by which processors pad, scale and cut an image. Each takes a pending image and the settings."""

from collections.abc import Callable
from types import SimpleNamespace as Settings
from typing import Any

import numpy as np

from ..._plan._program import instruction, quantize
from ..._plan._steps import Pointwise
from ..._record._cut import Cut, SizeNote, View, cut_up
from ..._record._pending import Pending
from ..._record._rules import as_int, ever, holds, larger, same_in_all_rows, smaller
from ...interop._dtypes import FLOAT32, as_dtype
from ...raw_kernels._table import Op
from ...transforms.v2 import functional as F
from ...transforms.v2._grids import (
    closest_in_shape,
    fitted,
    grids_between,
    keeping_most_pixels,
    rounded_up,
    scaling_least,
)
from ...transforms.v2._pieces import MOST_TILES, counted, in_patches, on_canvas, tiled
from ...transforms.v2._utils import query_size
from ...tv_tensors import Mask
from .._fitting import MiddleCrop
from ._sizes import SIZE_RULES, donut_thumbnail_size, idefics3_canvas, sides_named

Rule = Callable[[Any, Settings], Any]

# Those of the first kind move boxes and masks too, and the second leave them. With the last there can be none.
MOVING: dict[str, Rule] = {}
OF_VALUES: dict[str, Rule] = {}
CUTTING: dict[str, Rule] = {}


def _among(rules: dict[str, Rule]) -> Callable[[Rule], Rule]:
    return lambda function: rules.setdefault(function.__name__, function)


def resized(leaf: Any, size: Any, s: Settings) -> Any:
    return F.resize(leaf, size, "nearest-exact" if isinstance(leaf, Mask) else s.resample, antialias=s.antialias)


def _padded(leaf: Any, height: Any, width: Any, is_centred: bool, fill: Any = 0) -> Any:
    rows, columns = query_size([leaf])
    top, left = ((height - rows) // 2, (width - columns) // 2) if is_centred else (0, 0)
    padding = [left, top, width - columns - left, height - rows - top]
    return F.pad(leaf, padding, 0 if isinstance(leaf, Mask) else fill)


def _mean_colour(s: Settings) -> list[int]:
    return [int(value * 255) for value in s.image_mean]


@_among(MOVING)
def square_on_mean(leaf: Any, s: Settings) -> Any:
    side = larger(*query_size([leaf]))
    return _padded(leaf, side, side, True, _mean_colour(s)) if s.do_pad else leaf


@_among(MOVING)
def square_on_black(leaf: Any, s: Settings) -> Any:
    side = larger(*query_size([leaf]))
    return _padded(leaf, side, side, False) if s.do_pad else leaf


@_among(MOVING)
def donut_page(leaf: Any, s: Settings) -> Any:
    if s.do_thumbnail:
        leaf = resized(leaf, donut_thumbnail_size(*query_size([leaf]), s), s)
    height, width = sides_named(s.size, "height", "width")
    return _padded(leaf, height, width, True) if s.do_pad else leaf


@_among(MOVING)
def perceiver_crop(leaf: Any, s: Settings) -> Any:
    if not s.do_center_crop:
        return leaf
    height, width = query_size([leaf])
    pairs = zip(sides_named(s.size, "height", "width"), sides_named(s.crop_size, "height", "width"), strict=True)
    rows, columns = (as_int(side / whole * smaller(height, width)) for side, whole in pairs)
    if ever((rows > height) | (columns > width)):
        raise ValueError("gpuvision does not follow a size that is larger than the crop_size of this processor")
    return F.crop(leaf, (height - rows) // 2, (width - columns) // 2, rows, columns)


@_among(MOVING)
def bridgetower_crop(leaf: Any, s: Settings) -> Any:
    if not s.do_center_crop:
        return leaf
    return MiddleCrop(sides_named(s.crop_size, "shortest_edge")[0], "toward_zero").transform(leaf, {})


@_among(MOVING)
def mirrored_past_multiple(leaf: Any, s: Settings) -> Any:
    """A side that is already a multiple grows too."""
    if not s.do_pad:
        return leaf
    down, across = (s.size_divisor - side % s.size_divisor for side in query_size([leaf]))
    return F.pad(leaf, [0, 0, across, down], padding_mode="symmetric")


@_among(MOVING)
def padded_to_tokens(leaf: Any, s: Settings) -> Any:
    height, width = (rounded_up(side, s.patch_size * s.merge_size) for side in query_size([leaf]))
    return _padded(leaf, height, width, False)


@_among(MOVING)
def aria_canvas(leaf: Any, s: Settings) -> Any:
    return _padded(leaf, s.max_image_size, s.max_image_size, False)


@_among(OF_VALUES)
def noted_size(image: Pending, s: Settings) -> Pending:
    return image.mapped(SizeNote(image.height, image.width), image.channels, image.dtype)


@_among(OF_VALUES)
def blurred_for_shrinking(image: Pending, s: Settings) -> Pending:
    """As scikit-image does before a resize. The sigmas are worked out in float32, and reach the blur as (x, y)."""
    if not s.do_resize:
        return image
    sides = np.array([same_in_all_rows(image.height), same_in_all_rows(image.width)], FLOAT32)
    sigmas = (sides / np.array(sides_named(s.size, "height", "width"), FLOAT32) - 1) / 2
    if sigmas.min() <= 0:
        return image
    return F.gaussian_blur(image, (2 * np.ceil(3 * sigmas).astype(int) + 1).tolist(), sigmas.tolist())


@_among(OF_VALUES)
def to_float(image: Pending, s: Settings) -> Pending:
    return F.to_dtype(image, FLOAT32)


@_among(OF_VALUES)
def to_bgr(image: Pending, s: Settings) -> Pending:
    return F.permute_channels(image, [2, 1, 0]) if getattr(s, "do_flip_channel_order", True) else image


@_among(OF_VALUES)
def efficientnet_values(image: Pending, s: Settings) -> Pending:
    image = F.to_dtype(image, FLOAT32)
    if s.do_rescale:
        image = F.normalize(image, [s.rescale_offset / s.rescale_factor], [1 / s.rescale_factor])
    if s.do_normalize:
        image = F.normalize(image, s.image_mean, s.image_std)
    return F.normalize(image, [0.0], s.image_std) if s.include_top else image


@_among(OF_VALUES)
def normalized_in_bfloat16(image: Pending, s: Settings) -> Pending:
    """Each step rounds, as the model saw it in training."""
    if not s.do_rescale:
        return F.normalize(image, s.image_mean, s.image_std) if s.do_normalize else image
    dtype = as_dtype("bfloat16") if s.do_normalize else FLOAT32
    image = F.to_dtype(image, dtype)
    step = Pointwise("rescale", instruction(Op.MULTIPLY, s.rescale_factor) + quantize(dtype), dtype, image.channels)
    image = image.mapped(step, image.channels, dtype)
    return F.normalize(image, s.image_mean, s.image_std) if s.do_normalize else image


@_among(CUTTING)
def patches(image: Pending, s: Settings) -> Pending:
    side, merge = s.patch_size, s.merge_size if s.patches_by_token else 1
    return in_patches(image, Cut(side, side, (merge, merge), s.temporal_patch_size, s.patch_axes, s.merged_axes))


@_among(CUTTING)
def pooled_patches(image: Pending, s: Settings) -> Pending:
    """Each has all the pixels of one token."""
    side = s.patch_size * s.pooling_kernel_size
    return in_patches(image, Cut(side, side, (1, 1), 1, "THWC", 4))


def _square_tile(s: Settings) -> int:
    height, width = sides_named(s.size, "height", "width")
    if height != width:
        raise ValueError(f"this processor needs square tiles, got size={s.size}")
    return height


def _grids(fewest: int, most: int) -> np.ndarray:
    return grids_between(fewest, counted(most, "the most tiles", fewest, MOST_TILES))


def _stretched_tiles(image: Pending, s: Settings, choose: Callable[[int, int], Any]) -> Pending:
    """`choose` takes a tile's height and width, and gives the grid."""
    height, width = tile = sides_named(s.size, "height", "width")
    thumbnail = resized(image, tile, s) if s.do_resize or s.crop_to_patches else image
    if not s.crop_to_patches:
        return _each_as_a_piece([thumbnail])
    rows, columns = choose(height, width)
    return tiled(resized(image, (rows * height, columns * width), s), tile, thumbnail, is_first=False, always=False)


@_among(CUTTING)
def internvl_tiles(image: Pending, s: Settings) -> Pending:
    grids = _grids(s.min_patches, s.max_patches)
    return _stretched_tiles(image, s, lambda h, w: closest_in_shape(image.height, image.width, grids, h * w))


@_among(CUTTING)
def cohere_tiles(image: Pending, s: Settings) -> Pending:
    def choose(side: int, _: int) -> Any:
        canvas = scaling_least(image.height, image.width, _grids(1, s.max_patches) * side, np.float64, False)
        return canvas[0] // side, canvas[1] // side

    return _stretched_tiles(image, s, choose)


def _as_llava_tile(view: Pending, s: Settings) -> Pending:
    view = resized(view, SIZE_RULES["usual_size"](view.height, view.width, s), s) if s.do_resize else view
    if s.do_center_crop:
        return MiddleCrop(sides_named(s.crop_size, "height", "width"), "toward_zero").transform(view, {})
    return view


def _each_as_a_piece(views: list[Pending]) -> Pending:
    if len(sizes := {(same_in_all_rows(view.height), same_in_all_rows(view.width)) for view in views}) > 1:
        raise ValueError(f"these settings give tiles of different sizes, {sorted(sizes)}, which cannot be stacked")
    return cut_up(list(map(View, views)), Cut(*sizes.pop()), (1, 1))


@_among(CUTTING)
def llava_tiles(image: Pending, s: Settings) -> Pending:
    whole = [s.size.get(key) or s.size["shortest_edge"] for key in ("height", "width")]
    side, canvases = s.crop_size["height"] if s.crop_size else whole[0], np.array(s.image_grid_pinpoints).T
    size = keeping_most_pixels(image.height, image.width, canvases)
    canvas = on_canvas(image, fitted(image.height, image.width, *size, np.ceil), size, s.resample, is_centred=True)
    thumbnail = resized(noted_size(image, s), whole, s)
    if {*s.size.values(), *(s.crop_size or {}).values()} == {side} and not (canvases % side).any():
        return tiled(canvas, (side, side), thumbnail, is_first=True, always=True)
    # The canvas is not whole tiles of the final size, so each tile is resized and cropped by itself.
    height, width = map(same_in_all_rows, size)
    corners = [(top, left) for top in range(0, height, side) for left in range(0, width, side)]
    tiles = [F.crop(canvas, top, left, min(side, height - top), min(side, width - left)) for top, left in corners]
    return _each_as_a_piece([_as_llava_tile(view, s) for view in (thumbnail, *tiles)])


@_among(CUTTING)
def onevision_tiles(image: Pending, s: Settings) -> Pending:
    """Only an image that is alone in its sample is tiled."""
    if s.images_in_sample == 1:
        return llava_tiles(image, s)
    side = larger(image.height, image.width)
    return _each_as_a_piece([_as_llava_tile(_padded(noted_size(image, s), side, side, True, _mean_colour(s)), s)])


def _enlarged_to_a_tile(image: Pending, canvas: Any, tile: int) -> Any:
    """The size within the canvas at which no more is enlarged than fills one tile."""
    rows, columns = smaller(larger(image.height, tile), canvas[0]), smaller(larger(image.width, tile), canvas[1])
    return fitted(image.height, image.width, rows, columns, np.floor)


@_among(CUTTING)
def llama4_tiles(image: Pending, s: Settings) -> Pending:
    side, fills = _square_tile(s), bool(s.resize_to_max_canvas)
    # The scales are in float32, and among equal canvases that of a shape that more tiles can have comes first.
    canvas = scaling_least(image.height, image.width, _llama4_grids(s.max_patches) * side, np.float32, fills)
    content = (
        fitted(image.height, image.width, *canvas, np.floor) if fills else _enlarged_to_a_tile(image, canvas, side)
    )
    thumbnail = resized(image, (side, side), s)
    return tiled(on_canvas(image, content, canvas, s.resample, False), (side, side), thumbnail, False, always=False)


def _llama4_grids(most: int) -> np.ndarray:
    rows, columns = _grids(1, most)
    fewest = (rows * columns) // np.gcd(rows, columns) ** 2
    largest = fewest * np.sqrt(most // fewest).astype(int) ** 2
    return np.array([rows, columns])[:, np.lexsort((rows / columns, -largest))]


@_among(CUTTING)
def mllama_tiles(image: Pending, s: Settings) -> Pending:
    side, grids = _square_tile(s), _grids(1, s.max_image_tiles)
    canvas = scaling_least(image.height, image.width, grids[::-1] * side, np.float64, False)
    content = _enlarged_to_a_tile(image, canvas, side)
    return tiled(on_canvas(image, content, canvas, s.resample, False), (side, side), None, False, always=False)


@_among(CUTTING)
def idefics3_tiles(image: Pending, s: Settings) -> Pending:
    """The thumbnail is made from the canvas of the tiles."""
    tile = sides_named(s.max_image_size, "longest_edge") * 2
    canvas = resized(image, idefics3_canvas(image.height, image.width, tile[0]) if s.do_image_splitting else tile, s)
    return tiled(canvas, tile, resized(canvas, tile, s), is_first=False, always=False)


@_among(CUTTING)
def pan_and_scan(image: Pending, s: Settings) -> Pending:
    """The whole image, and if it is long, also each of some crops along it."""
    tile = sides_named(s.size, "height", "width")
    if not s.do_pan_and_scan:
        return _each_as_a_piece([resized(image, tile, s) if s.do_resize else image])
    if None in (s.pan_and_scan_min_crop_size, s.pan_and_scan_max_num_crops, s.pan_and_scan_min_ratio_to_activate):
        raise ValueError("do_pan_and_scan needs all three settings whose names start with pan_and_scan")
    least, is_wide = s.pan_and_scan_min_crop_size, holds(image.width >= image.height)
    length, breadth = (image.width, image.height) if is_wide else (image.height, image.width)
    count = smaller(larger(smaller(as_int(length / breadth + 0.5), length // least), 2), s.pan_and_scan_max_num_crops)
    step = -(-length // count)
    is_cropped = (length / breadth >= s.pan_and_scan_min_ratio_to_activate) & (smaller(step, breadth) >= least)
    views = [image]
    for start in [number * step for number in range(same_in_all_rows(count * is_cropped))]:
        extent = smaller(step, length - start)
        views.append(F.crop(image, *((0, start, breadth, extent) if is_wide else (start, 0, extent, breadth))))
    return _each_as_a_piece([resized(view, tile, s) for view in views])
