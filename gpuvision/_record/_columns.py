"""A column is one leaf of all the rows of a group, as one object.

Images and masks are one `Pending`, boxes and keypoints one array with `owners`, and all else is `Values`. A group of
one row has plain leaves, and the functions here take those too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from operator import attrgetter, getitem, itemgetter
from typing import Any

import numpy as np

from .._plan._branches import Branches, Selection
from .._plan._sources import ArrayColumn, Pixels, SourceColumn
from ..tv_tensors import BoundingBoxes, KeyPoints, Mask
from ._extents import MAX_SIDE
from ._host_targets import ON_HOST, host_array, take_entries, to_host
from ._pending import Kind, Pending, kind_of, lift
from ._rules import Split, always, check_alike, collapsed, holds, same_in_all_rows
from ._tracked import TrackedSource

_FIRST = np.zeros(1, np.int64)
_image_traits = attrgetter("form", "channels", "dtype", "device", "source.device")
_target_traits = attrgetter("destination", "data.dtype", "data.ndim")


class Values:
    """A column of labels, or of any leaves that no transform has used yet. `each` has the rows' own objects."""

    def __init__(self, each: Sequence[Any]) -> None:
        self.each = each


def examples(leaf: Any) -> Sequence[Any]:
    """Enough of a column's leaves to show every type, rank and dtype in it."""
    if type(leaf) is not Values:
        return [leaf]
    by_type = dict(zip(map(type, leaf.each), leaf.each, strict=True))
    if by_type.keys() == {np.ndarray}:
        return list(dict(zip(map(attrgetter("ndim", "dtype"), leaf.each), leaf.each, strict=True)).values())
    return list(by_type.values()) if set(map(kind_of, by_type.values())) == {Kind.OTHER} else leaf.each


def kinds_of(leaf: Any) -> set[Kind]:
    """The kinds of all the rows' leaves."""
    each = leaf.each if type(leaf) is Values else [leaf]
    if len(set(map(type, each))) == 1:
        return {kind_of(each[0])}
    return set(map(kind_of, dict(zip(map(type, each), each, strict=True)).values()))


def map_rows(function: Callable[..., Any], *leaves: Any) -> Any:
    """`function` of each row's own leaves."""
    if type(leaves[0]) is not Values:
        return function(*leaves)
    return Values(list(map(function, *map(attrgetter("each"), leaves))))


def signature(leaf: Any) -> Any:
    """What leaves must share to be in one column. It is None for a leaf that needs a group to itself."""
    if type(leaf) is Pending:
        form, lead = leaf.form, leaf.source.lead
        is_empty = not leaf.channels or (type(leaf.height) is type(leaf.width) is int and not leaf.height * leaf.width)
        if (
            form.pil_mode
            or form.rank < 2
            or is_empty
            or (lead and not form.is_mask)
            or type(leaf.source) is TrackedSource
        ):
            return None
        return _image_traits(leaf), len(lead), lead[1:]
    if type(leaf) in ON_HOST:
        shape, settings = leaf.data.shape, (getattr(leaf, "format", None), getattr(leaf, "clamping_mode", None))
        is_usual = leaf.owners is not None or 0 < min(leaf.canvas_size) <= max(leaf.canvas_size) <= MAX_SIDE
        return (_target_traits(leaf), shape[1:], settings) if is_usual and len(shape) > 1 and shape[-1] <= 4 else None
    return type(leaf) if kind_of(leaf) in (Kind.ARRAY, Kind.OTHER) else None


def column_of(leaves: Sequence[Any]) -> Any:
    """Join single rows' leaves, which must have one signature, into a column."""
    if type(leaves[0]) is Pending:
        return _image_column(leaves)
    return _target_column(leaves[0], leaves) if type(leaves[0]) in ON_HOST else Values(leaves)


def _image_column(images: Sequence[Pending]) -> Pending:
    parts = [(_FIRST + place, image.steps) for place, image in enumerate(images) if image.steps]
    heights, widths = np.array(list(map(attrgetter("height", "width"), images))).T
    return images[0].but(
        source=SourceColumn.of(list(map(attrgetter("source"), images))),
        steps=(Branches(parts),) if parts else (),
        height=collapsed(heights),
        width=collapsed(widths),
    )


def _target_column(first: Any, leaves: Sequence[Any]) -> Any:
    arrays, sizes = list(map(attrgetter("data"), leaves)), np.array(list(map(attrgetter("canvas_size"), leaves)))
    if sizes.dtype != np.int64 or not always((sizes > 0) & (sizes <= MAX_SIDE)):
        raise Split
    owners = np.arange(len(arrays)).repeat(list(map(len, arrays)))
    return first.but(np.concatenate(arrays), canvas_size=tuple(sizes.T), owners=owners, row_count=len(arrays))


