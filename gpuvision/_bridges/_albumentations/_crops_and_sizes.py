"""Flips, turns, crops, pads and resizes."""

from typing import Any

import numpy as np

from ..._plan._program import quantize
from ..._plan._spatial import Warp
from ..._plan._steps import Flip, Pad, Pointwise, Resize
from ..._record._extents import check_sides, draw_crop
from ..._record._pending import Pending
from ..._record._regroup import for_each_value
from ..._record._rules import always, as_int, ever, larger, pick, smaller
from ...interop._dtypes import FLOAT32, UINT8
from ...raw_kernels._table import Border, Filter, Op, Rim
from ...transforms.v2.functional._geometry import record_crop
from ._fused import (
    CONSTANT,
    CUBIC,
    LINEAR,
    NEAREST,
    REFLECT,
    REFLECT_101,
    REPLICATE,
    FusedTransform,
    Samples,
    fill_for,
    integer,
    uniform,
)
from ._object_tables import Move

BORDERS = {CONSTANT: Border.CONSTANT, REPLICATE: Border.EDGE, REFLECT: Border.SYMMETRIC, REFLECT_101: Border.REFLECT}
_FILTERS = {NEAREST: Filter.NEAREST, LINEAR: Filter.LINEAR, CUBIC: Filter.SHARP_CUBIC}


class Geometric(FusedTransform):
    def unfused_setting(self) -> str | None:
        settings = vars(self.settings)
        for name, known in (("interpolation", _FILTERS), ("mask_interpolation", _FILTERS), ("border_mode", BORDERS)):
            if name in settings and settings[name] not in known:
                return name
        return "area_for_downscale" if settings.get("area_for_downscale") else None

    def unfused_input(self, samples: Samples) -> str | None:
        settings = vars(self.settings)
        if not samples.has_one_size():
            return "images and masks of different sizes"
        if settings.get("border_mode") in (REFLECT, REFLECT_101) and (samples.boxes or samples.points):
            return "boxes or keypoints that a mirrored border copies"
        for leaf in samples.leaves:
            if self.interpolation_for(leaf) != NEAREST and leaf.dtype not in (UINT8, FLOAT32):
                return f"blending {leaf.dtype}"
            if leaf.channels > 4 and "fill" in settings and any(fill_for(leaf, self.settings)):
                return "a fill for more than 4 channels"
        return None

    def interpolation_for(self, leaf: Pending) -> int:
        return getattr(self.settings, "mask_interpolation" if leaf.form.is_mask else "interpolation", NEAREST)


def _shift(x: Any, y: Any) -> Move:
    return Move((1, 0, x, 0, 1, y), (1, 0, x, 0, 1, y))


def _crop(samples: Samples, top: Any, left: Any, height: Any, width: Any) -> None:
    samples.change_all(lambda leaf: record_crop(leaf, top, left, height, width))
    samples.move(_shift(-left, -top))


def padded(leaf: Pending, top: Any, left: Any, bottom: Any, right: Any, settings: Any) -> Pending:
    if not ever(top | left | bottom | right != 0):
        return leaf
    height, width = top + leaf.height + bottom, left + leaf.width + right
    check_sides(height, width)
    border, fill = int(BORDERS[settings.border_mode]), fill_for(leaf, settings)
    return leaf.moved(Pad(top, left, bottom, right, border, fill, leaf.channels, leaf.dtype), height, width)


def _pad(samples: Samples, top: Any, left: Any, bottom: Any, right: Any, settings: Any) -> None:
    samples.change_all(lambda leaf: padded(leaf, top, left, bottom, right, settings))
    samples.move(_shift(left, top))


def _pad_by(samples: Samples, rows: Any, columns: Any, position: str, settings: Any) -> None:
    """`position` says where the image lies in the result."""
    if position == "random":
        top, left = samples.stream.integers(rows + 1), samples.stream.integers(columns + 1)
    elif position == "center":
        top, left = rows // 2, columns // 2
    else:
        top, left = rows * position.startswith("bottom"), columns * position.endswith("right")
    _pad(samples, top, left, rows - top, columns - left, settings)


