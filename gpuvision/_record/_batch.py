"""A batch as one sample whose leaves are columns, so that a transform records all its rows at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .._decode._files import Files
from .._plan._sources import Sources
from .._random import Stream, current
from ..tv_tensors import Mask
from ._columns import Part, Values, image_column, of_rows, target_column
from ._given import Given
from ._host_targets import ON_HOST
from ._pending import Kind, Pending, kind_of, lift
from ._rules import Diverged, always, ever
from ._sample import Sample, flatten
from ._streams import Streams

# In a smaller batch, NumPy's cost for each call outweighs what is saved on each sample.
FEWEST_TOGETHER = 12

Work = Callable[["Batch"], object]


class Batch(Sample):
    """While its rows are apart, `samples` has them, and the leaves are out of date.

    They come apart for a transform that cannot take columns, and for any error, so that it is a sample's own.
    """

    stream: Any
    is_part = False  # of a larger batch, whose labels it does not have

    def __init__(self, given: Given, keys: np.ndarray, rows: np.ndarray, names: np.ndarray, may_gather: bool) -> None:
        """`keys` are the streams', `rows` the places in the batch as it was asked for, and `names` for errors."""
        self.count, self._rows, self._names = len(rows), rows, names
        self.stream, self._may_gather = Streams(keys.copy(), np.arange(len(rows))), may_gather
        self.index, self.error, self.path, self.images, self.earlier = None, None, None, None, {}
        self.samples: list[Sample] | None = None
        self._earlier_samples: list[Sample] = []
        self.leaves, self.structure, self.was_lifted = [], None, False
        if may_gather and (given := given.split()).is_split:
            self.leaves, self.structure = list(map(_as_column, given.columns)), given.structure
        else:
            self.samples = list(map(self._new_sample, range(self.count), map(flatten, given.trees())))

    def _new_sample(self, row: int, flattened: tuple[list[Any], Any]) -> Sample:
        stream = self.stream.of_row(row) if self._may_gather else Stream(int(self.stream.counters[row]))
        sample = Sample.of_leaves(*flattened, stream, int(self._names[row]))
        sample.row = int(self._rows[row])
        return sample

    def of_rows(self, rows: range) -> list[Sample]:
        """As new samples."""
        columns = [of_rows(column, rows, self.count) for column in self.leaves]
        samples = [
            self._new_sample(row, (list(leaves), self.structure))
            for row, leaves in zip(rows, zip(*columns, strict=True), strict=True)
        ]
        images, targets, has_views = self.images, self.targets, self.has_views
        for sample in samples:
            sample.images, sample.targets, sample.has_views = images, targets, has_views
            sample.path = sample.leaves[images[0]].source.path if images else None
        return samples

    @property
    def was_apart(self) -> bool:
        return self.samples is not None or bool(self._earlier_samples)

    def apart(self) -> list[Sample]:
        """The samples, each by itself."""
        if self.samples is None:
            self.samples = self.of_rows(range(self.count))
            for sample, before in zip(self.samples, self._earlier_samples, strict=False):
                sample.path = before.path
                sample.earlier = before.earlier.copy() if before.structure == sample.structure else {}
        return self.samples

    def gather(self, required: bool = True) -> bool:
        """Bring the rows together, with their images pending, if they are alike."""
        try:
            if self.samples is not None:
                self._collect(self.samples, required)
            elif not self.images:
                self.lift(required)
        except Exception:  # A sample that is at fault raises it again, by itself.
            return False
        return True

    def _collect(self, samples: list[Sample], required: bool) -> None:
        if not self._may_gather or any(map(attrgetter("error"), samples)):
            raise Diverged
        first = samples[0]
        for i in first.images or first.lift(required):
            image_column(first.leaves[i : i + 1])  # Most that cannot be gathered are refused here, at little cost.
        traits = [(s.structure, s.images or s.lift(required), [*s.targets], s.has_views) for s in samples]
        if traits.count(traits[0]) < len(traits):
            raise Diverged
        before = self.leaves if len(self.leaves) == len(first.leaves) else [None] * len(first.leaves)
        columns = list(map(Values, zip(*map(attrgetter("leaves"), samples), strict=True)))
        self._settle(list(map(_lifted, columns, first.leaves, before)), first)
        self.structure, self.has_views = first.structure, first.has_views
        self.samples, self._earlier_samples = None, samples

    def lift(self, required: bool = True, layout: str | None = None) -> list[int]:
        """As the first row has it. It raises if another row would not agree."""
        (first,) = self.of_rows(range(1))
        given, images = first.leaves[:], first.lift(required, layout)
        if not any(kind_of(given[i]) is Kind.IMAGE for i in images):  # Then the arrays' ranks say which is the image.
            arrays = [column for column in self.leaves if type(column) is Values and Kind.ARRAY in column.kinds()]
            if not all(each.are_of_one_type() and len(set(map(attrgetter("ndim"), each.each))) == 1 for each in arrays):
                raise Diverged
        leaves = [_lifted(column, leaf, None, layout) for column, leaf in zip(self.leaves, first.leaves, strict=True)]
        for i in first.targets if required and images else ():
            image, target = leaves[images[0]], leaves[i]
            height, width = (target.height, target.width) if type(target) is Pending else target.canvas_size
            if ever((height != image.height) | (width != image.width)):
                raise Diverged
        self._settle(leaves, first)
        return images

    def _settle(self, leaves: list[Any], first: Sample) -> None:
        self.leaves, self.images, self.targets, self.was_lifted = leaves, first.images, first.targets, True

    def branch(self) -> Batch:
        other = object.__new__(Batch)
        vars(other).update(vars(self), leaves=self.leaves[:])
        if self.samples is not None:
            other.samples = [sample.branch() for sample in self.samples]
        return other

    def attempt(self, work: Work) -> bool:
        """Do `work` on the columns. If it raises, nothing has changed, and the samples must go through it alone."""
        trial, counters, outer = self.branch(), self.stream.counters.copy(), (current.stream, current.rows)
        try:
            current.stream, current.rows = self.stream, self.count
            work(trial)
        except Exception:
            self.stream.counters[:] = counters
            return False
        finally:
            current.stream, current.rows = outer
        vars(self).update(vars(trial))
        return True

    def in_groups(self, work: Work) -> None:
        """Do `work`, which draws for itself, once for each group of rows that take the same branches in it."""
        leaves, counters = self.leaves[:], self.stream.counters.copy()
        try:
            work(self)
        except Diverged as diverged:
            if diverged.where is None:
                raise
            self.leaves, self.stream.counters[:] = leaves, counters
            for where in (diverged.where, ~diverged.where):
                self.among(where, lambda part: part.in_groups(work))

    def among(self, where: np.ndarray, work: Work) -> None:
        """Do `work` on only the rows where this mask is true."""
        if always(where):
            work(self)
        elif ever(where):
            (rows,) = where.nonzero()
            part, parts = self.branch(), [Part(column, where, rows) for column in self.leaves]
            part.leaves, part.count, part.is_part = [each.column for each in parts], len(rows), True
            current.stream = part.stream = self.stream.take(rows)
            current.rows = part.count
            work(part)
            current.stream, current.rows = self.stream, self.count
            self.leaves = list(map(Part.put_back, parts, part.leaves))


def _as_column(column: Any) -> Any:
    if type(column) is not Files:
        return Values(column)
    channels = column.table["channels"]  # It is 0 for other types than uint8.
    if channels[0] and always(channels == channels[0]):
        return Pending.of_files(Sources(column))
    return Values(Given([column]).trees())


def _lifted(column: Any, first: Any, before: Any, layout: str | None = None) -> Any:
    """A column as what its `first` leaf has become."""
    if type(column) is not Values:
        return column
    if type(first) is not Pending and type(first) not in ON_HOST:
        if not column.kinds() <= {Kind.ARRAY, Kind.OTHER}:
            raise Diverged
        return column
    if not column.are_of_one_type():
        raise Diverged
    if type(first) is not Pending:
        return target_column(column.each)
    image_column([first])
    images: Sequence[Pending] = column.each
    if type(images[0]) is not Pending:
        images = [lift(leaf, None if isinstance(images[0], Mask) else layout) for leaf in images]
    return image_column(images, before)
