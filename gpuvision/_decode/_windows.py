"""Between an image as it is stored and as its EXIF orientation displays it.

Each function takes integers for one file, or arrays for many.
"""

from typing import Any

# (top, left, bottom, right), ends excluded.
Window = tuple[Any, Any, Any, Any]

# A bit for each orientation whose stored lines run upwards, and for each whose stored columns run leftwards.
_UPSIDE_DOWN, _MIRRORED = 0b011011000, 0b110001100


def _swapped(first: Any, second: Any, where: Any) -> tuple[Any, Any]:
    change = (second - first) * where
    return first + change, second - change


def runs_backwards(orientation: Any) -> tuple[Any, Any]:
    """Whether the displayed y, and x, run against the stored axis."""
    return _swapped(_UPSIDE_DOWN >> orientation & 1, _MIRRORED >> orientation & 1, orientation >= 5)


def stored_window(window: Any, orientation: Any, height: Any, width: Any) -> Window:
    """The displayed `window` in a stored image of this size."""
    top, left = _swapped(window[0], window[1], orientation >= 5)
    bottom, right = _swapped(window[2], window[3], orientation >= 5)
    y_shift = (height - top - bottom) * (_UPSIDE_DOWN >> orientation & 1)
    x_shift = (width - left - right) * (_MIRRORED >> orientation & 1)
    return top + y_shift, left + x_shift, bottom + y_shift, right + x_shift


def seen_upright(
    origin: Any, y_stride: Any, x_stride: Any, orientation: Any, height: Any, width: Any
) -> tuple[Any, Any, Any]:
    """The origin and strides that show the stored image, of this size, as it is displayed."""
    upside_down, mirrored = _UPSIDE_DOWN >> orientation & 1, _MIRRORED >> orientation & 1
    origin = origin + (height - 1) * y_stride * upside_down + (width - 1) * x_stride * mirrored
    return origin, *_swapped(y_stride * (1 - 2 * upside_down), x_stride * (1 - 2 * mirrored), orientation >= 5)