def _transposed(leaf: Pending) -> Pending:
    fill, matrix = (0,) * leaf.channels, (0, 1, 0, 1, 0, 0, 0, 0, 1)
    step = Warp("transpose", leaf.width, leaf.height, matrix, 1, 0.0, int(Rim.ZERO), fill, b"", leaf.dtype)
    return leaf.moved(step, leaf.width, leaf.height)


# A symmetry of the square is a sum of these, which are done in this order.
_TRANSPOSE, _HORIZONTAL, _VERTICAL = 1, 2, 4


def _reflected(symmetry: int, leaf: Pending) -> Pending:
    leaf = _transposed(leaf) if symmetry & _TRANSPOSE else leaf
    for flip in (_HORIZONTAL, _VERTICAL):
        leaf = leaf.moved(Flip(flip == _VERTICAL), leaf.height, leaf.width) if symmetry & flip else leaf
    return leaf


class Symmetry(Geometric):
    """One of some symmetries, each as likely as the others."""

    def __init__(self, symmetries: tuple[int, ...], settings: Any) -> None:
        super().__init__(settings)
        self.symmetries = symmetries

    def unfused_input(self, samples: Samples) -> str | None:
        return "keypoints with angles" if samples.has_angles else super().unfused_input(samples)

    def record(self, samples: Samples) -> None:
        count = len(self.symmetries)
        symmetry = pick(self.symmetries, samples.stream.integers(count) if count > 1 else 0)
        samples.change_all(lambda leaf: for_each_value(symmetry, _reflected, leaf))
        (height, width), swaps, across, down = samples.size, symmetry & 1, symmetry >> 1 & 1, symmetry >> 2
        x_sign, y_sign = 1 - 2 * across, 1 - 2 * down
        x, y = (x_sign * (1 - swaps), x_sign * swaps), (y_sign * swaps, y_sign * (1 - swaps))
        samples.move(Move((*x, across * width, *y, down * height), (*x, across * (width - 1), *y, down * (height - 1))))


SYMMETRIES = {
    "HorizontalFlip": (_HORIZONTAL,),
    "VerticalFlip": (_VERTICAL,),
    "Transpose": (_TRANSPOSE,),
    "RandomRotate90": (0, _TRANSPOSE + _VERTICAL, _HORIZONTAL + _VERTICAL, _TRANSPOSE + _HORIZONTAL),
    "D4": tuple(range(8)),
    "SquareSymmetry": tuple(range(8)),
}


class FixedPad(Geometric):
    def _amounts(self) -> list[int]:
        return np.resize(self.settings.padding, 4).tolist()

    def unfused_setting(self) -> str | None:
        return "padding" if min(self._amounts()) < 0 else super().unfused_setting()

    def record(self, samples: Samples) -> None:
        left, top, right, bottom = self._amounts()
        _pad(samples, top, left, bottom, right, self.settings)


class PadIfNeeded(Geometric):
    def record(self, samples: Samples) -> None:
        s = self.settings
        wanted = zip(
            samples.size, (s.min_height, s.min_width), (s.pad_height_divisor, s.pad_width_divisor), strict=True
        )
        rows, columns = (
            -side % divisor if least is None else larger(least - side, 0) for side, least, divisor in wanted
        )
        _pad_by(samples, rows, columns, s.position, s)


class CenterCrop(Geometric):
    def start(self, samples: Samples, margin: Any) -> Any:
        return margin // 2

    def record(self, samples: Samples) -> None:
        s, (height, width) = self.settings, samples.size
        rows, columns = larger(s.height - height, 0), larger(s.width - width, 0)
        if s.pad_if_needed:
            _pad_by(samples, rows, columns, s.pad_position, s)
        elif ever(rows + columns > 0):
            raise ValueError(
                f"{type(s).__name__} cannot take {s.height}x{s.width} from {height}x{width} pixels; resize first, or "
                "give it pad_if_needed=True"
            )
        top, left = self.start(samples, height + rows - s.height), self.start(samples, width + columns - s.width)
        _crop(samples, top, left, s.height, s.width)


