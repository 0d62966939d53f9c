"""Finding the labels in a sample, and dropping objects."""

from collections.abc import Callable, Mapping
from itertools import combinations
from operator import is_
from typing import Any

import numpy as np

from ..._record._columns import Values, keep_objects, kinds_of, lengths
from ..._record._group import Group
from ..._record._pending import Kind, kind_of
from ..._record._rules import always, check_alike, ever, holds
from ...tv_tensors import BoundingBoxes, KeyPoints, Mask

LabelsGetter = Callable[[Any], Any] | str | None


def parse_labels_getter(labels_getter: LabelsGetter) -> Callable[[Any], Any]:
    if labels_getter is None:
        return _no_labels
    if callable(labels_getter):
        return labels_getter
    if labels_getter != "default":
        raise ValueError(f"labels_getter must be 'default', a function of the sample, or None; got {labels_getter!r}")
    return _usual_labels


def stated_getter(getter: Callable[[Any], Any]) -> LabelsGetter:
    """The inverse of `parse_labels_getter`, for saving a config."""
    return None if getter is _no_labels else "default" if getter is _usual_labels else getter


def _no_labels(sample: Any) -> None:
    return None


def _usual_labels(sample: Any) -> Any:
    """The second of a pair, or a dict's "labels", or else its first key with "label" in it. Case does not matter."""
    target = sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else sample
    if target is not sample and kind_of(target) is Kind.ARRAY:
        return target
    keys = [key for key in target if "label" in str(key).lower()] if isinstance(target, Mapping) else []
    if not keys:
        raise ValueError(
            "found no labels: they must be an array, the second of a pair or under a dict's key with 'label' in it; "
            "or pass labels_getter, a function that finds them in the sample"
        )
    return target[next((key for key in keys if str(key).lower() == "labels"), keys[0])]


def positions_of(group: Group, getter: Callable[[Any], Any]) -> set[int]:
    """Where the arrays are that `getter` finds in each sample. It splits a group whose rows differ in that."""
    if getter is _no_labels:
        return set()
    if getter is _usual_labels and _has_distinct_arrays(group):  # It looks only at keys and types, which rows share.
        first_row = [leaf.each[0] if type(leaf) is Values else leaf for leaf in group.leaves]
        return set(_positions_in(group.but(leaves=first_row), getter))
    found = [frozenset(_positions_in(single, getter)) for single in group.singles()]
    check_alike(found)
    return set(found[0])


def _has_distinct_arrays(group: Group) -> bool:
    """False if some row has the same array in two places. A getter that returns it then names both places."""
    arrays = [leaf.each for leaf in group.leaves if type(leaf) is Values and Kind.ARRAY in kinds_of(leaf)]
    return len(arrays) < 2 or not any(any(map(is_, first, second)) for first, second in combinations(arrays, 2))


def _positions_in(sample: Group, getter: Callable[[Any], Any]) -> list[int]:
    """The positions of the leaves that `getter` returns for one sample."""
    found = getter(sample.tree)
    positions = []
    for array in () if found is None else found if isinstance(found, tuple | list) else [found]:
        if kind_of(array) is Kind.OTHER or not len(array.shape):
            raise ValueError(f"labels must be arrays with a row for each object, got {type(array).__name__}")
        own = [i for i, leaf in enumerate(sample.leaves) if leaf is array]
        if not own:
            raise ValueError("labels_getter must return arrays of the sample itself, and not new ones")
        positions += own
    return positions


def drop_objects(group: Group, keep: np.ndarray, getter: Callable[[Any], Any], objects: Any) -> None:
    """Keep the objects that `keep` marks, in every leaf that has an entry for each of them.

    Those are the boxes or keypoints `objects`, what `getter` finds, and any other leaves of that class and length. With
    boxes, so are instance masks of that length.
    """
    cls = BoundingBoxes if isinstance(objects, BoundingBoxes) else KeyPoints
    leaves, positions, counts = group.leaves, positions_of(group, getter), lengths(objects, group.count)
    for i in positions:
        if ever((own := lengths(leaves[i], group.count)) != counts):
            raise ValueError(f"{group.name_of(i)} has {own} rows, but there are {counts} {cls.__name__}")
    if always(keep):
        return
    for i, leaf in enumerate(leaves):
        if i not in positions and leaf is not objects:
            is_instances = cls is BoundingBoxes and isinstance(leaf, Mask) and len(leaf.shape) > 2
            if not ((is_instances or isinstance(leaf, cls)) and holds(lengths(leaf, group.count) == counts)):
                continue
        leaves[i] = keep_objects(leaf, keep, counts)
