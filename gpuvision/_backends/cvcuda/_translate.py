"""Which steps CV-CUDA can run with torchvision's meaning, within one level, and with what arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._decode._choice import arrive_packed
from ..._decode._files import Files
from ..._decode._options import DecoderOptions
from ..._plan._branches import single_row_jobs
from ..._plan._linked import Measured
from ..._plan._planner import Shape, plan_with_shapes, window_of
from ..._plan._program import instructions_in
from ..._plan._sources import FileSource, Pixels, Source
from ..._plan._spatial import Blur, Warp
from ..._plan._steps import Crop, Effect, Flip, Pad, Pointwise, Resize
from ..._plan._tape import Job, Step
from ...interop._dtypes import FLOAT16, FLOAT32, UINT8, UINT16
from ...raw_kernels._table import Filter, Op, Rim
from ._steps import Finish, OnOperator, Operator, arrives_packed, is_packed

_DTYPES = (UINT8, UINT16, np.dtype(np.int16), FLOAT32)

# Its name for a filter, and whether it antialiases.
_FILTERS: dict[int, tuple[str, bool]] = {
    Filter.NEAREST: ("NEAREST_FLOOR", False),
    Filter.LINEAR: ("LINEAR", False),
    Filter.TRIANGLE: ("LINEAR", True),
    Filter.SHARP_CUBIC: ("CUBIC", False),
    Filter.CUBIC: ("CUBIC", True),
}
_BORDERS = (None, "CONSTANT", "REPLICATE", "REFLECT101", "REFLECT")

# Its colour operators round to nearest. Added first, this makes that the truncation of torchvision's.
TRUNCATION = -0.5 + 2.0**-10
_SHARED_HUE = "if the batch shares one factor; its per-sample hue turns YIQ and not HSV, so ours runs otherwise"


class Choice(NamedTuple):
    step: Any
    engine: str
    reason: str


class _Declined(Exception):
    pass


def _is_hue(step: Any) -> bool:
    return getattr(step, "effect", None) is Effect.HUE


def on_operators(jobs: Sequence[Job], options: DecoderOptions) -> list[Job]:
    """The jobs, with their steps on operators where they can be."""
    jobs = list(single_row_jobs(jobs))
    note_packing([job.source for job in jobs], options)
    one_hue = len({step.program for job in jobs for step in job.steps if _is_hue(step)}) <= 1  # type: ignore[attr-defined]
    return [Job(source, translate(source, steps, target, one_hue)[0], target) for source, steps, target, _ in jobs]


def note_packing(sources: Sequence[Source], options: DecoderOptions) -> None:
    """Tell each whether CV-CUDA will be able to read it as it arrives on the GPU."""
    for source in sources:
        source.arrives_packed = arrives_packed(source)
    if encoded := [source for source in sources if isinstance(source, FileSource)]:
        packed = arrive_packed(Files.of([source.file for source in encoded]), options)
        for source, is_readable in zip(encoded, packed.tolist(), strict=True):
            source.arrives_packed = is_readable


def translate(
    source: Source, steps: Sequence[Any], target: Pixels | None, one_hue: bool = True
) -> tuple[list[Step], list[Choice]]:
    """The chain with its steps on operators where they can be, and who runs each step and why."""
    plan, _, shapes = plan_with_shapes(source, steps)
    plan.release()
    start, tail = _normalizing_tail(steps, shapes)

    chain: list[Any] = []
    choices = []
    for step, before, after in zip(steps[:start], shapes, shapes[1:], strict=False):
        try:
            name, options, parameters = _operator_for(step, before, one_hue)
        except _Declined as reason:
            chain.append(step)
            choices.append(Choice(step, "neither engine" if type(step) is Crop else "fused kernels", str(reason)))
            continue
        operator, mean = (
            Operator(name, before.dtype, before.channels, options),
            step if type(step) is Measured else None,
        )
        chain.append(
            OnOperator(step.describe(), operator, parameters, after.height, after.width, after.dtype, mean, source.lead)
        )
        choices.append(Choice(step, str(operator), _SHARED_HUE if _is_hue(step) else ""))
    if tail is not None:
        chain.append(tail)
        choices += [Choice(step, str(tail.operator), "") for step in steps[start:]]
    fits = tail is not None or target is None or is_packed(target, *shapes[-1][1:])  # The tail writes any layout.
    return [*chain, Finish(fits)], choices


def _operator_for(step: Any, shape: Shape, one_hue: bool) -> tuple[str, Any, Any]:
    """Its name, the options that a call shares, and the sample's own parameters."""
    kind = {Resize: "resize", Pad: "pad", Flip: "flip", Blur: "blur", Warp: "warp"}.get(type(step))
    kind = effect.value if (effect := getattr(step, "effect", None)) is not None else kind
    if type(step) is Crop:
        raise _Declined("it is a view")
    if kind is None:
        linear = type(step) is Pointwise and _linear_map(step.program) is not None
        raise _Declined("it scales only at the end of a chain, into floats" if linear else "it has no such operator")
    if shape.channels not in (1, 3, 4) or not shape.height:
        raise _Declined(f"it does not take {shape.channels} channels" if shape.height else "there are no pixels yet")
    if shape.dtype not in _DTYPES or (kind == "flip" and shape.dtype == np.int16):
        raise _Declined(f"it does not take {shape.dtype}")
    if kind == "resize":
        return _resize(step, shape)
    if kind == "pad":
        fill = tuple(map(float, step.fill * shape.channels))[: shape.channels]
        return "copymakeborder", (_BORDERS[step.border], fill), (step.top, step.left)
    if kind == "flip":
        return "flip", (), (0 if step.vertical else 1,)
    if kind == "blur":
        return "gaussian", (), (tuple(2 * radius + 1 for radius in step.radii), step.sigmas)
    if kind == "warp":
        return _warp(step, shape)
    if effect is Effect.HUE and not one_hue:
        raise _Declined("its per-sample hue turns YIQ and not HSV")
    if shape.dtype != UINT8 and (effect is not Effect.HUE or shape.dtype != FLOAT32):
        raise _Declined(f"it does not clamp and round {shape.dtype} as torchvision does")
    return _COLOURS[step.effect](step)


