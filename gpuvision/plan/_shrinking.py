"""Letting a JPEG's DCT do the first part of a large reduction. It changes the pixels a little, so it is opt-in."""

from collections.abc import Sequence

from .._decode._host import decode_shrunk, shrunk
from .._decode._windows import runs_backwards
from ._planner import Job
from ._sources import FileSource, Pixels, Source, Window
from ._stage import Axis, Stage
from ._steps import Crop, Flip, Resize, Step

_LEFT_TO_RESIZE = 2  # The DCT's filter is poor, so a good one does at least this much.


class _Shrunk(FileSource):
    def __init__(self, whole: FileSource, factor: int) -> None:
        super().__init__(shrunk(whole.file, factor))
        self.whole, self.factor = whole.file, factor

    def read(self, window: Window) -> Pixels:
        origin, y_stride, x_stride, channel_stride, owner = decode_shrunk(self.whole, self.factor, window)
        return Pixels(origin, y_stride, x_stride, channel_stride, (0,), owner)


def _before_resize(job: Job) -> tuple[Stage, int, int]:
    """The crops and flips that come first, their number, and the factor that the resize after them allows."""
    source, steps, _ = job
    stage, count = Stage(source, source.height, source.width, source.channels, source.dtype), 0
    while count < len(steps) and type(steps[count]) in (Crop, Flip):
        stage, count = steps[count].fold(stage), count + 1
    resize = steps[count] if count < len(steps) else None
    if type(resize) is not Resize or not resize.fold(stage.copy()).blends:
        return stage, count, 1
    reduction = min(stage.y.length / resize.height, stage.x.length / resize.width) / _LEFT_TO_RESIZE
    factor = max(factor for factor in (1, 2, 4, 8) if factor <= max(reduction, 1))
    # Shrinking takes whole lines from the top down, at about half the cost of each pixel. A small window is cheaper.
    pays = factor > 2 or 2 * stage.y.length * stage.x.length > stage.y.visible()[1] * source.width
    return stage, count, factor if pays else 1


def _shrunk_span(axis: Axis, factor: int, runs_backwards: bool) -> tuple[int, int]:
    """The start and length nearest to the axis's own. The last stored pixel may stand for fewer than `factor`."""
    low, high = (round((end + -axis.size % factor * runs_backwards) / factor) for end in axis.visible())
    return low, high - low


def with_smaller_decodes(jobs: Sequence[Job]) -> list[Job]:
    found = [_before_resize(job) for job in jobs]
    factors: dict[Source, int] = {}
    for job, (_, _, factor) in zip(jobs, found, strict=True):
        factors[job.source] = min(factor, factors.get(job.source, factor))
    sources = {s: _Shrunk(s, f) for s, f in factors.items() if f > 1 and isinstance(s, FileSource) and s.file.ordinary}
    changed = []
    for job, (stage, count, _) in zip(jobs, found, strict=True):
        if (source := sources.get(job.source)) is not None:  # type: ignore[call-overload]
            axes = zip((stage.y, stage.x), runs_backwards(source.file.orientation), strict=True)
            (top, height), (left, width) = (_shrunk_span(axis, source.factor, backwards) for axis, backwards in axes)
            flips: list[Step] = [Flip(axis is stage.y) for axis in (stage.y, stage.x) if axis.step < 0]
            job = Job(source, (Crop(top, left, height, width), *flips, *job.steps[count:]), job.target)
        changed.append(job)
    return changed
