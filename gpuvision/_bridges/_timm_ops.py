"""timm's augmentations, where they are not torchvision's."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base._random import Stream, rng
from .._plan._program import clip, instruction
from .._plan._steps import Pointwise
from .._record._group import Group
from .._record._pending import Pending
from .._record._rules import as_int, holds, larger, rule, same_in_all_rows, smaller
from .._run._call import Call
from ..interop._dtypes import UINT8
from ..raw_kernels._table import Op
from ..transforms.v2 import functional as F
from ..transforms.v2._augment import RandomErasing
from ..transforms.v2._container import _Branching
from ..transforms.v2._transform import _RandomApplyTransform
from ..transforms.v2._utils import query_chw, refuse_targets
from ..transforms.v2.functional._matrices import inverse_rotation
from ..transforms.v2.functional._resize import Interpolation
from ..transforms.v2.functional._warp import record_warp, taps_for

_BLUR_TAPS = 13  # Three of the largest sigma on each side.
_ENHANCERS = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}


def _pointwise(image: Pending, name: str, program: Any) -> Pending:
    return image.mapped(Pointwise(name, program, UINT8, image.channels), image.channels, UINT8)


def _posterized(image: Pending, bits: Any) -> Pending:
    return F.posterize(image, min(max(same_in_all_rows(bits), 0), 8))  # There are few values, so the groups stay large.


def _solarized(image: Pending, threshold: Any) -> Pending:
    return _pointwise(image, "solarize", instruction(Op.SOLARIZE, threshold, 255))


def _darks_raised(image: Pending, amount: Any) -> Pending:
    """Add `amount` to the values below 128. The others are made negative meanwhile, and then mirrored back."""
    negate = instruction(Op.MULTIPLY, -1)
    program = instruction(Op.SOLARIZE, 128, 0) + instruction(Op.SUBTRACT, -amount) + negate
    return _pointwise(
        image, "solarize add", program + instruction(Op.SOLARIZE, 64 - amount, -amount) + negate + clip(UINT8)
    )


# What each op does at a strength whose usual range is 0 to 1. `sign` is 1 or -1, and `chance` from 0 to 1.
_ON_VALUES: dict[str, Callable[[Pending, Any, Any, Any], Pending]] = {
    "AutoContrast": lambda image, *_: F.autocontrast(image),
    "Equalize": lambda image, *_: F.equalize(image),
    "Invert": lambda image, *_: F.invert(image),
    "Posterize": lambda image, strength, *_: _posterized(image, as_int(strength * 4)),
    "PosterizeIncreasing": lambda image, strength, *_: _posterized(image, 4 - as_int(strength * 4)),
    "PosterizeOriginal": lambda image, strength, *_: _posterized(image, 4 + as_int(strength * 4)),
    "Solarize": lambda image, strength, *_: _solarized(image, as_int(strength * 256)),
    "SolarizeIncreasing": lambda image, strength, *_: _solarized(image, 256 - as_int(strength * 256)),
    "SolarizeAdd": lambda image, strength, *_: _darks_raised(image, smaller(as_int(strength * 110), 128)),
    "Desaturate": lambda image, strength, *_: F.adjust_saturation(image, larger(0.5 - strength / 2, 0.0)),
    "GaussianBlur": lambda image, strength, *_: F.gaussian_blur(
        image, _BLUR_TAPS, [smaller(0.1 + 1.9 * strength, 2.0)]
    ),
    "GaussianBlurRand": lambda image, strength, _, chance: F.gaussian_blur(
        image, _BLUR_TAPS, [larger(0.1 + (2 * smaller(strength, 1.0) - 0.1) * chance, 0.01)]
    ),
}
_WARPS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY", "TranslateXRel", "TranslateYRel")
_NAMES = (*_ON_VALUES, *_ENHANCERS, *(f"{name}Increasing" for name in _ENHANCERS), *_WARPS)


@rule
def _draw_normal(stream: Stream) -> float:
    """By Box and Muller's method."""
    radius = math.sqrt(-2 * math.log(1 - stream.chance()))
    return radius * math.cos(2 * math.pi * stream.chance())