def _resize(step: Resize, shape: Shape) -> tuple[str, Any, Any]:
    if step.filter not in _FILTERS:
        raise _Declined("it breaks ties in another way" if step.filter < Filter.LINEAR else "it lacks this filter")
    if _FILTERS[step.filter][0] == "CUBIC" and shape.dtype == UINT8:
        raise _Declined("it does not clamp between the passes, which moves uint8 by many levels")
    return "tvresize", _FILTERS[step.filter], ()


def _warp(step: Warp, shape: Shape) -> tuple[str, Any, Any]:
    if step.operand is not None or step.taps == 4:
        raise _Declined("its cubic is another" if step.operand is None else "it has no such operator")
    if step.taps == 2 and step.rim != Rim.ZERO:
        raise _Declined("its ragged batches cannot fade to a fill; it takes fill=None")
    to_middle = np.array([[1, 0, -(step.width // 2)], [0, 1, -(step.height // 2)], [0, 0, 1]])
    from_middle = np.array([[1, 0, shape.width // 2], [0, 1, shape.height // 2], [0, 0, 1]])
    matrix = (from_middle @ np.reshape(step.matrix, (3, 3)) @ to_middle).ravel()
    fill = step.fill if shape.dtype == FLOAT32 else np.rint(step.fill).clip(None, np.iinfo(shape.dtype).max)
    options = ("NEAREST" if step.taps == 1 else "LINEAR", tuple(map(float, fill)))
    return ("warp_perspective", options, (matrix,)) if step.is_projective else ("warp_affine", options, (matrix[:6],))


def _arguments(step: Pointwise, op: int) -> tuple[float, ...]:
    return next(floats for code, floats in instructions_in(step.program) if code == op)


def _saturation(step: Pointwise) -> tuple[str, Any, Any]:
    *luma, of_colour, of_gray, _ = _arguments(step, Op.SATURATE)
    if of_colour > 2.9:
        raise _Declined("it cannot round gray down first, which this factor would show")
    offset = TRUNCATION - of_gray / 2  # Rounding gray down takes half a level from it, on average.
    return "color_twist", (), (np.c_[of_colour * np.eye(3) + of_gray * np.array(luma), [offset] * 3],)


def _hue(step: Pointwise) -> tuple[str, Any, Any]:
    turn = _arguments(step, Op.HUE)[0] / 6
    return "adjust_hue", (turn - 1 if turn > 0.5 else turn,), ()


_COLOURS: dict[Effect, Any] = {
    Effect.BRIGHTNESS: lambda step: ("brightness_contrast", ("brightness",), _arguments(step, Op.MULTIPLY)),
    Effect.CONTRAST: lambda step: ("brightness_contrast", ("contrast",), step.floats[:1]),
    Effect.SATURATION: _saturation,
    Effect.HUE: _hue,
}


def _linear_map(program: bytes) -> list[tuple[int, tuple[float, ...]]] | None:
    """The instructions, if all they do is scale and shift, and perhaps round to float16 at the end."""
    found = list(instructions_in(program))
    found = found[:-1] if found and found[-1][0] == Op.TO_FLOAT16 else found
    return found if all(op <= Op.SUBTRACT for op, _ in found) else None


def _normalizing_tail(steps: Sequence[Any], shapes: list[Shape]) -> tuple[int, OnOperator | None]:
    """The last crops, flips and linear maps as one step, and where they start."""
    start, last = len(steps), shapes[-1]
    while start and (shapes[start - 1].dtype in _DTYPES or type(steps[start - 1]) in (Crop, Flip)):
        step = steps[start - 1]
        is_linear = (
            type(step) is Pointwise and step.dtype in (FLOAT32, FLOAT16) and _linear_map(step.program) is not None
        )
        if not (is_linear or type(step) in (Crop, Flip)):
            break
        start -= 1
    first, tail = shapes[start], steps[start:]
    if Pointwise not in map(type, tail) or last.channels not in (1, 3, 4) or first.dtype not in _DTYPES:
        return len(steps), None

    scale, shift = np.ones(last.channels), np.zeros(last.channels)
    for step in tail:
        for op, floats in (_linear_map(step.program) or ()) if type(step) is Pointwise else ():
            factor = 1 if op == Op.SUBTRACT else np.power(floats, 1 if op == Op.MULTIPLY else -1)
            scale, shift = scale * factor, (shift - floats if op == Op.SUBTRACT else shift * factor)
    if not scale.all():
        return len(steps), None
    flips = tuple(
        sum(type(step) is Flip and step.vertical == vertical for step in tail) % 2 for vertical in (True, False)
    )
    flip_code = {(0, 1): 1, (1, 0): 0, (1, 1): -1, (0, 0): 2}[flips]  # type: ignore[index]  # Any other code flips nothing.
    before = Source()
    before.height, before.width, before.channels, before.dtype = first
    top, left, _, _ = window_of(before, tail)
    options = (tuple(-shift / scale), tuple(scale), last.height, last.width, last.dtype)
    operator = Operator("crop_flip_normalize_reformat", first.dtype, last.channels, options)
    rectangle, name = (left, top, last.width, last.height), ", ".join(s.describe() for s in tail)
    return start, OnOperator(name, operator, (rectangle, flip_code), last.height, last.width, last.dtype)
