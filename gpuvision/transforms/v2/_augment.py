"""Spoiling images on purpose: blur, noise, erasing, grids and JPEG."""

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

from ..._base._errors import depth_of_caller
from ..._base._random import Stream, rng
from ..._record._extents import Box, Pair
from ..._record._group import Group
from ..._record._host_targets import is_target
from ..._record._pending import Pending
from ..._record._rules import holds, rule
from ..._run._call import Call
from ...interop._dtypes import FLOAT32
from . import functional as F
from ._ranges import one_or_two, ordered, sequence_of
from ._transform import Transform, _RandomApplyTransform
from ._user_code import compute_for_user_code
from ._utils import drawn_array, query_chw
from .functional._arguments import numbers_in, parse_size
from .functional._augment import checked_quality, checked_sigma, record_noise
from .functional._blur import checked_kernel_size


class GaussianBlur(Transform):
    """Blur the image with a Gaussian of a random width.

    Args:
        kernel_size: the blur's width in pixels, as one odd number or (x, y).
        sigma: the standard deviation in pixels, or a (low, high) range to choose it from.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0), *, device: Any = None
    ) -> None:
        super().__init__(device=device)
        self.kernel_size = checked_kernel_size(parse_size(kernel_size, "kernel_size"))
        self.sigma = one_or_two(sigma, "sigma")
        if not 0 < self.sigma[0] <= self.sigma[1]:
            raise ValueError(f"sigma must be positive, or (low, high) of positive numbers; got {sigma!r}")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """Return a random standard deviation.

        Args:
            sigma_min: the lowest.
            sigma_max: the highest.
        """
        return rng().uniform(sigma_min, sigma_max)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"sigma": [rng().uniform(*self.sigma)] * 2}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.gaussian_blur, inpt, self.kernel_size, params["sigma"])


class GaussianNoise(Transform):
    """Add normally distributed noise. A seed gives the same noise on every device.

    Args:
        mean: the noise's mean, on a scale where white is 1.
        sigma: the noise's standard deviation, on the same scale.
        clip: whether to keep values between black and white. Without it, uint8 wraps around.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.mean = float(mean)
        self.sigma = checked_sigma(sigma)
        self.clip = clip

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.gaussian_noise, inpt, self.mean, self.sigma, self.clip)


@rule
def _draw_rectangle(stream: Stream, height: int, width: int, scale: Pair, ratio: Pair) -> Box:
    """(top, left, height, width). It is the whole image if no smaller one is found."""
    for _ in range(10):
        area = height * width * stream.uniform(scale[0], scale[1])
        tallness = ratio[0] * (ratio[1] / ratio[0]) ** stream.chance()
        rows, columns = round(math.sqrt(area * tallness)), round(math.sqrt(area / tallness))
        if rows < height and columns < width:
            return stream.integers(height - rows + 1), stream.integers(width - columns + 1), rows, columns
    return 0, 0, height, width


def _draw_erasure(flat_inputs: list[Any], scale: Any, ratio: Any, value: Sequence[float] | None) -> dict[str, Any]:
    channels, height, width = query_chw(flat_inputs)
    if value is not None and len(value) not in (1, channels):
        raise ValueError(f"value has {len(value)} numbers but the image has {channels} channels; give 1 or {channels}")
    top, left, rows, columns = _draw_rectangle(rng(), height, width, (scale[0], scale[1]), (ratio[0], ratio[1]))
    filler = None if holds(rows == height) else _filler(flat_inputs, rows, columns, channels, value)
    return {"i": top, "j": left, "h": rows, "w": columns, "v": filler}


def _filler(flat_inputs: list[Any], rows: int, columns: int, channels: int, value: Sequence[float] | None) -> Any:
    if value is None:
        return drawn_array(record_noise(Pending.canvas(rows, columns, channels, FLOAT32), 0, 1, b""), flat_inputs)
    if all(type(leaf) is Pending for leaf in flat_inputs):
        return value
    return drawn_array(Pending.canvas(1, 1, len(value), FLOAT32, tuple(value)), flat_inputs)


