"""Blur, noise and dropout."""

from typing import Any

import numpy as np

from ..._base._limits import LIMITS
from ..._base._random import drawing_from
from ..._plan._layouts import WIDE
from ..._plan._program import brightest, clip, instruction, quantize
from ..._plan._spatial import Blur
from ..._plan._steps import Erase
from ..._record._pending import Pending
from ..._record._rules import as_int, ever, smaller
from ..._record._streams import stream_from
from ...raw_kernels._table import Op
from ...transforms.v2.functional._arguments import parse_fill
from ...transforms.v2.functional._augment import record_noise
from ._fused import FusedTransform, Samples, either, integer, uniform
from ._object_tables import PerObject

_SIGMAS = 3.5  # how far a Gaussian of no stated size reaches
_MOST_HOLES = 64  # Each is an instruction that every line of pixels runs.


class GaussianBlur(FusedTransform):
    def unfused_setting(self) -> str | None:
        s = self.settings
        if min(s.sigma_limit) <= 0 or 2 * _SIGMAS * max(s.sigma_limit) >= LIMITS["kernel_size"]:
            return "sigma_limit"
        return "blur_limit" if max(s.blur_limit) > LIMITS["kernel_size"] else None

    def record(self, samples: Samples) -> None:
        sigma, size = (
            uniform(samples.stream, self.settings.sigma_limit),
            integer(samples.stream, self.settings.blur_limit),
        )
        radius = either(size == 0, as_int(_SIGMAS * sigma), size // 2)

        def blurred(image: Pending) -> Pending:
            rounding = quantize(image.dtype, Op.ROUND) or clip(image.dtype)
            step = Blur("gaussian blur", (radius, radius), (sigma, sigma), rounding, image.dtype)
            return image.mapped(step, image.channels, image.dtype)

        samples.change_images(blurred)


class BoxBlur(FusedTransform):
    def unfused_setting(self) -> str | None:
        return "blur_limit" if max(self.settings.blur_limit) > 255 else None  # float32 would round the sum.

    def record(self, samples: Samples) -> None:
        radius = integer(samples.stream, [max(size // 2, 1) for size in self.settings.blur_limit])

        def blurred(image: Pending) -> Pending:
            mean = instruction(Op.DIVIDE, (2.0 * radius + 1) ** 2) + quantize(image.dtype, Op.ROUND)
            return image.mapped(
                Blur("box blur", (radius, radius), (0, 0), mean, image.dtype), image.channels, image.dtype
            )

        samples.change_images(blurred)


class GaussNoise(FusedTransform):
    def unfused_setting(self) -> str | None:
        if not self.settings.per_channel:
            return "per_channel"
        return "noise_scale_factor" if self.settings.noise_scale_factor != 1 else None

    def unfused_input(self, samples: Samples) -> str | None:
        is_stack = any(image.source.lead for image in samples.images)
        return "a stack of images" if is_stack else super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        stream, white = samples.stream, brightest(samples.images[0].dtype)
        sigma, mean = (
            white * uniform(stream, bounds) for bounds in (self.settings.std_range, self.settings.mean_range)
        )
        key = stream.bits()

        def noisy(image: Pending) -> Pending:
            with drawing_from(stream_from(key)):  # All of a sample's images get the same noise.
                return record_noise(image, mean, sigma, clip(image.dtype))

        samples.change_images(noisy)


class CoarseDropout(FusedTransform):
    def unfused_setting(self) -> str | None:
        if isinstance(self.settings.fill, str):
            return "fill"
        return "num_holes_range" if self.settings.num_holes_range[1] > _MOST_HOLES else None

    def unfused_input(self, samples: Samples) -> str | None:
        if samples.boxes:
            return "boxes, which shrink to what the holes leave"
        if not samples.has_one_size():
            return "images and masks of different sizes"
        if self.settings.fill_mask is not None and any(mask.dtype in WIDE for mask in samples.masks):
            return "a mask of more than 16 bits"
        return super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        s, stream, (height, width) = self.settings, samples.stream, samples.size
        count, holes = integer(stream, s.num_holes_range), []
        for number in range(s.num_holes_range[1]):  # The holes past a row's count are empty.
            rows, columns = (
                self._side(stream, height, s.hole_height_range),
                self._side(stream, width, s.hole_width_range),
            )
            top, left = stream.integers(height - rows + 1), stream.integers(width - columns + 1)
            if ever(number < count):
                holes.append((top, left, rows * (number < count), columns))

        def with_holes(leaf: Pending) -> Pending:
            if (fill := s.fill_mask if leaf.form.is_mask else s.fill) is None:
                return leaf
            values = parse_fill(fill, leaf.channels, leaf.dtype)
            return leaf.but(steps=(*leaf.steps, *(Erase(*hole, values) for hole in holes)))

        def is_visible(points: np.ndarray, each: PerObject) -> np.ndarray:
            (x, y), is_hidden = points[:, :2].T, np.zeros(len(points), bool)
            for top, left, rows, columns in (map(each, hole) for hole in holes):
                is_hidden |= (left <= x) & (x < left + columns) & (top <= y) & (y < top + rows)
            return ~is_hidden

        samples.change_all(with_holes)
        for table in samples.points:
            if table.rules.remove_invisible:  # type: ignore[union-attr]
                samples.edit(table, is_visible)

    def _side(self, stream: Any, side: Any, bounds: tuple[float, float]) -> Any:
        if self.settings.hole_height_range[1] < 1:  # The heights' range says whether both are shares or pixels.
            if bounds[1] > 1:
                raise ValueError("CoarseDropout has its heights as shares and its widths in pixels; give both alike")
            return as_int(side * uniform(stream, bounds))
        if ever(side < int(bounds[0])):
            raise ValueError(
                f"CoarseDropout's holes of {int(bounds[0])} pixels do not fit a side of {side}; resize first"
            )
        return stream.integers(int(bounds[0]), smaller(int(bounds[1]), side) + 1)
