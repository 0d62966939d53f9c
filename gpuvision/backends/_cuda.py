"""Running jobs on a GPU: one decode, one table upload, and one launch per stage for the whole ragged batch."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .._decode._choice import arrive_packed
from .._decode._files import Files
from .._decode._on_gpu import Decoding
from .._decode._options import DecoderOptions
from .._engines import steps_for_cvcuda
from ..interop._gpu import Gpu, Queue, size_class
from ..plan._groups import Group, Plan, lay_out
from ..plan._operators import MeanStage, Operator
from ..plan._planner import Job, plan
from ..plan._sources import ArraySource, Blank, FileSource, Pixels, Source, Window
from ..plan._stage import Memory, Stage
from ..plan._to_operators import is_hue, translate
from ..raw_kernels import _jpeg
from ..raw_kernels._kernel import Kernel
from ._cvcuda import calls_for
from ._launches import Launch, schedule, write_groups, write_rows
from ._started import Started
from ._upload import upload_windows

# By name, and by whether the programs use the instructions that the first ones lack.
KERNELS = {
    **{(name, False): Kernel(name) for name in ("gather", "resample", "move", "crop_rgb", "weigh", "resize_rgb")},
    **{(name, True): Kernel(name, all_ops=True) for name in ("gather", "resample", "measure", "blur", "warp")},
}


Errors = dict[int, Exception]


def start(jobs: Sequence[Job], queue: Queue, options: DecoderOptions, engine: str | None) -> Started[Errors]:
    """Queue the work on `queue`, which is active for both steps. The result is the errors of bad jobs, by position."""
    if kinds := steps_for_cvcuda(engine):
        note_packing([job.source for job in jobs], options)
        one_hue = len({step.program for job in jobs for step in job.steps if is_hue(step)}) <= 1  # type: ignore[attr-defined]
        jobs = [
            Job(source, translate(source, steps, kinds, target, one_hue)[0], target) for source, steps, target in jobs
        ]
    windows: dict[Source, Window] = {}
    plans = [plan(source, steps, windows) for source, steps, _ in jobs]
    inputs = _Inputs(windows, queue, options)

    def finish() -> Errors:
        with inputs.on_gpu() as (pixels, bad_sources):
            errors = _by_position(bad_sources, plans) if bad_sources else {}
            if good := [position for position in range(len(jobs)) if position not in errors]:
                _launch([jobs[k] for k in good], [plans[k] for k in good], pixels, queue)
        return errors

    return Started(finish, inputs.is_late)


def note_packing(sources: Sequence[Source], options: DecoderOptions) -> None:
    """Tell the files among them whether CV-CUDA will be able to read them as they are decoded."""
    if encoded := [source for source in sources if isinstance(source, FileSource)]:
        packed = arrive_packed(Files.of([source.file for source in encoded]), options)
        for source, is_packed in zip(encoded, packed.tolist(), strict=True):
            source.arrives_packed = is_packed


def start_together(
    plan: Plan, sources: Files | Sequence[Source], memory: np.ndarray, queue: Queue, options: DecoderOptions
) -> Started[Errors]:
    """`start` for a batch that was planned at once, with its results laid out in `memory`."""
    if isinstance(sources, Files):
        decoding = Decoding(sources, plan.windows(), queue, options)

        def finish_files() -> Errors:
            with decoding.finished() as (layouts, errors):
                _launch_groups(plan, layouts.T, errors, memory, queue)
            return errors

        return Started(finish_files, decoding.is_late)

    inputs = _Inputs(dict(zip(sources, map(tuple, plan.windows().T.tolist()), strict=True)), queue, options)

    def finish() -> Errors:
        with inputs.on_gpu() as (pixels, bad_sources):
            errors = {row: bad_sources[source] for row, source in enumerate(sources) if source in bad_sources}
            layouts = [(p.origin + p.frames[0], *p[1:4]) for p in map(pixels.__getitem__, sources)]
            _launch_groups(plan, layouts, errors, memory, queue)
        return errors

    return Started(finish, inputs.is_late)


class _Inputs:
    """The windows that a batch reads, on their way to the GPU."""

    def __init__(self, windows: dict[Source, Window], queue: Queue, options: DecoderOptions) -> None:
        self._windows, self._queue = windows, queue
        self._encoded = encoded = [source for source in windows if isinstance(source, FileSource)]
        self._decoding = None
        if encoded:
            files, wanted = Files.of([source.file for source in encoded]), [windows[source] for source in encoded]
            self._decoding = Decoding(files, np.array(wanted).T, queue, options)
        self.is_late = self._decoding is not None and self._decoding.is_late

    @contextlib.contextmanager
    def on_gpu(self) -> Iterator[tuple[Memory, dict[Source, Exception]]]:
        """Their pixels, and the errors of those that cannot be decoded. Read them on the queue, inside the block."""
        windows, queue, encoded = self._windows, self._queue, self._encoded
        decoded: Any = self._decoding.finished() if self._decoding else contextlib.nullcontext((None, {}))
        with decoded as (layouts, errors):
            lines = [] if layouts is None else layouts.T.tolist()
            pixels: Memory = {source: Pixels(*line) for source, line in zip(encoded, lines, strict=True)}
            resident = [s for s in windows if isinstance(s, ArraySource) and s.queue is not None]
            for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
                queue.wait_for(producer)
            pixels.update({source: source.pixels for source in resident})
            if len(pixels) < len(windows):
                pixels.update({source: source.pixels for source in windows if isinstance(source, Blank)})
            if len(pixels) < len(windows):
                pixels.update(upload_windows({s: w for s, w in windows.items() if s not in pixels}, queue).items())
            try:
                yield pixels, {encoded[row]: error for row, error in errors.items()}
            finally:
                # An allocator that does not know our stream could give an input's memory away before we have read it.
                borrowed = [source.pixels.owner for source in resident if not source.freed_in_order_on(queue)]
                if borrowed:
                    queue.hold(borrowed)


def _by_position(errors: dict[Source, Exception], plans: list[list[Stage]]) -> Errors:
    return {
        position: errors[other]
        for position, stages in enumerate(plans)
        for stage in stages
        for other in (stage.input, *(link.input for link in stage.links))
        if isinstance(other, Source) and other in errors
    }


def _launch_groups(plan: Plan, layouts: Any, errors: Errors, memory: np.ndarray, queue: Queue) -> None:
    memory[: plan.sources] = layouts
    inner = [group for group in plan.groups if group.remaining]
    scratch = [
        _allot_groups([group for group in inner if not group.like.statistic], queue.empty, memory),
        _allot_groups([group for group in inner if group.like.statistic], queue.zeros, memory),
    ]
    if errors:  # Their strides are zero, so one black pixel stands for them.
        scratch.append(queue.zeros((16,)))
        memory[list(errors), 0] = scratch[-1].data.ptr
    launches = schedule(plan.groups)
    _send(launches, write_groups(launches, memory), queue)
    del scratch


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
    work = [part for each in work for part in (each.tuned(programs) if isinstance(each, Launch) else [each])]
    parts = [each.table + each.weights if isinstance(each, Launch) else each.data for each in work]
    *starts, end = accumulate([len(part) + 15 & -16 for part in parts], initial=0)  # CV-CUDA reads 16-byte vectors.
    data = b"".join([*(part + bytes(-len(part) % 16) for part in parts), programs, bytes(16)])
    staged = queue.staging((len(data),))
    staged[:] = np.frombuffer(data, np.uint8)
    table = queue.upload(staged)
    words = table[end:].view(np.int32)
    for each, part, start in zip(work, parts, starts, strict=True):
        if not isinstance(each, Launch):
            each.run(queue, table.data.ptr + start)
            continue
        share, rows, weights = each.blocks_per_row(), table[start : start + len(each.table)], []
        if each.weights:
            weights = [table[start + len(each.table) : start + len(part)].view(np.int64)]
            weights.append(queue.empty((size_class(each.weight_words),), np.int32))
            KERNELS["weigh", False].launch(queue, 2 * each.rows, rows, *weights)
        KERNELS[each.kernel, each.all_ops].launch(queue, share * each.rows, rows, words, np.int32(share), *weights)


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
    for kernel in (*KERNELS.values(), *_jpeg.KERNELS.values()):
        kernel.compile(gpu)
