"""Choosing a size within a budget of pixels, and a grid of tiles, for all the rows of a group at once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._record._rules import collapsed

Sides = tuple[np.ndarray, np.ndarray]


def over_sizes(function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    """For NumPy code that takes heights and widths and gives whole numbers. It then takes numbers or columns."""

    @functools.wraps(function)
    def run(height: Any, width: Any, *arguments: Any) -> tuple[Any, ...]:
        heights, widths = np.broadcast_arrays(np.atleast_1d(height), np.atleast_1d(width))
        with np.errstate(divide="ignore", invalid="ignore"):  # `where` also works out the side that it does not take.
            results = function(heights, widths, *arguments)
        return tuple([collapsed(np.atleast_1d(result).astype(np.int64)) for result in results])

    return run


def rounded_up(length: Any, multiple: int) -> Any:
    return length + -length % multiple


def within_budget(
    height: np.ndarray, width: np.ndarray, multiple: int, least: int, most: int, frames: int = 1
) -> Sides:
    """The nearest multiples, unless `frames` images of that size have fewer pixels than `least` or more than `most`."""
    sides, pixels = np.array([height, width]), frames * height * width
    nearest = np.round(sides / multiple) * multiple
    shrunk = np.floor(sides / np.sqrt(pixels / most) / multiple) * multiple
    enlarged = np.ceil(sides * np.sqrt(least / pixels) / multiple) * multiple
    total = frames * nearest[0] * nearest[1]
    rows, columns = np.maximum(np.where(total > most, shrunk, np.where(total < least, enlarged, nearest)), multiple)
    return rows, columns


@functools.lru_cache(maxsize=64)
def grids_between(fewest: int, most: int) -> np.ndarray:
    """The rows, then the columns, of every grid of so many tiles. Those of fewer tiles, then columns, come first."""
    grids = [(rows, columns) for columns in range(1, most + 1) for rows in range(1, most // columns + 1)]
    return np.array(sorted([grid for grid in grids if grid[0] * grid[1] >= fewest], key=np.prod)).T


@over_sizes
def closest_in_shape(height: np.ndarray, width: np.ndarray, grids: np.ndarray, tile_pixels: int) -> Sides:
    """The grid nearest to the image in aspect ratio. Of equals, it is the last that the image fills more than half."""
    rows, columns = grids
    distance = abs((width / height)[:, None] - columns / rows)
    is_closest = distance == distance.min(1, keepdims=True)
    is_filled = is_closest & (2 * (height * width)[:, None] > tile_pixels * rows * columns)
    chosen = np.where(is_filled.any(1), len(rows) - 1 - is_filled[:, ::-1].argmax(1), is_closest.argmax(1))
    return rows[chosen], columns[chosen]


def _smallest_among(is_best: np.ndarray, canvases: np.ndarray) -> Sides:
    chosen = np.where(is_best, canvases.prod(0), np.inf).argmin(1)
    return canvases[0, chosen], canvases[1, chosen]


@over_sizes
def keeping_most_pixels(height: np.ndarray, width: np.ndarray, canvases: np.ndarray) -> Sides:
    """The smallest of the canvases that lose the fewest of the image's pixels, when it is fitted into them."""
    height, width = height[:, None], width[:, None]
    scale = np.minimum(canvases[0] / height, canvases[1] / width)
    kept = np.minimum(np.floor(height * scale) * np.floor(width * scale), height * width)
    return _smallest_among(kept == kept.max(1, keepdims=True), canvases)


@over_sizes
def scaling_least(height: np.ndarray, width: np.ndarray, canvases: np.ndarray, real: type, fills: bool) -> Sides:
    """The smallest of the canvases that enlarge the image least, or if none holds it, that shrink it least.

    With `fills` it is enlarged most instead. Scales are compared as the type `real`.
    """
    sides: np.ndarray = np.array([height, width]).astype(real)[:, :, None]
    scale = (canvases.astype(real)[:, None] / sides).min(0)
    least = np.where((scale >= 1) & (not fills), scale, np.inf).min(1, keepdims=True)
    return _smallest_among(scale == np.where(least < np.inf, least, scale.max(1, keepdims=True)), canvases)


@over_sizes
def fitted(height: np.ndarray, width: np.ndarray, rows: Any, columns: Any, rounding: Callable[..., Any]) -> Sides:
    """The largest size of the image's shape within `rows` and `columns`. Its free side is rounded by `rounding`."""
    down, across = rows / height, columns / width
    return (
        np.where(across < down, np.clip(rounding(height * across), 1, rows), rows),
        np.where(across < down, columns, np.clip(rounding(width * down), 1, columns)),
    )