class RandomErasing(_RandomApplyTransform):
    """Overwrite a random rectangle of the image, with probability `p`.

    Args:
        p: the probability that it is applied.
        scale: a (low, high) range for the rectangle's share of the area.
        ratio: a (low, high) range for its height divided by its width.
        value: a number, one for each channel, or "random" for standard normal noise.
        inplace: whether to overwrite the input, if it can be written to.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | str | Sequence[float] = 0.0,
        inplace: bool = False,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(p, device=device)
        if not isinstance(value, numbers.Number | str | tuple | list):
            raise TypeError(f"value must be a number, one for each channel, or 'random'; got {value!r}")
        if isinstance(value, str) and value != "random":
            raise ValueError(f"the only string that value can be is 'random', got {value!r}")
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            if sequence_of(bounds, name, 2)[0] > bounds[1]:
                warnings.warn(f"{name}={bounds} should be (low, high)", stacklevel=depth_of_caller())
        if min(scale) < 0 or max(scale) > 1 or min(ratio) <= 0:
            raise ValueError(f"scale must be within 0 to 1 and ratio positive, got {scale} and {ratio}")
        self.scale = scale
        self.ratio = ratio
        self.value = None if isinstance(value, str) else [float(number) for number in numbers_in(value, "value")]
        self.inplace = inplace

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"value": "random" if self.value is None else self.value}

    @staticmethod
    def get_params(img: Any, scale: Any, ratio: Any, value: Sequence[float] | None = None) -> tuple[Any, ...]:
        """Return a random (i, j, h, w, v), to give to `functional.erase`.

        Args:
            img: the image to choose them for.
            scale: a (low, high) range for the rectangle's share of the area.
            ratio: a (low, high) range for its height divided by its width.
            value: a number for each channel, or None for noise.
        """
        *box, filler = _draw_erasure([img], scale, ratio, value).values()
        return *box, img if filler is None else filler

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return _draw_erasure([leaf for leaf in flat_inputs if not is_target(leaf)], self.scale, self.ratio, self.value)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return inpt if params["v"] is None else self._call_kernel(F.erase, inpt, **params, inplace=self.inplace)


class GridMask(_RandomApplyTransform):
    """Black out a square in each tile of a grid, as DALI's `grid_mask` does.

    Each of the first five arguments may be a (low, high) range to choose from.

    Args:
        tile: the side of each tile of the grid, in pixels.
        ratio: the side of the black square, as a share of the tile's.
        angle: how far the grid is turned about the top left corner, in radians.
        shift_x: how far the grid is moved along x, in pixels.
        shift_y: how far the grid is moved along y, in pixels.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        tile: int | Sequence[int] = 100,
        ratio: float | Sequence[float] = 0.5,
        angle: float | Sequence[float] = 0.0,
        shift_x: float | Sequence[float] = 0.0,
        shift_y: float | Sequence[float] = 0.0,
        p: float = 1.0,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(p, device=device)
        self.tile = [round(side) for side in ordered(one_or_two(tile, "tile"), "tile", 1)]
        self.ratio = ordered(one_or_two(ratio, "ratio"), "ratio", 0, 1)
        self.angle = ordered(one_or_two(angle, "angle"), "angle")
        self.shift_x = ordered(one_or_two(shift_x, "shift_x"), "shift_x")
        self.shift_y = ordered(one_or_two(shift_y, "shift_y"), "shift_y")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        stream = rng()
        drawn = {name: stream.uniform(*getattr(self, name)) for name in ("ratio", "angle", "shift_x", "shift_y")}
        return {"tile": stream.integers(self.tile[0], self.tile[1] + 1), **drawn}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.grid_mask, inpt, **params)


class JPEG(Transform):
    """Compress the image as a JPEG and decode it again. The codec runs on the CPU.

    Args:
        quality: from 1 to 100, or a (low, high) range to choose from.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True
    _takes_groups = False

    def __init__(self, quality: int | Sequence[int], *, device: Any = None) -> None:
        super().__init__(device=device)
        if isinstance(quality, bool):
            raise TypeError(f"quality must be an integer or (low, high), got {quality}")
        self.quality = ordered([quality] * 2 if isinstance(quality, numbers.Integral) else quality, "quality")
        for end in self.quality:
            checked_quality(end)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"quality": rng().integers(int(self.quality[0]), int(self.quality[1]) + 1)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.jpeg, inpt, params["quality"])

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        # The codec needs real pixels, and computing them first lets the samples share their launches.
        return super()._record(compute_for_user_code(self, groups, call), call)
