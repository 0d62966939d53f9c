"""The one place that decides what becomes of a bad sample: an error, a row fewer, or another sample in its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from .._base._errors import is_data_error, name_sample
from .._record._group import Group
from .._record._input_batch import InputBatch

_MOST_STAND_INS = 100

# Given rows and the number of stand-ins that each has had, it reads another for each, and gives their names too.
StandIns = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, InputBatch]]


class Failures:
    """The status of each row of a batch. By default the first bad sample raises.

    Args:
        names: what errors call each row.
        skips: whether an error in a sample's data only costs that sample.
        stand_ins: fills a bad row if the batch `keeps_size`, and else only if no row at all is left.
    """

    def __init__(
        self,
        names: Sequence[int] | np.ndarray = (),
        skips: bool = False,
        stand_ins: StandIns | None = None,
        keeps_size: bool = False,
    ) -> None:
        self.names, self._skips = np.array(names, np.int64), skips
        self._stand_ins, self._keeps_size = stand_ins, keeps_size
        self.counts = np.zeros(len(self.names), np.int64)  # of the samples that have failed in each row
        self.is_filled = self.counts == 0
        self.unsettled: dict[int, Exception] = {}  # the errors of the rows that have failed since `settle`
        self._paths: dict[int, str | None] = {}
        self._errors: list[tuple[int, int, Exception]] = []

    @property
    def errors(self) -> list[Exception]:
        """Those of the samples that were asked for, in order, then those of their stand-ins."""
        return [error for _, _, error in sorted(self._errors, key=lambda entry: entry[:2])]

    def name_of(self, group: Group) -> int | None:
        """What errors call its first row. A lone sample has no name."""
        return self.names.item(group.rows[0]) if len(self.names) else None

    def path_of(self, single: Group) -> str | None:
        return self._paths.get(single.rows.item()) or single.path()

    def remember_path(self, single: Group) -> None:
        """Keep the path of a row's file for errors, before that file becomes an array."""
        if len(self.names):
            self._paths[single.rows.item()] = self.path_of(single)

    def fail(self, single: Group, error: Exception) -> None:
        """Put the sample's name on `error`, and raise it unless it only costs that sample."""
        if len(self.names):
            name_sample(error, self.names.item(single.rows[0]), self.path_of(single))
        if not (self._skips and is_data_error(error)):
            raise error
        self.unsettled.setdefault(single.rows.item(), error)

    def without_unread(self, inputs: InputBatch, rows: np.ndarray) -> tuple[InputBatch, np.ndarray]:
        """Drop or replace the unreadable samples. It takes and returns the samples and their rows in the batch."""
        if not inputs.errors:
            return inputs, rows
        failed = {int(rows[k]): error for k, error in sorted(inputs.errors.items())}
        for row, error in failed.items():
            if vars(error).get("index") is None:
                name_sample(error, int(self.names[row]))
            if not self._skips:
                raise error
        good = np.delete(np.arange(len(rows)), list(inputs.errors))
        self.unsettled |= failed
        inputs, rows, (others, other_rows) = inputs.take(good), rows[good], self.settle()
        if others is None or not len(rows):
            return (inputs, rows) if others is None else (others, other_rows)
        rows = np.concatenate([rows, other_rows])
        return inputs.joined(others).take(rows.argsort()), np.sort(rows)

    def settle(self) -> tuple[InputBatch | None, np.ndarray]:
        """Count the `unsettled` errors. Returns the samples that stand in for them, if any, and the rows they fill."""
        failed, self.unsettled = self.unsettled, {}
        self._paths = {row: path for row, path in self._paths.items() if row not in failed}
        self._errors += [(int(self.counts[row]), row, error) for row, error in failed.items()]
        rows = np.array(sorted(failed))
        self.counts[rows] += 1
        self.is_filled[rows] = False
        if self._stand_ins is None or (not self._keeps_size and self.is_filled.any()):
            return None, rows[:0]
        if self.counts.max() >= _MOST_STAND_INS:
            self._give_up()
        (rows,) = (~self.is_filled).nonzero()
        self.names[rows], inputs = self._stand_ins(rows, self.counts[rows] - 1)
        self.is_filled[rows] = True
        inputs, rows = self.without_unread(inputs, rows)
        return inputs if len(rows) else None, rows

    def _give_up(self) -> NoReturn:
        raise RuntimeError(f"{_MOST_STAND_INS} samples in a row were bad; check the data set") from self.errors[0]
