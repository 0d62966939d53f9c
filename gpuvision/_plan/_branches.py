"""Steps in which the rows of a group go different ways, and how to select some rows of a group's steps.

Such a step has `select(rows)`, which gives the steps of one row, or of an array of rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..interop._host_memory import address_of_bytes
from ._linked import Operand
from ._packing import RowBytes
from ._sources import Pixels
from ._tape import Job, Step, Tape

Chain = tuple[Any, ...]


class Branches:
    """Steps that only some rows take.

    Each part has the rows, in rising order, and their steps, whose columns have an entry for each of those rows.
    """

    def __init__(self, parts: Sequence[tuple[np.ndarray, Chain]]) -> None:
        self.parts = parts

    def write(self, tape: Tape) -> None:
        for rows, steps in self.parts:
            tape.write_for(rows, steps)

    @cached_property
    def _by_row(self) -> dict[int, tuple[Chain, int]]:
        return {row: (steps, place) for rows, steps in self.parts for place, row in enumerate(rows.tolist())}

    def select(self, rows: Any) -> Chain:
        if type(rows) is not np.ndarray:
            return select(*self._by_row.get(rows, ((), 0)))
        parts = []
        for own, steps in self.parts:
            _, places, kept = np.intersect1d(rows, own, assume_unique=True, return_indices=True)
            if len(kept):
                parts.append((places, steps if len(kept) == len(own) else select(steps, kept)))
        return (Branches(parts),)


class Permuted(NamedTuple):
    """Each row takes `chains` in its own order. `order[turn, row]` is a chain's number, or -1 for none."""

    chains: Sequence[Chain]
    order: np.ndarray

    def write(self, tape: Tape) -> None:
        addresses = np.empty((len(self.chains) + 1, tape.count), np.int64)
        for line, chain in zip(addresses, (*self.chains, ()), strict=True):
            line[:] = tape.address_of_run(tape.run_of(chain))
        tape.add_runs(np.ascontiguousarray(addresses[self.order, np.arange(tape.count)]))

    def select(self, rows: Any) -> Chain:
        if type(rows) is np.ndarray:
            return (Permuted([select(chain, rows) for chain in self.chains], self.order[:, rows]),)
        return tuple(step for k in self.order[:, rows] if k >= 0 for step in select(self.chains[k], rows))


class ChainTable:
    """Chains by number, which read no other source. Each is written once, and then serves any number of batches."""

    def __init__(self, size: int) -> None:
        self.chains: dict[int, tuple[Chain, Any]] = {}
        self.addresses = np.zeros(size, np.int64)

    def add(self, number: int, chain: Chain) -> None:
        # Another thread may be adding it too, and a batch may already have the address of its run.
        self.addresses[number] = address_of_bytes(self.chains.setdefault(number, (chain, Tape().run_of(chain)))[1])


class TableChoice(NamedTuple):
    """Each row's chain from a table."""

    table: ChainTable
    numbers: np.ndarray

    def write(self, tape: Tape) -> None:
        tape.add_runs(self.table.addresses[self.numbers], self.table)

    def select(self, rows: Any) -> Chain:
        if type(rows) is np.ndarray:
            return (TableChoice(self.table, self.numbers[rows]),)
        return self.table.chains[self.numbers.item(rows)][0]


class Selection(NamedTuple):
    """The steps of a group of `total` rows, as only its `rows` have them. That is one row's number, or an array.

    Most such rows go back to their group, so nothing is selected until it is written.
    """

    steps: Chain
    rows: Any
    total: int

    def write(self, tape: Tape) -> None:
        for step in select(self.steps, self.rows):
            step.write(tape)

    def select(self, rows: Any) -> Chain:
        if type(self.rows) is not np.ndarray:
            return select(self.steps, self.rows)
        return select(self.steps, self.rows[rows] if type(rows) is np.ndarray else self.rows.item(rows))


def own_steps(steps: Sequence[Step]) -> Chain:
    """A single row's steps, with the `Selection` that it may start with worked out."""
    first: Any = steps[0] if steps else None
    return (*first.select(0), *steps[1:]) if type(first) is Selection else tuple(steps)


def select(steps: Sequence[Any], rows: Any) -> Chain:
    """A group's steps, for one row or an array of rows."""
    own: list[Any] = []
    for step in steps:
        own += step.select(rows) if hasattr(step, "select") else [_selected(step, rows)]
    return tuple(own)


def _selected(value: Any, rows: Any) -> Any:
    if type(value) is np.ndarray:
        return value[rows] if type(rows) is np.ndarray else value.item(rows)
    if type(value) is RowBytes:
        return value.select(rows)
    if type(value) is Operand:
        source = value.source and (value.source.take(rows) if type(rows) is np.ndarray else value.source.of_row(rows))
        return Operand(source, select(value.steps, rows))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_selected(each, rows) for each in value])
    return value


def single_row_jobs(jobs: Sequence[Job]) -> Iterator[Job]:
    """The jobs, with one for each row in place of a group's."""
    for source, steps, target, rows in jobs:
        if rows is None:
            yield Job(source, own_steps(steps), target)
        for row in range(rows or 0):
            own = Pixels(target.origin + int(target.frames[row]), *_selected(target[1:4], row))
            yield Job(source.of_row(row), select(steps, row), own)


def tape_of(jobs: Sequence[Job]) -> Tape:
    """Write the jobs on a tape. If all of a group's rows became single jobs, their common steps are written once."""
    tape, number = Tape(), 0
    groups: dict[int, list[tuple[int, Selection]]] = {}
    for _, steps, _, rows in jobs:
        first: Any = steps[0] if steps else None
        if type(first) is Selection and rows is None:
            groups.setdefault(id(first.steps), []).append((number, first))
        number += rows or 1
    begun: set[int] = set()
    for found in groups.values():
        numbers, parts = zip(*found, strict=True)
        if [part.rows for part in parts] == list(range(parts[0].total)):
            tape.write_for(np.array(numbers), parts[0].steps)
            begun.update(numbers)
    for source, steps, target, rows in jobs:
        tape.add_job(source, steps[1:] if tape.job_count in begun else steps, target, rows)
    return tape
