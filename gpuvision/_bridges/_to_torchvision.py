"""Making torchvision's equivalent of one of our transforms."""

import importlib
import inspect
from typing import Any

from ..interop._convert import convert
from ..interop._dtypes import as_dtype
from ..transforms.v2.functional._arguments import parse_interpolation
from ._arguments_of import arguments_of
from ._processors._transforms import PaletteToRGB

# Our arguments that do not bear on the result.
_PLACEMENT = ("device", "engine")
_TV_TENSORS = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")


def torchvision_equivalent(step: Any) -> Any:
    try:
        theirs = importlib.import_module("torchvision.transforms.v2")
    except ImportError:
        raise ImportError("to_torchvision needs torchvision; run `pip install torchvision`") from None
    cls = type(step)
    if not hasattr(step, "_stated_arguments"):
        return step
    if not cls.__module__.startswith("gpuvision.") or not hasattr(theirs, cls.__name__):
        raise ValueError(f"torchvision has no equivalent of the step {cls.__name__}; leave it out, or replace it")
    equivalent, arguments = getattr(theirs, cls.__name__), {}
    taken, ours = inspect.signature(equivalent.__init__).parameters, inspect.signature(cls).parameters
    for name, value in arguments_of(step).items():
        if name in taken:
            arguments[name] = _argument(name, value, theirs)
        elif name not in _PLACEMENT and value != ours[name].default:
            raise ValueError(f"torchvision's {cls.__name__} has no equivalent of {name}={value!r}; leave it out")
    if cls.__name__ == "Lambda":
        return equivalent(arguments["lambd"], *arguments["types"])
    return equivalent(**arguments)


def _argument(name: str, value: Any, theirs: Any) -> Any:
    if isinstance(value, dict):
        return {_type(key): _argument(name, each, theirs) for key, each in value.items()}
    match name:
        case _ if value is None:
            return None
        case "transforms":
            steps = [step for step in value if not isinstance(step, PaletteToRGB)]  # Tensors have no palette.
            return list(map(torchvision_equivalent, steps))
        case "types":
            return list(map(_type, value))
        case "interpolation":
            return theirs.InterpolationMode(parse_interpolation(value).value)
        case "policy":
            return theirs.AutoAugmentPolicy(value.value)
        case "dtype":
            return getattr(importlib.import_module("torch"), as_dtype(value).name)
        case "format":
            return getattr(value, "name", value)
        case "transformation_matrix" | "mean_vector":
            return convert(value, "torch")
    return value


def _type(cls: Any) -> Any:
    if not isinstance(cls, type) or not cls.__module__.startswith("gpuvision."):
        return cls
    name = cls.__name__ if cls.__name__ in _TV_TENSORS else "Image"
    return getattr(importlib.import_module("torchvision.tv_tensors"), name)
