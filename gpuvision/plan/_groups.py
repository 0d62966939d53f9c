"""A batch's finished stages in groups, and their rows once it is known where the images lie.

Every image has a slot: first the sources, then each stage's output. `memory` has a line for each slot, with its origin
and its y, x and channel strides.
"""

from __future__ import annotations

import dataclasses
import struct
from functools import cached_property
from typing import Any

import numpy as np

from ..raw_kernels._table import ROW
from ._sources import Blank, Pixels
from ._stage import Stage

_pack_words = struct.Struct(f"={ROW.itemsize // 8}q").pack
_SOURCE_WORDS = [ROW.fields[name][1] // 8 for name in ("source", "y", "x", "source_channel_stride")]  # type: ignore[index]


@dataclasses.dataclass(eq=False)
class Group:
    """One stage each of the samples `rows`, all for one kernel. `link` is a statistic's slot, or -1."""

    kernel: str
    rows: np.ndarray
    table: np.ndarray
    start: np.ndarray
    direction: np.ndarray
    programs: list[bytes]
    settings: np.ndarray
    reads: np.ndarray
    link: np.ndarray
    link_at: np.ndarray

    writes: np.ndarray = dataclasses.field(init=False)
    like: Stage = dataclasses.field(init=False)  # whose output has the same layout
    inputs: list[Group] = dataclasses.field(default_factory=list)
    remaining: int = 0  # the most groups after it

    def fill_table(self, memory: np.ndarray, first_word: int) -> bytes:
        """Complete `table`. Returns the programs, which it expects at `first_word`."""
        table, source, target = self.table, memory[self.reads].T, memory[self.writes].T
        y, x = table["y"], table["x"]
        table["source"] = source[0] + (self.start * source[1:3]).sum(0)
        y["source_stride"], x["source_stride"] = source[1:3] * self.direction
        table["source_channel_stride"] = source[3]
        table["target"], y["target_stride"], x["target_stride"], table["target_channel_stride"] = target

        (linked,) = (self.link >= 0).nonzero()
        is_shared = not len(linked) and self.programs.count(self.programs[0]) == len(self.programs)
        programs = self.programs[:1] if is_shared else self.programs
        lengths = np.array(list(map(len, programs))) >> 2
        starts = lengths.cumsum() - lengths
        table["settings"] = first_word + starts
        table["program_start"], table["program_end"] = table["settings"] + self.settings, table["settings"] + lengths
        words = np.frombuffer(bytearray().join(programs), np.int32)
        if len(linked):
            places = starts[linked] + (self.link_at[linked] >> 2)
            words[places[:, None] + np.arange(8)] = memory[self.link[linked]].view(np.int32)
        return words.tobytes()

    @cached_property
    def _lines(self) -> list[Any]:
        words = self.table.view(np.int64).reshape(len(self.table), -1).tolist()
        return list(zip(words, *self.start.tolist(), *self.direction.tolist(), strict=True))

    def row_reading(self, position: int, source: Pixels) -> bytes:
        """A row of the filled table, for a source that was not yet decoded then."""
        words, top, left, down, across = self._lines[position]
        origin, y_stride, x_stride, channel_stride, frames, _ = source
        at, y, x, channel = _SOURCE_WORDS
        words[at] = origin + frames[0] + top * y_stride + left * x_stride
        words[y], words[x], words[channel] = y_stride * down, x_stride * across, channel_stride
        return _pack_words(*words)


class Plan:
    """The groups of a batch in running order, and what they read of its sources."""

    def __init__(self, sources: int) -> None:
        self.sources = self.slots = sources
        self.groups: list[Group] = []
        self._first_slots: list[int] = []
        self._low, self._high = np.full((2, sources), 2**62), np.zeros((2, sources), np.int64)

    def want(self, rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        self._low[:, rows] = np.minimum(self._low[:, rows], low)
        self._high[:, rows] = np.maximum(self._high[:, rows], high)

    def windows(self) -> np.ndarray:
        """Four lines: the sources' tops, lefts, bottoms and rights."""
        return np.concatenate([self._low, self._high])

    def add(self, group: Group, height: int, width: int, channels: int, dtype: np.dtype, statistic: int) -> None:
        group.like = Stage(Blank(channels, dtype), height, width, channels, dtype)
        group.like.statistic = statistic
        group.writes = np.arange(self.slots, self.slots + len(group.rows))
        if group.reads[0] >= self.sources:
            makers = np.searchsorted(self._first_slots, np.concatenate([group.reads, group.link]), "right") - 1
            group.inputs = [self.groups[maker] for maker in sorted(set(makers.tolist())) if maker >= 0]
            _lengthen(group)
        self.groups.append(group)
        self._first_slots.append(self.slots)
        self.slots += len(group.rows)


def _lengthen(group: Group) -> None:
    for earlier in group.inputs:
        if earlier.remaining <= group.remaining:
            earlier.remaining = group.remaining + 1
            _lengthen(earlier)


def lay_out(memory: np.ndarray, slots: np.ndarray, positions: np.ndarray, first: Pixels) -> None:
    """Put each of `slots` at the frame of `first` that `positions` names. Its frames are a range."""
    memory[slots] = first[:4]
    memory[slots, 0] += positions * first.frames.step  # type: ignore[attr-defined]
