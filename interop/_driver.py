"""Reaching a GPU through CuPy, or saying exactly why that cannot be done."""

import contextlib
import ctypes
import os
import warnings
from functools import cache
from typing import Any, ClassVar

_INSTALL = "install gpuvision's cu12 or cu13 extra, to match the driver"
_CACHE_ADVICE = "set CUPY_CACHE_DIR to a folder that can be written"
_NO_GPU_STATUSES = (34, 100)  # CUDA's cudaErrorStubLibrary and cudaErrorNoDevice

# Compute capabilities: the oldest that all our kernels compile for, and the oldest that CUDA 13 knows.
_OLDEST_CARD, _OLDEST_FOR_CUDA_13 = (7, 0), (7, 5)


class SetupError(RuntimeError):
    """No kernel is at fault: the card, the installed CUDA or the cache folder keeps it from being compiled."""


class Driver:
    """CuPy, once it is known to reach a GPU."""

    cupy: ClassVar[Any] = None
    problem: ClassVar[str | None] = None
    forked: ClassVar[bool] = False
    warning_is_due: ClassVar[bool] = False

    @classmethod
    def load(cls) -> Any:
        if cls.cupy is None and cls.problem is None:
            cls.cupy, cls.problem, is_fault = cls._probe()
            cls.warning_is_due = is_fault and cls.library() is not None
        if cls.problem is not None:
            raise RuntimeError(f"no usable GPU: {cls.problem}. To run on the CPU instead, pass device='cpu'.")
        return cls.cupy

    @classmethod
    def usable(cls) -> bool:
        if cls.cupy is None and cls.problem is None and cls.library() is None:
            return False  # Spares machines without a GPU the import of CuPy.
        if cls.cupy is None:
            with contextlib.suppress(RuntimeError):
                cls.load()
        return cls.problem is None

    @classmethod
    def warn_if_broken(cls) -> None:
        """Once, for work that would have gone to a GPU, and goes to the CPU because of a fault."""
        is_due, cls.warning_is_due = cls.warning_is_due, False
        if is_due:
            warnings.warn(
                f"gpuvision is running on the CPU, because {cls.problem}. Pass device='cpu' if that is what you want.",
                stacklevel=2,
            )

    @staticmethod
    def _probe() -> tuple[Any, str | None, bool]:
        """CuPy, or else the problem and whether it is a fault. Having no GPU, or no CuPy at all, is none."""
        try:
            import cupy
        except Exception as error:  # A CuPy that disagrees with cuda-bindings raises TypeError.
            advice = _CACHE_ADVICE if isinstance(error, OSError) and error.filename else _INSTALL
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
            return None, f"CuPy cannot be imported ({error}); {advice}", not is_absent
        try:
            if cupy.cuda.runtime.getDeviceCount() == 0:
                return None, "the NVIDIA driver shows no device; check CUDA_VISIBLE_DEVICES", False
        except Exception as error:
            if getattr(error, "status", None) in _NO_GPU_STATUSES:
                return None, f"the NVIDIA driver shows no device ({error}); check CUDA_VISIBLE_DEVICES", False
            advice = f"update the driver, or {_INSTALL}"
            return None, f"the NVIDIA driver is missing, or is too old for this CuPy ({error}); {advice}", True
        try:
            cupy.cuda.nvrtc.getVersion()
        except Exception as error:
            return None, f"NVRTC cannot be loaded ({error}); {_INSTALL}", True
        return cupy, None, False

    @staticmethod
    @cache
    def library() -> Any:
        """NVIDIA's driver, for what CuPy does not wrap. It is None if there is none."""
        try:
            return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError:
            return None

    @classmethod
    def after_fork(cls) -> None:
        cls.forked = True
        if cls.cupy is not None:
            cls.problem = "CUDA was in use before this process was forked; start workers with the 'spawn' method"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Driver.after_fork)


def compile_error(error: Exception, kernel: str, index: int) -> RuntimeError:
    """What to raise when CuPy could not compile or load `kernel` for that GPU."""
    cuda = Driver.load().cuda
    properties = cuda.runtime.getDeviceProperties(index)
    capability = properties["major"], properties["minor"]
    card = f"cuda:{index} ({properties['name'].decode()}) has compute capability {capability[0]}.{capability[1]}"
    if isinstance(error, OSError):
        return SetupError(f"CuPy cannot use its kernel cache ({error}); {_CACHE_ADVICE}, or pass device='cpu'")
    if capability < _OLDEST_FOR_CUDA_13 and cuda.nvrtc.getVersion()[0] >= 13:
        return SetupError(
            f"{card}, and CUDA 13 compiles only for 7.5 (T4) or later; uninstall cupy-cuda13x and install gpuvision's "
            "cu12 extra, which supports 7.0 (V100), or pass device='cpu'"
        )
    if capability < _OLDEST_CARD:
        return SetupError(
            f"{card}, and the kernel {kernel} needs 7.0 (V100) or later; use a newer card, or move the arrays to the "
            "CPU and pass device='cpu'"
        )
    return RuntimeError(f"the kernel {kernel} cannot be compiled for cuda:{index} ({error}); pass device='cpu'")
