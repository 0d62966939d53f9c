"""One leaf of every sample of a batch, as one object. Each kind gives its samples' own leaves back by `of_rows`."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .._plan._rows import Each, OfRow, Some
from .._plan._sources import Sources
from ._host_targets import ON_HOST, Home, Rows, host_array, lower
from ._pending import Kind, Pending, kind_of
from ._rules import Diverged, always

_traits = attrgetter("form", "channels", "dtype", "device")


class Values:
    """Leaves that no transform has needed to look into."""

    def __init__(self, each: Sequence[Any]) -> None:
        self.each = each

    def kinds(self) -> set[Kind]:
        return set(map(kind_of, dict(zip(map(type, self.each), self.each, strict=True)).values()))

    def are_of_one_type(self) -> bool:
        return len(set(map(type, self.each))) == 1


def image_column(images: Sequence[Pending], before: Any = None) -> Pending:
    """`before` is the column that the images may have been taken from, whose steps then stay as they are."""
    first, sources = images[0], list(map(attrgetter("source"), images))
    ranks = set(map(len, map(attrgetter("lead"), sources)))
    if list(map(_traits, images)).count(_traits(first)) < len(images) or len(ranks) > 1:
        raise Diverged
    if first.form.pil_mode or first.form.rank < 2 or (first.source.lead and not first.form.is_mask):
        raise Diverged
    sizes = np.array([list(map(attrgetter(side), images)) for side in ("height", "width")])
    if not always(sizes > 0) or len(set(map(attrgetter("device"), sources))) > 1:
        raise Diverged
    chains, steps = list(map(attrgetter("steps"), images)), ()
    goes_on = type(before) is Pending and sources == before.source.of_rows(len(images))
    if goes_on and before.steps and [c[0] if c else None for c in chains] == _stand_ins(before, len(images)):
        chains, steps = [chain[1:] for chain in chains], before.steps
    steps += (Each(chains),) if any(chains) else ()  # type: ignore[assignment]
    return first.but(
        source=before.source if goes_on else Sources(sources), steps=steps, height=sizes[0], width=sizes[1]
    )


def _stand_ins(image: Pending, count: int) -> list[OfRow]:
    return [OfRow(image.steps, row, count) for row in range(count)]


def _end_to_end(arrays: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """All the arrays' rows, and the number of the array that each is from."""
    if set(map(type, arrays)) != {np.ndarray}:
        if len(set(map(Home.of, arrays))) > 1:
            raise Diverged
        arrays = list(map(host_array, arrays))
    if len(set(map(attrgetter("dtype"), arrays))) > 1:
        raise Diverged
    return np.concatenate(arrays), np.arange(len(arrays)).repeat(list(map(len, arrays)))


def target_column(leaves: Sequence[Any]) -> Any:
    """Of upright boxes, or of keypoints."""
    first = lower(leaves[0])
    names = [name for name in ("format", "clamping_mode", "home") if name in vars(leaves[0])] or ["__class__"]
    traits = list(map(attrgetter(*names), leaves))
    if traits.count(traits[0]) < len(leaves) or first.data.ndim < 2 or first.data.shape[-1] > 4:
        raise Diverged
    data, owners = _end_to_end(leaves if hasattr(leaves[0], "as_subclass") else list(map(attrgetter("data"), leaves)))
    heights, widths = sizes = np.array(list(map(attrgetter("canvas_size"), leaves))).T
    if sizes.dtype != np.int64 or not always(sizes > 0):
        raise Diverged
    return first.but(data, canvas_size=(heights, widths), owners=owners)


def rows_column(column: Any) -> Any:
    """A column of arrays as `Rows`. Boxes and keypoints have their rows already."""
    if type(column) is not Values:
        return column
    if not column.are_of_one_type() or column.kinds() != {Kind.ARRAY}:
        raise Diverged
    return Rows(*_end_to_end(column.each), Home.of(column.each[0]))


def _listed(value: Any, rows: range) -> list[Any]:
    return value[rows.start : rows.stop].tolist() if type(value) is np.ndarray else [value] * len(rows)


def of_rows(column: Any, rows: range, count: int) -> Sequence[Any]:
    """The leaves of these rows, out of `count`."""
    if type(column) is Values:
        return column.each[rows.start : rows.stop]
    if type(column) is Pending:
        steps, traits = column.steps, (column.channels, column.dtype, column.form, column.device)
        return [
            Pending(column.source.of_row(row), (OfRow(steps, row, count),) if steps else (), height, width, *traits)
            for row, height, width in zip(rows, _listed(column.height, rows), _listed(column.width, rows), strict=True)
        ]
    ends = column.owners.searchsorted(np.arange(rows.start, rows.stop + 1)).tolist()
    parts = list(map(column.data.__getitem__, map(slice, ends, ends[1:])))
    if type(column) is Rows:
        return [column.home.array(part.copy()) for part in parts]
    sizes = zip(*(_listed(side, rows) for side in column.canvas_size), strict=True)
    return [column.but(part, canvas_size=size, owners=None) for part, size in zip(parts, sizes, strict=True)]


def _taken(value: Any, rows: np.ndarray) -> Any:
    return value[rows] if type(value) is np.ndarray else value


def _put(value: Any, where: np.ndarray, part: Any) -> Any:
    if type(value) is type(part) is int and value == part:
        return value
    column = np.empty(len(where), np.int64)
    column[:] = value
    column[where] = part
    return column


class Part:
    """The `column` of only the rows `where` a mask is true, to transform; its labels are not looked at."""

    def __init__(self, whole: Any, where: np.ndarray, rows: np.ndarray) -> None:
        self._whole, self._where, self._rows, self.column = whole, where, rows, whole
        if type(whole) is Pending:
            self.column = whole.but(steps=(), height=_taken(whole.height, rows), width=_taken(whole.width, rows))
        elif type(whole) in ON_HOST:
            (self._entries,), (height, width) = where[whole.owners].nonzero(), whole.canvas_size
            data, owners = whole.data.take(self._entries, 0), rows.searchsorted(whole.owners[self._entries])
            self.column = whole.but(data, canvas_size=(_taken(height, rows), _taken(width, rows)), owners=owners)

    def put_back(self, new: Any) -> Any:
        """The whole column, with `new` for these rows."""
        whole, where, old = self._whole, self._where, self.column
        if new is old:
            return whole
        if type(new) is type(old) is Pending and _traits(new) == _traits(old) and new.source is old.source:
            height = whole.height if new.height is old.height else _put(whole.height, where, new.height)
            width = whole.width if new.width is old.width else _put(whole.width, where, new.width)
            return whole.moved(Some(self._rows, new.steps), height, width)
        if type(old) not in ON_HOST or type(new) is not type(old) or new.owners is not old.owners:
            raise Diverged
        if new.data.dtype != old.data.dtype or _metadata(new) != _metadata(old):
            raise Diverged
        data, size = whole.data.copy(), whole.canvas_size
        data[self._entries] = new.data
        if new.canvas_size is not old.canvas_size:
            size = _put(size[0], where, new.canvas_size[0]), _put(size[1], where, new.canvas_size[1])
        return whole.but(data, canvas_size=size)


def _metadata(target: Any) -> tuple[Any, ...]:
    return getattr(target, "format", None), getattr(target, "clamping_mode", None)
