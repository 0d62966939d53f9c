"""Ops on colours and tones."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, cast

import numpy as np

from ...._plan._linked import Fork, Measured, Operand, Overlay
from ...._plan._program import brightest, clip, instruction, quantize, rescale
from ...._plan._steps import Effect, Pointwise
from ...._plan._tape import Step
from ...._record._pending import Pending, lift
from ...._record._rules import always, as_float, is_column, require_single_row
from ...._run._compute import computed
from ....interop._convert import convert
from ....interop._dtypes import FLOAT32, FLOATS, UINT8
from ....raw_kernels._table import Op, Statistic
from ._dispatch import functional

Arguments = ParamSpec("Arguments")

_LUMA = (0.2989, 0.587, 0.114)
_GRAY = instruction(Op.GRAY, *_LUMA)
_NOT_LIGHT = ("P", "PA", "CMYK", "HSV", "YCbCr", "LAB")
_MULTIPLY, _SATURATE, _HUE, _BLEND_MEAN, _SUM = map(
    int, (Op.MULTIPLY, Op.SATURATE, Op.HUE, Op.BLEND_MEAN, Statistic.SUM)
)


def on_colours(any_channels: bool = False) -> Callable[[Callable[Arguments, Any]], Callable[Arguments, Any]]:
    """Decorate an op so that it gets only gray or RGB, unless it takes `any_channels`. A PIL image keeps its alpha."""

    def decorate(record: Callable[..., Any]) -> Any:
        @functools.wraps(record)
        def checked(image: Pending, *args: Any, **kwargs: Any) -> Pending:
            mode = image.form.pil_mode
            if mode in _NOT_LIGHT:
                raise TypeError(f"{record.__name__} cannot take a PIL image of mode {mode}; put v2.RGB() before it")
            if mode in ("RGBA", "LA"):
                return _keeping_alpha(image, record.__name__, lambda colours: record(colours, *args, **kwargs))
            if not (any_channels or image.channels == 3 or image.channels == 1):
                raise TypeError(f"{record.__name__} needs 1 or 3 channels, got an image of shape {image.shape}")
            return record(image, *args, **kwargs)

        return cast(Callable[..., Any], checked)

    return decorate


def _keeping_alpha(image: Pending, name: str, record: Callable[[Pending], Pending]) -> Pending:
    count = image.channels
    colours = record(_picked(image.but(steps=()), range(count - 1), "drop alpha"))
    room = Pointwise("add alpha", instruction(Op.ADD_CHANNELS, integers=[count]), image.dtype, count)
    alpha = Overlay("alpha", Op.PASTE, Operand(None), count - 1, count)
    return _then(image, Fork(name, (*colours.steps, room), (alpha,), b"", image.dtype))


def _then(image: Pending, step: Step) -> Pending:
    return image.mapped(step, image.channels, image.dtype)


def _mapped(image: Pending, name: str, program: bytes, effect: Effect | None = None) -> Pending:
    dtype, channels = image.dtype, image.channels
    return image.mapped(Pointwise(name, program, dtype, channels, False, effect), channels, dtype)


def _picked(image: Pending, picks: Sequence[int], name: str) -> Pending:
    step = Pointwise(name, instruction(Op.PICK_CHANNELS, integers=picks), image.dtype, len(picks))
    return image.mapped(step, len(picks), image.dtype)


def _in_pil_mode(image: Pending, mode: str) -> Pending:
    return image.but(form=image.form._replace(pil_mode=mode, pil_like=None)) if image.form.pil_mode else image


def checked_factor(factor: Any, name: str) -> float:
    factor = as_float(factor)
    if not always((factor >= 0) & (factor < 1e30)):
        raise ValueError(f"{name} must be zero or more, and finite; got {factor}")
    return factor


def checked_bits(bits: Any) -> int:
    if not isinstance(bits, int | np.integer) or not 0 <= bits <= 8:
        raise TypeError(f"bits must be an integer from 0 to 8, got {bits!r}")
    return int(bits)


def checked_gray_channels(count: Any) -> int:
    if count not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, got {count!r}")
    return int(count)


@functional
def grayscale_to_rgb(inpt: Any, *, device: Any = None) -> Any:
    """Convert a gray image to three equal channels. A PIL image of any mode becomes RGB, and other images stay.

    Args:
        inpt: an image, a stack of images or a video.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    mode = inpt.form.pil_mode
    if mode not in (None, "RGB", "L", "LA", "RGBA"):
        from ...._decode._pil_images import image_from

        source = computed(inpt).source
        pixels = np.atleast_3d(convert(source.array, "numpy"))  # type: ignore[attr-defined]
        converted = lift(image_from(pixels, mode, inpt.form.pil_like).convert("RGB"))
        converted.source.made_from = inpt
        return converted.but(device=inpt.device)
    if inpt.channels >= 3 and mode != "RGBA":
        return inpt
    if inpt.channels == 2 and mode is None:
        raise ValueError(f"cannot make RGB from the 2 channels of an image of shape {inpt.shape}; drop its alpha first")
    return _in_pil_mode(_picked(inpt, (0, 1, 2) if mode == "RGBA" else (0, 0, 0), "to RGB"), "RGB")


