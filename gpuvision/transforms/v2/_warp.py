"""Affine, perspective and elastic warps. In each, `fill` may also be a dict by type, as for `Pad`."""

from collections.abc import Sequence
from typing import Any

from ..._base._random import Stream, rng
from ..._plan._linked import Fork, Operand, Overlay
from ..._plan._program import instruction
from ..._plan._steps import Pointwise
from ..._record._pending import Pending
from ..._record._rules import rule
from ...interop._dtypes import FLOAT32
from ...raw_kernels._table import Op
from . import functional as F
from ._geometry import FillByType, check_fill
from ._ranges import around_zero, one_or_two, probability, sequence_of
from ._transform import Transform, _RandomApplyTransform
from ._utils import drawn_array, for_type_of, query_size
from .functional._augment import record_noise
from .functional._blur import record_blur
from .functional._matrices import perspective_coefficients
from .functional._resize import Interpolation
from .functional._warp import taps_for


class _Warp(Transform):
    fusable = True

    def _set_sampling(self, interpolation: Interpolation, fill: FillByType) -> None:
        taps_for(interpolation)
        check_fill(fill)
        self.interpolation = interpolation
        self.fill = fill

    def _warp(self, functional: Any, inpt: Any, *args: Any, **kwargs: Any) -> Any:
        fill = for_type_of(inpt, self.fill, "fill", None)
        return self._call_kernel(functional, inpt, *args, interpolation=self.interpolation, fill=fill, **kwargs)


class RandomRotation(_Warp):
    """Rotate the image counter-clockwise by a random angle.

    Args:
        degrees: a (low, high) range of angles, or x for the range from -x to x.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        expand: whether the result grows to hold the whole image. This assumes a turn about the middle.
        center: the (x, y) to turn about, in pixels. By default it is the middle.
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: FillByType = 0,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.degrees = around_zero(degrees, "degrees", 2)
        self._set_sampling(interpolation, fill)
        self.expand = expand
        self.center = None if center is None else sequence_of(center, "center", 2)

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """Return a random angle, to give to `functional.rotate`.

        Args:
            degrees: a (low, high) range of angles.
        """
        return rng().uniform(float(degrees[0]), float(degrees[1]))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"angle": rng().uniform(*self.degrees)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._warp(F.rotate, inpt, **params, expand=self.expand, center=self.center)


@rule
def _draw_shift(stream: Stream, share: float, side: int) -> int:
    return round(stream.uniform(-1, 1) * share * side)


class RandomAffine(_Warp):
    """Rotate, shift, scale and shear the image by random amounts. The result keeps its size.

    Args:
        degrees: a (low, high) range of angles, or x for the range from -x to x.
        translate: the largest shifts along x and y, as fractions of the width and height.
        scale: a (low, high) range of factors.
        shear: a range of angles along x, given as `degrees` is. Four numbers are the ranges along x and y.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        center: the (x, y) to turn about, in pixels. By default it is the middle.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Interpolation = "nearest",
        fill: FillByType = 0,
        center: Sequence[float] | None = None,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.degrees = around_zero(degrees, "degrees", 2)
        for share in () if translate is None else sequence_of(translate, "translate", 2):
            probability(share, "each of translate")
        if scale is not None and min(sequence_of(scale, "scale", 2)) <= 0:
            raise ValueError(f"scale must be positive, got {scale}")
        self.translate = translate
        self.scale = scale
        self.shear = None if shear is None else around_zero(shear, "shear", 2, 4)
        self._set_sampling(interpolation, fill)
        self.center = None if center is None else sequence_of(center, "center", 2)

    @staticmethod
    def get_params(
        degrees: Any, translate: Any, scale_ranges: Any, shears: Any, img_size: Sequence[int]
    ) -> tuple[Any, ...]:
        """Return a random (angle, translate, scale, shear), to give to `functional.affine`.

        Args:
            degrees: a (low, high) range of angles.
            translate: the largest shifts as fractions of the width and height, or None.
            scale_ranges: a (low, high) range of factors, or None.
            shears: two or four ends of the shears' ranges, or None.
            img_size: the image's (width, height).
        """
        uniform = rng().uniform
        angle, shears = uniform(*degrees), shears or ()
        shift = tuple(
            _draw_shift(rng(), share, side) for share, side in zip(translate or (0, 0), img_size, strict=True)
        )
        shear = tuple(uniform(*shears[k : k + 2]) if len(shears) > k else 0.0 for k in (0, 2))
        return angle, shift, 1.0 if scale_ranges is None else uniform(*scale_ranges), shear

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        drawn = RandomAffine.get_params(
            self.degrees, self.translate, self.scale, self.shear, query_size(flat_inputs)[::-1]
        )
        return dict(zip(("angle", "translate", "scale", "shear"), drawn, strict=True))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._warp(F.affine, inpt, **params, center=self.center)


