"""Image files to model-ready batches on the GPU, with torchvision v2's API, for PyTorch, JAX and TensorFlow."""

import importlib as _importlib
import typing as _typing

from ._base import _moved
from ._base._engines import get_engine, set_engine
from ._base._errors import DecodeError, DeviceCopyWarning, GuessWarning
from ._base._limits import get_limits, set_limits
from ._base._memory import empty_cache
from ._base._random import manual_seed, rng
from ._base._threads import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from . import data, interop, io, ops, recipes, transforms, tv_tensors

__version__ = "0.1.0"
__all__ = [
    "DecodeError",
    "DeviceCopyWarning",
    "GuessWarning",
    "data",
    "empty_cache",
    "get_engine",
    "get_limits",
    "get_num_threads",
    "interop",
    "io",
    "manual_seed",
    "ops",
    "recipes",
    "rng",
    "set_engine",
    "set_limits",
    "set_num_threads",
    "transforms",
    "tv_tensors",
]

_moved.keep_old_names()

_ONLY_IN_TORCHVISION = ("datasets", "models", "utils")


def __getattr__(name: str) -> object:
    if name in __all__:
        return _importlib.import_module(f".{name}", __name__)
    if name in _ONLY_IN_TORCHVISION:
        raise AttributeError(f"gpuvision has no {name}. Keep `from torchvision import {name}`.")
    raise AttributeError(f"module 'gpuvision' has no attribute {name!r}")