def _alike(leaves: list[Any]) -> list[Any]:
    """Return `leaves`, or split the group if their signatures differ."""
    signatures = list(map(signature, leaves))
    check_alike([own or place for place, own in enumerate(signatures)])
    return leaves


def lift_column(column: Values, layout: str | None = None) -> Any:
    """Make a column of images pending, or bring one of boxes or keypoints to the host.

    The leaves must be of one type. If their signatures differ, it splits the group.
    """
    each, first = column.each, column.each[0]
    if type(first) in (BoundingBoxes, KeyPoints):
        arrays = list(map(attrgetter("data"), each))
        if set(map(type, arrays)) == {np.ndarray}:  # They are on the host already, so no Python runs per row.
            settings = map(attrgetter(*vars(first).keys() & {"format", "clamping_mode"}, "data.dtype"), each)
            shapes = map(getitem, map(attrgetter("shape"), arrays), repeat(slice(1, None)))
            check_alike(list(zip(settings, shapes, strict=True)))
            if signature(first := to_host(first)) and first.original is not None:
                return _target_column(first, each)
            raise Split
    if type(first) is np.ndarray and (arrays_column := _numpy_column(each, layout)) is not None:
        return arrays_column
    if type(first) is not Pending and isinstance(first, BoundingBoxes | KeyPoints):
        return column_of(_alike(list(map(to_host, each))))
    return column_of(_alike(list(map(lift, each, repeat(None if isinstance(first, Mask) else layout)))))


def _numpy_column(arrays: Sequence[np.ndarray], layout: str | None) -> Pending | None:
    """Lift NumPy arrays with no Python call for each. None if they need a copy, or have leading dimensions."""
    check_alike(list(map(attrgetter("ndim", "dtype", "flags.aligned"), arrays)))
    first = lift(arrays[0], layout)
    if not signature(first) or first.source.pixels.owner is not arrays[0]:
        return None
    shapes, strides = (
        np.fromiter(chain.from_iterable(map(attrgetter(name), arrays)), np.int64).reshape(len(arrays), -1).T
        for name in ("shape", "strides")
    )
    y, x, *channel = (0, 1) if len(shapes) == 2 else (1, 2, 0) if first.form.layout == "CHW" else (0, 1, 2)
    holds(shapes.min(0) > 0)  # Empty arrays go their own way.
    for axis in channel:
        same_in_all_rows(shapes[axis])
    origins = map(itemgetter(0), map(itemgetter("data"), map(attrgetter("__array_interface__"), arrays)))
    channel_stride = strides[channel[0]] if channel else first.dtype.itemsize
    pixels = Pixels(np.fromiter(origins, np.int64), strides[y], strides[x], channel_stride, (0,), arrays)  # type: ignore[arg-type]
    height, width = size = collapsed(shapes[y]), collapsed(shapes[x])
    source = ArrayColumn(first.source, pixels, size, lambda row: lift(arrays[row], layout).source)
    return first.but(source=source, height=height, width=width)


def take_rows(column: Any, places: np.ndarray, count: int) -> Any:
    """The column of only these of its `count` rows."""
    if type(column) is Values:
        return Values(list(map(column.each.__getitem__, places.tolist())))
    if type(column) is Pending:
        return _part_of_image(column, column.source.take(places), places, count)
    (entries,) = _marked(places, count)[column.owners].nonzero()
    size = tuple([side[places] if type(side) is np.ndarray else side for side in column.canvas_size])
    owners = places.searchsorted(column.owners[entries])
    return column.but(column.data.take(entries, 0), canvas_size=size, owners=owners, row_count=len(places))


def take_row(column: Any, place: int, count: int) -> Any:
    """The plain leaf of one of its `count` rows."""
    if type(column) is Values:
        return column.each[place]
    if type(column) is Pending:
        return _part_of_image(column, column.source.of_row(place), place, count)
    start, end = column.owners.searchsorted((place, place + 1))
    size = tuple([side.item(place) if type(side) is np.ndarray else side for side in column.canvas_size])
    return column.but(column.data[start:end], canvas_size=size, owners=None, row_count=1)


def _part_of_image(image: Pending, source: Any, places: Any, count: int) -> Pending:
    height, width = image.height, image.width
    pick = getitem if type(places) is np.ndarray else np.ndarray.item
    return Pending(
        source,
        (Selection(image.steps, places, count),) if image.steps else (),
        pick(height, places) if type(height) is np.ndarray else height,
        pick(width, places) if type(width) is np.ndarray else width,
        *(image.channels, image.dtype, image.form, image.device),
    )


