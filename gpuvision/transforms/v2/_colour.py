"""Changing colours and tones."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from ..._random import rng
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


def _jitter_range(value: Any, name: str) -> tuple[float, float] | None:
    """None if it changes nothing."""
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


def _draw_factors(ranges: Sequence[Any], p: float = 1) -> list[float | None]:
    chance = rng().chance
    return [None if r is None or (p < 1 and chance() >= p) else r[0] + (r[1] - r[0]) * chance() for r in ranges]


def _adjust(transform: Transform, inpt: Any, order: Sequence[int], params: dict[str, Any]) -> Any:
    for k in order:
        name, adjust = _ADJUSTMENTS[k]
        if params[name] is not None:
            inpt = transform._call_kernel(adjust, inpt, params[name])
    return inpt


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random factors, in a random order.

    Each is (low, high), or a number x: from 1 - x to 1 + x, or for hue from -x to x, which is at most 0.5.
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
        """Draw the order of the four, then each one's factor from its range, or None."""
        return rng().shuffled(4), *_draw_factors((brightness, contrast, saturation, hue))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        b, c, s, h = _draw_factors((self.brightness, self.contrast, self.saturation, self.hue))
        order = rng().shuffled(4)
        return {"fn_idx": order, "brightness_factor": b, "contrast_factor": c, "saturation_factor": s, "hue_factor": h}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return _adjust(self, inpt, params["fn_idx"], params)


class RandomPhotometricDistort(Transform):
    """SSD's distortion: each of the four adjustments, and a shuffle of the channels, with probability `p`."""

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
        factors = _draw_factors((self.brightness, self.contrast, self.saturation, self.hue), self.p)
        return {
            **{name: factor for (name, _), factor in zip(_ADJUSTMENTS, factors, strict=True)},
            "contrast_before": stream.chance() < 0.5,
            "channel_permutation": stream.shuffled(channels) if stream.chance() < self.p else None,
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        inpt = _adjust(self, inpt, (0, 1, 2, 3) if params["contrast_before"] else (0, 2, 3, 1), params)
        permutation = params["channel_permutation"]
        return inpt if permutation is None else self._call_kernel(F.permute_channels, inpt, permutation)


class RandomChannelPermutation(Transform):
    """Shuffle the channels."""

    fusable = True

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"permutation": rng().shuffled(query_chw(flat_inputs)[0])}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.permute_channels, inpt, params["permutation"])


class Grayscale(Transform):
    """The luma, in one channel or in three equal ones."""

    fusable = True

    def __init__(self, num_output_channels: int = 1, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.num_output_channels = checked_gray_channels(num_output_channels)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.rgb_to_grayscale, inpt, self.num_output_channels)


class RandomGrayscale(_RandomApplyTransform):
    """With probability `p`, the luma in every channel."""

    fusable = True

    def __init__(self, p: float = 0.1, *, device: Any = None) -> None:
        super().__init__(p, device=device)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"num_input_channels": query_chw(flat_inputs)[0]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.rgb_to_grayscale, inpt, params["num_input_channels"])


class RGB(Transform):
    """Give a gray image three equal channels. A PIL image of any mode becomes RGB."""

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.grayscale_to_rgb, inpt)


class RandomInvert(_RandomApplyTransform):
    """With probability `p`, white minus each value."""

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.invert, inpt)


class RandomEqualize(_RandomApplyTransform):
    """With probability `p`, flatten each channel's histogram."""

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.equalize, inpt)


class RandomAutocontrast(_RandomApplyTransform):
    """With probability `p`, stretch each channel from black to white."""

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.autocontrast, inpt)


class RandomPosterize(_RandomApplyTransform):
    """With probability `p`, keep the highest `bits` bits of each value."""

    fusable = True

    def __init__(self, bits: int, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        checked_bits(bits)
        self.bits = bits

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.posterize, inpt, self.bits)


class RandomSolarize(_RandomApplyTransform):
    """With probability `p`, invert the values from `threshold` up, which is on the image's own scale."""

    fusable = True

    def __init__(self, threshold: float, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        if not isinstance(threshold, numbers.Real):
            raise TypeError(f"threshold must be a number, got {threshold!r}")
        self.threshold: float = threshold

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.solarize, inpt, self.threshold)


class RandomAdjustSharpness(_RandomApplyTransform):
    """With probability `p`, sharpen by a factor above 1 or smooth by one below."""

    fusable = True

    def __init__(self, sharpness_factor: float, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(p, device=device)
        checked_factor(sharpness_factor, "sharpness_factor")
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.adjust_sharpness, inpt, self.sharpness_factor)
