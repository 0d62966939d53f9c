"""NVRTC builds every kernel for each architecture, as CuPy would, without a warning or a spill."""

import importlib.util
import re
from pathlib import Path

import pytest

from gpuvision._backends.cuda import _ops as _cuda_ops
from gpuvision._backends.cuda._run import KERNELS
from gpuvision.raw_kernels import _jpeg, _kernel
from gpuvision.raw_kernels._kernel import OPTIONS, THREADS, Kernel

from ..support import require

CUPY_OPTIONS = ["--device-as-default-execution-space", "-ftz=true"]


def compiled(source, architecture, options=OPTIONS):
    """The log and the PTX."""
    nvrtc = require("cuda.bindings.nvrtc")
    folder = "cu13" if nvrtc.nvrtcVersion()[1] >= 13 else "cuda_runtime"
    includes = [
        f"-I{Path(root, folder, 'include')}" for root in importlib.util.find_spec("nvidia").submodule_search_locations
    ]
    flags = [*options, *CUPY_OPTIONS, *includes, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), ptx.decode()


# The kernels of one file share their source.
ALL = {f"{name}{'+' * variant}": kernel for (name, variant), kernel in KERNELS.items()}
ALL |= {f"{kernel.file}-{real}": kernel for (_, real), kernel in _cuda_ops.KERNELS.items()}
ALL["jpeg"] = _jpeg.KERNELS["jpeg_tables"]


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("name", ALL)
def test_compiles_cleanly(name, architecture):
    log, ptx = compiled(ALL[name].source, architecture)
    assert "warning" not in log.lower(), log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
    # On an H100, four blocks are half of a multiprocessor's threads. Each also takes 1 KiB of its shared memory.
    blocks = 4 if architecture == 90 and "float64" not in name else 1
    assert max(map(int, re.findall(r"Used (\d+) registers", log))) * THREADS * blocks <= 65536
    assert (max(map(int, re.findall(r"(\d+) bytes smem", log)), default=0) + 1024) * blocks <= 228 * 1024
    if name.rstrip("+") in ("gather", "resample", "blur", "warp", "crop_rgb"):
        assert re.search(r"st\.global\S*\.v4\.[fb]32", ptx), "floats are stored one by one"
    if (
        name in ("blur+", "warp+", "crop_rgb", "resize_rgb", "jpeg") or "float32" in name
    ):  # The others need it for weights and for Pillow's indices.
        assert not re.search(r"(add|sub|mul|div|fma)\S*\.f64", ptx), "double precision"


def test_every_source_file_is_a_kernel_in_use():
    assert {path.stem for path in Path(_kernel.__file__).parent.glob("*.cu")} == {
        kernel.file for kernel in ALL.values()
    }


def test_a_struct_that_drifts_from_the_table_does_not_compile():
    drifted = Kernel("move").source.replace("int low, high;", "i64 low, high;")
    with pytest.raises(AssertionError, match="static assertion failed"):
        compiled(drifted, 90)
