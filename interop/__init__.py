"""Arrays in and out of NumPy, CuPy, torch, JAX and TensorFlow, without a copy wherever the consumer allows.

The submodules `torch`, `jax` and `tensorflow` import their framework, so they load only when asked for.
"""

import importlib as _importlib

from ._convert import convert

__all__ = ["convert"]


def __getattr__(name: str) -> object:
    if name in ("torch", "jax", "tensorflow"):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
