"""Finding the labels in a sample, and dropping objects."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._plan._sources import Sources
from ..._record._batch import Batch
from ..._record._columns import rows_column
from ..._record._host_targets import take
from ..._record._pending import Kind, Pending, kind_of
from ..._record._rules import Diverged, always
from ..._record._sample import Sample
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
    """The argument that was parsed into `getter`."""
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


def positions_of(sample: Sample, getter: Callable[[Any], Any]) -> list[int]:
    """Where the arrays are that `getter` finds in the sample."""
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


def drop_objects(sample: Sample, keep: np.ndarray, getter: Callable[[Any], Any], objects: Any) -> None:
    """Filter the labels, and the leaves that are like `objects` and have a row for each; with boxes, masks too."""
    cls = BoundingBoxes if isinstance(objects, BoundingBoxes) else KeyPoints
    if type(sample) is Batch:
        _drop_rows(sample, keep, getter, objects.owners, cls)
        return
    leaves, positions = sample.leaves, set(positions_of(sample, getter))
    for i in positions:
        if leaves[i].shape[0] != len(keep):
            raise ValueError(
                f"{sample.name_of(i)} has {leaves[i].shape[0]} rows, but there are {len(keep)} {cls.__name__}"
            )
    if keep.all():
        return
    for i, leaf in enumerate(leaves):
        is_instances = cls is BoundingBoxes and isinstance(leaf, Mask) and len(leaf.shape) > 2
        if i in positions or ((is_instances or isinstance(leaf, cls)) and leaf.shape[0] == len(keep)):
            leaves[i] = take(leaf, np.flatnonzero(keep).tolist())


def _drop_rows(batch: Batch, keep: np.ndarray, getter: Callable[[Any], Any], owners: np.ndarray, cls: type) -> None:
    if batch.is_part:
        raise Diverged
    # What our own getters find depends only on what the samples share. Anyone else's is asked about each.
    asked = batch.of_rows(range(1 if getter in (_no_labels, _usual_labels) else batch.count))
    (positions, *others), drops = {frozenset(positions_of(sample, getter)) for sample in asked}, not always(keep)
    if others:
        raise Diverged
    kept = owners[keep]
    for i, leaf in enumerate(batch.leaves):
        if type(leaf) is Pending:
            if i in positions or (drops and cls is BoundingBoxes and isinstance(leaf, Mask) and leaf.source.lead):
                batch.leaves[i] = _kept_masks(leaf, keep, np.bincount(owners, minlength=batch.count))
        elif i in positions or isinstance(leaf, cls):
            rows = rows_column(leaf)
            if rows.owners.tobytes() != owners.tobytes():
                raise Diverged
            batch.leaves[i] = rows.but(rows.data[keep], owners=kept) if drops else rows


def _kept_masks(masks: Pending, keep: np.ndarray, counts: np.ndarray) -> Pending:
    sources: list[Any] = masks.source.of_rows(len(counts))
    if [source.lead[0] for source in sources] != counts.tolist():
        raise Diverged
    each = zip(sources, np.split(keep, counts.cumsum()[:-1]), strict=True)
    return masks.but(source=Sources([s if always(own) else s.take(own.nonzero()[0].tolist()) for s, own in each]))
