"""Affine, ShiftScaleRotate and Rotate."""

from typing import Any

import numpy as np

from ..._plan._program import quantize
from ..._plan._spatial import Warp
from ..._record._pending import Pending
from ..._record._rules import always, as_int, larger
from ...raw_kernels._table import Op, Rim
from ._crops_and_sizes import Geometric, padded
from ._fused import CONSTANT, CUBIC, LINEAR, NEAREST, Samples, either, fill_for, integer, uniform
from ._object_tables import Matrix, Move, PerObject

_TAPS = {NEAREST: 1, LINEAR: 2, CUBIC: 4}
_OPENCV_CUBIC = -0.75
# Other borders than a constant are padded on before the warp. Past these limits that padding would dwarf the image.
_LEAST_SCALE, _MOST_SHEAR = 0.25, 30


class _Warping(Geometric):
    def draw(self, samples: Samples) -> tuple[Matrix, Any]:
        """The map of coordinates that count from the image's middle, and the larger of its two scales."""
        raise NotImplementedError

    def unfused_input(self, samples: Samples) -> str | None:
        return "keypoints with angles" if samples.has_angles else super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        (matrix, zoom), (height, width) = self.draw(samples), samples.size
        inverse = _inverse(matrix)
        samples.change_all(lambda leaf: self._warped(leaf, inverse))
        of_boxes, of_points = _about(matrix, width / 2, height / 2), _about(matrix, (width - 1) / 2, (height - 1) / 2)
        samples.move(Move(of_boxes, of_points, zoom, self.settings.rotate_method == "ellipse"))

        def is_in_view(boxes: np.ndarray, each: PerObject) -> np.ndarray:
            return (boxes[:, 2:4] > 0).all(1) & (boxes[:, 0] < each(width)) & (boxes[:, 1] < each(height))

        for table in samples.boxes:
            samples.edit(table, is_in_view)

    def _warped(self, leaf: Pending, inverse: Matrix) -> Pending:
        (a, b, x, c, d, y), height, width = inverse, leaf.height, leaf.width
        taps, fill, rim = _TAPS[self.interpolation_for(leaf)], fill_for(leaf, self.settings), Rim.ZERO
        top = left = bottom = right = 0
        if self.settings.border_mode != CONSTANT:
            across, down = (
                (abs(a) * width + abs(b) * height - width) / 2,
                (abs(c) * width + abs(d) * height - height) / 2,
            )
            top, left, bottom, right = (
                larger(as_int(overhang + taps + 1), 0) for overhang in (down - y, across - x, down + y, across + x)
            )
        elif taps > 1 and any(fill):  # No rim of ours blends the edge with the fill as OpenCV does, but a frame does.
            top = left = bottom = right = taps
            rim = Rim.CUT
        source = padded(leaf, top, left, bottom, right, self.settings)
        # The kernel counts from pixel (width // 2, height // 2), of the result and of its source.
        u, v = width // 2 - (width - 1) / 2, height // 2 - (height - 1) / 2
        x = x + a * u + b * v + (width - 1) / 2 + left - source.width // 2
        y = y + c * u + d * v + (height - 1) / 2 + top - source.height // 2
        rounding, matrix = quantize(leaf.dtype, Op.ROUND), (a, b, x, c, d, y, 0, 0, 1)
        step = Warp("affine warp", height, width, matrix, taps, _OPENCV_CUBIC, int(rim), fill, rounding, leaf.dtype)
        return source.moved(step, height, width)


def _about(matrix: Matrix, x: Any, y: Any) -> Matrix:
    """The same map, for coordinates in which its origin is (x, y)."""
    a, b, x_shift, c, d, y_shift = matrix
    return a, b, x + x_shift - a * x - b * y, c, d, y + y_shift - c * x - d * y


def _inverse(matrix: Matrix) -> Matrix:
    a, b, x, c, d, y = matrix
    determinant = a * d - b * c
    if not always(abs(determinant) > 1e-12):
        raise ValueError(
            "this affine map flattens the image; keep its scale from 0, and its two shears from 45 degrees"
        )
    a, b, c, d = d / determinant, -b / determinant, -c / determinant, a / determinant
    return a, b, -a * x - b * y, c, d, -c * x - d * y


def _turn(degrees: Any) -> tuple[Any, Any]:
    return np.cos(np.radians(degrees)), np.sin(np.radians(degrees))


class Rotate(_Warping):
    def unfused_setting(self) -> str | None:
        return "crop_border" if self.settings.crop_border else super().unfused_setting()

    def draw(self, samples: Samples) -> tuple[Matrix, Any]:
        cosine, sine = _turn(uniform(samples.stream, self.settings.limit))
        return (cosine, sine, 0, -sine, cosine, 0), 1


class Affine(_Warping):
    def unfused_setting(self) -> str | None:
        s = self.settings
        is_extreme = min(*s.scale["x"], *s.scale["y"]) < _LEAST_SCALE or np.abs([*s.shear.values()]).max() > _MOST_SHEAR
        if s.border_mode != CONSTANT and is_extreme:
            return "border_mode"
        return "fit_output" if s.fit_output else super().unfused_setting()

    def draw(self, samples: Samples) -> tuple[Matrix, Any]:
        s, stream, (height, width) = self.settings, samples.stream, samples.size
        x = y = 0
        if s.translate_px is not None:
            x, y = (integer(stream, s.translate_px[axis]) for axis in "xy")
        elif s.translate_percent is not None:
            x, y = (as_int(uniform(stream, s.translate_percent[k]) * side) for k, side in (("x", width), ("y", height)))
        x_shear, y_shear = (-np.tan(np.radians(uniform(stream, s.shear[axis]))) for axis in "xy")
        across = self._scale(stream, s.scale["x"])
        down = across if s.keep_ratio else self._scale(stream, s.scale["y"])
        cosine, sine = _turn(uniform(stream, s.rotate))
        a, b, c, d = cosine * across, sine * down, -sine * across, cosine * down
        return (a + x_shear * c, b + x_shear * d, x, c + y_shear * a, d + y_shear * b, y), larger(across, down)

    def _scale(self, stream: Any, bounds: tuple[float, float]) -> Any:
        """A balanced scale shrinks as often as it grows, and always reaches to 1."""
        if not self.settings.balanced_scale:
            return uniform(stream, bounds)
        ends = [end for end, is_used in zip(bounds, (bounds[0] < 1, bounds[1] > 1), strict=True) if is_used] or [1.0]
        return 1 + (either(stream.chance() < 0.5, ends[0], ends[-1]) - 1) * stream.chance()
