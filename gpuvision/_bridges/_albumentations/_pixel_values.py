"""Steps that change each pixel by itself. Their instructions round where Albumentations' tables and OpenCV do."""

from typing import Any

import numpy as np

from ..._plan._branches import Permuted
from ..._plan._linked import Measured
from ..._plan._program import brightest, clip, instruction, quantize
from ..._plan._steps import Pointwise
from ..._record._pending import Form, Pending
from ..._record._rules import is_column, larger, smaller
from ...interop._dtypes import FLOAT32, UINT8
from ...interop._framework import framework_named
from ...raw_kernels._table import Op, Statistic
from ...transforms.v2.functional import permute_channels
from ._fused import FusedTransform, Samples, either, integer, uniform

_LUMA = (0.299, 0.587, 0.114)
_BYTE_LUMA = (9798 / 2**15, 19235 / 2**15, 3735 / 2**15)  # OpenCV's, for uint8. float32 holds their sums exactly.
_ADD_HALF = instruction(Op.SUBTRACT, -0.5)
_BYTE_GRAY = instruction(Op.GRAY, *_BYTE_LUMA) + _ADD_HALF + instruction(Op.FLOOR, 0, 255)
_ROUND = quantize(UINT8, Op.ROUND)
_HUES = 180  # in OpenCV's uint8 HSV
_FLOAT_UNIT = 2.0**22  # Sums are of integers, so that their order does not matter.


def _mapped(image: Pending, name: str, program: Any, channels: int = 0, dtype: np.dtype | None = None) -> Pending:
    channels, dtype = channels or image.channels, image.dtype if dtype is None else dtype
    return image.mapped(Pointwise(name, program, dtype, channels), channels, dtype)


def _linear(image: Pending, name: str, factor: Any, offset: Any = None) -> Pending:
    added = b"" if offset is None else instruction(Op.SUBTRACT, -offset)
    return _mapped(image, name, instruction(Op.MULTIPLY, factor) + added + clip(image.dtype))


def _with_mean(image: Pending, name: str, measuring: bytes, terms: int, share: Any, share_of_mean: Any) -> Pending:
    """Blend each value with the mean of what `measuring` leaves, which is a sum of so many `terms`."""
    if image.dtype == FLOAT32:
        measuring += instruction(Op.MULTIPLY, _FLOAT_UNIT) + instruction(Op.ROUND, -(2.0**30), 2.0**30)
    floats = share, share_of_mean, image.height * image.width * terms * (_FLOAT_UNIT if image.dtype == FLOAT32 else 1)
    step = Measured(name, int(Statistic.SUM), measuring, 1, b"", int(Op.BLEND_MEAN), floats, clip(image.dtype))
    return image.mapped(step, image.channels, image.dtype)


def _gray(image: Pending) -> bytes:
    return b"" if image.channels == 1 else _BYTE_GRAY if image.dtype == UINT8 else instruction(Op.GRAY, *_LUMA)


def with_rank(image: Pending, rank: int) -> Pending:
    """A bare array of one channel has no axis for it, where Albumentations' result has none."""
    form = image.form
    return image.but(form=form._replace(rank=rank)) if form.layout == "HWC" and form.wrapper is None else image


class _OnChannels(FusedTransform):
    """For images with one of these numbers of `channels`."""

    channels: tuple[int, ...] = (1, 3)

    def unfused_input(self, samples: Samples) -> str | None:
        odd = [image.channels for image in samples.images if image.channels not in self.channels]
        return f"an image of {odd[0]} channels" if odd else super().unfused_input(samples)


class _OnBytes(FusedTransform):
    def unfused_input(self, samples: Samples) -> str | None:
        return next((f"an image of {image.dtype}" for image in samples.images if image.dtype != UINT8), None)


