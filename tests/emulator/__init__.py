"""A GPU for machines that have none. It proves logic and ordering, and says nothing about speed.

`runtime.h` runs the real .cu files on fibers. `machine.py` records who touches which memory on which stream.
The doubles put both behind the calls that gpuvision makes to CuPy, nvImageCodec and CV-CUDA.
"""

import contextlib
import gc
import sys
from unittest import mock

from gpuvision._backends.cuda import _first_run
from gpuvision._decode import _first_use, _nvimgcodec
from gpuvision.interop._gpu import Driver, Gpu

from . import codec_double, cupy_double, cvcuda_double, machine


@contextlib.contextmanager
def emulated_gpu(reverse=False, devices=2, first_run=False):
    """Yields the machine. On leaving, it fails if any access broke the rules.

    Without `first_run`, the test JPEG that a GPU first decodes is left out, so that a test sees only its own work.
    """
    state = machine.current = machine.Machine(reverse, devices)
    state.nvimgcodec = codec_double.Conditions()
    real, codec = {name: sys.modules[name] for name in ("cupy", "cvcuda") if name in sys.modules}, _nvimgcodec.library()
    sys.modules.update(cupy=cupy_double, cvcuda=cvcuda_double.module())
    double = codec and codec_double.Library(codec)
    try:
        with (
            mock.patch.multiple(Driver, cupy=None, problem=None, warning_is_due=False, library=lambda: cupy_double),
            mock.patch.object(Gpu, "instances", {}),
            mock.patch.object(_nvimgcodec, "library", lambda: double and double.imported()),
            mock.patch.object(_nvimgcodec, "is_installed", lambda: double is not None),
            mock.patch.object(_nvimgcodec, "nvjpeg_version", lambda: state.nvimgcodec.nvjpeg),
            mock.patch.object(_nvimgcodec, "_can_load_nvjpeg", lambda *_: True),  # The double stands in for it.
            mock.patch.dict(_nvimgcodec.idle_decoders, clear=True),
            contextlib.ExitStack() as stack,
        ):
            for module in () if first_run else (_first_use, _first_run):
                stack.enter_context(mock.patch.object(module, "compare_with_pillow", lambda *_: None))
            Driver.load()
            yield state
            gc.collect(0)
            state.check()
    finally:
        state.faults = []
        del sys.modules["cupy"], sys.modules["cvcuda"]
        sys.modules.update(real)
