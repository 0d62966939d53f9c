"""The one way from samples to a batch, for `batch`, `Loader`, `explain` and `warmup`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._backends._started import Started
from .._base._engines import uses_cvcuda
from .._base._random import drawing_from
from .._record._group import Group
from .._record._input_batch import InputBatch
from ._call import Call
from ._collate import Collated, start_collating

# It takes groups through a pipeline, and returns the groups of the rows that got through.
Record = Callable[[list[Group], Call], list[Group]]


def start_batch(record: Record, inputs: InputBatch, keys: np.ndarray, call: Call) -> Started[Collated]:
    """Read the files, record the pipeline, and start making the batch. `keys` are those of the samples' streams."""
    failures, call.count = call.failures, len(inputs)
    inputs, rows = failures.without_unread(inputs, np.arange(call.count))
    if not inputs.is_read:
        with call.reading():
            inputs, rows = failures.without_unread(inputs.with_files_read(), rows)
    counters = keys.copy()
    if not (call.fast_decode or uses_cvcuda(call.engine)):  # Both rewrite each row's own steps, so no groups.
        call.counters = counters

    def recorded(inputs: InputBatch | None, rows: np.ndarray) -> list[Group]:
        if inputs is None or not len(rows):
            return []
        counters[rows] = keys[rows]
        groups = inputs.groups(counters, rows, together=call.counters is not None)
        with drawing_from(groups[0].stream):
            return record(groups, call)

    return start_collating(recorded(inputs, rows), call, lambda: recorded(*failures.settle()))