def _marked(places: np.ndarray, count: int) -> np.ndarray:
    marks = np.zeros(count, bool)
    marks[places] = True
    return marks


def can_put_back(old: Any, new: Any) -> bool:
    """Whether `new`, which a step made of the rows `old`, can go back into the column that they were taken from."""
    if new is old or type(new) is not type(old):
        return new is old
    if type(old) is Pending:
        goes_on = new.source is old.source and (not old.steps or (new.steps and new.steps[0] is old.steps[0]))
        return bool(goes_on) and _image_traits(new) == _image_traits(old)
    has_same_rows = type(old) in ON_HOST and new.owners is old.owners and len(new.data) == len(old.data)
    return has_same_rows and signature(new) == signature(old)


def put_back(column: Any, parts: Sequence[tuple[np.ndarray, Any]], count: int) -> Any:
    """The column of `count` rows, with each part's new leaf in that part's places."""
    is_image = type(column) is Pending
    size = list((column.height, column.width) if is_image else column.canvas_size)
    for axis, side in enumerate(size):
        size[axis] = sides = np.empty(count, np.int64)
        sides[:] = side
        for places, new in parts:
            sides[places] = (new.height, new.width)[axis] if is_image else new.canvas_size[axis]
        if type(side) is int and sides.tobytes() == sides[:1].tobytes() * count:
            size[axis] = sides.item(0)
    if is_image:
        step = Branches([(places, new.steps[bool(column.steps) :]) for places, new in parts])
        return column.but(steps=(*column.steps, step), height=size[0], width=size[1])
    data = column.data.copy()
    for places, new in parts:
        data[_marked(places, count)[column.owners]] = new.data
    return column.but(data, canvas_size=tuple(size))


def lengths(leaf: Any, count: int) -> Any:
    """The length of each row's leaf along its first axis, which has one entry for each object."""
    if type(leaf) is Values:
        if kinds_of(leaf) != {Kind.ARRAY} or not all(shapes := list(map(attrgetter("shape"), leaf.each))):
            raise Split
        return np.array(list(map(getitem, shapes, repeat(0))))
    if count == 1:
        return leaf.shape[0]
    if type(leaf) in ON_HOST:
        return np.bincount(leaf.owners, minlength=count)
    if not leaf.source.lead:
        return leaf.shape[0]
    return np.array([source.lead[0] for source in map(leaf.source.of_row, range(count))])


def split_by_row(array: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """Views of an array that has `counts` entries of each row, end to end."""
    ends = [0, *counts.cumsum().tolist()]
    return list(map(array.__getitem__, map(slice, ends, ends[1:])))


def keep_objects(leaf: Any, keep: np.ndarray, counts: Any) -> Any:
    """The entries along the first axis that `keep` marks. It has all the rows' marks in turn, `counts` of each."""
    if type(counts) is not np.ndarray:
        return take_entries(leaf, keep.nonzero()[0].tolist())
    if type(leaf) in ON_HOST:
        return leaf.but(leaf.data[keep], owners=leaf.owners[keep])
    marks = split_by_row(keep, counts)
    if type(leaf) is Values and set(map(type, leaf.each)) == {np.ndarray}:
        return Values(list(map(getitem, leaf.each, marks)))
    if type(leaf) is Values:
        return Values(list(map(keep_objects, leaf.each, marks, repeat(None))))
    if not leaf.source.lead:
        raise Split
    sources = zip(map(leaf.source.of_row, range(len(counts))), marks, strict=True)
    return leaf.but(
        source=SourceColumn.of([s if always(own) else s.take_frames(own.nonzero()[0].tolist()) for s, own in sources])
    )


def as_plain_arrays(target: Any, values: np.ndarray) -> Any:
    """`values`, which has an entry for each of the boxes or keypoints, as a plain array of the caller's kind."""
    if target.owners is None:
        return target.destination.array(values)
    arrays = list(map(np.ndarray.copy, split_by_row(values, lengths(target, target.row_count))))
    return Values(
        arrays if target.destination.framework.name == "numpy" else list(map(target.destination.array, arrays))
    )


def host_arrays(leaf: Any) -> Sequence[np.ndarray]:
    """Each row's array, on the host."""
    each = leaf.each if type(leaf) is Values else [leaf]
    return each if set(map(type, each)) == {np.ndarray} else list(map(host_array, each))