class TimmOp(_RandomApplyTransform):
    """One op of timm's policies, with probability `p`, on a scale of magnitudes from 0 to 10.

    `spread` is the magnitude's standard deviation, or None for any magnitude up to the given one. An `interpolation` of
    None is bilinear or bicubic, at random.
    """

    fusable = True

    def __init__(
        self,
        name: str,
        p: float,
        magnitude: float,
        spread: float | None = 0.0,
        highest: float = 10.0,
        fill: Sequence[int] = (128,),
        interpolation: Interpolation | None = None,
        shift_pixels: float = 250.0,
        shift_share: float = 0.45,
    ) -> None:
        super().__init__(p)
        if name not in _NAMES:
            raise ValueError(f"gpuvision does not know timm's op {name!r}")
        if interpolation is not None:
            taps_for(interpolation)
        self.name, self.magnitude, self.spread, self.highest = name, magnitude, spread, highest
        self.fill, self.interpolation = fill, interpolation
        self.shift_pixels, self.shift_share = shift_pixels, shift_share

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        refuse_targets(self, flat_inputs)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        stream = rng()
        magnitude = self.magnitude * stream.chance() if self.spread is None else self.magnitude
        if self.spread:
            magnitude = magnitude + self.spread * _draw_normal(stream)
        strength = larger(smaller(magnitude, self.highest), 0) / 10
        return {"strength": strength, "sign": 1 - 2 * stream.integers(2), "chance": stream.chance()}

    def transform(self, inpt: Pending, params: dict[str, Any]) -> Any:
        if inpt.dtype != UINT8:
            raise TypeError(f"timm's {self.name} needs uint8 images, got {inpt.dtype}; put it before ToDtype")
        name, (strength, sign, chance) = self.name, params.values()
        if name in _ON_VALUES:
            return _ON_VALUES[name](inpt, strength, sign, chance)
        if name in _ENHANCERS:
            return _ENHANCERS[name](inpt, strength * 1.8 + 0.1)
        if name not in _WARPS:
            return _ENHANCERS[name.removesuffix("Increasing")](inpt, larger(1 + sign * strength * 0.9, 0.1))
        interpolation = self.interpolation
        if interpolation is None:
            interpolation = "bilinear" if holds(chance < 0.5) else "bicubic"
        matrix, size = self._way_back(inpt, sign * strength), (inpt.height, inpt.width)
        return record_warp(inpt, name, matrix, size, interpolation, self.fill, as_pillow=True)

    def _way_back(self, image: Pending, amount: Any) -> Any:
        if self.name == "Rotate":
            return inverse_rotation(image.height, image.width, amount * 30.0, False, None)[0]
        is_across = "X" in self.name
        if self.name.startswith("Shear"):
            place, amount = (1 if is_across else 3), amount * 0.3
        elif self.name.endswith("Rel"):
            place, amount = (
                (2 if is_across else 5),
                amount * self.shift_share * (image.width if is_across else image.height),
            )
        else:
            place, amount = (2 if is_across else 5), amount * self.shift_pixels
        return tuple(amount if k == place else float(k % 4 == 0) for k in range(9))


class DistinctChoices(_Branching):
    """Run `count` of `transforms`, drawn one after another by their `weights`, and none twice."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], count: int, weights: Sequence[float]) -> None:
        super().__init__(transforms, None)
        if len(weights) != len(transforms) or min(weights) < 0 or not 0 <= count <= np.count_nonzero(weights):
            raise ValueError(f"cannot draw {count} of {len(transforms)} transforms with the weights {weights}")
        self.count, self.weights = operator.index(count), list(map(float, weights))

    def _draw(self, stream: Any) -> np.ndarray:
        """A line for each turn. Waiting times at these rates end in the order that successive draws would give."""
        waits = -np.log1p(-np.array([stream.chance() for _ in self.weights]))
        with np.errstate(divide="ignore"):
            return (waits.T / self.weights).T.argsort(0)[: self.count]

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return self._record_turns(self._draw, groups, call) if self.count else groups


class EraseWithColour(RandomErasing):
    """`RandomErasing` with one colour, whose channels are drawn from a standard normal distribution."""

    _takes_groups = False

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        params = super().make_params(flat_inputs)
        colour = [_draw_normal(rng()) for _ in range(query_chw(flat_inputs)[0])]
        return params if params["v"] is None else params | {"v": colour}
