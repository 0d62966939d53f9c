"""Changing colours and tones."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base._random import Stream, rng
from ..._plan._branches import Permuted
from ..._record._extents import Pair
from ..._record._pending import Pending
from ..._record._rules import ever, is_column, plain_number, rule
from . import functional as F
from ._ranges import ordered, probability
from ._transform import Transform, _RandomApplyTransform
from ._utils import query_chw
from .functional._colour import checked_bits, checked_factor, checked_gray_channels

Jitter = float | Sequence[float] | None

_ADJUSTMENTS = (
    ("brightness_factor", F.adjust_brightness),
    ("contrast_factor", F.adjust_contrast),
    ("saturation_factor", F.adjust_saturation),
    ("hue_factor", F.adjust_hue),
)
_FACTOR_NAMES = [name for name, _ in _ADJUSTMENTS]


def _jitter_range(value: Any, name: str) -> tuple[float, float] | None:
    """One of `ColorJitter`'s arguments as (low, high), or None if it changes nothing."""
    neutral, lowest, highest = (0.0, -0.5, 0.5) if name == "hue" else (1.0, 0.0, math.inf)
    if value is None:
        return None
    if isinstance(value, numbers.Real):
        if value < 0:
            raise ValueError(f"as one number, {name} must not be negative; got {value}")
        value = (-value if name == "hue" else max(1 - float(value), 0), neutral + float(value))
    elif not isinstance(value, Sequence) or len(value) != 2:
        raise TypeError(f"{name} must be a number, (low, high) or None, got {value!r}")
    low, high = map(float, ordered(value, name, lowest, highest))
    return None if low == high == neutral else (low, high)


def _draw_factor(bounds: Any, stream: Any) -> float:
    low, high = bounds if type(bounds[0]) is type(bounds[1]) is float else map(plain_number, bounds)
    return low + (high - low) * stream.chance()


def _draw_factors(stream: Any, ranges: Sequence[Any]) -> list[float | None]:
    return [None if bounds is None else _draw_factor(bounds, stream) for bounds in ranges]


@rule
def _factor_or_nan(stream: Stream, p: float, bounds: Pair) -> float:
    if p < 1 and not stream.chance() < p:
        return math.nan
    return bounds[0] + (bounds[1] - bounds[0]) * stream.chance()


@rule
def _draw_distortion(
    stream: Stream, p: float, brightness: Pair, contrast: Pair, saturation: Pair, hue: Pair
) -> tuple[float, float, float, float, bool]:
    """Each factor with probability `p`, and else NaN; then whether contrast comes before saturation."""
    b, c = _factor_or_nan(stream, p, brightness), _factor_or_nan(stream, p, contrast)
    s, h = _factor_or_nan(stream, p, saturation), _factor_or_nan(stream, p, hue)
    return b, c, s, h, stream.chance() < 0.5


def _adjust(transform: Transform, inpt: Any, order: Any, params: dict[str, Any]) -> Any:
    if is_column(order):
        return _adjust_rows(inpt, order, params) if _has_colours(inpt) else inpt
    for k in order:
        name, adjust = _ADJUSTMENTS[k]
        if params[name] is not None:
            inpt = transform._call_kernel(adjust, inpt, params[name])
    return inpt


def _adjust_rows(inpt: Any, order: np.ndarray, params: dict[str, Any]) -> Any:
    """For a group: each row takes the adjustments in its own order, without those whose factor is NaN."""
    chains, start, order = [], inpt.but(steps=()), order.copy()
    for k, (name, adjust) in enumerate(_ADJUSTMENTS):
        factors = params[name]
        if factors is not None and ever(is_left_out := factors != factors):
            factors = factors.copy()
            order[(order == k) & is_left_out], factors[is_left_out] = -1, 0
        chains.append(() if factors is None else adjust(start, factors).steps)
    return inpt.mapped(Permuted(chains, order), inpt.channels, inpt.dtype)


def _has_colours(leaf: Any) -> bool:
    return type(leaf) is Pending and not leaf.form.is_mask


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness: a (low, high) range of factors, or x for the range from 1 - x to 1 + x. None leaves it unchanged.
        contrast: the range of contrast factors, given in the same way.
        saturation: the range of saturation factors, given in the same way.
        hue: a (low, high) range of turns of the colour circle within -0.5 to 0.5, or x for the range from -x to x.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        brightness: Jitter = None,
        contrast: Jitter = None,
        saturation: Jitter = None,
        hue: Jitter = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.brightness = _jitter_range(brightness, "brightness")
        self.contrast = _jitter_range(contrast, "contrast")
        self.saturation = _jitter_range(saturation, "saturation")
        self.hue = _jitter_range(hue, "hue")

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        """Return a random order of the four adjustments, followed by a random factor for each.

        Args:
            brightness: a (low, high) range, or None to get None.
            contrast: the same, for contrast.
            saturation: the same, for saturation.
            hue: the same, for hue.
        """
        return rng().shuffled(4), *_draw_factors(rng(), (brightness, contrast, saturation, hue))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        b, c, s, h = _draw_factors(stream := rng(), (self.brightness, self.contrast, self.saturation, self.hue))
        order = stream.shuffled(4)
        return {"fn_idx": order, "brightness_factor": b, "contrast_factor": c, "saturation_factor": s, "hue_factor": h}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return _adjust(self, inpt, params["fn_idx"], params)