@functional
def rgb_to_grayscale(inpt: Any, num_output_channels: int = 1, *, device: Any = None) -> Any:
    """Convert the image to gray.

    Args:
        inpt: an image, a stack of images or a video.
        num_output_channels: 1, or 3 for three equal channels.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    count, mode = checked_gray_channels(num_output_channels), inpt.form.pil_mode
    if mode == "LA":
        inpt = _picked(inpt, (0,), "drop alpha")
    elif mode not in (None, "L", "RGB"):
        inpt = grayscale_to_rgb(inpt)
    if inpt.channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale needs 1 or 3 channels, got an image of shape {inpt.shape}")
    return _in_pil_mode(
        inpt.mapped(_to_gray(inpt.channels, count, inpt.dtype), count, inpt.dtype), "L" if count == 1 else "RGB"
    )


@functools.cache
def _to_gray(channels: int, count: int, dtype: np.dtype) -> Pointwise:
    program = _GRAY + quantize(dtype) if channels == 3 else b""
    program += instruction(Op.REPEAT_CHANNEL, integers=[3]) if count == 3 else b""
    return Pointwise("grayscale", program, dtype, count)


@functional
def permute_channels(inpt: Any, permutation: Sequence[int], *, device: Any = None) -> Any:
    """Reorder the channels.

    Args:
        inpt: an image, a stack of images or a video.
        permutation: channel c of the result is channel `permutation[c]` of the input.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    count = inpt.channels
    if is_column(permutation):  # It was drawn for a group, and has the shape (channels, rows).
        if count > 4:
            require_single_row()
        return _picked(inpt, tuple(permutation), "permute channels")
    picks = [operator.index(k) for k in (permutation.tolist() if hasattr(permutation, "tolist") else permutation)]
    if len(picks) != count:
        raise ValueError(f"the permutation has {len(picks)} entries but the image has {count} channels")
    if not all(-count <= k < count for k in picks):
        raise IndexError(f"the permutation {picks} names a channel that an image of {count} channels lacks")
    picks = [k % count for k in picks]
    if count <= 4:
        return _picked(inpt, picks, "permute channels")
    moves = [Overlay("", Op.PASTE, Operand(None), c, c + 1, channel_shift=k - c) for c, k in enumerate(picks) if k != c]
    return _then(inpt, Fork("permute channels", (), tuple(moves), b"", inpt.dtype))


@functional
@on_colours()
def adjust_brightness(inpt: Any, brightness_factor: float, *, device: Any = None) -> Any:
    """Make the image brighter or darker.

    Args:
        inpt: an image, a stack of images or a video.
        brightness_factor: what the values are multiplied by. 0 gives black, and 1 changes nothing.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    program = instruction(_MULTIPLY, checked_factor(brightness_factor, "brightness_factor")) + clip(inpt.dtype)
    return _mapped(inpt, "brightness", program, Effect.BRIGHTNESS)


@functional
@on_colours()
def adjust_saturation(inpt: Any, saturation_factor: float, *, device: Any = None) -> Any:
    """Scale each pixel's distance from its own gray.

    Args:
        inpt: an image, a stack of images or a video.
        saturation_factor: 0 gives a gray image, 1 changes nothing, and more than 1 gives stronger colours.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    factor = checked_factor(saturation_factor, "saturation_factor")
    program = instruction(_SATURATE, *_LUMA, factor, 1 - factor, inpt.dtype not in FLOATS) + clip(inpt.dtype)
    return inpt if inpt.channels == 1 else _mapped(inpt, "saturation", program, Effect.SATURATION)


@functional
@on_colours()
def adjust_contrast(inpt: Any, contrast_factor: float, *, device: Any = None) -> Any:
    """Scale each pixel's distance from the image's mean gray.

    Args:
        inpt: an image, a stack of images or a video.
        contrast_factor: 0 gives a flat gray, 1 changes nothing, and more than 1 adds contrast.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    factor, (measuring, unit) = (
        checked_factor(contrast_factor, "contrast_factor"),
        _summable_gray(inpt.channels, inpt.dtype),
    )
    floats, rounding = (factor, 1 - factor, inpt.height * inpt.width * unit), clip(inpt.dtype)
    return _then(inpt, Measured("contrast", _SUM, measuring, 1, b"", _BLEND_MEAN, floats, rounding, Effect.CONTRAST))


@functools.cache
def _summable_gray(channels: int, dtype: np.dtype) -> tuple[bytes, float]:
    """Instructions that make gray a 32-bit integer, whose sum is the same in any order, and their factor."""
    unit = 2.0**22 if dtype in FLOATS else 2.0 ** min(30 - brightest(dtype).bit_length(), 0)
    program = (_GRAY if channels == 3 else b"") + (instruction(Op.MULTIPLY, unit) if unit != 1 else b"")
    return program + instruction(Op.ROUND if dtype in FLOATS else Op.FLOOR, -(2.0**30), 2.0**30), unit


@functional
@on_colours()
def adjust_hue(inpt: Any, hue_factor: float, *, device: Any = None) -> Any:
    """Turn the hue of each pixel around the HSV colour circle.

    Args:
        inpt: an image, a stack of images or a video.
        hue_factor: the fraction of a full turn, from -0.5 to 0.5.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if not always(abs(hue_factor) <= 0.5):
        raise ValueError(f"hue_factor must be from -0.5 to 0.5, got {hue_factor}")
    turn = instruction(_HUE, as_float(hue_factor) % 1 * 6)
    program = rescale(inpt.dtype, FLOAT32) + turn + rescale(FLOAT32, inpt.dtype)
    return inpt if inpt.channels == 1 else _mapped(inpt, "hue", program, Effect.HUE)


