"""Which engine runs a step on a GPU: our fused kernels, or CV-CUDA's operators."""

import importlib
from typing import Any

_ENGINES = ("auto", "fused", "cvcuda")
_INSTALL = "install gpuvision's cu12 or cu13 extra (Linux only), or use engine='auto'"
_default = "auto"


def checked_engine(engine: str) -> str:
    if engine not in _ENGINES:
        raise ValueError(f"unknown engine {engine!r}; use one of {', '.join(map(repr, _ENGINES))}")
    return engine


def set_engine(engine: str) -> None:
    """Choose which kernels run on the GPU, for functionals and for pipelines that name no engine.

    Args:
        engine: "fused" for gpuvision's own kernels, "cvcuda" for CV-CUDA's, or "auto". Work on the CPU is not affected.
    """
    global _default
    if checked_engine(engine) == "cvcuda":
        cvcuda()
    _default = engine


def get_engine() -> str:
    """Return the engine that `set_engine` chose."""
    return _default


def uses_cvcuda(engine: str | None) -> bool:
    """Whether `engine`, or else the default, does. "auto" does not: on an H100 every step was slower there."""
    if (engine or _default) != "cvcuda":
        return False
    cvcuda()
    return True


def cvcuda_problem() -> str | None:
    try:
        cvcuda()
    except RuntimeError as error:
        return str(error)
    return None


def cvcuda() -> Any:
    """The module, once it is known to be usable."""
    from ..interop._gpu import Driver  # `import gpuvision` does not wait for NumPy.

    try:
        module = importlib.import_module("cvcuda")
    except ImportError as error:
        if "libcuda" in str(error):
            raise RuntimeError(
                f"engine='cvcuda' needs the NVIDIA driver ({error}); install that, or use engine='auto'"
            ) from error
        raise RuntimeError(f"engine='cvcuda' needs CV-CUDA, which cannot be imported ({error}); {_INSTALL}") from error
    if not hasattr(module, "tvresize_into"):
        raise RuntimeError(f"engine='cvcuda' needs CV-CUDA 0.19 or later; {_INSTALL}")
    Driver.load()
    return module
