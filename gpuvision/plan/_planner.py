"""Cutting a chain into stages, and walking them backwards to the window that each must read."""

from collections.abc import Sequence
from typing import NamedTuple

from ._sources import Pixels, Source, Window
from ._stage import Stage
from ._steps import Step


class Job(NamedTuple):
    """One image to make, and the memory to make it in."""

    source: Source
    steps: Sequence[Step]
    target: Pixels


def plan(source: Source, steps: Sequence[Step]) -> list[Stage]:
    """The stages in running order. Each makes only the window that the next one reads."""
    stage = Stage(None, source.height, source.width, source.channels, source.dtype)
    for step in steps:
        stage = step.fold(stage)
    stages = [stage]
    top, left, bottom, right = stage.find_window()
    while stage.previous is not None:
        stage = stage.previous
        stage.y.crop(top, bottom - top)
        stage.x.crop(left, right - left)
        top, left, bottom, right = stage.find_window()
        stages.insert(0, stage)
    return stages


def union(first: Window, second: Window) -> Window:
    return min(first[0], second[0]), min(first[1], second[1]), max(first[2], second[2]), max(first[3], second[3])


def scratch_pixels(stage: Stage, reader: Stage, address: int, frames: int) -> tuple[Pixels, Pixels]:
    """The memory at `address`, as `stage` writes it and as `reader` reads it."""
    y_stride, channel_stride, frame_bytes = stage.scratch_layout()
    x_stride = stage.dtype.itemsize
    written = Pixels(address, y_stride, x_stride, channel_stride, range(0, frames * frame_bytes, frame_bytes))
    return written, written._replace(origin=address - reader.window[0] * y_stride - reader.window[1] * x_stride)


def describe(source: Source, steps: Sequence[Step]) -> list[str]:
    """A line for each stage."""
    stage = Stage(None, source.height, source.width, source.channels, source.dtype)
    names: list[list[str]] = [[]]
    for step in steps:
        previous, stage = stage, step.fold(stage)
        if stage is not previous:
            names.append([])
        names[-1].append(step.describe())
    return [
        f"stage {number} ({stage.kernel}): {', '.join(done) or 'copy'} "
        f"-> {stage.y.length}x{stage.x.length}x{stage.channels} {stage.dtype}"
        for number, (stage, done) in enumerate(zip(plan(source, steps), names, strict=True), 1)
    ]