@functional
@on_colours(any_channels=True)
def adjust_gamma(inpt: Any, gamma: float, gain: float = 1, *, device: Any = None) -> Any:
    """Compute `gain * x ** gamma`, on a scale where white is 1.

    Args:
        inpt: an image, a stack of images or a video.
        gamma: the exponent. More than 1 darkens the image.
        gain: a factor that is applied afterwards.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    gamma = checked_factor(gamma, "gamma")
    if gamma:
        power = instruction(Op.POWER, gamma, 1 - 2 * (gamma % 2) if gamma.is_integer() else math.nan)
    else:
        power = instruction(Op.CLAMP, 1, 1)
    gained = instruction(Op.MULTIPLY, gain) + clip(FLOAT32) if gain != 1 else b""
    return _mapped(inpt, "gamma", rescale(inpt.dtype, FLOAT32) + power + gained + rescale(FLOAT32, inpt.dtype))


@functional
@on_colours(any_channels=True)
def invert(inpt: Any, *, device: Any = None) -> Any:
    """Invert the colours, so that each value becomes white minus itself.

    Args:
        inpt: an image, a stack of images or a video.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return _mapped(inpt, "invert", _solarization(-math.inf, inpt.dtype))


@functional
@on_colours(any_channels=True)
def solarize(inpt: Any, threshold: float, *, device: Any = None) -> Any:
    """Invert the bright values.

    Args:
        inpt: an image, a stack of images or a video.
        threshold: values from this one up are inverted. It is on the image's own scale, so 128 in uint8 is 0.5 in
            floats.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    white = brightest(inpt.dtype)
    if threshold > white:
        if inpt.form.pil_mode is not None:  # Pillow takes it, and timm's policies ask for 256.
            return inpt
        raise TypeError(f"threshold {threshold} is above white, which is {white} in {inpt.dtype}; use that scale")
    return _mapped(inpt, "solarize", _solarization(float(threshold), inpt.dtype))


@functools.lru_cache(maxsize=256)
def _solarization(threshold: float, dtype: np.dtype) -> bytes:
    if dtype in FLOATS:
        threshold = float(np.array(threshold).astype(dtype))
    return instruction(Op.SOLARIZE, threshold, brightest(dtype)) + (
        b"" if dtype.kind == "u" and dtype.itemsize <= 2 else quantize(dtype)
    )


@functional
@on_colours(any_channels=True)
def posterize(inpt: Any, bits: int, *, device: Any = None) -> Any:
    """Reduce the number of levels in each channel.

    Args:
        inpt: an image, a stack of images or a video.
        bits: how many of the highest bits to keep, from 0 to 8.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return _mapped(inpt, "posterize", _posterization(checked_bits(bits), inpt.dtype))


@functools.cache
def _posterization(bits: int, dtype: np.dtype) -> bytes:
    depth = 0 if dtype in FLOATS else brightest(dtype).bit_length()
    if 0 < depth <= bits:
        return b""
    step = 2.0 ** (depth - bits)
    return instruction(Op.MULTIPLY, 1 / step) + instruction(Op.FLOOR, 0, 2**bits - 1) + instruction(Op.MULTIPLY, step)


@functional
@on_colours()
def autocontrast(inpt: Any, *, device: Any = None) -> Any:
    """Stretch each channel so that its darkest value is black and its brightest is white. A flat channel stays.

    Args:
        inpt: an image, a stack of images or a video.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    floats, rounding = (1 / brightest(inpt.dtype),), clip(inpt.dtype)
    return _then(inpt, Measured("autocontrast", Statistic.RANGE, b"", inpt.channels, b"", Op.STRETCH, floats, rounding))


@functional
@on_colours(any_channels=True)
def equalize(inpt: Any, *, device: Any = None) -> Any:
    """Equalize each channel's histogram, in 256 levels.

    Args:
        inpt: an image, a stack of images or a video.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    levels, back = rescale(inpt.dtype, UINT8), rescale(UINT8, inpt.dtype)
    return _then(inpt, Measured("equalize", Statistic.HISTOGRAM, levels, inpt.channels, levels, Op.LOOK_UP, (), back))
