"""Reading a group's boxes and keypoints into tables, and writing back what is left of them, with their labels."""

from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np

from ..._record._columns import Values, examples, host_arrays, keep_objects, kinds_of, lengths
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, Destination, take_entries
from ..._record._pending import NUMPY, Kind, Pending
from ..._record._rules import always, check_alike, ever, holds, require_single_row
from ...transforms.v2.functional._box_formats import from_ends, to_ends
from ._fields import Field, Schema, paths_of
from ._object_tables import BoxRules, ObjectTable, PointRules, Rules, per_object

# What our own sources give beside typed boxes, with a row for each object.
_OBJECT_KEYS = ("labels", "masks", "keypoints", "visibility", "area", "iscrowd", "difficult")


class Annotation(NamedTuple):
    """A field of boxes or keypoints, and what its table holds after the field's own `width` columns.

    First comes a column for each of the `labels`, where Albumentations' steps may read and change them. If there are
    `followers`, which are leaves that no column can hold, a last column has each object's index in its sample.
    """

    field: Field
    rules: Rules
    width: int
    labels: tuple[int, ...]
    followers: tuple[int, ...]
    is_fixed: bool  # whether these are keypoints that keep their shape, so that none may be dropped

    @property
    def has_indices(self) -> bool:
        return self.is_fixed or bool(self.followers)


def read(group: Group, field: Field, schema: Schema, image: Pending) -> tuple[Annotation, np.ndarray, np.ndarray]:
    """The annotation, its table's rows, and the batch row of each."""
    leaf, name = group.leaves[field.position], group.name_of(field.position)
    rules: Rules | None = schema.boxes if field.role == "bboxes" else schema.points
    is_typed, is_fixed = type(leaf) in ON_HOST, False
    if is_typed:
        is_fixed = field.role == "keypoints" and (rules is None or leaf.data.ndim != 2)
        rules, given, counts = _read_typed(leaf, name, None if is_fixed else rules, group.count)
    elif rules is None:
        argument = "bbox_params" if field.role == "bboxes" else "keypoint_params"
        raise ValueError(f"the sample has {name}, but the pipeline has no {argument} to say what its format is")
    else:
        given, counts = _read_plain(leaf, name, rules.width)
    places = np.arange(group.count).repeat(counts)
    each = per_object(places)
    data, keep = rules.read(given, each(image.height), each(image.width))

    companions = [] if field.name != field.role or is_fixed else _companions(group, field, rules, counts, is_typed)
    columns = {i: _label_column(group.leaves[i]) for i in companions}
    labels = {i: column for i, column in columns.items() if column is not None}
    followers = tuple(i for i in companions if i not in labels)
    annotation = Annotation(field, rules, given.shape[1], tuple(labels), followers, is_fixed)
    indices = [_indices(counts)] if annotation.has_indices else []
    return annotation, np.column_stack([data, *labels.values(), *indices])[keep], group.rows[places[keep]]


def _indices(counts: np.ndarray) -> np.ndarray:
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def _read_typed(leaf: Any, name: str, rules: Any, count: int) -> tuple[Rules, np.ndarray, np.ndarray]:
    """They have a format of their own. As elsewhere in gpuvision, what lies outside the image is no error."""
    counts = np.array(lengths(leaf, count), ndmin=1)
    if leaf.data.shape[-1] == 2:
        points = leaf.data.reshape(-1, 2)
        rules = (rules or PointRules())._replace(format="xy")
        return rules, points, counts * int(np.prod(leaf.data.shape[1:-1]))
    if leaf.data.shape[1:] != (4,):
        raise ValueError(f"{name} has shape {leaf.data.shape}, but Albumentations takes only upright boxes, (N, 4)")
    rules = (rules or BoxRules())._replace(format="pascal_voc", filter_invalid_bboxes=True)
    return rules, to_ends(leaf.data.astype(np.float64), leaf.format), counts


