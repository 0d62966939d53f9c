"""AutoAugment and its descendants: a few ops from one list, each with a drawn strength."""

import math
import numbers
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._base._limits import check_repeats
from ..._base._random import Stream, rng
from ..._plan._branches import ChainTable, TableChoice
from ..._plan._linked import Fork, Operand, Overlay
from ..._plan._program import brightest, instruction, quantize
from ..._plan._steps import Pointwise
from ..._record._image_leaves import find_images
from ..._record._pending import Kind, Pending, kind_of, lift
from ..._record._regroup import for_each_value
from ..._record._rules import as_int, collapsed, is_column, map_numbers, pick, rule, same_in_all_rows
from ..._run._call import Call
from ..._run._compute import final_result, stack_now
from ...interop._dtypes import FLOAT32, as_dtype
from ...interop._eager import eager
from ...raw_kernels._table import Op
from ...tv_tensors import Video
from . import functional as F
from ._geometry import FillByType
from ._learned_policies import AutoAugmentPolicy, sub_policies
from ._utils import for_type_of, query_size, refuse_targets
from ._warp import _Warp
from .functional._resize import Interpolation


class _Magnitudes(NamedTuple):
    """An op's weakest and strongest setting. A shift may be a share of a side."""

    weakest: float
    strongest: float
    signed: bool = True
    side: int | None = None


_Space = dict[str, _Magnitudes | None]

_ENHANCERS = {
    "brightness": F.adjust_brightness,
    "color": F.adjust_saturation,
    "contrast": F.adjust_contrast,
    "sharpness": F.adjust_sharpness,
}
_PLAIN = {"autocontrast": F.autocontrast, "equalize": F.equalize, "invert": F.invert}


def _make_space(shear: float, shift: float, degrees: float, enhance: float | None, bits: tuple[int, int]) -> _Space:
    return {
        "shear_x": _Magnitudes(0, shear),
        "shear_y": _Magnitudes(0, shear),
        "translate_x": _Magnitudes(0, shift, side=1 if shift < 1 else None),
        "translate_y": _Magnitudes(0, shift, side=0 if shift < 1 else None),
        "rotate": _Magnitudes(0, degrees),
        **({} if enhance is None else dict.fromkeys(_ENHANCERS, _Magnitudes(0, enhance))),
        "posterize": _Magnitudes(*bits, signed=False),
        "solarize": _Magnitudes(1, 0, signed=False),
        "autocontrast": None,
        "equalize": None,
    }


_LEARNED_SPACE = _make_space(0.3, 150 / 331, 30, 0.9, (8, 4))


