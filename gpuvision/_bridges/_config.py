"""Transforms as plain JSON. A config can name only what is in this module's tables."""

import enum
import importlib
import inspect
import math
import numbers
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from .. import tv_tensors
from .._decode._encoded import EncodedImage
from ..interop._convert import convert
from ..interop._dtypes import as_dtype
from ..interop._framework import framework_of
from ..transforms.v2._subclasses import is_ours
from ..transforms.v2._transform import BUILT_IN
from ._arguments_of import arguments_of
from ._config_types import described, fits

Registered = TypeVar("Registered", bound=Callable[..., Any])

_FORMAT, _VERSION = "gpuvision.transform", 1
_DEEPEST = 64
_TV_TENSORS = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
_OTHER_TYPES = {"PIL": ("PIL.Image", "Image"), "Tensor": ("torch", "Tensor")}

_users: dict[str, Callable[..., Any]] = {}


def register_transform(transform: Registered, name: str | None = None) -> Registered:
    """Let `to_config` save, and `from_config` load, a class or function of your own. It also works as a decorator.

    Register it both in the program that saves and in the one that loads.

    Args:
        transform: a subclass of `Transform` that keeps each argument as an attribute of the same name; or a function
            that you use as a step, in a `Lambda`, or as a `labels_getter`.
        name: what configs call it. By default this is its own name.
    """
    name = name or getattr(transform, "__name__", "")
    if not callable(transform) or (isinstance(transform, type) and not hasattr(transform, "_stated_arguments")):
        raise TypeError(f"only a subclass of v2.Transform or a function can be registered, got {transform!r}")
    if not name.replace(".", "_").isidentifier():
        raise ValueError(f"{name!r} cannot be used as a name in a config; pass name=")
    if _origin(_users.get(name, transform)) != _origin(transform):
        raise ValueError(f"the name {name} is already registered, for {_origin(_users[name])}; pass another name=")
    _users[name] = transform
    return transform


def _origin(thing: Any) -> str:
    """It stays the same when a notebook's cell defines it again."""
    return f"{thing.__module__}.{getattr(thing, '__qualname__', repr(thing))}"


def config_of(transform: Any) -> dict[str, Any]:
    return {"format": _FORMAT, "version": _VERSION, "transform": _saved(transform, "the transform")}


def _name_in(table: Mapping[str, Any], thing: Any) -> str | None:
    return next((name for name, known in table.items() if known is thing), None)


def _saved(value: Any, where: str) -> Any:
    value = value.value if isinstance(value, enum.Enum) else value
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if hasattr(value, "_stated_arguments") and not isinstance(value, type):
        return _saved_transform(value)
    if isinstance(value, Sequence) or type(value).__name__ == "ModuleList":
        return [_saved(each, where) for each in value]
    if isinstance(value, Mapping):
        return {"dict": [[_saved(key, where), _saved(each, where)] for key, each in value.items()]}
    if isinstance(value, np.generic):
        return _saved(value.item(), where)
    if not isinstance(value, type) and framework_of(value) is not None:
        array = convert(value, "numpy")
        return {"array": _saved(array.tolist(), where), "dtype": array.dtype.name}
    if (name := _name_in(_users, value)) is not None and not isinstance(value, type):
        return {"function": name}
    return _saved_type(value, where)


def _saved_transform(transform: Any) -> dict[str, Any]:
    cls = type(transform)
    key, name = ("type", _name_in(BUILT_IN, cls)) if cls in BUILT_IN.values() else ("custom", _name_in(_users, cls))
    if name is None:
        raise TypeError(f"{cls.__name__} is not gpuvision's own; call v2.register_transform({cls.__name__}) first")
    arguments = {k: v for k, v in arguments_of(transform).items() if v is not None or k not in ("device", "engine")}
    return {key: name, "arguments": {k: _saved(v, f"{k} of {name}") for k, v in arguments.items()}}


def _saved_type(value: Any, where: str) -> Any:
    if isinstance(value, type):
        if value.__name__ in _TV_TENSORS and value.__module__.startswith(("gpuvision.", "torchvision.")):
            return {"class": value.__name__}
        others = {path: name for name, path in _OTHER_TYPES.items()}
        if name := _name_in(_own_types(), value) or others.get((value.__module__, value.__name__)):
            return {"class": name}
    try:
        return as_dtype(value).name
    except TypeError:
        pass
    fix = "register it with v2.register_transform" if callable(value) else "use numbers, strings, lists or arrays"
    if type(value).__module__.startswith(("torchvision.", "timm.")):
        fix = "convert it with v2.from_torchvision"
    raise TypeError(f"cannot save {where}, which is {value!r}; {fix}")


