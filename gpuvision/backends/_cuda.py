"""Running jobs on a GPU: one decode, one table upload, and one launch per stage for the whole ragged batch."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .._codecs import _nvimgcodec
from .._codecs._gpu_decoder import DecoderOptions, Request, decoded
from .._engines import steps_for_cvcuda
from .._errors import DecodeError
from ..interop._gpu import Gpu, Queue
from ..plan._groups import Group, Plan, lay_out
from ..plan._operators import MeanStage, Operator
from ..plan._planner import Job, plan
from ..plan._sources import ArraySource, Blank, FileSource, Source, Window
from ..plan._stage import Memory, Stage
from ..plan._to_operators import is_hue, translate
from ..raw_kernels._kernel import Kernel
from ._cvcuda import calls_for
from ._launches import Launch, schedule, write_groups, write_rows
from ._upload import upload_windows

# By name, and by whether the programs use the instructions that the first three lack.
KERNELS = {
    **{(name, False): Kernel(name) for name in ("gather", "resample", "move")},
    **{(name, True): Kernel(name, all_ops=True) for name in ("gather", "resample", "measure", "blur", "warp")},
}


def run(jobs: Sequence[Job], queue: Queue, options: DecoderOptions, engine: str | None) -> dict[int, DecodeError]:
    """Queue the work on `queue`, which is active. If any job cannot be decoded, returns the errors by position."""
    if kinds := steps_for_cvcuda(engine):
        one_hue = len({step.program for job in jobs for step in job.steps if is_hue(step)}) <= 1  # type: ignore[attr-defined]
        jobs = [
            Job(source, translate(source, steps, kinds, target, one_hue)[0], target) for source, steps, target in jobs
        ]
    windows: dict[Source, Window] = {}
    plans = [plan(source, steps, windows) for source, steps, _ in jobs]
    with _on_gpu(windows, queue, options) as (pixels, errors):
        if errors:
            return _by_position(errors, plans)
        _launch(jobs, plans, pixels, queue)
    return {}


def run_together(
    plan: Plan, sources: Sequence[Source], memory: np.ndarray, queue: Queue, options: DecoderOptions
) -> bool:
    """`run` for a batch that was planned at once, with its results laid out in `memory`. False if a file is bad."""
    with _on_gpu(dict(zip(sources, plan.windows(), strict=True)), queue, options) as (pixels, errors):
        if errors:
            return False
        origins, *strides, frames, _ = zip(*map(pixels.__getitem__, sources), strict=True)
        memory[: len(sources)].T[:] = origins, *strides
        memory[: len(sources), 0] += [offsets[0] for offsets in frames]
        inner = [group for group in plan.groups if group.remaining]
        scratch = [
            _allot_groups([group for group in inner if not group.like.statistic], queue.empty, memory),
            _allot_groups([group for group in inner if group.like.statistic], queue.zeros, memory),
        ]
        launches = schedule(plan.groups)
        _send(launches, write_groups(launches, memory), queue)
        del scratch
    return True


@contextlib.contextmanager
def _on_gpu(
    windows: dict[Source, Window], queue: Queue, options: DecoderOptions
) -> Iterator[tuple[Memory, dict[Source, DecodeError]]]:
    """The sources' pixels, or the errors of those that cannot be decoded. Read them on `queue`, inside the block."""
    files, requests = _decode_requests(windows)
    with decoded(requests, queue, options) as addresses:
        pixels: Memory = {
            source: source.displayed(address, (3 * width, 3, 1), stored)
            for (source, stored), (_, _, _, width), address in zip(files, requests, addresses, strict=True)
            if address is not None
        }
        resident = [s for s in windows if isinstance(s, ArraySource) and s.queue is not None]
        for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
            queue.wait_for(producer)
        pixels.update({source: source.pixels for source in resident})
        errors: dict[Source, DecodeError] = {}
        if len(pixels) < len(windows):
            pixels.update({source: source.pixels for source in windows if isinstance(source, Blank)})
        if len(pixels) < len(windows):
            uploaded, errors = upload_windows({s: window for s, window in windows.items() if s not in pixels}, queue)
            pixels.update(uploaded.items())
        try:
            yield pixels, errors
        finally:
            # An allocator that does not know our stream could give an input's memory away before we have read it.
            borrowed = [source.pixels.owner for source in resident if not source.freed_in_order_on(queue)]
            if borrowed:
                queue.hold(borrowed)


