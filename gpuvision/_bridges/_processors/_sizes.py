"""The rules by which processors choose the size to resize to.

Each takes arrays of heights and widths, and the processor's settings. The order of the arithmetic matters, since a
rounding in the last bit can move a side by a whole patch.
"""

from collections.abc import Callable
from types import SimpleNamespace as Settings
from typing import Any

import numpy as np

from ...transforms.v2._grids import Sides, over_sizes, rounded_up, within_budget

SIZE_RULES: dict[str, Callable[..., Any]] = {}
_MOST_ELONGATED = 200


def _rule(function: Callable[..., Sides]) -> Callable[..., Any]:
    return SIZE_RULES.setdefault(function.__name__, over_sizes(function))


def sides_named(size: Any, *keys: str) -> Any:
    """The numbers of a setting such as `size`, which must have just these keys."""
    if not isinstance(size, dict) or size.keys() != set(keys):
        raise ValueError(f"this processor needs a size with {' and '.join(keys)}, got {size!r}")
    return [size[key] for key in keys]


def _whole(numbers: Any) -> np.ndarray:
    return np.asarray(numbers).astype(np.int64)


def _refuse_elongated(height: np.ndarray, width: np.ndarray, most: int = _MOST_ELONGATED) -> None:
    if (np.maximum(height, width) / np.minimum(height, width) > most).any():
        raise ValueError(f"this model takes no image that is more than {most} times as long as wide; crop or pad it")


def _with_shorter_side(height: np.ndarray, width: np.ndarray, side: int) -> Sides:
    is_tall = width <= height
    return _whole(np.where(is_tall, side * height / width, side)), _whole(
        np.where(is_tall, side, side * width / height)
    )


def _with_longer_side(height: np.ndarray, width: np.ndarray, side: int) -> Sides:
    is_wide, aspect = width >= height, width / height
    return _whole(np.where(is_wide, side / aspect, side)), _whole(np.where(is_wide, side, side * aspect))


def _no_longer_than(height: np.ndarray, width: np.ndarray, side: int) -> np.ndarray:
    return np.where(np.maximum(height, width) > side, _with_longer_side(height, width, side), [height, width])


def _shorter_unless_too_long(height: np.ndarray, width: np.ndarray, side: int, longest: int, keeps: Any = True) -> Any:
    """An image whose shorter side is already right stays as it is, where it `keeps`."""
    shorter, longer = np.minimum(height, width), np.maximum(height, width)
    exact = np.where(longer / shorter * side > longest, longest * shorter / longer, side)
    new = np.where((np.round(exact) == shorter) & keeps, [shorter, longer], [np.round(exact), exact * longer / shorter])
    return _whole(np.where(height <= width, new, new[::-1]))


def _usual(height: np.ndarray, width: np.ndarray, size: Any) -> Any:
    match size:
        case {"height": rows, "width": columns, **rest} if not rest:
            return rows, columns
        case {"shortest_edge": side, **rest} if not rest:
            return _with_shorter_side(height, width, side)
        case {"shortest_edge": side, "longest_edge": longest, **rest} if not rest:
            return _shorter_unless_too_long(height, width, side, longest)
        case {"max_height": rows, "max_width": columns, **rest} if not rest:
            return _whole(np.minimum(rows / height, columns / width) * [height, width])
    raise ValueError(f"gpuvision does not know what size={size} means to this processor")


@_rule
def usual_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    return _usual(height, width, s.size)


