"""The text of `explain`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from .._backends.cvcuda._steps import OnOperator
from .._backends.cvcuda._translate import note_packing, translate
from .._base._engines import uses_cvcuda
from .._base._threads import get_num_threads
from .._decode._choice import decoder_name
from .._plan._layouts import StageKind, dtype_of
from .._plan._planner import Plan, plan_with_shapes, window_of
from .._plan._sources import Blank, CachedSource, FileSource, JpegRoundTrip, PilSource, Pixels, Source
from .._plan._tape import Step
from .._record._pending import Pending
from ..interop._gpu import HOST, Gpu
from ._call import Call
from ._execute import Output

_NAMES = {
    PilSource: "PIL image",
    CachedSource: "cached image",
    Blank: "canvas",
    JpegRoundTrip: "JPEG of the image so far",
}


def describe(outputs: Sequence[Output], call: Call) -> list[str]:
    lines = []
    for output in outputs:
        for image in output.images:
            with contextlib.nullcontext() if output.device == HOST else Gpu.get(output.device).current():
                lines += _describe_image(image, output, call)
    return lines


def _describe_image(image: Pending, output: Output, call: Call) -> list[str]:
    source, device, engines = image.source, output.device, []
    steps: Sequence[Step] = image.steps
    schedule: Any = None
    if device != HOST:
        from .._backends.cuda._run import choose_launches as schedule
    if device != HOST and uses_cvcuda(call.engine):
        note_packing([source], call.decoder_options())
        is_planar = output.form.layout == "CHW" and not output.form.channels_last and image.channels > 1
        steps, choices = translate(source, steps, Pixels(0, 0, 0, 0) if is_planar else None)
        engines = [f"{step.describe()}: {who}{f' ({reason})' if reason else ''}" for step, who, reason in choices]
    top, left, bottom, right = window_of(source, steps)
    share = (bottom - top) * (right - left) / max(source.height * source.width, 1)
    window = f"window top={top} left={left} height={bottom - top} width={right - left} ({share:.0%} of the pixels)"
    if isinstance(source, FileSource):
        name = f"{source.file.header.format} {'bytes' if source.path is None else repr(source.path)}"
        reading = f"decode {window} with {decoder_name(source.file, call.decoder_options(), device != HOST)}"
    else:
        name, reading = _NAMES.get(type(source), "mask" if image.form.is_mask else "array"), f"read {window}"
    size = "x".join(map(str, (*source.lead, source.height, source.width, source.channels)))
    backend = (
        f"cpu (Numba, {get_num_threads()} threads)" if device == HOST else f"cuda:{device} ({Gpu.get(device).name})"
    )
    details = [f"back end: {backend}", reading, *engines, *_describe_stages(source, steps, schedule)]
    return [f"{name}, {size} {source.dtype}", *(f"  {line}" for line in details)]


def _describe_stages(source: Source, steps: Sequence[Any], schedule: Callable[[Plan], object] | None) -> list[str]:
    """A line for each stage. `schedule` is the back end's, if that chooses among kernels."""
    plan, stages, _ = plan_with_shapes(source, steps)
    if schedule is not None:
        schedule(plan)
    names: dict[int, list[str]] = {}
    for step, address in zip(steps, stages[1:], strict=True):
        if step.describe():
            made = int(plan.record(address)["input"]) if isinstance(step, OnOperator) else address
            names.setdefault(made, []).append(step.describe())
    kernels, lines = [kernel.name.lower() for kernel in StageKind][:-1] + list(plan.tape.operators), []
    for number, (address, stage) in enumerate(plan.stages_from(int(plan.jobs()[0]["first_stage"])), 1):
        if stage["statistic"]:
            work = "a statistic of the whole image"
        else:
            unnamed = "part of a later step" if stage["next"] and stage["program_bytes"] else "copy"
            size = f"{stage['y']['length']}x{stage['x']['length']}x{stage['channels']} {dtype_of(stage['element'])}"
            work = f"{', '.join(names.get(address, [unnamed]))} -> {size}"
        lines.append(f"stage {number} ({kernels[stage['kernel']]}): {work}")
    return lines
