"""Blurring and sharpening."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any

from ...._base._limits import LIMITS, past_limit
from ...._plan._linked import Fork, Operand, Overlay
from ...._plan._program import clip, quantize
from ...._plan._spatial import Blur
from ...._record._pending import Pending
from ...._record._rules import always, as_float, ever, holds, larger, rule
from ....interop._dtypes import FLOAT32, FLOATS
from ....raw_kernels._table import Op
from ._colour import checked_factor, on_colours
from ._dispatch import functional

# Taps further out than this many sigmas weigh less than float32's rounding of the sum.
_REACH = 5.4
_ROUND = Op.ROUND
_SUM_OF_NINE = Blur("sum", (1, 1), (0, 0), b"", FLOAT32)


def checked_kernel_size(kernel_size: Any) -> tuple[int, int]:
    sides = (kernel_size, kernel_size) if isinstance(kernel_size, numbers.Number) else tuple(kernel_size)
    if len(sides) != 2 or any(side < 1 or side % 2 != 1 for side in sides):
        raise ValueError(f"kernel_size must be one odd positive number or two, (x, y); got {kernel_size!r}")
    return operator.index(sides[0]), operator.index(sides[1])


@rule
def _radius(size: int, sigma: float) -> int:
    return int(min(size // 2, _REACH * sigma))


def record_blur(image: Pending, sides: Sequence[int], sigmas: Sequence[float]) -> Pending:
    across, down = map(as_float, sigmas)
    if max(sides) > LIMITS["kernel_size"] and ever(2 * _REACH * larger(across, down) > LIMITS["kernel_size"]):
        raise ValueError(f"a kernel of {tuple(sides)} taps is {past_limit('kernel_size')}")
    for sigma in (across, down):
        if not always(sigma > 0):
            raise ValueError(f"sigma must be positive, got {sigma}")
    radii = _radius(sides[0], across), _radius(sides[1], down)
    if not ever(radii[0] | radii[1] != 0):
        return image
    step = Blur("gaussian blur", radii, (across, down), quantize(image.dtype, _ROUND), image.dtype)
    return image.mapped(step, image.channels, image.dtype)


@functional
def gaussian_blur(
    inpt: Any, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None, *, device: Any = None
) -> Any:
    """Blur the image with a Gaussian. The edges are mirrored.

    Args:
        inpt: an image, a stack of images or a video.
        kernel_size: the blur's width in pixels, as one odd number or (x, y).
        sigma: the standard deviation in pixels, as one number or (x, y). By default it grows with `kernel_size`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    sides = checked_kernel_size(kernel_size)
    if sigma is None:
        sigma = [0.15 * side + 0.35 for side in sides]
    elif isinstance(sigma, numbers.Real):
        sigma = [float(sigma)]
    elif not isinstance(sigma, list | tuple):
        raise TypeError(f"sigma must be a number, (x, y) or None, got {sigma!r}")
    if len(sigma) not in (1, 2):
        raise ValueError(f"sigma must be one number or (x, y), got {sigma!r}")
    if inpt.form.pil_mode in ("P", "PA"):
        raise TypeError("a palette image cannot be blurred; put v2.RGB() before it")
    return record_blur(inpt, sides, (sigma[0], sigma[-1]))


@functional
@on_colours()
def adjust_sharpness(inpt: Any, sharpness_factor: float, *, device: Any = None) -> Any:
    """Sharpen or smooth the image. The outermost pixels stay as they are.

    Args:
        inpt: an image, a stack of images or a video.
        sharpness_factor: 0 gives a smoothed image, 1 changes nothing, and more than 1 sharpens.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    factor = checked_factor(sharpness_factor, "sharpness_factor")
    if holds((inpt.height <= 2) | (inpt.width <= 2)):
        return inpt
    sharpen = Overlay("sharpen", Op.SHARPEN, Operand(None), 0, inpt.channels, (1 - factor, inpt.dtype not in FLOATS))
    step = Fork("sharpness", (_SUM_OF_NINE,), (sharpen,), clip(inpt.dtype), inpt.dtype)
    return inpt.mapped(step, inpt.channels, inpt.dtype)
