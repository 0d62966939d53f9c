"""A GPU for machines that have none. It proves logic and ordering, and says nothing about speed.

`runtime.h` runs the real .cu files on fibers. `machine.py` records who touches which memory on which stream.
The doubles put both behind the calls that gpuvision makes to CuPy, nvImageCodec and CV-CUDA.
"""

import contextlib
import gc
import sys
from unittest import mock

from gpuvision._decode import _nvimgcodec
from gpuvision.interop._gpu import Driver, Gpu

from . import codec_double, cupy_double, cvcuda_double, machine


@contextlib.contextmanager
def emulated_gpu(reverse=False, devices=2):
    """Yields the machine. On leaving, it fails if any access broke the rules."""
    state = machine.current = machine.Machine(reverse, devices)
    real, codec = {name: sys.modules[name] for name in ("cupy", "cvcuda") if name in sys.modules}, _nvimgcodec.library()
    sys.modules.update(cupy=cupy_double, cvcuda=cvcuda_double.module())
    double = codec and codec_double.Library(codec)
    try:
        with (
            mock.patch.multiple(Driver, cupy=None, problem=None, library=lambda: cupy_double),
            mock.patch.object(Gpu, "instances", {}),
            mock.patch.object(_nvimgcodec, "library", lambda: double),
            mock.patch.object(_nvimgcodec, "_can_load_nvjpeg", lambda *_: True),  # The double stands in for it.
            mock.patch.dict(_nvimgcodec.idle_decoders, clear=True),
        ):
            Driver.load()
            yield state
            gc.collect(0)
            state.check()
    finally:
        state.faults = []
        del sys.modules["cupy"], sys.modules["cvcuda"]
        sys.modules.update(real)
