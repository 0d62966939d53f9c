"""Doing work on groups. A group is split where its rows disagree, and to find the sample that an error is about."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from .._base._errors import is_data_error
from .._base._random import current, drawing_from
from .._record._group import Group
from .._record._regroup import LEAVE, aligned, branch, in_order
from .._record._rules import Split, always
from ._call import Call

Work = Callable[[Group], object]


def for_each_group(work: Work, groups: list[Group], call: Call, choose: Work | None = None) -> list[Group]:
    """Do `work`, which changes a group in place, with the group's stream. Returns the groups of the good rows.

    `choose` runs first if it is given, and says which rows get the work. Either may run again on a part of the group,
    from the same state of its streams.
    """
    done = []
    for group in groups:
        if group.stream is not current.stream:
            with drawing_from(group.stream):
                done += for_each_group(work, [group], call, choose)
        elif group.count > 1:
            done += _on_several(work, group, call, choose)
        else:
            try:
                if choose is None or choose(group):
                    work(group)
            except Exception as error:
                call.failures.fail(group, error)  # It names the sample, and raises all that is not to be skipped.
            else:
                done.append(group)
    return in_order(done) if len(done) > 1 else done


def _on_several(work: Work, group: Group, call: Call, choose: Work | None) -> list[Group]:
    """Do the work on a group of several rows.

    After a `Split`, the group is put back as it was, and each part takes its own turn. After a data error it is halved
    in the same way, until the sample at fault is by itself. Any other error is a bug, and is raised.
    """
    state, counters = {**vars(group), "leaves": group.leaves[:]}, group.stream.counters[group.rows]
    failure: Exception | None = None
    keys: Any
    try:
        chosen: Any = True if choose is None else choose(group)
        if chosen is True or always(chosen):
            work(group)
            return [group]
    except Split as split:
        keys = np.arange(group.count) if split.keys is None else split.keys
    except (ValueError, TypeError, OSError) as error:
        if not is_data_error(error):
            raise
        failure, keys = error, np.arange(group.count) >= group.count // 2
    else:
        keys = chosen + LEAVE
        return branch([group], lambda _: keys, lambda _, parts: for_each_group(work, parts, call))
    vars(group).update(state)
    group.stream.counters[group.rows] = counters
    done = branch([group], lambda _: keys, lambda _, parts: for_each_group(work, parts, call, choose))
    if failure is not None and sum(map(attrgetter("count"), done)) == group.count:
        failure.add_note("No sample raises this by itself, so it is a bug in gpuvision. Please report it.")
        raise failure
    return done


def lifted(groups: list[Group], call: Call, required: bool = True, layout: str | None = None) -> list[Group]:
    """The groups of the good rows, with their images pending."""
    return for_each_group(lambda group: group.images or group.lift(required, layout), groups, call)


def join_versions(
    join: Callable[[Group, list[Group]], object], groups: list[Group], versions: Sequence[list[Group]], call: Call
) -> list[Group]:
    """Do `join(group, others)`, where `others` has the same rows of each of the `versions` that were made of `groups`.

    A row that has failed in any version is gone.
    """

    def join_rows(others: list[Group], group: Group) -> Any:
        return join(group, [other.take(other.rows.searchsorted(group.rows)) for other in others])

    done = []
    for group, *others in aligned([groups, *versions]):
        done += for_each_group(partial(join_rows, others), [group], call)
    return in_order(done)
