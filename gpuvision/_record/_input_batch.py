"""A batch's samples as they were given: as a list, or as a column for each leaf."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from .._decode._encoded import EncodedBatch, EncodedImage, read_images
from .._decode._files import Files
from .._plan._sources import ArrayColumn, SourceColumn
from ._columns import Values, signature
from ._group import Group
from ._pending import Kind, Pending, kind_of
from ._rules import collapsed
from ._sample import Stack, columns_of, flatten, samples_of, unflatten
from ._streams import streams_of
from ._tracked import TrackedSource

_PLAIN = (int, float, str, bytes, type(None), np.generic, np.ndarray)


def are_plain(values: Sequence[Any]) -> bool:
    """Whether they are all labels, arrays or targets, with no file or nested container among them."""
    if set(map(type, values)) <= {int, float, str}:
        return True
    of_each_type = dict(zip(map(type, values), values, strict=True)).values()
    others = [value for value in of_each_type if not isinstance(value, _PLAIN)]
    return set(map(kind_of, others)) <= {Kind.ARRAY, Kind.TARGET}


class InputBatch:
    """A batch's samples before anything is recorded, as `columns` that `structure` nests. Each is a list or `Files`.

    If it `is_split`, each column holds one leaf of every sample; otherwise entries may still be nested. `errors` has
    the rows that could not be read, or whose files cannot be decoded.
    """

    def __init__(
        self,
        columns: list[Any],
        structure: Any = None,
        is_split: bool = False,
        errors: dict[int, Exception] | None = None,
    ) -> None:
        self.columns, self.structure, self.is_split, self.errors = columns, structure, is_split, errors or {}
        for column in columns:
            if type(column) is Files and column.errors:
                self.errors = column.errors | self.errors

    @staticmethod
    def of(samples: Any, layout: str | None) -> InputBatch:
        """From a list of samples, or one array whose first axis is N. `layout` is for such an array."""
        column = samples_of(samples, layout)
        return InputBatch([column], is_split=type(column) is Stack)

    @staticmethod
    def from_columns(tree: Any) -> InputBatch:
        """From a tree that is nested as one sample is, with a sequence for each leaf."""
        columns, structure = flatten(tree, is_leaf=lambda node: type(node) is list)
        if not all(map(isinstance, columns, repeat(list | np.ndarray | EncodedBatch))):
            raise TypeError("each column of a batch must be a list, a NumPy array or an io.EncodedBatch")
        if len(set(map(len, columns))) != 1:
            raise ValueError(f"the columns of a batch must be equally long, got {list(map(len, columns))}")
        is_split = True
        for k, column in enumerate(columns):
            columns[k] = column._files() if isinstance(column, EncodedBatch) else list(column)
            is_split = is_split and (type(columns[k]) is Files or are_plain(columns[k]))
        return InputBatch(columns, structure, is_split)

    def __len__(self) -> int:
        return len(self.columns[0])

    def split(self) -> InputBatch:
        """With a column for each leaf, if the samples are all nested alike."""
        if not self.is_split:
            with contextlib.suppress(RecursionError, ValueError):  # The sample at fault raises it again, by itself.
                if (found := columns_of(self.trees())) is not None and found[0]:
                    return InputBatch(*found, True)
        return self

    @property
    def is_read(self) -> bool:
        """Whether it is known to hold no `EncodedImage`."""
        for column in self.columns:
            if type(column) is list and EncodedImage in map(type, column):
                return False
        return self.is_split

    def with_files_read(self) -> InputBatch:
        """With each column of encoded images read into one buffer."""
        if len(self) < 2 or not (inputs := self.split()).is_split:
            return self
        columns, count = inputs.columns[:], len(self)
        places = [k for k, c in enumerate(columns) if type(c) is list and set(map(type, c)) == {EncodedImage}]
        if places:
            files = read_images([image for k in places for image in columns[k]])
            for number, k in enumerate(places):
                columns[k] = files if len(places) == 1 else files.take(np.arange(count) + number * count)
        return InputBatch(columns, inputs.structure, True)

    def take(self, rows: np.ndarray) -> InputBatch:
        chosen, errors = rows.tolist(), self.errors
        columns = [c.take(rows) if type(c) is Files else list(map(c.__getitem__, chosen)) for c in self.columns]
        kept = {new: errors[row] for new, row in enumerate(chosen) if row in errors}
        return InputBatch(columns, self.structure, self.is_split, kept)

    def in_lists_of(self, count: int) -> InputBatch | None:
        """Samples that are lists, with an entry from each of `count` equal parts of these. None if any has an error."""
        if self.errors:
            return None
        parts = [self.take(rows) for rows in np.arange(len(self)).reshape(count, -1)]
        if not self.is_split:
            return InputBatch([list(map(list, zip(*(part.trees() for part in parts), strict=True)))])
        _, structure = flatten([unflatten([0] * len(self.columns), self.structure)] * count)
        return InputBatch([column for part in parts for column in part.columns], structure, True)

    def joined(self, other: InputBatch) -> InputBatch:
        """These samples, and then those of `other`. Neither may have errors."""
        kinds = [[type(column) for column in inputs.columns] for inputs in (self, other)]
        if not (self.is_split and other.is_split and self.structure == other.structure and kinds[0] == kinds[1]):
            return InputBatch([self.trees() + other.trees()])
        pairs = zip(self.columns, other.columns, strict=True)
        return InputBatch([Files.join([a, b]) if type(a) is Files else a + b for a, b in pairs], self.structure, True)

    def trees(self) -> list[Any]:
        """Each sample by itself. None may have an error."""
        columns = [_pending(column) if type(column) is Files else column for column in self.columns]
        if self.structure is None:
            return list(columns[0])
        return [unflatten(list(leaves), self.structure) for leaves in zip(*columns, strict=True)]

    def groups(self, counters: np.ndarray, rows: np.ndarray, together: bool) -> list[Group]:
        """The samples as these `rows` of a batch. If they may go `together` and are nested alike, that is one group."""
        if together and len(rows) > 1 and (inputs := self.split()).is_split:
            leaves = list(map(_as_column, inputs.columns))
            if None not in leaves:
                return [Group(leaves, inputs.structure, streams_of(counters, rows), rows)]
        singles = zip(self.trees(), rows[:, None], strict=True)
        return [Group(*flatten(tree), streams_of(counters, row), row) for tree, row in singles]


def _as_column(column: Any) -> Any:
    """A group's leaf for this column, or None if its rows cannot share a group, as files of unlike channels."""
    if type(column) is Stack:
        stack = column.image
        if stack.steps or len(stack.source.lead) > 1 or type(stack.source) is TrackedSource:
            return None
        image = stack.but(source=ArrayColumn.of_stack(stack.source))  # type: ignore[arg-type]
        return image if signature(image) and not image.form.is_mask else None
    if type(column) is not Files:
        return Values(column)
    channels = collapsed(column.table["channels"])  # It is 0 for other types.
    return Pending.of_files(SourceColumn.of_files(column, channels)) if type(channels) is int and channels else None


def _pending(files: Files) -> Sequence[Pending]:
    return [Pending.of_file(files.file_of(row)) for row in range(len(files))]