def _decode_requests(windows: dict[Source, Window]) -> tuple[list[tuple[FileSource, Window]], list[Request]]:
    files, requests = [], []
    for source, window in windows.items():
        if isinstance(source, FileSource) and source.suits_nvimgcodec:
            top, left, bottom, right = stored = source.stored_window(window)
            files.append((source, stored))
            requests.append((source.data, source.region(stored), bottom - top, right - left))
    if requests and _nvimgcodec.library() is None:
        raise RuntimeError(
            "decoding JPEG on the GPU needs nvImageCodec 0.9 or later; install gpuvision's cu12 or cu13 extra, "
            "or pass device='cpu'"
        )
    return files, requests


def _by_position(errors: dict[Source, DecodeError], plans: list[list[Stage]]) -> dict[int, DecodeError]:
    return {
        position: errors[other]
        for position, stages in enumerate(plans)
        for stage in stages
        for other in (stage.input, *(link.input for link in stage.links))
        if isinstance(other, Source) and other in errors
    }


def _launch(jobs: Sequence[Job], plans: list[list[Stage]], memory: Memory, queue: Queue) -> None:
    targets: Memory = {stages[-1]: job.target for job, stages in zip(jobs, plans, strict=True)}
    launches = schedule([stage for stages in plans for stage in stages])
    ours = [launch for launch in launches if not isinstance(launch.kernel, Operator)]
    inner = [stage for stages in plans if len(stages) > 1 for stage in stages[:-1]]
    means: list[Any] = [
        link.input for launch in launches if launch not in ours for stage in launch.stages for link in stage.links
    ]
    scratch = [
        _allot(
            [stage for stage in inner if not stage.statistic and type(stage) is not MeanStage],
            queue.empty,
            targets,
            memory,
        ),
        _allot([stage for stage in inner if stage.statistic], queue.zeros, targets, memory),
        _allot(means, queue.empty, targets, memory),
    ]
    programs = write_rows(ours, targets, memory)
    work = [
        each
        for launch in launches
        for each in ([launch] if launch in ours else calls_for(launch.kernel, launch.stages, targets, memory))
    ]
    _send(work, programs, queue)
    del scratch  # The stream's next allocation may reuse it, which is safe only now.


def _send(work: Sequence[Any], programs: bytes, queue: Queue) -> None:
    """Upload all that the launches and CV-CUDA's calls read, at once, and queue them."""
    parts = [each.table if isinstance(each, Launch) else each.data for each in work]
    *starts, end = accumulate([len(part) + 15 & -16 for part in parts], initial=0)  # CV-CUDA reads 16-byte vectors.
    data = b"".join([*(part + bytes(-len(part) % 16) for part in parts), programs, bytes(16)])
    staged = queue.staging((len(data),))
    staged[:] = np.frombuffer(data, np.uint8)
    table = queue.upload(staged)
    words = table[end:].view(np.int32)
    for each, part, start in zip(work, parts, starts, strict=True):
        if isinstance(each, Launch):
            share, rows = each.blocks_per_row(), table[start : start + len(part)]
            KERNELS[each.kernel, each.all_ops].launch(queue, share * each.rows, rows, words, np.int32(share))
        else:
            each.run(queue, table.data.ptr + start)


def _allot(stages: list[Stage], allocate: Callable[..., Any], targets: Memory, memory: Memory) -> Any:
    """One block for the outputs of `stages`."""
    if not stages:
        return None
    sizes = [(stage.frames, stage.scratch_layout()[3]) for stage in stages]
    block = allocate((sum([frames * size for frames, size in sizes]),))
    address = block.data.ptr
    for stage, (frames, size) in zip(stages, sizes, strict=True):
        targets[stage], memory[stage] = stage.scratch_at(address, frames)
        address += frames * size
    return block


def _allot_groups(groups: list[Group], allocate: Callable[..., Any], memory: np.ndarray) -> Any:
    if not groups:
        return None
    sizes = [len(group.rows) * group.like.scratch_layout()[3] for group in groups]
    block = allocate((sum(sizes),))
    for group, address in zip(groups, accumulate(sizes, initial=block.data.ptr), strict=False):
        lay_out(memory, group.writes, np.arange(len(group.rows)), group.like.scratch_at(address, 1)[0])
    return block


def compile_all(gpu: Gpu) -> None:
    for kernel in KERNELS.values():
        kernel.compile(gpu)