@rule
def _draw_pull(stream: Stream, scale: float, side: int) -> int:
    return stream.integers(int(scale * (side // 2)) + 1)


class RandomPerspective(_Warp, _RandomApplyTransform):
    """Warp the image as if it were seen from another angle, with probability `p`.

    Args:
        distortion_scale: how far each corner may move inward, as a fraction of half the width and height.
        p: the probability that it is applied.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = "bilinear",
        fill: FillByType = 0,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(p, device=device)
        self.distortion_scale = probability(distortion_scale, "distortion_scale")
        self._set_sampling(interpolation, fill)

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """Return random (startpoints, endpoints), to give to `functional.perspective`.

        Args:
            width: the image's width.
            height: the image's height.
            distortion_scale: how far each corner may move inward, as a fraction of half the width and height.
        """
        stream, corners = rng(), [(0, 0), (1, 0), (1, 1), (0, 1)]

        def pulled(is_far: int, side: int) -> int:
            pull = _draw_pull(stream, distortion_scale, side)
            return side - 1 - pull if is_far else pull

        ends = [[pulled(x, width), pulled(y, height)] for x, y in corners]
        zero = 0 * ends[0][0]  # In a batch, a column.
        return [[zero + x * (width - 1), zero + y * (height - 1)] for x, y in corners], ends

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        height, width = query_size(flat_inputs)
        points = RandomPerspective.get_params(width, height, self.distortion_scale)
        # On a tiny image the corners can meet, and then it stays as it is.
        return {"coefficients": perspective_coefficients(*points) or [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._warp(F.perspective, inpt, None, None, **params)


def _draw_displacement(alpha: Sequence[float], sigma: Sequence[float], height: int, width: int) -> Pending:
    """Blurred uniform noise. It is pending, so it is made on the device that needs it."""
    noise = record_noise(Pending.canvas(height, width, 2, FLOAT32), 0, 1, b"", normal=False)

    def smoothed(image: Pending, k: int, *factors: float) -> Pending:
        side = int(8 * sigma[k] + 1) | 1
        image = record_blur(image, (side, side), [s or 1e-9 for s in sigma]) if sigma[k] else image
        return image.mapped(Pointwise("scale", instruction(Op.MULTIPLY, *factors), FLOAT32, 2), 2, FLOAT32)

    if sigma[0] == sigma[1]:
        return smoothed(noise, 0, alpha[0] / width, alpha[1] / height)
    across, down = (
        smoothed(noise.but(steps=()), 0, alpha[0] / width),
        smoothed(noise.but(steps=()), 1, alpha[1] / height),
    )
    second = Overlay("y", Op.PASTE, Operand(None, down.steps), 1, 2)
    return noise.mapped(Fork("displacement", across.steps, (second,), b"", FLOAT32), 2, FLOAT32)


class ElasticTransform(_Warp):
    """Ripple the image by moving its pixels along a smooth random field.

    Args:
        alpha: the strength of the ripples, as one number or (x, y).
        sigma: the smoothness of the ripples, as one number or (x, y).
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, one for each channel, or a dict of those by type, such as
            `{tv_tensors.Mask: 255, "others": 0}`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Interpolation = "bilinear",
        fill: FillByType = 0,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self.alpha = one_or_two(alpha, "alpha")
        self.sigma = one_or_two(sigma, "sigma")
        if min(self.sigma) < 0:
            raise ValueError(f"sigma must not be negative, got {sigma}")
        self._set_sampling(interpolation, fill)

    @staticmethod
    def get_params(alpha: Sequence[float], sigma: Sequence[float], size: Sequence[int]) -> Any:
        """Return a random displacement, to give to `functional.elastic`.

        Args:
            alpha: the strength along (x, y).
            sigma: the smoothness along (x, y).
            size: the image's (height, width).
        """
        return drawn_array(_draw_displacement(alpha, sigma, *size), None, "HWC")[None]

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        drawn = drawn_array(_draw_displacement(self.alpha, self.sigma, *query_size(flat_inputs)), flat_inputs, "HWC")
        return {"displacement": drawn if type(drawn) is Pending else drawn[None]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._warp(F.elastic, inpt, **params)
