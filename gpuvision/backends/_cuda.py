"""Running jobs on a GPU: one decode, one table upload, and one launch per stage for the whole ragged batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._codecs import _nvimgcodec
from .._codecs._gpu_decoder import DecoderOptions, Request, decoded
from .._errors import DecodeError
from ..interop._gpu import Gpu, Queue
from ..plan._planner import Job, plan
from ..plan._sources import ArraySource, Blank, FileSource, Pixels, Source, Window
from ..plan._stage import Memory, Stage
from ..raw_kernels._kernel import Kernel
from ._launches import build_table
from ._upload import upload_windows

# By name, and by whether the programs use the instructions that the first three lack.
KERNELS = {
    **{(name, False): Kernel(name) for name in ("gather", "resample", "move")},
    **{(name, True): Kernel(name, all_ops=True) for name in ("gather", "resample", "measure", "blur", "warp")},
}


def run(jobs: Sequence[Job], queue: Queue, options: DecoderOptions) -> dict[int, DecodeError]:
    """Queue the work on `queue`, which is active. If any job cannot be decoded, returns the errors by position."""
    windows: dict[Source, Window] = {}
    plans = [plan(source, steps, windows) for source, steps, _ in jobs]
    files, requests = _decode_requests(windows)
    with decoded(requests, queue, options) as addresses:
        pixels: Memory = {
            source: source.displayed(address, (3 * request.width, 3, 1), stored)
            for (source, stored), request, address in zip(files, requests, addresses, strict=True)
            if address is not None
        }
        resident = [s for s in windows if isinstance(s, ArraySource) and s.queue is not None]
        for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
            queue.wait_for(producer)
        pixels.update({source: source.pixels for source in resident})
        if len(pixels) < len(windows):
            pixels.update({source: source.pixels for source in windows if isinstance(source, Blank)})
        if len(pixels) < len(windows):
            uploaded, errors = upload_windows({s: window for s, window in windows.items() if s not in pixels}, queue)
            if errors:
                return _by_position(errors, plans)
            pixels.update(uploaded.items())
        try:
            _launch(jobs, plans, pixels, queue)
        finally:
            # An allocator that does not know our stream could give an input's memory away before we have read it.
            borrowed = [source.pixels.owner for source in resident if not source.freed_in_order_on(queue)]
            if borrowed:
                queue.hold(borrowed)
    return {}


def _decode_requests(windows: dict[Source, Window]) -> tuple[list[tuple[FileSource, Window]], list[Request]]:
    files, requests = [], []
    for source, window in windows.items():
        if isinstance(source, FileSource) and source.suits_nvimgcodec:
            top, left, bottom, right = stored = source.stored_window(window)
            files.append((source, stored))
            requests.append(Request(source.data, source.region(stored), bottom - top, right - left))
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
    targets = {stages[-1]: job.target for job, stages in zip(jobs, plans, strict=True)}
    inner = [stage for stages in plans if len(stages) > 1 for stage in stages[:-1]]
    scratch = [
        _allot([stage for stage in inner if not stage.statistic], queue.empty, targets, memory),
        _allot([stage for stage in inner if stage.statistic], queue.zeros, targets, memory),
    ]
    launches, programs = build_table(targets, memory)

    parts = [b"".join(launch.rows) for launch in launches]
    data = b"".join([*parts, programs, bytes(8)])
    staged = queue.staging((len(data),))
    staged[:] = np.frombuffer(data, np.uint8)
    table = queue.upload(staged)
    words, start = table[sum(map(len, parts)) :].view(np.int32), 0
    for launch, part in zip(launches, parts, strict=True):
        share, rows = launch.blocks_per_row(), table[start : start + len(part)]
        KERNELS[launch.kernel, launch.all_ops].launch(queue, share * len(launch.rows), rows, words, np.int32(share))
        start += len(part)
    del scratch  # The stream's next allocation may reuse it, which is safe only now.


def _allot(stages: list[Stage], allocate: Callable[..., Any], targets: dict[Stage, Pixels], memory: Memory) -> Any:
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


def compile_all(gpu: Gpu) -> None:
    for kernel in KERNELS.values():
        kernel.compile(gpu)
