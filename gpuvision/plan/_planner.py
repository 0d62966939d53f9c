"""Cutting a chain into stages, and walking them backwards to the window that each must read."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ._operators import OnOperator
from ._sources import Blank, Pixels, Source, Window
from ._stage import Stage
from ._steps import Step

_DEPTH = attrgetter("depth")


class Job(NamedTuple):
    """One image to make, and the memory to make it in."""

    source: Source
    steps: Sequence[Step]
    target: Pixels


def plan(source: Source, steps: Sequence[Step], windows: dict[Source, Window]) -> list[Stage]:
    """The stages in running order. Each makes only what others read, and what they need of sources joins `windows`."""
    stage = Stage(source, source.height, source.width, source.channels, source.dtype)
    for step in steps:
        stage = step.fold(stage)
    if stage.input is source and not stage.links:
        _want(windows, source, stage.find_window())
        return [stage]
    return _walk_back(stage, windows)


def _walk_back(stage: Stage, windows: dict[Source, Window]) -> list[Stage]:
    stages: list[Stage] = []
    wanted: dict[Stage, Window] = {}
    while True:
        stages.append(stage)
        reads = [(stage.input, stage.find_window())]
        for link in stage.links:
            (top, bottom), (left, right) = link.y.needed(stage.y), link.x.needed(stage.x)
            reads.append((link.input, (top, left, bottom, right)))
        for other, window in reads:
            if isinstance(other, Stage):
                _want(wanted, other, window)
                other.remaining = max(other.remaining, stage.remaining + 1)
            else:
                _want(windows, other, window)
        if not wanted:
            return stages[::-1]
        stage = max(wanted, key=_DEPTH)  # so all its readers have been seen
        stage.keep(wanted.pop(stage))


def _want(windows: dict[Any, Window], image: Stage | Source, window: Window) -> None:
    known = windows.get(image)
    if known is not None:
        window = min(known[0], window[0]), min(known[1], window[1]), max(known[2], window[2]), max(known[3], window[3])
    windows[image] = window


def window_of(source: Source, steps: Sequence[Step]) -> Window:
    """The part of `source` that the chain reads."""
    windows: dict[Source, Window] = {}
    plan(source, steps, windows)
    return (0, 0, 0, 0) if isinstance(source, Blank) else windows[source]


def describe(source: Source, steps: Sequence[Step], kernel_of: Callable[[Stage], object]) -> list[str]:
    """A line for each stage."""
    stage = Stage(source, source.height, source.width, source.channels, source.dtype)
    names: dict[Stage | Source, list[str]] = {}
    for step in steps:
        stage = step.fold(stage)
        if step.describe():
            made = stage.input if isinstance(step, OnOperator) else stage
            names.setdefault(made, []).append(step.describe())
    lines = []
    for number, each in enumerate(_walk_back(stage, {}), 1):
        if each.statistic:
            work = "a statistic of the whole image"
        else:
            done = ", ".join(names.get(each, ["copy" if each is stage or not each.program else "part of a later step"]))
            work = f"{done} -> {each.y.length}x{each.x.length}x{each.channels} {each.dtype}"
        lines.append(f"stage {number} ({kernel_of(each)}): {work}")
    return lines