@_rule
def usual_size_rounded_up(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    rows, columns = _usual(height, width, s.size)
    return rounded_up(rows, s.size_divisor or 1), rounded_up(columns, s.size_divisor or 1)


@_rule
def own_size_rounded_down(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    return height - height % s.size_divisor, width - width % s.size_divisor


@_rule
def levit_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if "shortest_edge" in s.size:
        return _with_shorter_side(height, width, int(256 / 224 * s.size["shortest_edge"]))
    return _usual(height, width, s.size)


@_rule
def poolformer_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if s.crop_pct is None:
        return _usual(height, width, s.size)
    side = s.size.get("shortest_edge")
    rows, columns = (side, side) if side else sides_named(s.size, "height", "width")
    enlarged: Any = int(rows / s.crop_pct), int(columns / s.crop_pct)
    return _with_shorter_side(height, width, enlarged[0]) if rows == columns else enlarged


@_rule
def lcnet_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if s.resize_short is None:
        return _usual(height, width, s.size)
    sides = np.round(s.resize_short / np.minimum(height, width) * [height, width])
    return rounded_up(_whole(sides), s.size_divisor or 1)


@_rule
def yolos_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if s.size.keys() != {"shortest_edge", "longest_edge"}:
        return _usual(height, width, s.size)
    sides = _shorter_unless_too_long(height, width, s.size["shortest_edge"], s.size["longest_edge"], height <= width)
    return sides - sides % 16


@_rule
def vilt_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    (side,) = sides_named(s.size, "shortest_edge")
    scale, longest, is_wide = side / np.minimum(height, width), int(1333 / 800 * side), height < width
    exact = np.array([np.where(is_wide, side, scale * height), np.where(is_wide, scale * width, side)])
    sides = _whole(exact * np.minimum(longest / exact.max(0), 1) + 0.5)
    return sides - sides % (s.size_divisor or 1)


@_rule
def janus_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    side, _ = sides_named(s.size, "height", "width")
    return np.maximum(np.round(side / np.maximum(height, width) * [height, width]), s.min_size)


@_rule
def donut_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    return _with_shorter_side(height, width, min(sides_named(s.size, "height", "width")))


@_rule
def donut_thumbnail_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    rows, columns = map(np.minimum, (height, width), sides_named(s.size, "height", "width"))
    return (
        np.where(width > height, height * columns / width, rows),
        np.where(height > width, width * rows / height, columns),
    )


@_rule
def aria_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    sides = np.maximum(_whole(s.max_image_size / np.maximum(height, width) * [height, width]), s.min_image_size)
    return np.where(width >= height, sides[0], s.max_image_size), np.where(width >= height, s.max_image_size, sides[1])


@_rule
def pixtral_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    side, patch = s.size.get("longest_edge"), s.patch_size
    rows, columns = (side, side) if side else sides_named(s.size, "height", "width")
    down, across = (patch, patch) if isinstance(patch, int) else sides_named(patch, "height", "width")
    sides = _whole([height, width] / np.maximum(np.maximum(height / rows, width / columns), 1))
    return rounded_up(sides[0], down), rounded_up(sides[1], across)


@_rule
def idefics2_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if "height" in s.size:
        return _usual(height, width, s.size)
    least, longest = sides_named(s.size, "shortest_edge", "longest_edge")
    return np.maximum(_no_longer_than(height, width, longest), least)


@_rule
def idefics3_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    if "height" in s.size:
        return _usual(height, width, s.size)
    rows, columns = _with_longer_side(height, width, *sides_named(s.size, "longest_edge"))
    rows, columns = np.maximum([rows + rows % 2 * (width >= height), columns + columns % 2 * (width < height)], 1)
    return np.maximum(_no_longer_than(rows, columns, 4096), 1)


@over_sizes
def idefics3_canvas(height: np.ndarray, width: np.ndarray, tile: int) -> Sides:
    """The longer side is rounded up to whole tiles, and the other follows it and is then rounded up too."""
    is_wide, aspect, longer = width >= height, width / height, rounded_up(np.maximum(height, width), tile)
    shorter = rounded_up(_whole(np.where(is_wide, longer / aspect, longer * aspect)), tile)
    return np.where(is_wide, shorter, longer), np.where(is_wide, longer, shorter)


def _pixel_budget(s: Settings) -> tuple[int, int]:
    return sides_named(s.size, "shortest_edge", "longest_edge")


@_rule
def qwen_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    _refuse_elongated(height, width)
    return within_budget(height, width, s.patch_size * s.merge_size, *_pixel_budget(s))


@_rule
def apertus_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    _refuse_elongated(height, width)
    return within_budget(height, width, s.spatial_factor, *sides_named(s.size, "min_pixels", "max_pixels"))


@_rule
def paddle_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    side = s.patch_size * s.merge_size
    height, width = np.where(
        height < side, [np.full_like(height, side), np.round(width * side / height)], [height, width]
    )
    height, width = np.where(
        width < side, [np.round(height * side / width), np.full_like(width, side)], [height, width]
    )
    _refuse_elongated(height, width)
    return within_budget(height, width, side, *_pixel_budget(s))


@_rule
def glm_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    """The budget counts each frame of the still video."""
    side = s.patch_size * s.merge_size * getattr(s, "patch_expand_factor", 1)
    height, width = _whole(np.maximum(side / np.minimum(height, width), 1) * [height, width])
    _refuse_elongated(height, width)
    return within_budget(height, width, side, *_pixel_budget(s), frames=s.temporal_patch_size)


@_rule
def ovis_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    side, shorter, longer = s.patch_size * s.merge_size, np.minimum(height, width), np.maximum(height, width)
    longer = np.where(shorter < side, np.round(side / shorter * longer), np.minimum(longer, _MOST_ELONGATED * shorter))
    sides = np.array([np.maximum(shorter, side), longer])
    height, width = np.where(height < width, sides, sides[::-1])
    return within_budget(height, width, side, *_pixel_budget(s))


@_rule
def glm_image_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    """About half of the size that the budget allows."""
    _refuse_elongated(height, width, 4)
    side, (least, longest) = s.patch_size * s.merge_size, np.round(np.sqrt(_pixel_budget(s)))
    scale, longer = np.maximum(least / np.minimum(height, width), 1), np.maximum(height, width)
    scale = np.where(longer * scale > longest, longest / longer, scale)
    sides = np.maximum(np.round(np.array([height, width]) // 2 * scale / side), 1) * side
    return np.maximum(np.floor(sides / np.maximum(sides.max(0) / longest, 1) / side), 1) * side


@_rule
def kimi_size(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    sides, longest = np.array([height, width]), sides_named(s.size, "max_height", "max_width")[0] * s.patch_size
    scale = np.minimum(np.sqrt(s.max_patches / np.maximum(sides // s.patch_size, 1).prod(0)), longest / sides.max(0))
    return np.clip(_whole(sides * np.minimum(scale, 1)), 1, longest)


@_rule
def siglip2_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    """The largest scale up to 100 that needs no more patches than allowed, found by halving to within 1e-5."""
    sides, low, high = np.array([height, width]), np.full(len(height), 1e-5 / 10), np.full(len(height), 100.0)
    for _ in range(24):
        middle = (low + high) / 2
        fits = np.ceil(sides * middle / s.patch_size).prod(0) <= s.max_num_patches
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return np.ceil(sides * low / s.patch_size) * s.patch_size


@_rule
def gemma4_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    """Every image fills the budget. One that would then be thinner than a token is one token thick."""
    side, sides = s.pooling_kernel_size * s.patch_size, np.array([height, width])
    tokens = np.floor(np.sqrt(s.max_soft_tokens * side**2 / (height * width)) * sides / side)
    thin = np.clip(sides // sides[::-1], 1, s.max_soft_tokens)
    return np.where(tokens.min(0) == 0, thin, tokens) * side


@_rule
def nemotron_budget(height: np.ndarray, width: np.ndarray, s: Settings) -> Sides:
    merge, least, most = round(1 / s.downsample_ratio), s.min_num_patches, s.max_num_patches
    if not least <= most <= (s.max_model_len - 4) * merge**2:
        raise ValueError("gpuvision follows this processor only where max_num_patches is what limits an image")
    grid = np.round(np.array([height, width]) / s.patch_size + 0.5)
    grid = np.floor(np.minimum(np.sqrt(most / grid.prod(0)), 1) * grid)
    grid = _whole(
        np.where((most > least) & (grid.prod(0) < least), np.ceil(np.sqrt(least / grid.prod(0)) * grid), grid)
    )
    for axis in (0, 1):
        more, fewer = rounded_up(grid[axis], merge), np.maximum(grid[axis] - grid[axis] % merge, merge)
        grid[axis] = np.where((more * grid[1 - axis] <= most) | (more == grid[axis]), more, fewer)
    return grid * s.patch_size