class BrightnessContrast(FusedTransform):
    def unfused_setting(self) -> str | None:
        return "ensure_safe_range" if self.settings.ensure_safe_range and not self.settings.brightness_by_max else None

    def unfused_input(self, samples: Samples) -> str | None:
        first, *others = samples.images
        if not self.settings.brightness_by_max and (others or first.source.lead or first.channels not in (1, 3)):
            return "the mean of anything but one gray or RGB image"
        return super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        s, name = self.settings, "brightness and contrast"
        factor, share = 1 + uniform(samples.stream, s.contrast_limit), uniform(samples.stream, s.brightness_limit)
        if not s.brightness_by_max:
            channels = samples.images[0].channels
            total = instruction(Op.GRAY, 1, 1, 1) if channels == 3 else b""
            samples.change_images(lambda image: _with_mean(image, name, total, channels, factor, share))
            return
        if s.ensure_safe_range:
            share = either(factor > 0, larger(share, 0.0), share)
            factor = either(factor > 0, smaller(factor, 1 - share), larger(factor, -share))
        offset = share * brightest(samples.images[0].dtype)
        samples.change_images(lambda image: _linear(image, name, factor, offset))


def _brightness(image: Pending, factor: Any) -> Pending:
    return _linear(image, "brightness", factor)


def _contrast(image: Pending, factor: Any) -> Pending:
    return _with_mean(image, "contrast", _gray(image), 1, factor, 1 - factor)


def _saturation(image: Pending, factor: Any) -> Pending:
    if image.dtype == FLOAT32:
        return _mapped(image, "saturation", instruction(Op.SATURATE, *_LUMA, factor, 1 - factor, 0) + clip(FLOAT32))
    # The instruction rounds gray down. With a half added to each channel, that is rounding to the nearest.
    blend = _ADD_HALF + instruction(Op.SATURATE, *_BYTE_LUMA, factor, 1 - factor, 1)
    return _mapped(image, "saturation", blend + instruction(Op.SUBTRACT, factor / 2) + _ROUND)


