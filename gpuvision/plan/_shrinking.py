"""Letting a JPEG's DCT do the first part of a large reduction. It changes the pixels a little, so it is opt-in."""

from collections.abc import Sequence

from .._errors import DecodeError
from ..interop._host_memory import address_of
from ._planner import Job
from ._sources import FileSource, Pixels, Source, Window
from ._stage import Axis, Stage
from ._steps import Crop, Flip, Resize, Step

_LEFT_TO_RESIZE = 2  # The DCT's filter is poor, so a good one does at least this much.


class _Shrunk(FileSource):
    def __init__(self, whole: FileSource, factor: int) -> None:
        vars(self).update(vars(whole))
        self.header = whole.header._replace(
            height=-(-whole.header.height // factor), width=-(-whole.header.width // factor)
        )
        self.height, self.width = -(-whole.height // factor), -(-whole.width // factor)
        self.whole, self.factor = whole.header, factor

    def read(self, window: Window) -> Pixels:
        from .._codecs._pillow import decode_smaller

        try:
            array = decode_smaller(self.data, self.whole, self.factor, self.stored_window(window)[2])
        except DecodeError as error:
            error.path = self.path
            raise
        y_stride, x_stride, channel_stride = array.strides
        strides = y_stride, x_stride, channel_stride if array.shape[2] == self.channels else 0  # gray as RGB
        return self.displayed(address_of(array), strides, (0, 0, 0, 0), array)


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
    sources = {
        s: _Shrunk(s, f) for s, f in factors.items() if f > 1 and isinstance(s, FileSource) and s.suits_nvimgcodec
    }
    changed = []
    for job, (stage, count, _) in zip(jobs, found, strict=True):
        if (source := sources.get(job.source)) is not None:  # type: ignore[call-overload]
            axes = zip((stage.y, stage.x), source.runs_backwards(), strict=True)
            (top, height), (left, width) = (_shrunk_span(axis, source.factor, backwards) for axis, backwards in axes)
            flips: list[Step] = [Flip(axis is stage.y) for axis in (stage.y, stage.x) if axis.step < 0]
            job = Job(source, (Crop(top, left, height, width), *flips, *job.steps[count:]), job.target)
        changed.append(job)
    return changed
