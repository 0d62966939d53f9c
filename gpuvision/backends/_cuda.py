"""Running jobs on a GPU: one decode, one table upload, and one launch per stage for the whole ragged batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._codecs import _nvimgcodec
from .._codecs._gpu_decoder import DecoderOptions, Request, decoded
from .._errors import DecodeError
from ..interop._gpu import Gpu, Queue
from ..plan._planner import Job, plan, scratch_pixels, union
from ..plan._sources import ArraySource, FileSource, Pixels, Source, Window
from ..plan._stage import Stage
from ..raw_kernels._kernel import MAX_BLOCKS, THREADS, Kernel
from ._upload import upload_windows

KERNELS = {name: Kernel(name) for name in ("gather", "resample", "move")}

# These only size the grid: a row's blocks loop until the row is done, however many there are.
_PIXELS_PER_BLOCK = {"gather": 16 * THREADS, "move": 8 * THREADS}
_TILE = 32


def run(jobs: Sequence[Job], queue: Queue, options: DecoderOptions) -> dict[int, DecodeError]:
    """Queue the work on `queue`, which is active. If any job cannot be decoded, returns the errors by position."""
    plans = [plan(source, steps) for source, steps, _ in jobs]
    windows: dict[Source, Window] = {}
    for job, stages in zip(jobs, plans, strict=True):
        known = windows.get(job.source)
        windows[job.source] = stages[0].window if known is None else union(known, stages[0].window)

    files, requests = _decode_requests(windows)
    with decoded(requests, queue, options) as addresses:
        pixels: dict[Source, Pixels] = {
            source: source.displayed(address, (3 * request.width, 3, 1), stored)
            for (source, stored), request, address in zip(files, requests, addresses, strict=True)
            if address is not None
        }
        resident = [s for s in windows if isinstance(s, ArraySource) and s.queue is not None]
        for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
            queue.wait_for(producer)
        pixels.update({source: source.pixels for source in resident})
        if len(pixels) < len(windows):
            uploaded, errors = upload_windows({s: window for s, window in windows.items() if s not in pixels}, queue)
            if errors:
                return {position: errors[job.source] for position, job in enumerate(jobs) if job.source in errors}
            pixels.update(uploaded)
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


class _Launch:
    """The rows that one kernel runs at one depth of the chains."""

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        self.rows: list[bytes] = []
        self.sizes: list[tuple[int, int, int]] = []

    def blocks_per_row(self) -> int:
        height, width, channels = np.array(self.sizes, np.int64).T
        if self.kernel == "resample":
            blocks = -(-height // _TILE) * -(-width // _TILE) * -(-channels // 4)
        else:
            blocks = -(-height * width // _PIXELS_PER_BLOCK[self.kernel])
        # One huge image among small ones must not give every row a huge share of idle blocks.
        return int(min(blocks.max(), 4 * blocks.mean() + 1, MAX_BLOCKS // len(self.rows), 2**20))


def _launch(jobs: Sequence[Job], plans: list[list[Stage]], pixels: dict[Source, Pixels], queue: Queue) -> None:
    scratch_bytes = sum(
        stage.scratch_layout()[2] * len(job.target.frames)
        for job, stages in zip(jobs, plans, strict=True)
        if len(stages) > 1
        for stage in stages[:-1]
    )
    scratch = queue.empty((scratch_bytes,)) if scratch_bytes else None
    launches, programs = build_table(jobs, plans, pixels, 0 if scratch is None else scratch.data.ptr)

    parts = [b"".join(launch.rows) for launch in launches]
    data = b"".join([*parts, programs, bytes(8)])
    staged = queue.staging((len(data),))
    staged[:] = np.frombuffer(data, np.uint8)
    table = queue.upload(staged)
    words, start = table[sum(map(len, parts)) :].view(np.int32), 0
    for launch, part in zip(launches, parts, strict=True):
        share, rows = launch.blocks_per_row(), table[start : start + len(part)]
        KERNELS[launch.kernel].launch(queue, share * len(launch.rows), rows, words, np.int32(share))
        start += len(part)


def build_table(
    jobs: Sequence[Job], plans: list[list[Stage]], pixels: dict[Source, Pixels], scratch: int
) -> tuple[list[_Launch], bytes]:
    """The launches in running order, and the programs that their rows point into."""
    launches: dict[tuple[int, str], _Launch] = {}
    starts: dict[bytes, int] = {}
    programs = bytearray()
    for (source, _, target), stages in zip(jobs, plans, strict=True):
        reading: Any = pixels[source]
        for depth, stage in enumerate(stages, 1):
            written, read = target, None
            if depth < len(stages):
                written, read = scratch_pixels(stage, stages[depth], scratch, len(target.frames))
                scratch += stage.scratch_layout()[2] * len(target.frames)
            start = starts.get(stage.program)
            if start is None:
                start = starts[stage.program] = len(programs) // 4
                programs += stage.program + bytes(len(stage.program) % 8)  # `move` reads 8-byte fills
            key = (depth, stage.kernel)
            launch = launches.get(key) or launches.setdefault(key, _Launch(key[1]))
            for source_offset, target_offset in zip(reading.frames, written.frames, strict=True):
                launch.rows.append(stage.row(reading, source_offset, written, target_offset, start))
            launch.sizes.append((stage.y.length, stage.x.length, stage.channels))
            reading = read

    for depth, kernel in list(launches):
        if kernel == "gather" and (depth, "resample") in launches:  # `resample` runs these rows too
            joining = launches.pop((depth, kernel))
            launches[depth, "resample"].rows += joining.rows
            launches[depth, "resample"].sizes += joining.sizes
    return [launches[key] for key in sorted(launches)], bytes(programs)


def compile_all(gpu: Gpu) -> None:
    for kernel in KERNELS.values():
        kernel.compile(gpu)
