"""The matrices of warps, by rows. They act on (x, y, 1), where the pixel (0, 0) spans 0 to 1."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._record._extents import Pair
from ...._record._rules import always, as_float, holds, is_column, require_single_row, rule

Matrix = tuple[float, float, float, float, float, float, float, float, float]


@rule
def shifted(matrix: Matrix, before: Pair, after: Pair) -> Matrix:
    """The map that adds `before`, applies `matrix` and adds `after`."""
    a, b, c, d, e, f, g, h, i = matrix
    (x, y), (u, v) = before, after
    c, f, i = a * x + b * y + c, d * x + e * y + f, g * x + h * y + i
    return a + u * g, b + u * h, c + u * i, d + v * g, e + v * h, f + v * i, g, h, i


def _pair(values: Any, name: str) -> tuple[float, float]:
    if not isinstance(values, list | tuple):
        raise TypeError(f"{name} must be a list or tuple, (x, y); got {values!r}")
    if len(values) != 2:
        raise ValueError(f"{name} must be (x, y), got {values!r}")
    return as_float(values[0]), as_float(values[1])


def inverse_affine(
    height: int, width: int, angle: Any, translate: Any, scale: float, shear: Any, center: Any = None
) -> Matrix:
    """From the output to the input, of: shear along x then y, turn clockwise, scale, all about `center`; translate."""
    if type(angle) is not float and not isinstance(angle, numbers.Real) and not is_column(angle):
        raise TypeError(f"angle must be a number of degrees, got {angle!r}")
    if not always(scale > 0):
        raise ValueError(f"scale must be positive, got {scale}")
    if isinstance(shear, list | tuple):
        shear_x, shear_y = _pair([*shear, *shear] if len(shear) == 1 else shear, "shear")
    elif isinstance(shear, numbers.Real):
        shear_x, shear_y = float(shear), 0.0
    else:
        raise TypeError(f"shear must be a number of degrees or (x, y), got {shear!r}")
    right, down = _pair(translate, "translate")
    x, y = (width / 2, height / 2) if center is None else _pair(center, "center")
    if not always(abs(as_float(angle) + scale + shear_x + shear_y + right + down + x + y) < math.inf):
        raise ValueError("angle, translate, scale, shear and center must be finite")
    return _inverse_affine(angle, scale, (shear_x, shear_y), (right, down), (x, y))


@rule
def _inverse_affine(angle: float, scale: float, shear: Pair, shift: Pair, centre: Pair) -> Matrix:
    (shear_x, shear_y), (right, down), (x, y) = shear, shift, centre
    cosine, sine = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    x_slope, y_slope = math.tan(math.radians(shear_x)), math.tan(math.radians(shear_y))
    d, e = y_slope * cosine - sine, y_slope * sine + cosine
    return shifted(
        (cosine + x_slope * d, sine + x_slope * e, 0.0, d, e, 0.0, 0.0, 0.0, 1.0), (-x - right, -y - down), (x, y)
    )


def inverse_rotation(height: int, width: int, angle: Any, expand: bool, center: Any) -> tuple[Matrix, int, int]:
    """For a turn counter-clockwise: the map from the output to the input, and the output's height and width."""
    matrix = inverse_affine(height, width, -angle, (0, 0), 1, (0, 0), center)
    if not expand:
        return matrix, height, width
    if center is None and holds(angle % 90 == 0):
        rows, columns = (height, width) if holds(angle % 180 == 0) else (width, height)
    else:
        columns, rows = _whole_pixels(matrix[:3], height, width), _whole_pixels(matrix[3:6], height, width)
    return shifted(matrix, ((width - columns) / 2, (height - rows) / 2), (0, 0)), rows, columns


@rule
def _whole_pixels(row: tuple[float, float, float], height: int, width: int) -> int:
    """How many pixels a * x + b * y + c touches over the image. Less than 1e-4 of one does not count."""
    a, b, c = row
    ends = c, b * height + c, a * width + c, a * width + b * height + c
    return math.ceil(math.trunc(max(ends) * 1e4) / 1e4) - math.floor(math.trunc(min(ends) * 1e4) / 1e4)


def inverse_perspective(startpoints: Any, endpoints: Any, coefficients: Sequence[float] | None) -> Matrix:
    """From the output to the input: the given coefficients, or those that take `endpoints` to `startpoints`."""
    has_points = startpoints is not None and endpoints is not None
    if has_points == (coefficients is not None):
        raise ValueError("give either startpoints and endpoints, or coefficients with None for those two")
    if coefficients is None:
        coefficients = perspective_coefficients(startpoints, endpoints)
        if coefficients is None:
            raise ValueError(f"no perspective takes {startpoints} to {endpoints}; no three points may lie on one line")
    if len(coefficients) != 8 or not always(abs(sum(map(as_float, coefficients))) < math.inf):
        raise ValueError(f"a perspective has 8 finite coefficients, got {coefficients}")
    return (*map(as_float, coefficients), 1.0)  # type: ignore[return-value]


def perspective_coefficients(startpoints: Any, endpoints: Any) -> list[Any] | None:
    """The eight coefficients, or None if the points do not determine them. In a group, each number is a column."""
    starts, ends = np.array(startpoints, float), np.array(endpoints, float)
    if starts.shape != ends.shape or starts.shape[:2] != (4, 2) or (starts.ndim > 2 and not is_column(endpoints[0][0])):
        raise ValueError(f"startpoints and endpoints must each be four (x, y), got {startpoints} and {endpoints}")
    starts, ends, lead = starts.T, ends.T.swapaxes(-1, -2)[..., None, :, :], starts.shape[2:]
    equations = np.zeros((*lead, 2, 4, 8))
    equations[..., :1, :, :2] = equations[..., 1:, :, 3:5] = ends
    equations[..., 0, :, 2] = equations[..., 1, :, 5] = 1
    equations[..., 6:] = -starts[..., None] * ends
    try:
        solved = np.linalg.solve(equations.reshape(*lead, 8, 8), starts.reshape(*lead, 8, 1))[..., 0].astype(np.float32)
    except np.linalg.LinAlgError:
        require_single_row()
        return None
    return list(solved.T.astype(float)) if lead else solved.tolist()