class RandomCrop(CenterCrop):
    def start(self, samples: Samples, margin: Any) -> Any:
        return samples.stream.integers(margin + 1)


class FixedCrop(Geometric):
    def unfused_setting(self) -> str | None:
        return "pad_if_needed" if self.settings.pad_if_needed else None

    def record(self, samples: Samples) -> None:
        s, (height, width) = self.settings, samples.size
        if ever((s.y_max > height) | (s.x_max > width)):
            raise ValueError(
                f"Crop ends at x={s.x_max}, y={s.y_max}, outside an image of {height}x{width} pixels; resize first, or "
                "give it pad_if_needed=True"
            )
        _crop(samples, s.y_min, s.x_min, s.y_max - s.y_min, s.x_max - s.x_min)


def _resized(leaf: Pending, height: Any, width: Any, interpolation: int) -> Pending:
    if always((height == leaf.height) & (width == leaf.width)):
        return leaf
    if interpolation != CUBIC or leaf.dtype != UINT8:
        return leaf.moved(Resize(height, width, int(_FILTERS[interpolation]), leaf.dtype), height, width)
    # Our uint8 kernel clamps a cubic's overshoot between its two passes, and OpenCV only at the end.
    floats = leaf.mapped(Pointwise("cast to float32", b"", FLOAT32, leaf.channels), leaf.channels, FLOAT32)
    rounding = Pointwise("round to uint8", quantize(UINT8, Op.ROUND), UINT8, leaf.channels)
    return _resized(floats, height, width, CUBIC).mapped(rounding, leaf.channels, UINT8)


class _Resizing(Geometric):
    def resize(self, samples: Samples, height: Any, width: Any, scale: Any = None) -> None:
        """Keypoints follow `scale` if there is one, although the new size is rounded."""
        check_sides(height, width)
        down, across = height / samples.size[0], width / samples.size[1]
        samples.change_all(lambda leaf: _resized(leaf, height, width, self.interpolation_for(leaf)))
        x, y = (across, down) if scale is None else (scale, scale)
        samples.move(Move((across, 0, 0, 0, down, 0), (x, 0, 0, 0, y, 0), larger(x, y)))


class FixedResize(_Resizing):
    def record(self, samples: Samples) -> None:
        self.resize(samples, self.settings.height, self.settings.width)


class RandomScale(_Resizing):
    def record(self, samples: Samples) -> None:
        scale, (height, width) = 1 + uniform(samples.stream, self.settings.scale_limit), samples.size
        self.resize(samples, as_int(height * scale), as_int(width * scale), scale)


class MaxSize(_Resizing):
    """`choose` takes one of the two scales that would each bring a side to its limit."""

    def __init__(self, choose: Any, settings: Any) -> None:
        super().__init__(settings)
        self.choose = choose

    def record(self, samples: Samples) -> None:
        limit = self.settings.max_size
        if isinstance(limit, list | tuple):
            limit = pick(limit, samples.stream.integers(len(limit)))
        limits = self.settings.max_size_hw if limit is None else (limit, limit)
        scales = [limit / side for limit, side in zip(limits, samples.size, strict=True) if limit is not None]
        scale = self.choose(scales[0], scales[-1])
        height, width = (larger(as_int(np.rint(side * scale)), 1) for side in samples.size)
        self.resize(samples, height, width, scale)


class RandomResizedCrop(_Resizing):
    def record(self, samples: Samples) -> None:
        scale, ratio = (tuple(map(float, bounds)) for bounds in (self.settings.scale, self.settings.ratio))
        _crop(samples, *draw_crop(samples.stream, *samples.size, scale, ratio, 10))
        self.resize(samples, *self.settings.size)


class RandomSizedCrop(_Resizing):
    def record(self, samples: Samples) -> None:
        (height, width), stream = samples.size, samples.stream
        rows = integer(stream, self.settings.min_max_height)
        rows, columns = smaller(rows, height), smaller(as_int(rows * self.settings.w2h_ratio), width)
        _crop(samples, stream.integers(height - rows + 1), stream.integers(width - columns + 1), rows, columns)
        self.resize(samples, *self.settings.size)