def _read_plain(leaf: Any, name: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    if kinds_of(leaf) != {Kind.ARRAY}:
        raise TypeError(f"{name} must be an array or a list, got {type(examples(leaf)[0]).__name__}")
    arrays = host_arrays(leaf)
    shapes = list(map(attrgetter("shape"), arrays))
    check_alike([(shape[1:], dtype) for shape, dtype in zip(shapes, map(attrgetter("dtype"), arrays), strict=True)])
    if set(shapes) == {(0,)}:
        return np.zeros((0, width)), np.zeros(len(arrays), np.int64)
    if len(shapes[0]) != 2 or shapes[0][1] < width or arrays[0].dtype.kind not in "iuf":
        raise ValueError(f"{name} must have a row of at least {width} numbers for each object, got shape {shapes[0]}")
    return np.concatenate(arrays), np.array(list(map(len, arrays)))


def _companions(group: Group, field: Field, rules: Rules, counts: np.ndarray, is_typed: bool) -> list[int]:
    """The positions of the leaves that have a row for each of the field's objects."""
    paths, found = paths_of(group), []
    beside = {path[-1]: i for i, path in enumerate(paths) if path[:-1] == paths[field.position][:-1]}
    by_key = {path[-1]: i for i, path in enumerate(paths)} | beside
    for key in rules.label_fields:
        if key not in by_key or not _has_rows(group.leaves[by_key[key]]):
            raise ValueError(f"label_fields names {key!r}, but the sample has no list or array under that key")
        if ever((own := lengths(group.leaves[by_key[key]], group.count)) != counts):
            raise ValueError(f"{key!r} has {own} entries, but there are {counts.max()} {field.role}")
        found.append(by_key[key])
    if is_typed and field.role == "bboxes":
        named = [beside[key] for key in _OBJECT_KEYS if key in beside]
        is_tuple = all(type(key) is int for key in beside)  # as in (image, boxes, labels)
        for i in dict.fromkeys([*named, *group.targets, *(beside.values() if is_tuple else ())]):
            leaf = group.leaves[i]
            is_other_field = type(leaf) in ON_HOST and leaf.data.ndim == 2
            if i in found or is_other_field or not _has_rows(leaf):
                continue
            if holds(lengths(leaf, group.count) == (counts if group.count > 1 else counts.item())):
                found.append(i)
    return found


def _has_rows(leaf: Any) -> bool:
    if type(leaf) is Pending:
        return leaf.form.is_mask and bool(leaf.source.lead)
    if type(leaf) in ON_HOST:
        return True
    if type(leaf) is Values:
        check_alike(list(map(type, leaf.each)))
    if kinds_of(leaf) != {Kind.ARRAY}:
        return False
    if type(leaf) is Values:
        check_alike([(len(each.shape), each.dtype) for each in leaf.each])
    return len(examples(leaf)[0].shape) > 0


def _label_column(leaf: Any) -> np.ndarray | None:
    """Its values, if they are single numbers that survive the float32 of Albumentations' steps."""
    if type(leaf) is Pending or type(leaf) in ON_HOST or len((first := examples(leaf)[0]).shape) != 1:
        return None
    if isinstance(first, np.ndarray) and first.dtype.kind not in "biuf":
        return None
    arrays = host_arrays(leaf)
    values = np.concatenate(arrays)
    is_changed = (values.astype(np.float32) != values) | (abs(values.astype(np.float64)) > 2**24)
    changes = np.bincount(np.arange(len(arrays)).repeat(list(map(len, arrays))), is_changed, len(arrays))
    return values.astype(np.float64) if holds(changes == 0) else None


def write(group: Group, annotation: Annotation, table: ObjectTable, image: Pending) -> None:
    entries, places = table.find(group.rows)
    each, counts, leaves = per_object(places), np.bincount(places, minlength=group.count), group.leaves
    data = annotation.rules.written(table.data[entries], each(image.height), each(image.width))
    own, leaf = data[:, : annotation.width], leaves[annotation.field.position]
    if type(leaf) not in ON_HOST:
        leaf = _like(leaf, own, counts, "f")
    elif annotation.is_fixed:
        if not np.array_equal(data[:, -1], _indices(counts)) or own.size != leaf.data.size:
            raise ValueError(
                f"a step dropped or copied some of {group.name_of(annotation.field.position)}, which must keep its "
                f"shape {leaf.data.shape}; use no mirrored border, and KeypointParams(remove_invisible=False)"
            )
        leaf = leaf.but(own.reshape(leaf.data.shape).astype(leaf.data.dtype), canvas_size=(image.height, image.width))
    else:
        own = from_ends(own, leaf.format, own.dtype) if annotation.field.role == "bboxes" else own
        owners = places if group.count > 1 else None
        leaf = leaf.but(own.astype(leaf.data.dtype), canvas_size=(image.height, image.width), owners=owners)
    leaves[annotation.field.position] = leaf
    for column, i in enumerate(annotation.labels, annotation.width):
        leaves[i] = _like(leaves[i], data[:, column], counts, "biuf")
    for i in annotation.followers:
        leaves[i] = _taken(leaves[i], data[:, -1].astype(np.int64), counts)


def _by_row(values: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    ends = [0, *counts.cumsum().tolist()]
    return list(map(values.__getitem__, map(slice, ends, ends[1:])))


def _like(leaf: Any, values: np.ndarray, counts: np.ndarray, kinds: str) -> Any:
    """Plain arrays of the leaf's framework, and of its dtype if that is of these kinds."""
    first = leaf.each[0] if type(leaf) is Values else leaf
    dtype, destination = host_arrays(first)[0].dtype, Destination.of(first)
    arrays = list(map(np.ndarray.copy, _by_row(values.astype(dtype if dtype.kind in kinds else np.float32), counts)))
    arrays = arrays if destination.framework is NUMPY else list(map(destination.array, arrays))
    return Values(arrays) if type(leaf) is Values else arrays[0]


def _taken(leaf: Any, indices: np.ndarray, counts: np.ndarray) -> Any:
    """Each row's entries at its own part of `indices`."""
    if len(counts) == 1:
        return leaf[indices] if type(leaf) is np.ndarray else take_entries(leaf, indices.tolist())
    if type(leaf) is Values and type(leaf.each[0]) is np.ndarray:
        return Values(list(map(getitem, leaf.each, _by_row(indices, counts))))
    before = lengths(leaf, len(counts))
    entries = indices + (before.cumsum() - before).repeat(counts)
    if not always(entries[1:] > entries[:-1]):  # A mirrored border has copied some.
        require_single_row()
    keep = np.zeros(before.sum(), bool)
    keep[entries] = True
    return keep_objects(leaf, keep, before)
