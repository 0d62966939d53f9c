"""Letting a JPEG's DCT do the first part of a large reduction. It changes the pixels a little, so it is opt-in."""

from collections.abc import Sequence

from ..._decode._files import Files
from ..._decode._sequential import have_stray_markers
from ..._decode._windows import Window, runs_backwards
from ..._plan._branches import single_row_jobs
from ..._plan._planner import window_of
from ..._plan._sources import DownscaledJpeg, FileSource, Source
from ..._plan._steps import Crop, Flip, Resize
from ..._plan._tape import Job
from ...raw_kernels._table import Filter

_LEFT_TO_RESIZE = 2  # The DCT's filter is poor, so this much is left to the real resize.


def _before_resize(job: Job) -> tuple[Window, int, int]:
    """What the crops and flips that come first leave, their number, and the factor that the next resize allows."""
    source, steps, count = job.source, job.steps, 0
    while count < len(steps) and type(steps[count]) in (Crop, Flip):
        count += 1
    resize = steps[count] if count < len(steps) else None
    if type(resize) is not Resize or resize.filter < Filter.LINEAR or not isinstance(source, FileSource):
        return (0, 0, 0, 0), count, 1
    top, left, bottom, right = window = window_of(source, steps[:count])
    reduction = min((bottom - top) / resize.height, (right - left) / resize.width) / _LEFT_TO_RESIZE
    factor = max(factor for factor in (1, 2, 4, 8) if factor <= max(reduction, 1))
    # Shrinking takes whole lines from the top down, at about half the cost of each pixel. A small window is cheaper.
    pays = factor > 2 or 2 * (bottom - top) * (right - left) > bottom * source.width
    return window, count, factor if pays else 1


def _shrunk_span(ends: Sequence[int], size: int, factor: int, runs_backwards: bool) -> tuple[int, int]:
    """The start and length nearest to these ends. The last stored pixel may stand for fewer than `factor`."""
    low, high = (round((end + -size % factor * runs_backwards) / factor) for end in ends)
    return low, high - low


def with_smaller_decodes(jobs: Sequence[Job]) -> list[Job]:
    jobs = list(single_row_jobs(jobs))
    found = [_before_resize(job) for job in jobs]
    factors: dict[Source, int] = {}
    for job, (_, _, factor) in zip(jobs, found, strict=True):
        factors[job.source] = min(factor, factors.get(job.source, factor))
    sources = {
        s: DownscaledJpeg(s.file, f)
        for s, f in factors.items()
        if f > 1 and isinstance(s, FileSource) and s.file.ordinary and not have_stray_markers(Files.of([s.file]))[0]
    }
    changed = []
    for job, (window, count, _) in zip(jobs, found, strict=True):
        if (source := sources.get(job.source)) is not None:  # type: ignore[call-overload]
            y_backwards, x_backwards = runs_backwards(source.file.orientation)
            top, height = _shrunk_span(window[::2], job.source.height, source.factor, y_backwards)
            left, width = _shrunk_span(window[1::2], job.source.width, source.factor, x_backwards)
            flips = [step for step in job.steps[:count] if type(step) is Flip]
            job = Job(source, (Crop(top, left, height, width), *flips, *job.steps[count:]), job.target)
        changed.append(job)
    return changed
