"""Steps in which the rows of a batch go different ways, and the way from a batch's steps to one row's own."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..interop._host_memory import address_of_bytes
from ._linked import Operand
from ._tape import END, Job, Step, Tape
from ._words import Words

Chain = tuple[Any, ...]


class Some(NamedTuple):
    """Steps for only these rows, which are in order. Their columns have an entry for each of those."""

    rows: np.ndarray
    steps: Chain

    def write(self, tape: Tape) -> None:
        tape.write_for(*self)

    def of_row(self, row: int) -> Chain:
        k = int(self.rows.searchsorted(row))
        return steps_of_row(self.steps, k) if k < len(self.rows) and self.rows[k] == row else ()


class InOrder(NamedTuple):
    """Each row takes `chains` in its own order: `order` has a line for each turn, and -1 takes none."""

    chains: Sequence[Chain]
    order: np.ndarray

    def write(self, tape: Tape) -> None:
        addresses = np.empty((len(self.chains) + 1, tape.count), np.int64)
        for line, chain in zip(addresses, (*self.chains, ()), strict=True):
            line[:] = tape.address_of_run(tape.run_of(chain))
        for turn in np.ascontiguousarray(addresses[self.order, np.arange(tape.count)]):
            tape.add_runs(turn)

    def of_row(self, row: int) -> Chain:
        return tuple(step for k in self.order[:, row] if k >= 0 for step in steps_of_row(self.chains[k], row))


class Each(NamedTuple):
    """Each row's own steps."""

    chains: Sequence[Chain]

    def write(self, tape: Tape) -> None:
        runs = [tape.run_of(chain) if chain else END for chain in self.chains]
        tape.add_runs(np.array(list(map(address_of_bytes, runs))), runs)  # type: ignore[arg-type]

    def of_row(self, row: int) -> Chain:
        return expanded(self.chains[row])


class Menu:
    """Numbered chains that read no other source. Each is written once, and then serves any number of batches."""

    def __init__(self, size: int) -> None:
        self.chains: dict[int, tuple[Chain, Any]] = {}
        self.addresses = np.zeros(size, np.int64)

    def add(self, number: int, chain: Chain) -> None:
        # Another thread may be adding it too, and a batch may already have the address of its run.
        self.addresses[number] = address_of_bytes(self.chains.setdefault(number, (chain, Tape().run_of(chain)))[1])


class Chosen(NamedTuple):
    """Each row's chain from a menu."""

    menu: Menu
    numbers: np.ndarray

    def write(self, tape: Tape) -> None:
        tape.add_runs(self.menu.addresses[self.numbers], self.menu)

    def of_row(self, row: int) -> Chain:
        return self.menu.chains[int(self.numbers[row])][0]


class OfRow(NamedTuple):
    """One row's part of the steps of a batch of `size`. It is spelled out only if that row is planned by itself."""

    steps: Chain
    row: int
    size: int

    def write(self, tape: Tape) -> None:
        for step in steps_of_row(self.steps, self.row):
            step.write(tape)


def expanded(steps: Sequence[Step]) -> Chain:
    """One image's steps, with none that stands for a row of a batch."""
    first: Any = steps[0] if steps else None
    return (*steps_of_row(first.steps, first.row), *steps[1:]) if type(first) is OfRow else tuple(steps)


def steps_of_row(steps: Chain, row: int) -> Chain:
    own: list[Any] = []
    for step in steps:
        own += step.of_row(row) if hasattr(step, "of_row") else [_in_row(step, row)]
    return tuple(own)


def _in_row(value: Any, row: int) -> Any:
    if type(value) is np.ndarray:
        return value[row].item()
    if type(value) is Words:
        return value.row(row)
    if type(value) is Operand:
        return Operand(value.source and value.source.of_row(row), steps_of_row(value.steps, row))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_in_row(each, row) for each in value])
    return value


def one_by_one(jobs: Sequence[Job]) -> Iterator[Job]:
    """With a job for each row of a batch."""
    for source, steps, target, rows in jobs:
        if rows is None:
            yield Job(source, expanded(steps), target)
        for row, offset in enumerate(target.frames if rows else ()):
            own = target._replace(origin=target.origin + offset, frames=(0,))
            yield Job(source.of_row(row), steps_of_row(tuple(steps), row), own)


def tape_of(jobs: Sequence[Job]) -> Tape:
    """Rows that have come apart, but are all here and in order, still share the steps that they took together."""
    tape, number = Tape(), 0
    batches: dict[int, list[tuple[int, OfRow]]] = {}
    for _, steps, _, rows in jobs:
        first: Any = steps[0] if steps else None
        if type(first) is OfRow:
            batches.setdefault(id(first.steps), []).append((number, first))
        number += rows or 1
    begun: set[int] = set()
    for found in batches.values():
        numbers, parts = zip(*found, strict=True)
        if [part.row for part in parts] == list(range(parts[0].size)):
            tape.write_for(np.array(numbers), parts[0].steps)
            begun.update(numbers)
    for source, steps, target, rows in jobs:
        tape.add_job(source, steps[1:] if tape.job_count in begun else steps, target, rows)
    return tape
