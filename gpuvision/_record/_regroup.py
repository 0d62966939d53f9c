"""Dividing groups where their rows go different ways, and bringing rows together again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter, is_not
from typing import Any

import numpy as np

from ._columns import can_put_back, column_of, put_back, signature, take_rows
from ._group import Group
from ._rules import Split
from ._streams import Streams

LEAVE = -1  # the key of rows that take no branch

_traits = attrgetter("structure", "images", "targets", "has_views", "is_traceable")


def in_order(groups: list[Group]) -> list[Group]:
    """The groups, sorted by their first rows."""
    if len(groups) < 2:
        return groups
    firsts = list(map(np.ndarray.item, map(attrgetter("rows"), groups), [0] * len(groups)))
    return list(map(groups.__getitem__, sorted(range(len(groups)), key=firsts.__getitem__)))


def singles(groups: Iterable[Group]) -> list[Group]:
    """A group for each row, in order."""
    return in_order([single for group in groups for single in ([group] if group.count == 1 else group.singles())])


def places_by_key(keys: np.ndarray) -> dict[Any, np.ndarray]:
    """The positions of each key's entries, by key in rising order."""
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist()]
    places = map(order.__getitem__, map(slice, starts, [*starts[1:], None]))
    return dict(zip(keys[starts].tolist(), places, strict=True))


def branch(
    groups: list[Group], keys_of: Callable[[Group], Any], work: Callable[[Any, list[Group]], list[Group]]
) -> list[Group]:
    """Do `work(key, groups)` once for each key, on the rows that have it, and return the groups that are then left.

    `keys_of` gives one key for a whole group, or a column. `work` may change the groups that it gets, and returns
    those or others. Rows that it leaves like the rest of their group go back into that group.
    """
    chosen: dict[Any, list[Group]] = {}
    done: list[Group] = []
    divided = []
    for group in groups:
        keys = keys_of(group)
        by_key = places_by_key(keys) if type(keys) is np.ndarray else {keys: group.rows}
        if len(by_key) == 1:
            (key,) = by_key
            (done if key == LEAVE else chosen.setdefault(key, [])).append(group)
            continue
        by_key.pop(LEAVE, None)
        parts = []
        for key, places in by_key.items():
            chosen.setdefault(key, []).append(part := group.take(places))
            parts.append((places, part, part.leaves[:]))
        divided.append((group, parts))
    for key, own in chosen.items():
        done += work(key, own)
    if divided:
        left = dict.fromkeys(done)
        for group, parts in divided:
            _rejoin(group, parts, left)
        done = list(left)
    return in_order(done) if len(done) > 1 else done


def _rejoin(group: Group, parts: list[tuple[np.ndarray, Group, list[Any]]], left: dict[Group, None]) -> None:
    """Merge the parts that still fit `group` back into it. In `left`, it then replaces those parts.

    Each of `parts` has its rows' places in the group, the part itself, and its leaves before the work.
    """
    changes: dict[int, list[tuple[np.ndarray, Any]]] = {}
    gone = []
    for places, part, before in parts:
        if part in left and _traits(part) == _traits(group) and all(map(can_put_back, before, part.leaves)):
            del left[part]
            for i, is_changed in enumerate(map(is_not, before, part.leaves)):
                if is_changed:
                    changes.setdefault(i, []).append((places, part.leaves[i]))
        else:
            gone.append(places)
    for i, own in changes.items():
        group.leaves[i] = put_back(group.leaves[i], own, group.count)
    if not gone:
        left[group] = None
    elif len(rest := np.delete(np.arange(group.count), np.concatenate(gone))):
        left[group.take(rest)] = None


def for_each_value(keys: Any, change: Callable[..., Any], leaf: Any, *numbers: Any) -> Any:
    """A branch within one leaf: `change(key, leaf, *numbers)`, once for the rows of each key.

    `change` must not draw, and must keep the leaf's signature. Each of the keys and the numbers may be a column.
    """
    if type(keys) is not np.ndarray:
        return change(keys, leaf, *numbers)
    parts = []
    for key, places in places_by_key(keys).items():
        old = take_rows(leaf, places, len(keys))
        own = [number[places] if type(number) is np.ndarray else number for number in numbers]
        try:
            new = change(key, old, *own)
        except Split as split:
            if split.keys is None:
                raise
            new = for_each_value(split.keys, lambda _, *rest, key=key: change(key, *rest), old, *own)
        parts.append((places, new))
    return put_back(leaf, parts, len(keys))


def on_single_rows(groups: list[Group], work: Callable[[list[Group]], list[Group]]) -> list[Group]:
    """Do `work` on a group for each row, all in one list. The rows then go back together where they can."""
    divided = [(group, np.arange(group.count)[:, None], group.singles()) for group in groups if group.count > 1]
    parts = [[(own, row, row.leaves[:]) for own, row in zip(places, rows, strict=True)] for _, places, rows in divided]
    rows = [group for group in groups if group.count == 1] + [row for _, _, own in divided for row in own]
    left = dict.fromkeys(work(in_order(rows)))
    for (group, _, _), own in zip(divided, parts, strict=True):
        _rejoin(group, own, left)
    return in_order(list(left))


def regroup(groups: list[Group], counters: np.ndarray) -> list[Group]:
    """Join the lifted single rows of each signature into one group. `counters` are those of the batch's streams."""
    alike: dict[Hashable, list[Group]] = {}
    for group in in_order(groups):
        key: Hashable = group
        is_single = group.count == 1 and group.images is not None and not group.is_text_only
        if is_single and all(leaves := tuple(map(signature, group.leaves))):
            key = group.structure, tuple(group.images or ()), tuple(group.targets), *_traits(group)[3:], leaves
        alike.setdefault(key, []).append(group)
    return [_joined(rows, counters) if len(rows) > 1 else rows[0] for rows in alike.values()]


def _joined(groups: list[Group], counters: np.ndarray) -> Group:
    rows = np.concatenate(list(map(attrgetter("rows"), groups)))
    leaves = list(map(column_of, zip(*map(attrgetter("leaves"), groups), strict=True)))
    left_behind = max(map(attrgetter("left_behind"), groups))
    return groups[0].but(
        leaves=leaves, rows=rows, count=len(rows), stream=Streams(counters, rows), left_behind=left_behind
    )


def aligned(versions: Sequence[list[Group]]) -> list[tuple[Group, ...]]:
    """Match up several versions of a batch, such as its views: each tuple has the same rows of every version.

    A row that failed in any version is left out.
    """
    if set(map(len, versions)) == {1}:
        (whole,) = zip(*versions, strict=True)
        if len(set(map(np.ndarray.tobytes, map(attrgetter("rows"), whole)))) == 1:
            return [whole]
    first, *others = [{row: group for group in groups for row in group.rows.tolist()} for groups in versions]
    common: dict[tuple[Any, ...], list[int]] = {}
    for row, group in sorted(first.items()):
        common.setdefault((group, *[owners.get(row) for owners in others]), []).append(row)
    return [
        tuple([group.take(group.rows.searchsorted(rows)) for group in groups])
        for groups, rows in common.items()
        if None not in groups
    ]