@cache
def _own_types() -> dict[str, type]:
    others = {"EncodedImage": EncodedImage, "ndarray": np.ndarray, "object": object}
    return {name: getattr(tv_tensors, name) for name in _TV_TENSORS} | others


def from_config(config: Mapping[str, Any]) -> Any:
    """Make the transform that `to_config` described.

    It builds only gpuvision's transforms and those given to `register_transform`. It imports and calls nothing else,
    so a config from a stranger cannot run code.

    Args:
        config: what `to_config` returned, or what `json.load` read back.
    """
    if isinstance(config, str | bytes | os.PathLike):
        raise TypeError("from_config takes a dict; read the file with json.load first")
    if not isinstance(config, Mapping) or config.get("format") != _FORMAT:
        raise ValueError("this is not what to_config() makes; for a preprocessor_config.json, use from_transformers")
    if config.get("version") != _VERSION:
        raise ValueError(f"this config is of version {config.get('version')!r}, not {_VERSION}; upgrade gpuvision")
    importlib.import_module("gpuvision.recipes")  # Some recipes have steps of their own.
    transform = _loaded(config.get("transform"), 0)
    if not hasattr(transform, "_stated_arguments"):
        raise ValueError("this config holds no transform")
    return transform


def _loaded(saved: Any, depth: int) -> Any:
    if depth > _DEEPEST:
        raise ValueError(f"this config is nested more than {_DEEPEST} deep")
    match saved:
        case None | bool() | int() | float() | str():
            return saved
        case [*entries]:
            return [_loaded(each, depth + 1) for each in entries]
        case {"type": str(name), "arguments": {**arguments}} if name in BUILT_IN:
            return _built(BUILT_IN[name], arguments, depth)
        case {"custom": str(name), "arguments": {**arguments}} if isinstance(_users.get(name), type):
            return _built(_users[name], arguments, depth)
        case {"function": str(name)} if name in _users and not isinstance(_users[name], type):
            return _users[name]
        case {"custom": str(name), "arguments": {}} | {"function": str(name)}:
            raise ValueError(f"this config uses {name!r}, which is not registered; call v2.register_transform first")
        case {"type": str(name), "arguments": {}}:
            raise ValueError(f"this config uses {name!r}, which is not one of gpuvision's transforms")
        case {"dict": [*pairs]} if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            return dict(_loaded(pairs, depth + 1))
        case {"class": str(name)} if name in _own_types():
            return _own_types()[name]
        case {"class": str(name)} if name in _OTHER_TYPES:
            module, attribute = _OTHER_TYPES[name]
            return getattr(importlib.import_module(module), attribute)
        case {"array": values, "dtype": str(dtype)}:
            return np.array(_loaded(values, depth + 1), as_dtype(dtype))
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
    raise ValueError(f"this config is damaged: {str(saved)[:80]} has no meaning in it")


def _built(cls: Any, saved: dict[Any, Any], depth: int) -> Any:
    parameters = inspect.signature(cls, eval_str=is_ours(cls)).parameters
    arguments = {name: _argument(cls, name, parameters.get(name), value, depth) for name, value in saved.items()}
    try:
        if cls is BUILT_IN["Lambda"]:
            return cls(arguments.pop("lambd"), *arguments.pop("types"), **arguments)
        return cls(**arguments)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        given = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in saved.items())
        raise ValueError(f"this config's {cls.__name__} has a wrong argument: {error}. It was given {given}") from error


def _argument(cls: type, name: Any, parameter: inspect.Parameter | None, saved: Any, depth: int) -> Any:
    try:
        value = _loaded(saved, depth + 1)
    except (TypeError, ValueError, OverflowError) as error:
        place = f"in {name} of {cls.__name__}"
        raise ValueError(str(error) if place in str(error) else f"{error} ({place})") from error
    if parameter is not None and not fits(value, wanted := _wanted_type(cls, parameter, saved)):
        given = f"{name}={reprlib.repr(saved)}"
        raise ValueError(f"this config's {cls.__name__} has {given}, but it must be {described(wanted)}")
    return value


def _wanted_type(cls: type, parameter: inspect.Parameter, saved: Any) -> Any:
    if not is_ours(cls):  # Its annotations may be only roughly true. But "false" for a flag would count as true.
        return bool if isinstance(parameter.default, bool) and saved in ("false", "False") else Any
    return list[parameter.annotation] if parameter.kind is parameter.VAR_POSITIONAL else parameter.annotation  # type: ignore[name-defined]
