"""The stages of a whole batch, planned at once: what `Stage` does for one image, with an array for each number.

It covers crops, flips and one resize of a uint8 source, then pointwise steps, statistics and blurs on images of one
size. Anything else raises `Unsuited`. Pairs of axes are arrays of shape (2, samples), y first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, compress, zip_longest
from types import NoneType
from typing import Any

import numpy as np

from ..interop._dtypes import UINT8
from ..raw_kernels._table import ROW, Filter
from ._groups import Group, Plan
from ._linked import FIRST_ARGUMENT, Measured
from ._spatial import Blur
from ._stage import RADII, WIDE, element_of
from ._steps import Crop, Flip, Pointwise, Resize, Step

_RADII = np.array([RADII.get(kind, 1.0) for kind in Filter])
_LINEAR, _TRIANGLE, _BLUR = map(int, (Filter.LINEAR, Filter.TRIANGLE, Filter.BLUR))


class Unsuited(Exception):
    """This batch must be planned sample by sample."""


class Columns:
    """Each sample's open stage. `rows`, wherever it is an argument, picks some of the samples."""

    def __init__(self, plan: Plan, sizes: np.ndarray, channels: int) -> None:
        self.plan, count = plan, sizes.shape[1]
        self._axes, self._numbers = np.zeros((7, 2, count), np.int64), np.zeros((7, count), np.int64)
        self.start, self.direction, self.size, self.resized, self.origin, self.step, self.length = self._axes
        self.reads, self.element, self.channels, self.filter, self.settings, self.link, self.link_at = self._numbers
        self.programs = [b""] * count
        self._open(np.arange(count), np.arange(count), sizes, channels, UINT8)

    def _open(self, rows: np.ndarray, reads: np.ndarray, sizes: np.ndarray, channels: int, dtype: np.dtype) -> None:
        self._axes[..., rows] = np.array([0, 1, 0, 0, 0, 1, 0])[:, None, None]
        self.size[:, rows] = self.resized[:, rows] = self.length[:, rows] = sizes
        self._numbers[:, rows] = np.array([0, element_of(dtype), channels, 0, 0, -1, 0])[:, None]
        self.reads[rows] = reads

    def append(self, rows: Iterable[int], programs: Iterable[bytes]) -> None:
        own = self.programs
        for row, program in zip(rows, programs, strict=False):
            own[row] += program

    def follow(self, rows: np.ndarray, chains: Sequence[Sequence[Step]], channels: int, dtype: np.dtype) -> None:
        """Fold each row's own steps, or one chain for all. Where a step is not pointwise, images are as described."""
        if len(chains) == 1:
            for step in chains[0]:
                self._fold_for_all(step, rows, channels, dtype)
            return
        for steps in zip_longest(*chains):
            kinds = list(map(type, steps))
            for kind in dict.fromkeys(kinds):
                chosen = [each is kind for each in kinds]
                if kind is not NoneType:
                    self._fold(kind, rows[np.array(chosen)], list(compress(steps, chosen)), channels, dtype)

    def _fold_for_all(self, step: Step, rows: np.ndarray, channels: int, dtype: np.dtype) -> None:
        programs = self.programs
        if type(step) is Pointwise and len(rows) == programs.count(programs[0]) == len(programs):
            self.programs = [programs[0] + step.program] * len(programs)
        elif type(step) is Flip:
            self._flip(rows, 1 - step.vertical)
        else:
            self._fold(type(step), rows, [step] * len(rows), channels, dtype)

    def _fold(self, kind: type, rows: np.ndarray, steps: Sequence[Any], channels: int, dtype: np.dtype) -> None:
        if kind is Pointwise:
            self.append(rows.tolist(), [step.program for step in steps])
        elif kind is Measured:
            self.measure(rows, steps, channels, dtype)
        elif kind is Blur:
            self._blur(rows, steps, channels, dtype)
        elif kind in (Crop, Flip, Resize):
            fields = np.fromiter(chain.from_iterable(steps), np.int64).reshape(len(steps), -1).T
            if kind is Crop:
                self.crop(rows, fields[:2], fields[2:])
            elif kind is Flip:
                self._flip(rows, 1 - fields[0])
            else:
                self.resize(rows, fields[:2], fields[2], dtype)
        else:
            raise Unsuited

    def crop(self, rows: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> None:
        if self.reads[rows].max() >= self.plan.sources:
            raise Unsuited  # The stages before would make pixels that nothing reads.
        self.origin[:, rows] += self.step[:, rows] * corners
        self.length[:, rows] = sizes

    def _flip(self, rows: np.ndarray, axes: np.ndarray | int) -> None:
        self.origin[axes, rows] += self.step[axes, rows] * (self.length[axes, rows] - 1)
        self.step[axes, rows] *= -1

    def resize(self, rows: np.ndarray, sizes: np.ndarray, filter: Any, dtype: np.dtype) -> None:
        is_plain = not self.filter[rows].any() and not any(map(self.programs.__getitem__, rows.tolist()))
        if dtype != UINT8 or not is_plain or self.reads[rows].max() >= self.plan.sources:
            raise Unsuited
        self._axes[:3, :, rows] = self._axes[4:, :, rows]  # What is visible becomes the input.
        self.resized[:, rows] = self.length[:, rows] = sizes
        self.origin[:, rows], self.step[:, rows], self.filter[rows] = 0, 1, filter

    def measure(self, rows: np.ndarray, steps: Sequence[Measured], channels: int, dtype: np.dtype) -> None:
        self._store(rows, channels, dtype)
        programs, first = [step.measuring for step in steps], steps[0]
        self.link[rows] = self._close(rows, "measure", programs, first.measured_channels, dtype, first.statistic).writes
        self.link_at[rows] = [len(step.before) + FIRST_ARGUMENT for step in steps]
        for row, step in zip(rows.tolist(), steps, strict=True):
            self.programs[row] = step.program()

    def _blur(self, rows: np.ndarray, steps: Sequence[Blur], channels: int, dtype: np.dtype) -> None:
        self._store(rows, channels, dtype)
        settings = [step.settings() for step in steps]
        self.filter[rows], self.settings[rows] = _BLUR, [len(each) >> 2 for each in settings]
        for row, each, step in zip(rows.tolist(), settings, steps, strict=True):
            self.programs[row] = each + step.rounding

    def _store(self, rows: np.ndarray, channels: int, dtype: np.dtype) -> None:
        """End these stages, and start empty ones that read them."""
        for group in self.finish(rows, channels, dtype):
            self._open(group.rows, group.writes, self.length[:, group.rows], channels, dtype)

    def finish(self, rows: np.ndarray, channels: int, dtype: np.dtype) -> list[Group]:
        """End these stages, which must all make images of one size."""
        sizes, filters, is_first = self.length[:, rows], self.filter[rows], self.reads[rows] < self.plan.sources
        if dtype in WIDE or (sizes != sizes[:, :1]).any():
            raise Unsuited
        parts = [
            ("resample" if (filters[is_first] >= _LINEAR).any() else "gather", rows[is_first]),
            ("blur", rows[filters == _BLUR]),
            ("gather", rows[~is_first & (filters == 0)]),
        ]
        return [
            self._close(part, kernel, [self.programs[row] for row in part.tolist()], channels, dtype)
            for kernel, part in parts
            if len(part)
        ]

    def _close(
        self, rows: np.ndarray, kernel: str, programs: list[bytes], channels: int, dtype: np.dtype, statistic: int = 0
    ) -> Group:
        start, direction, size, resized, origin, step, length = self._axes[..., rows]
        reads, element, source_channels, filter, settings, link, link_at = self._numbers[:, rows]
        low = np.where(step > 0, origin, origin - length + 1)
        table = np.zeros(len(rows), ROW)
        axes = {"size": size, "resized": resized, "high": resized, "origin": origin, "step": step, "length": length}
        y, x = table["y"], table["x"]
        for name, pair in {**axes, "used_low": low, "used_high": low + length}.items():
            y[name], x[name] = pair
        table["filter"], table["source_element"], table["source_channels"] = filter, element, source_channels
        table["target_element"], table["target_channels"] = statistic or element_of(dtype), channels
        if reads[0] < self.plan.sources:
            first, end = _inputs(low, low + length, size, resized, filter)
            ends = start + direction * first, start + direction * (end - 1)
            self.plan.want(rows, np.minimum(*ends), np.maximum(*ends) + 1)
        group = Group(kernel, rows, table, start, direction, programs, settings, reads, link, link_at)
        self.plan.add(group, int(length[0, 0]), int(length[1, 0]), channels, dtype, statistic)
        return group


def _inputs(
    low: np.ndarray, high: np.ndarray, size: np.ndarray, resized: np.ndarray, filter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The input that outputs [low, high) depend on, with the arithmetic of `Axis.find_input`."""
    scale = size / resized
    support = _RADII[filter] * np.where(filter >= _TRIANGLE, np.maximum(scale, 1), 1)
    support = np.where(filter < _LINEAR, scale / 2 + 2 + size * 2.0**-21, support)
    first = np.maximum(((low + 0.5) * scale - support + 0.5).astype(np.int64), 0)
    end = np.minimum(((high - 0.5) * scale + support + 0.5).astype(np.int64), size)
    return np.where(size == resized, low, first), np.where(size == resized, high, end)