def _hue(image: Pending, turns: Any) -> Pending:
    if image.dtype == FLOAT32:
        return _mapped(image, "hue", instruction(Op.HUE, turns % 1 * 6))
    turn = instruction(Op.HUE, turns * _HUES // 1 % _HUES * (6 / _HUES))
    # OpenCV rounds down on the way back. The hundredth keeps a whole number from falling to the one below.
    back = instruction(Op.MULTIPLY, 255) + instruction(Op.SUBTRACT, -0.01) + clip(UINT8)
    return _mapped(image, "hue", instruction(Op.MULTIPLY, 1 / 255) + turn + back)


class ColorJitter(_OnChannels):
    def record(self, samples: Samples) -> None:
        s, stream = self.settings, samples.stream
        ranges = {_brightness: s.brightness, _contrast: s.contrast, _saturation: s.saturation, _hue: s.hue}
        changes = [
            (adjust, uniform(stream, bounds))
            for adjust, bounds in ranges.items()
            if set(bounds) != {0 if adjust is _hue else 1}
        ]
        order: Any = stream.shuffled(len(changes)) if changes else []

        def jitter(image: Pending) -> Pending:
            start = image.but(steps=())
            chains = [
                () if image.channels == 1 and adjust in (_saturation, _hue) else adjust(start, factor).steps
                for adjust, factor in changes
            ]
            steps = (Permuted(chains, order),) if is_column(order) else [step for k in order for step in chains[k]]
            return image.but(steps=(*image.steps, *steps))

        samples.change_images(jitter)


class ToGray(_OnChannels):
    channels = (3,)

    def unfused_setting(self) -> str | None:
        if self.settings.method != "weighted_average":
            return "method"
        return "num_output_channels" if self.settings.num_output_channels > 4 else None

    def record(self, samples: Samples) -> None:
        count = self.settings.num_output_channels
        repeat = instruction(Op.REPEAT_CHANNEL, integers=[count]) if count > 1 else b""
        samples.change_images(
            lambda image: with_rank(_mapped(image, "grayscale", _gray(image) + repeat, count), 3 if count > 1 else 2)
        )


class ChannelShuffle(_OnChannels):
    channels = (1, 2, 3, 4)

    def unfused_input(self, samples: Samples) -> str | None:
        is_mixed = len({image.channels for image in samples.images}) > 1
        return "images that differ in channels" if is_mixed else super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        order = samples.stream.shuffled(samples.images[0].channels)
        samples.change_images(lambda image: permute_channels(image, order))


class RGBShift(_OnChannels):
    channels = (3,)

    def record(self, samples: Samples) -> None:
        white = brightest(samples.images[0].dtype)
        shifts = [uniform(samples.stream, bounds) * white for bounds in self.settings.noise_params["ranges"]]
        program = instruction(Op.SUBTRACT, *(-(np.trunc(shift) if white > 1 else shift) for shift in shifts))
        samples.change_images(lambda image: _mapped(image, "shift RGB", program + clip(image.dtype)))


class Gamma(_OnBytes):
    def record(self, samples: Samples) -> None:
        power = instruction(Op.POWER, uniform(samples.stream, self.settings.gamma_limit) / 100, 1)
        program = instruction(Op.DIVIDE, 255) + power + instruction(Op.MULTIPLY, 255) + clip(UINT8)
        samples.change_images(lambda image: _mapped(image, "gamma", program))


class Invert(FusedTransform):
    def record(self, samples: Samples) -> None:
        samples.change_images(
            lambda image: _mapped(image, "invert", instruction(Op.SOLARIZE, -np.inf, brightest(image.dtype)))
        )


class Solarize(_OnBytes):
    def record(self, samples: Samples) -> None:
        lowest = np.ceil(uniform(samples.stream, self.settings.threshold_range) * 255)
        samples.change_images(lambda image: _mapped(image, "solarize", instruction(Op.SOLARIZE, lowest, 255)))


class Posterize(_OnBytes):
    def unfused_setting(self) -> str | None:
        return "num_bits" if isinstance(self.settings.num_bits, list) else None

    def record(self, samples: Samples) -> None:
        step = 2.0 ** (8 - integer(samples.stream, self.settings.num_bits))
        program = instruction(Op.DIVIDE, step) + instruction(Op.FLOOR, 0, 255) + instruction(Op.MULTIPLY, step)
        samples.change_images(lambda image: _mapped(image, "posterize", program))


class Normalize(FusedTransform):
    def unfused_setting(self) -> str | None:
        return "normalization" if self.settings.normalization != "standard" else None

    def record(self, samples: Samples) -> None:
        samples.change_images(self._normalized)

    def _normalized(self, image: Pending) -> Pending:
        s, count = self.settings, image.channels
        mean, std = (np.array(values, np.float32, ndmin=1) * s.max_pixel_value for values in (s.mean, s.std))
        # With fewer values than channels, Albumentations uses the first for all.
        mean, std = (values[: count if len(values) >= count else 1].tolist() for values in (mean, std))
        program = instruction(Op.SUBTRACT, *mean) + instruction(Op.DIVIDE, *std)
        return _mapped(image, "normalize", program, dtype=FLOAT32)


class ToFloat(FusedTransform):
    def record(self, samples: Samples) -> None:
        program = instruction(Op.DIVIDE, self.settings.max_value or 255)
        samples.change_images(
            lambda image: (
                image if image.dtype == FLOAT32 else _mapped(image, "scale to float32", program, dtype=FLOAT32)
            )
        )


class NoOp(FusedTransform):
    def unfused_input(self, samples: Samples) -> str | None:
        return None

    def record(self, samples: Samples) -> None:
        pass


class ToTensor(NoOp):
    def record(self, samples: Samples) -> None:
        samples.change_all(self._as_tensor)

    def _as_tensor(self, leaf: Pending) -> Pending:
        form, torch = leaf.form, framework_named("torch")
        if not form.is_mask:
            return leaf.but(form=Form(torch, "CHW"))
        layout = "CHW" if self.settings.transpose_mask else form.layout
        return leaf.but(form=Form(torch, layout, form.rank, is_mask=True))
