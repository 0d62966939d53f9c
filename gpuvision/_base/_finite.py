"""The one check that refuses NaN and infinity in numeric arguments."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_PIXEL_VALUES = {"fill", "fill_values", "value", "v"}  # A float image may hold anything.
_BOUNDS = {"score_threshold", "iou_threshold", "threshold"}  # Infinity is no bound.
_DATA = {"inpt", "image", "input", "displacement", "bboxes", "bounding_boxes", "boxes", "labels", "transforms", "self"}
_PLAIN = {int, bool, str, type(None)}
_LARGEST_ARRAY = 64  # A larger one is data.


def _odd_number(value: Any) -> float | None:
    """NaN if there is one in it, else an infinity if there is one."""
    if type(value) in _PLAIN:
        return None
    if isinstance(value, numbers.Real):
        return None if isinstance(value, int) or math.isfinite(value) else float(value)
    if isinstance(value, list | tuple):
        found = [odd for odd in map(_odd_number, value) if odd is not None]
        return max(found, key=math.isnan) if found else None
    # Other frameworks' arrays may be tracers. Where their numbers are read, those are checked again.
    if not isinstance(value, np.ndarray) or value.size > _LARGEST_ARRAY or value.dtype.kind in "biu":
        return None
    return _odd_number((value[~np.isfinite(value)] if value.dtype.kind == "f" else value).tolist())


def check_finite(name: str, value: Any) -> None:
    if name in _PIXEL_VALUES or name in _DATA or (odd := _odd_number(value)) is None:
        return
    if name not in _BOUNDS or math.isnan(odd):
        raise ValueError(f"{name} must be {'a number and not NaN' if name in _BOUNDS else 'finite'}, got {value!r}")


def check_arguments(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """It is on the way of every call, so the usual arguments are passed quickly."""
    for name, value in (*zip(names, args), *kwargs.items()) if kwargs else zip(names, args):  # noqa: B905
        kind = type(value)
        if kind in _PLAIN or (kind is float and value - value == 0):
            continue
        if kind is np.ndarray:  # Most likely it was drawn, with a number for each sample.
            is_floats = value.dtype.kind == "f" and value.ndim == 1
            if value.dtype.kind == "i" or (is_floats and b"\0" not in np.isfinite(value).tobytes()):
                continue
        elif kind is list or kind is tuple:
            for each in value:
                is_whole = type(each) is int or (type(each) is np.ndarray and each.dtype.kind == "i")
                if not is_whole and (type(each) is not float or each - each):
                    break
            else:
                continue
        check_finite(name, value)


def finite_arguments(function: Function) -> Function:
    names = tuple(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_arguments(names, args, kwargs)
        return function(*args, **kwargs)

    return checked  # type: ignore[return-value]
