"""Whether a config's value is of the type that its argument is annotated with.

It is as lenient as the constructors are: what `to_config` has ever saved of a working transform must load.
"""

import collections.abc
import enum
import math
import types
import typing
from typing import Any

import numpy as np

_LARGEST_FLOAT = float(np.finfo(np.float32).max)  # The kernels take float32.
_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number that float32 can hold",
    str: "a string",
    type: "a class",
    type(None): "null",
}


def fits(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(value, np.ndarray) and annotation is not Any:
        value = value.tolist()
    if origin in (types.UnionType, typing.Union):
        return any(fits(value, each) for each in arguments if each is not bool or value is not None)
    if origin in (list, tuple, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin is collections.abc.Callable:
        return callable(value)
    if annotation is bool:
        return value is None or (isinstance(value, int) and value in (0, 1))
    if annotation is type:
        return isinstance(value, type)
    if annotation is int:
        return isinstance(value, int | float) and abs(value) < 2**63
    if annotation is float:
        return isinstance(value, int | float) and not _LARGEST_FLOAT < abs(value) < math.inf
    if _is_text(annotation):
        return isinstance(value, str)
    return value is None if annotation is type(None) else True


def described(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return ", or ".join(dict.fromkeys(map(described, arguments)))
    if origin in (list, tuple, collections.abc.Sequence):
        return f"a list in which each is {described(arguments[0])}"
    if origin in (dict, collections.abc.Callable):
        return "a dict of those" if origin is dict else "a transform or a registered function"
    return _NAMES.get(str if _is_text(annotation) else annotation, "anything")


def _is_text(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, str | enum.Enum)