class RandomPhotometricDistort(Transform):
    """Change brightness, contrast, saturation and hue, and shuffle the channels, as SSD does.

    Args:
        brightness: a (low, high) range of factors.
        contrast: a (low, high) range of factors.
        saturation: a (low, high) range of factors.
        hue: a (low, high) range of turns of the colour circle, within -0.5 to 0.5.
        p: the probability of each of the five changes.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        brightness: tuple[float, float] = (0.875, 1.125),
        contrast: tuple[float, float] = (0.5, 1.5),
        saturation: tuple[float, float] = (0.5, 1.5),
        hue: tuple[float, float] = (-0.05, 0.05),
        p: float = 0.5,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.brightness = ordered(brightness, "brightness", 0)
        self.contrast = ordered(contrast, "contrast", 0)
        self.saturation = ordered(saturation, "saturation", 0)
        self.hue = ordered(hue, "hue", -0.5, 0.5)
        self.p = probability(p)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        channels, stream = query_chw(flat_inputs)[0], rng()
        ranges = map(tuple, (self.brightness, self.contrast, self.saturation, self.hue))
        factors: list[Any]
        *factors, is_before = _draw_distortion(stream, self.p, *ranges)
        if not is_column(is_before):
            factors = [None if math.isnan(factor) else factor for factor in factors]
        return {
            **dict(zip(_FACTOR_NAMES, factors, strict=True)),
            "contrast_before": is_before,
            "channel_permutation": stream._sometimes(self.p, lambda own: own.shuffled(channels), -1),
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_before, permutation = params["contrast_before"], params["channel_permutation"]
        orders = (0, 2, 3, 1), (0, 1, 2, 3)
        if not is_column(is_before):
            inpt = _adjust(self, inpt, orders[bool(is_before)], params)
            return inpt if permutation is None else self._call_kernel(F.permute_channels, inpt, permutation)
        if not _has_colours(inpt):
            return inpt
        inpt = _adjust_rows(inpt, np.array(orders).T[:, is_before.astype(int)], params)
        if permutation is None:
            return inpt
        chain = F.permute_channels(inpt.but(steps=()), permutation).steps
        return inpt.mapped(Permuted([chain], np.minimum(permutation[:1], 0)), inpt.channels, inpt.dtype)


class RandomChannelPermutation(Transform):
    """Put the channels in a random order.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"permutation": rng().shuffled(query_chw(flat_inputs)[0])}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.permute_channels, inpt, params["permutation"])


class Grayscale(Transform):
    """Convert the image to gray.

    Args:
        num_output_channels: 1, or 3 for three equal channels.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, num_output_channels: int = 1, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.num_output_channels = checked_gray_channels(num_output_channels)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.rgb_to_grayscale, inpt, self.num_output_channels)


class RandomGrayscale(_RandomApplyTransform):
    """Convert the image to gray with probability `p`. It keeps its number of channels.

    Args:
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, p: float = 0.1, *, device: Any = None) -> None:
        super().__init__(p, device=device)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"num_input_channels": query_chw(flat_inputs)[0]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.rgb_to_grayscale, inpt, params["num_input_channels"])


class RGB(Transform):
    """Convert a gray image to three equal channels. A PIL image of any mode becomes RGB.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.grayscale_to_rgb, inpt)


class RandomInvert(_RandomApplyTransform):
    """Invert the colours, with probability `p`.

    Args:
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.invert, inpt)


class RandomEqualize(_RandomApplyTransform):
    """Equalize each channel's histogram, with probability `p`.

    Args:
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.equalize, inpt)


class RandomAutocontrast(_RandomApplyTransform):
    """Stretch each channel to the full range from black to white, with probability `p`.

    Args:
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.autocontrast, inpt)


class RandomPosterize(_RandomApplyTransform):
    """Reduce the number of levels in each channel, with probability `p`.

    Args:
        bits: how many of the highest bits to keep, from 0 to 8.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, bits: int, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        checked_bits(bits)
        self.bits = bits

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.posterize, inpt, self.bits)


class RandomSolarize(_RandomApplyTransform):
    """Invert the bright values, with probability `p`.

    Args:
        threshold: values from this one up are inverted. It is on the image's own scale, so 128 in uint8 is 0.5 in
            floats.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, threshold: float, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        if not isinstance(threshold, numbers.Real):
            raise TypeError(f"threshold must be a number, got {threshold!r}")
        self.threshold: float = threshold

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.solarize, inpt, self.threshold)


class RandomAdjustSharpness(_RandomApplyTransform):
    """Sharpen or smooth the image, with probability `p`.

    Args:
        sharpness_factor: 0 gives a smoothed image, 1 changes nothing, and more than 1 sharpens.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, sharpness_factor: float, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        checked_factor(sharpness_factor, "sharpness_factor")
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.adjust_sharpness, inpt, self.sharpness_factor)