@lru_cache(maxsize=4096)
def _level(first: float, last: float, index: int, bins: int) -> float:
    """One of `bins` even steps, in float32 and from the nearer end, since thresholds and shifts fall on ties."""
    first, last = np.float32(first).item(), np.float32(last).item()
    step = np.float32(np.float32(last - first) / max(bins - 1, 1)).item()
    return np.float32(first + step * index if index < max(bins // 2, 1) else last - step * (bins - 1 - index)).item()


def _checked_count(value: Any, name: str, lowest: int, highest: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be an integer from {lowest} to {highest}, got {value!r}")
    check_repeats(int(value), name)
    return int(value)


@rule
def _draw_setting(stream: Stream, op: int, index: int, bins: int, is_signed: bool, p: float) -> int:
    """An op, its strength and its sign as one number, or 0 for no op. With `p` below 0 the op always happens."""
    if p >= 0 and stream.chance() >= p:
        return 0
    return 2 + 2 * (op * bins + index) + (1 if is_signed and stream.chance() < 0.5 else 0)


@lru_cache(maxsize=64)
def _chain_table(key: tuple[Any, ...], size: int) -> ChainTable:
    return ChainTable(size)


class _Policy(_Warp):
    """`make_params` gives "ops", a list of (name, magnitude)."""

    _space: _Space

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        refuse_targets(self, flat_inputs)
        if len(flat_inputs) > 1 and len(find_images(flat_inputs)) > 1:
            raise TypeError(f"{type(self).__name__} takes one image in a sample; to transform several, use batch()")

    def _draw(self, stream: Stream, op: int, index: int, bins: int, p: float = -1) -> int:
        signed = [magnitudes is not None and magnitudes.signed for magnitudes in self._space.values()]
        return _draw_setting(stream, op, index, bins, pick(signed, op), p)

    def _any_op(self, stream: Stream) -> int:
        return stream.integers(len(self._space))

    def _magnitude(self, op: int, setting: Any, bins: int, size: tuple[int, int]) -> Any:
        """Of settings that all have this op."""
        weakest, strongest, _, side = list(self._space.values())[op] or _Magnitudes(0, 0)
        last, index = strongest if side is None else strongest * size[side], (setting // 2 - 1) % bins
        return map_numbers(_level, weakest, last, index, bins) * (1 - 2 * (setting % 2))

    def _ops(self, settings: list[int], bins: int, size: tuple[int, int]) -> list[tuple[str, float]]:
        ops = [((setting // 2 - 1) // bins, setting) for setting in settings if setting]
        return [(list(self._space)[op], self._magnitude(op, setting, bins, size)) for op, setting in ops]

    def _params(self, settings: list[int], bins: int, flat_inputs: list[Any]) -> dict[str, Any]:
        """Rows that differ in their ops cannot have them by name, so a group keeps the numbers."""
        if settings and is_column(settings[0]):
            return {"settings": settings, "bins": bins}
        return {"ops": self._ops(settings, bins, query_size(flat_inputs))}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if "settings" in params:
            return self._apply_settings(inpt, **params)
        for name, magnitude in params["ops"]:
            inpt = self._apply_op(inpt, name, magnitude)
        return inpt

    def _apply_settings(self, image: Pending, settings: list[Any], bins: int) -> Pending:
        def apply(op: int, part: Pending, setting: Any) -> Pending:
            if op < 0:
                return part
            magnitude = self._magnitude(op, setting, bins, (part.height, part.width))
            return self._apply_op(part, list(self._space)[op], magnitude)

        like = image.but(steps=(), height=collapsed(image.height), width=collapsed(image.width))
        if is_column(like.height) or is_column(like.width):
            for column in settings:
                image = for_each_value((column // 2 - 1) // bins, apply, image, column)
            return image
        # At one size there are only so many settings, and each one's steps are worked out once for all batches.
        sampling = repr(self.interpolation), repr(for_type_of(image, self.fill, "fill", None))
        kind = like.height, like.width, like.channels, like.dtype
        table = _chain_table((*self._space.items(), bins, *sampling, *kind), 2 + 2 * len(self._space) * bins)
        for column in settings:
            for setting in set(column[table.addresses[column] == 0].tolist()):
                table.add(setting, apply((setting // 2 - 1) // bins, like, setting).steps)
            image = image.mapped(TableChoice(table, column), image.channels, image.dtype)
        return image

    def _apply_op(self, inpt: Any, name: str, magnitude: float) -> Any:
        if name in _ENHANCERS:
            return self._call_kernel(_ENHANCERS[name], inpt, 1 + magnitude)
        if name in _PLAIN:
            return self._call_kernel(_PLAIN[name], inpt)
        if name == "posterize":
            return self._call_kernel(F.posterize, inpt, round(same_in_all_rows(magnitude)))
        if name == "solarize":
            white = brightest(as_dtype(inpt.dtype)) if hasattr(inpt, "dtype") else 255
            return self._call_kernel(F.solarize, inpt, white * same_in_all_rows(magnitude))
        if name == "rotate":
            return self._warp(F.rotate, inpt, magnitude)
        if name == "identity":
            return inpt
        x, y = (magnitude, 0.0) if name[-1] == "x" else (0.0, magnitude)
        if name.startswith("translate"):
            return self._warp(F.affine, inpt, 0.0, [as_int(x), as_int(y)], 1.0, [0.0, 0.0])
        shear = [map_numbers(math.degrees, map_numbers(math.atan, slope)) for slope in (x, y)]
        return self._warp(F.affine, inpt, 0.0, [0, 0], 1.0, shear, center=[0, 0])


class AutoAugment(_Policy):
    """Apply one of the 25 pairs of operations that were learned for a data set (Cubuk et al., 2019).

    Args:
        policy: the data set, as an `AutoAugmentPolicy` or "imagenet", "cifar10" or "svhn".
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _space = _LEARNED_SPACE | {"invert": None}

    def __init__(
        self,
        policy: AutoAugmentPolicy | str = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = "nearest",
        fill: FillByType = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self._set_sampling(interpolation, fill)
        try:
            self.policy = AutoAugmentPolicy(getattr(policy, "value", policy))
        except ValueError:
            raise ValueError(f"unknown policy {policy!r}; use one of {[p.value for p in AutoAugmentPolicy]}") from None
        self._sub_policies = sub_policies(self.policy)

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, list[float], list[int]]:
        """Choose a sub-policy, and return its index with a random number and a sign for each of its two operations.

        Args:
            transform_num: the number of sub-policies.
        """
        stream = rng()
        return (
            stream.integers(transform_num),
            [stream.chance(), stream.chance()],
            [stream.integers(2), stream.integers(2)],
        )

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        stream, names, settings = rng(), list(self._space), []
        chosen = stream.integers(len(self._sub_policies))
        for turn in range(2):
            if is_column(chosen):
                table = [
                    (names.index(name), p, index or 0) for name, p, index in (each[turn] for each in self._sub_policies)
                ]
                op, p, index = (pick(options, chosen) for options in zip(*table, strict=True))
            else:
                name, p, index = self._sub_policies[chosen][turn]
                op, index = names.index(name), index or 0
            settings.append(self._draw(stream, op, index, 10, p))
        return self._params(settings, 10, flat_inputs)


class RandAugment(_Policy):
    """Apply several random operations, all at one strength (Cubuk et al., 2020).

    Args:
        num_ops: the number of operations.
        magnitude: the strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: the number of strengths that each operation has, from weakest to strongest.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _space = _LEARNED_SPACE | {"identity": None}

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: FillByType = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self._set_sampling(interpolation, fill)
        self.num_ops = _checked_count(num_ops, "num_ops", 0)
        self.num_magnitude_bins = _checked_count(num_magnitude_bins, "num_magnitude_bins", 1)
        self.magnitude = _checked_count(magnitude, "magnitude", 0, num_magnitude_bins - 1)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        stream, bins = rng(), self.num_magnitude_bins
        settings = [self._draw(stream, self._any_op(stream), self.magnitude, bins) for _ in range(self.num_ops)]
        return self._params(settings, bins, flat_inputs)


class TrivialAugmentWide(_Policy):
    """Apply one random operation at a random strength (Müller and Hutter, 2021).

    Args:
        num_magnitude_bins: the number of strengths that each operation has, from weakest to strongest.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _space = _make_space(0.99, 32, 135, 0.99, (8, 2)) | {"identity": None}

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: FillByType = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self._set_sampling(interpolation, fill)
        self.num_magnitude_bins = _checked_count(num_magnitude_bins, "num_magnitude_bins", 1)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        stream, bins = rng(), self.num_magnitude_bins
        return self._params([self._draw(stream, self._any_op(stream), stream.integers(bins), bins)], bins, flat_inputs)


class AugMix(_Policy):
    """Mix the image with several randomly augmented copies of itself (Hendrycks et al., 2020).

    The images of a stack get the same operations, each with its own mixing weights.

    Args:
        severity: the greatest strength of an operation, from 1 to 10.
        mixture_width: the number of copies.
        chain_depth: the number of operations on each copy. If it is not positive, each copy gets 1 to 3.
        alpha: the parameter of the Beta and Dirichlet distributions of the mixing weights.
        all_ops: whether brightness, colour, contrast and sharpness are among the operations.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _takes_groups = False  # Its weights come from NumPy's generator.

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = "bilinear",
        fill: FillByType = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self._set_sampling(interpolation, fill)
        self.severity = _checked_count(severity, "severity", 1, 10)
        self.mixture_width = _checked_count(mixture_width, "mixture_width", 1)
        self.chain_depth = operator.index(chain_depth)
        check_repeats(self.mixture_width * self.chain_depth, "mixture_width times chain_depth")
        if not alpha > 0:
            raise ValueError(f"alpha must be positive, got {alpha}")
        self.alpha = alpha
        self.all_ops = all_ops
        self._space = _make_space(0.3, 1 / 3, 30, 0.9 if all_ops else None, (4, 0))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        size, stream = query_size(flat_inputs), rng()
        depths = [
            self.chain_depth if self.chain_depth > 0 else stream.integers(1, 4) for _ in range(self.mixture_width)
        ]
        chains = [
            [self._draw(stream, self._any_op(stream), stream.integers(self.severity), 10) for _ in range(depth)]
            for depth in depths
        ]
        return {"chains": [self._ops(settings, 10, size) for settings in chains]}

    def _draw_weights(self) -> list[float]:
        """The image's own, then each chain's."""
        generator = np.random.default_rng(rng().bits())
        own = generator.beta(self.alpha, self.alpha)
        return [own, *(generator.dirichlet([self.alpha] * self.mixture_width) * (1 - own))]

    @eager
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if kind_of(inpt) is Kind.TARGET:
            return inpt
        image = lift(inpt)
        if image.form.pil_mode not in (None, "L", "RGB"):
            raise TypeError(f"AugMix cannot mix a PIL image of mode {image.form.pil_mode}; put v2.RGB() before it")
        chains = [super(AugMix, self).transform(image.but(steps=()), {"ops": ops}).steps for ops in params["chains"]]
        if len(image.source.lead) > isinstance(image, Video) and image.source.lead[0]:
            mixed = stack_now([self._mix(entry, chains) for entry in image.entries()], Call())
        else:
            mixed = self._mix(image, chains)
        return mixed if type(inpt) is Pending else final_result(mixed, Call())

    def _mix(self, image: Pending, chains: list[Any]) -> Pending:
        (own, *weights), channels = self._draw_weights(), image.channels
        first = Pointwise("scale", instruction(Op.MULTIPLY, own), FLOAT32, channels)
        others = [
            Overlay("add", Op.ADD_OTHER, Operand(None, steps), 0, channels, (weight,))
            for steps, weight in zip(chains, weights, strict=True)
        ]
        return image.mapped(
            Fork("mix", (first,), tuple(others), quantize(image.dtype), image.dtype), channels, image.dtype
        )
