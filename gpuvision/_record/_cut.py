"""An image that is cut into pieces, which are tiles or patches. It is still one leaf, with one file to decode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._plan._branches import Branches, Selection, select
from .._plan._layouts import WIDE
from .._plan._sources import Source
from .._plan._steps import Cast, InverseMap, Pointwise
from .._plan._tape import Tape
from ._columns import take_row, take_rows
from ._extents import check_pixels
from ._pending import Pending
from ._rules import collapsed


class Cut(NamedTuple):
    """The pieces that a view is cut into, and how each is stored."""

    height: int
    width: int
    group: tuple[int, int] = (1, 1)  # so many rows and columns of pieces are stored one after another
    copies: int = 1  # of each pixel, along the axis T
    axes: str | None = None  # C, T, H and W in the order of a piece's memory, or None for the layout of an image
    merged: int = 2  # so many of the first axes are given as one


class View(NamedTuple):
    """What is made of an image before it is cut, such as a canvas or a thumbnail. Some rows may not have it."""

    image: Pending
    is_present: Any = True


class SizeNote(NamedTuple):
    """A step that changes nothing. It keeps the size that the image had, for a batch that reports it."""

    height: int
    width: int

    def write(self, tape: Tape) -> None:
        pass

    def describe(self) -> str:
        return ""

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


def noted_size(steps: Sequence[Any], rows: int) -> Any:
    """The (height, width) in the last `SizeNote` of so many rows' steps. Each is a number, or has one for each row."""
    if notes := [step for step in steps if type(step) is SizeNote]:
        return notes[-1]
    each = [[step for step in select(steps, row) if type(step) is SizeNote][-1] for row in range(rows)]
    return np.array(each).T


class CutSource(Source):
    """The pieces of all the `views`, in order. With no `cut`, each view is one piece.

    The steps of the image that has this source follow those of each view. `grid` is the (rows, columns) to report.
    """

    def __init__(self, views: Sequence[View], cut: Cut | None, grid: tuple[Any, Any]) -> None:
        first = views[0].image
        self.views, self.cut, self.grid = views, cut, grid
        self.height, self.width = (first.height, first.width) if cut is None else cut[:2]
        self.channels, self.dtype = first.channels, first.dtype
        self.device, self.path = first.source.device, first.source.path
        self.lead = (sum(piece_count(view, cut) for view in views),)

    @property
    def is_in_place(self) -> bool:  # type: ignore[override]
        """Only its views are ever read, so whatever asks this has taken it for a whole image."""
        raise ValueError(
            "tiles and patches cannot be stacked or pasted as whole images; cut them last, and use batch()"
        )

    def of_row(self, row: int) -> Source:
        views = [View(take_row(image, row, 0), _part(is_present, row)) for image, is_present in self.views]
        return CutSource(views, self.cut, (_part(self.grid[0], row), _part(self.grid[1], row)))

    def take(self, rows: np.ndarray) -> Source:
        views = [View(take_rows(image, rows, 0), _part(is_present, rows)) for image, is_present in self.views]
        return CutSource(views, self.cut, (_part(self.grid[0], rows), _part(self.grid[1], rows)))


def _part(value: Any, rows: Any) -> Any:
    if type(value) is not np.ndarray:
        return value
    return collapsed(value[rows]) if type(rows) is np.ndarray else value.item(rows)


def piece_count(view: View, cut: Cut | None) -> Any:
    image, is_present = view
    return is_present * (1 if cut is None else image.height // cut.height * (image.width // cut.width))


def is_cut(leaf: Any) -> bool:
    return type(leaf) is Pending and type(leaf.source) is CutSource


def cut_up(views: Sequence[View], cut: Cut | None, grid: tuple[Any, Any]) -> Pending:
    """One image that stands for the pieces of `views`. One view at least must be present in every row."""
    first = views[0].image.as_array()
    if first.source.lead:
        raise ValueError(f"only single images can be cut into tiles or patches, and this is a stack of {first.shape}")
    source = CutSource(views, cut, grid)
    check_pixels(source.lead[0] * source.height * (cut.copies if cut else 1), source.width)
    form = first.form._replace(rank=3, wrapper=None, channels_last=False)
    return first.but(source=source, steps=(), height=source.height, width=source.width, form=form)


def views_of(image: Pending) -> tuple[Sequence[View], Cut | None]:
    """Its views with all their steps, and how they are cut. An image that is not cut is its own one view."""
    source = image.source
    if type(source) is not CutSource:
        return [View(image)], None
    if not _treat_pixels_alone(image.steps):
        raise ValueError(
            "only steps that treat each pixel alone, such as ToDtype and Normalize, can follow Tiles or Patches; "
            "move the others before them"
        )
    if source.cut is not None and image.dtype in WIDE:
        raise TypeError(f"tiles and patches cannot be of {image.dtype}; cast the image to float32 or a narrower type")
    changes = {"channels": image.channels, "dtype": image.dtype, "device": image.device}
    views = [View(own.but(steps=own.steps + image.steps, **changes), is_present) for own, is_present in source.views]
    return views, source.cut


def _treat_pixels_alone(steps: Sequence[Any]) -> bool:
    for step in steps:
        if type(step) is Selection:
            is_allowed = _treat_pixels_alone(step.steps)
        elif type(step) is Branches:
            is_allowed = all(_treat_pixels_alone(own) for _, own in step.parts)
        else:
            is_allowed = type(step) in (Pointwise, Cast)
        if not is_allowed:
            return False
    return True
