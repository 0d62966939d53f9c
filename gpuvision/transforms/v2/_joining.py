"""What the transforms that make one sample of several have in common."""

from collections.abc import Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from ..._record._columns import Values, examples, map_rows, split_by_row
from ..._record._group import Group
from ..._record._host_targets import Destination, host_array
from ..._record._pending import Kind, Pending, kind_of, lift
from ..._record._rules import require_single_row
from ...tv_tensors._wrappers import with_metadata
from ._container import Compose


def samples_needed(chain: Any) -> int:
    """How many samples it makes one of. If that is more than one, its input is a list of them."""
    return samples_needed(chain.transforms[0]) if isinstance(chain, Compose) else getattr(chain, "_samples_needed", 1)


def entry_of(group: Group, place: int | slice) -> Group:
    """Of samples that are lists, this part of each."""
    entry = group.but(computed={}, has_views=False)
    entry.replace(group.tree[place])
    return entry


def matching_leaves(parts: Sequence[Group], whole: str) -> list[tuple[Any, ...]]:
    """For each leaf of the first part, that leaf of all the parts. `whole` is what errors call them together."""
    structure = parts[0].structure
    try:
        rows = [part.leaves if part.structure == structure else structure.flatten_up_to(part.tree) for part in parts]
    except (ValueError, AttributeError):
        raise ValueError(f"the samples of {whole} must be nested alike, with the same keys") from None
    return list(zip(*rows, strict=True))


def joined_labels(leaves: Sequence[Any]) -> Any:
    """Arrays end to end. Any other leaf is the first sample's."""
    if not any(map(_has_rows, examples(leaves[0]))):
        return leaves[0]
    if type(leaves[0]) is Values and _are_alike_arrays(arrays := list(chain(*map(attrgetter("each"), leaves)))):
        count = len(leaves[0].each)  # No Python runs for each row.
        by_row = list(chain(*map(arrays.__getitem__, map(slice, range(count), repeat(None), repeat(count)))))
        counts = np.array(list(map(len, arrays))).reshape(-1, count).sum(0)
        return Values(list(map(np.ndarray.copy, split_by_row(np.concatenate(by_row), counts))))
    return map_rows(_joined_arrays, *leaves)


def _are_alike_arrays(arrays: list[Any]) -> bool:
    is_numpy = set(map(type, arrays)) == {np.ndarray}
    return is_numpy and set(map(attrgetter("dtype", "ndim"), arrays)) == {(arrays[0].dtype, 1)}


def joined_objects(leaves: Sequence[Any], whole: str) -> Any:
    """Each row's boxes or keypoints of all the parts."""
    if len({getattr(leaf, "format", None) for leaf in leaves}) > 1:
        raise ValueError(f"the boxes of {whole} must have one format")
    if len({(leaf.data.dtype, leaf.data.shape[1:]) for leaf in leaves}) > 1:
        require_single_row()  # The result's dtype then depends on which parts are empty.
    data = _concatenated([leaf.data for leaf in leaves])
    if leaves[0].owners is None:
        return leaves[0].but(data)
    owners = np.concatenate([leaf.owners for leaf in leaves])
    order = owners.argsort(kind="stable")
    return leaves[0].but(data.take(order, 0), owners=owners[order])


def check_masks_alike(masks: Sequence[Pending], whole: str) -> None:
    if len({mask.source.lead[1:] for mask in masks}) > 1 or len({mask.ndim for mask in masks}) > 1:
        raise ValueError(f"the masks of {whole} must be all (H, W) or all (N, H, W), got {[m.shape for m in masks]}")


def mask_like(first: Pending, values: np.ndarray) -> Pending:
    """A pending mask of these values, in the framework and on the device of `first`."""
    array = Destination(first.form.framework, first.source.device or 0, object).array(values)
    return lift(with_metadata(array, first.form.wrapper, {})).but(device=first.device)


def _has_rows(leaf: Any) -> bool:
    return kind_of(leaf) is Kind.ARRAY and len(leaf.shape) > 0


def _concatenated(leaves: Sequence[Any]) -> np.ndarray:
    arrays = leaves if set(map(type, leaves)) == {np.ndarray} else list(map(host_array, leaves))
    return np.concatenate(list(filter(len, arrays)) or arrays[:1])  # An empty list has the wrong dtype.


def _joined_arrays(*leaves: Any) -> Any:
    if type(leaves[0]) is np.ndarray and leaves[0].ndim:
        return _concatenated(leaves)
    return Destination.of(leaves[0]).array(_concatenated(leaves)) if _has_rows(leaves[0]) else leaves[0]
