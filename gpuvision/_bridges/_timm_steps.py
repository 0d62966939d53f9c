"""Our equivalent of each of timm's own transform classes."""

import math
from collections.abc import Callable
from typing import Any

from ..transforms.v2._augment import RandomErasing
from ..transforms.v2._container import Compose, RandomApply, RandomChoice
from ..transforms.v2._conversion import PILToTensor, ToTensor
from ..transforms.v2._geometry import Pad, RandomResizedCrop
from ..transforms.v2._misc import Identity
from ..transforms.v2._transform import Transform
from ..transforms.v2._values import ToDtype
from ._fitting import FitSize, MiddleCrop
from ._timm_ops import DistinctChoices, EraseWithColour, TimmOp


class NoEquivalent(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"gpuvision has no equivalent of timm's {what}; v2.OnImages(it, pil=True) runs it as it is")


def is_timms(step: Any) -> bool:
    return type(step).__module__.startswith("timm.")


def convert_timm_step(step: Any) -> Transform:
    if not is_timms(step) or type(step).__name__ not in _CONVERTERS:
        raise NoEquivalent(type(step).__name__)
    return _CONVERTERS[type(step).__name__](step)


def _for_each_filter(interpolation: Any, make: Callable[[str], Transform]) -> Transform:
    modes = [mode.value for mode in (interpolation if isinstance(interpolation, tuple | list) else [interpolation])]
    if "nearest" in modes:
        raise NoEquivalent("nearest resizing")
    return RandomChoice(list(map(make, modes))) if len(modes) > 1 else make(modes[0])


def _keeping_ratio(step: Any) -> Transform:
    if step.random_scale_prob or step.random_aspect_prob or step.longest not in (0, 1):
        raise NoEquivalent("ResizeKeepRatio with random sizes (train_crop_mode 'rkrc' or 'rkrr')")
    rule = "within" if step.longest else "covering"
    return _for_each_filter(step.interpolation, lambda mode: FitSize(rule, step.size, mode))


def _crop_or_pad(step: Any) -> Transform:
    if step.padding_mode != "constant":
        raise NoEquivalent(f"CenterCropOrPad with padding_mode={step.padding_mode!r}")
    return MiddleCrop(step.size, "even", step.fill)


def _op(op: Any) -> Transform:
    resample = op.kwargs["resample"]
    if isinstance(resample, tuple | list) and sorted(resample) != [2, 3]:
        raise NoEquivalent(f"choice among the interpolations {resample}")
    return TimmOp(
        op.name,
        min(op.prob, 1.0),
        op.magnitude,
        None if op.magnitude_std == math.inf else op.magnitude_std,
        op.magnitude_max or 10.0,
        op.kwargs["fillcolor"],
        None if isinstance(resample, tuple | list) else int(resample),
        op.hparams.get("translate_const", 250),
        op.hparams.get("translate_pct", 0.45),
    )


def _in_turn(steps: list[Transform]) -> Transform:
    return Compose(steps) if len(steps) > 1 else steps[0] if steps else Identity()


def _rand_augment(step: Any) -> Transform:
    ops = list(map(convert_timm_step, step.ops))
    if step.choice_weights is None:
        return _in_turn([RandomChoice(ops)] * step.num_layers)
    return DistinctChoices(ops, step.num_layers, list(step.choice_weights))


def _erasing(step: Any) -> Transform:
    cls, ratio = EraseWithColour if step.rand_color else RandomErasing, tuple(map(math.exp, step.log_aspect_ratio))

    def erase(p: float, count: int) -> Transform:
        return cls(p, (step.min_area / count, step.max_area / count), ratio, "random" if step.per_pixel else 0.0)

    if step.min_count == step.max_count == 1:
        return erase(step.probability, 1)
    counts = range(step.min_count, step.max_count + 1)
    return RandomApply([RandomChoice([_in_turn([erase(1.0, n) for _ in range(n)]) for n in counts])], step.probability)


_CONVERTERS: dict[str, Callable[[Any], Transform]] = {
    "MaybeToTensor": lambda step: ToTensor(),
    "MaybePILToTensor": lambda step: PILToTensor(),
    "ToTensor": lambda step: Compose([PILToTensor(), ToDtype(step.dtype)]),
    "RandomResizedCropAndInterpolation": lambda step: _for_each_filter(
        step.interpolation, lambda mode: RandomResizedCrop(step.size, step.scale, step.ratio, mode)
    ),
    "ResizeKeepRatio": _keeping_ratio,
    "CenterCropOrPad": _crop_or_pad,
    "TrimBorder": lambda step: Pad(-step.border_size),
    "AugmentOp": _op,
    "RandAugment": _rand_augment,
    "AutoAugment": lambda step: RandomChoice([_in_turn(list(map(convert_timm_step, ops))) for ops in step.policy]),
    "RandomErasing": _erasing,
}
