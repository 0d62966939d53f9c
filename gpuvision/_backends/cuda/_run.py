"""Running jobs on a GPU: one decode, one table upload, and one launch per stage for the whole ragged batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._engines import uses_cvcuda
from ..._decode._options import DecoderOptions
from ..._plan._branches import tape_of
from ..._plan._layouts import StageKind
from ..._plan._planner import Plan
from ..._plan._tape import Job
from ...interop._gpu import Gpu, Queue, size_class
from ...interop._host_memory import address_of
from ...raw_kernels import _jpeg
from ...raw_kernels._kernel import Kernel
from .._started import Started
from ..cvcuda._calls import OperatorCall, calls_for
from ..cvcuda._translate import on_operators
from ._inputs import Inputs
from ._schedule import ALL_OPS, BASIC, CUTS, LAUNCH, schedule, write_table

KERNELS = {
    **{(name, BASIC): Kernel(name) for name in ("gather", "resample", "move", "crop_rgb", "weigh", "resize_rgb")},
    **{
        (name, ALL_OPS): Kernel(name, all_ops=True)
        for name in ("gather", "resample", "measure", "blur", "warp", "resize_rgb")
    },
    **{(name, CUTS): Kernel(name, all_ops=True, cuts=True) for name in ("gather", "resample", "resize_rgb")},
}
_NAMES = [kind.name.lower() for kind in StageKind][: StageKind.OPERATOR]


class _Scheduled(NamedTuple):
    launches: np.ndarray
    plain_bytes: int
    zeroed_bytes: int
    programs_start: int
    programs_end: int
    failures: int


def start(
    jobs: Sequence[Job], queue: Queue, options: DecoderOptions, engine: str | None
) -> Started[dict[int, Exception]]:
    """Queue the work on `queue`, which is active for both steps. The result is the errors, by the images' numbers."""
    plan = Plan(tape_of(on_operators(jobs, options) if uses_cvcuda(engine) else jobs))
    inputs = Inputs(plan, queue, options)

    def finish() -> dict[int, Exception]:
        try:
            bad_sources = inputs.finish()
            scheduled = choose_launches(plan)
            if len(scheduled.launches):
                _launch(plan, scheduled, queue)
        finally:
            inputs.release()
        errors = {}
        for job, source in enumerate(plan.jobs()["failed_source"].tolist() if scheduled.failures else ()):
            if source:
                errors[job] = bad_sources[plan.source_number(source)]
        plan.release()
        return errors

    return Started(finish, inputs.is_late)


def choose_launches(plan: Plan, most: int = 64) -> _Scheduled:
    launches = np.empty((most, LAUNCH.itemsize // 8), np.int64)
    count, *sizes = schedule(plan.address, address_of(launches), most)
    return _Scheduled(launches[:count], *sizes) if count >= 0 else choose_launches(plan, 8 * most)


def _launch(plan: Plan, scheduled: _Scheduled, queue: Queue) -> None:
    """Upload all that the launches and CV-CUDA's calls read, at once, and queue them."""
    launches, plain_bytes, zeroed_bytes, programs, end, _ = scheduled
    plain = queue.allocate(size_class(plain_bytes)) if plain_bytes else None
    zeroed = queue.zeros((size_class(zeroed_bytes),)) if zeroed_bytes else None
    pools = [0 if plain is None else plain.ptr, 0 if zeroed is None else zeroed.data.ptr]
    calls, data = _cvcuda_calls(plan, launches, pools) if plan.tape.operators else ({}, b"")
    at = end + 15 & -16  # CV-CUDA reads 16-byte vectors.
    staged = queue.staging((at + len(data) + 16,))
    staged.data[at : at + len(data)] = data
    write_table(address_of(launches), len(launches), *pools, address_of(staged), programs)
    table = queue.allocate(len(staged))
    queue.send(staged, table)
    queue.hold(staged)
    for number, (kind, count, variant, share, first, end_of_rows, weight_words, *_) in enumerate(launches.tolist()):
        for call in calls.get(number, ()):
            call.run(queue, table.ptr + at)
            at += len(call.data)
        if not count or number in calls:
            continue
        rows = table + first
        weights: list[Any] = []
        if weight_words:
            weights = [table + end_of_rows, queue.allocate(4 * size_class(weight_words))]
            KERNELS["weigh", BASIC].launch(queue, 2 * count, rows, *weights)
        KERNELS[_NAMES[kind], variant].launch(queue, share * count, rows, table + programs, np.int32(share), *weights)
    del plain, zeroed  # The stream's next allocation may reuse them, which is safe only now.


def _cvcuda_calls(plan: Plan, launches: np.ndarray, pools: list[int]) -> tuple[dict[int, list[OperatorCall]], bytes]:
    """The calls that stand for some of the launches, by the launch's number, and all the parameters that they read."""
    calls = {
        number: list(calls_for(plan, int(launch["kernel"]), int(launch["first_stage"]), pools))
        for number, launch in enumerate(launches.view(LAUNCH)[:, 0])
        if launch["kernel"] >= StageKind.OPERATOR
    }
    return calls, b"".join([call.data for each in calls.values() for call in each])


def compile_all(gpu: Gpu) -> None:
    for kernel in (*KERNELS.values(), *_jpeg.KERNELS.values()):
        kernel.compile(gpu)
