"""The emulator and the recording device catch what they are there to catch, and our launches are checked."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

from gpuvision import cli, io
from gpuvision._backends.cuda import _ops as _cuda_ops
from gpuvision._backends.cuda._run import KERNELS
from gpuvision._decode import _nvimgcodec, _nvjpeg
from gpuvision.interop import convert
from gpuvision.interop._gpu import Gpu, Queue
from gpuvision.raw_kernels import _jpeg
from gpuvision.raw_kernels._kernel import Kernel
from gpuvision.transforms.v2 import functional as F

from ..emulator import cupy_double, emulated_gpu
from ..emulator.build import sanitizer_environment
from ..emulator.machine import Fault
from ..support import assert_close, jpeg, noise, pillow_pixels, require, run_python

TOY = 'extern "C" __global__ void toy(int* data, int count) {{ const int i = threadIdx.x; {} }}'


def run_toy(body, count=256):
    queue, data = Gpu.get(0).current_queue(), cupy_double.asarray(np.arange(count, dtype=np.int32))
    Kernel("toy", TOY.format(body)).launch(queue, 1, data, np.int32(count))
    return data.get()


def plant(monkeypatch, name, correct, faulty):
    assert correct in KERNELS[name, False].source
    kernel = Kernel(name)
    kernel.source = KERNELS[name, False].source.replace(correct, faulty)
    monkeypatch.setitem(KERNELS, (name, False), kernel)


@pytest.mark.parametrize("barrier", range(6))
def test_each_barrier_in_resample_is_missed_when_removed(monkeypatch, barrier):
    images = [noise(300, 700, 4), noise(200, 200, 4), *[noise(4, 4, 4)] * 30]
    sizes = [(32, 20), (130, 130), *[(2, 2)] * 30]

    class Each(require("gpuvision.transforms.v2").Transform):
        fusable = True

        def forward(self, sample):
            return F.resize(sample[0], sizes[sample[1]])

    def run(device):
        batch = Each().batch(list(zip(images, range(32), strict=True)), collate="list", device=device)
        return [convert(image, "numpy").tobytes() for image in batch]

    pieces = KERNELS["resample", False].source.split("__syncthreads();")
    assert len(pieces) == 7
    kernel = Kernel("resample")
    kernel.source = (
        "__syncthreads();".join(pieces[: barrier + 1]) + ";" + "__syncthreads();".join(pieces[barrier + 1 :])
    )
    monkeypatch.setitem(KERNELS, ("resample", False), kernel)
    with pytest.raises(AssertionError):
        for reverse in (False, True):
            with emulated_gpu(reverse):
                agrees = run("gpu") == run("cpu")  # pytest would take minutes to show the difference
                assert agrees


def test_a_planted_overrun_is_caught(machine, monkeypatch):
    plant(monkeypatch, "gather", "if (p < pixels) write", "if (p <= pixels) write")
    with pytest.raises(Fault, match="wrote outside"):
        F.hflip(noise(5, 7, 2), device="gpu")


def test_a_planted_stray_read_is_caught(machine, monkeypatch):
    plant(monkeypatch, "gather", "at < axis.high) return at;", "at < axis.high) return at + 1;")
    with pytest.raises(Fault, match="read outside"):
        F.hflip(convert(noise(5, 7, 2), "cupy"))


def test_a_barrier_that_some_threads_skip_is_caught(machine):
    with pytest.raises(Fault, match="same barrier"):
        run_toy("if (i < 100) __syncthreads();")


def test_shuffles_ballots_and_atomics(machine):
    assert_close(run_toy("data[i] = __shfl_xor_sync(~0u, data[i], 1);"), np.arange(256, dtype=np.int32) ^ 1)
    assert (run_toy("data[i] = __ballot_sync(~0u, i % 32 < 3);") == 0b111).all()
    assert run_toy("if (i) atomicAdd(data, i);")[0] == sum(range(256))


def test_kernels_under_the_sanitizers():
    selection = "(random_chains and (0 or 1 or 2)) or extreme_scales and bicubic or share_a_batch"
    selection += " or not_sound or not_finite or several_chunks or test_multiscale or random_calls or every_alignment"
    selection += " or any_layout_size_and_type and (0 or 1 or 2) or any_scale"
    code = f"""
        import sys, pytest
        files = [f"tests/{{name}}.py" for name in (
            "run/test_fusion", "transforms/test_geometry", "transforms/test_resize", "ops/test_nms", "ops/test_roi",
            "backends/test_tuned_kernels",
        )]
        sys.exit(pytest.main(["-qsx", *files, "--backend=emulated", "-k", {selection!r}]))
    """
    assert " passed" in run_python(code, **sanitizer_environment()).stdout


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("if (data[i + 1] == 12345) data[i] = 0;", "heap-buffer-overflow"),
        ("__shared__ int s[255]; s[i] = i; __syncthreads(); data[i] = s[i / 2];", "out of bounds"),
        ("struct alignas(16) V { int a[4]; }; if (!i) *(V*)(data + 1) = V{};", "misaligned"),
    ],
)
def test_the_sanitizers_catch_planted_faults(body, report):
    code = f"""
        from tests.backends.test_emulator import emulated_gpu, run_toy
        with emulated_gpu(): run_toy({body!r})
    """
    assert report in run_python(code, check=False, **sanitizer_environment()).stderr


def test_launch_arguments_are_checked(machine):
    kernel, queue, count = Kernel("toy", TOY.format("")), Gpu.get(0).current_queue(), np.int32(4)
    data = cupy_double.empty((8,), np.int32)
    with cupy_double.Device(1):
        elsewhere = cupy_double.empty((8,), np.int32)
    for arguments, words in [
        ((data,), "takes 2 arguments"),
        ((data, 4), "int32 scalar"),
        ((data, np.int64(4)), "int32 scalar"),
        ((data[::2], count), "contiguous"),
        ((data.view(np.float32), count), "of int32"),
        ((np.zeros(8, np.int32), count), "array on cuda:0"),
        ((elsewhere, count), "array on cuda:0"),
    ]:
        with pytest.raises(TypeError, match=words):
            kernel.launch(queue, 1, *arguments)
    assert machine.launches == []


def parameter_names(function):
    try:
        names = [
            p.name
            for p in inspect.signature(function).parameters.values()
            if p.kind < p.VAR_POSITIONAL or p.kind == p.KEYWORD_ONLY
        ]
    except ValueError:
        names = []
    if not names:  # Cython keeps the signature in the docstring.
        declared = re.sub(r"=\([^)]*\)", "", re.search(r"\((.*)\)", function.__doc__ or "()")[1].split(") ->")[0])
        names = [
            part.split("=")[0].split()[-1] for part in declared.split(",") if part.strip(" *") and "**" not in part
        ]
    return [name for name in names if name not in ("self", "_obj", "_no_init")]


def test_the_double_has_cupys_signatures():
    """Our calls bind to the double in every other test, so they bind to CuPy."""
    cupy = require("cupy")
    names = """empty asarray from_dlpack RawModule RawModule.get_function RawKernel.__call__ ndarray.get
        ndarray.view ndarray.copy ndarray.astype ndarray.min ndarray.max ndarray.__dlpack__ cuda.Device cuda.Event
        cuda.Stream cuda.Stream.from_external cuda.Stream.record cuda.Stream.wait_event cuda.UnownedMemory
        cuda.MemoryPointer cuda.MemoryPointer.memset_async
        cuda.MemoryPool.malloc cuda.MemoryPool.free_all_blocks cuda.PinnedMemoryPool.malloc cuda.using_allocator
        cuda.driver.ctxSetCurrent cuda.runtime.setDevice cuda.runtime.free
        cuda.get_elapsed_time cuda.get_current_stream cuda.runtime.getDeviceProperties
        cuda.runtime.pointerGetAttributes"""
    for name in names.split():
        ours, theirs = (parameter_names(eval(f"module.{name}", {"module": module})) for module in (cupy_double, cupy))
        assert ours and ours == theirs[: len(ours)], name
    assert all(hasattr(cupy, name) for name in (*cupy_double.LIKE_NUMPYS, "ascontiguousarray", "matmul"))
    assert "memptr" in cupy.ndarray.__doc__ and "strides" in cupy.ndarray.__doc__
    for name in (
        "Event.done",
        "MemoryPointer.copy_from_host_async",
        "Event.synchronize",
        *(
            "Stream.null",
            "Stream.use",
            "Stream.is_capturing",
            "PinnedMemoryPool.free_all_blocks",
            "driver.ctxGetCurrent",
        ),
        "nvrtc.getVersion",
        *(f"runtime.{n}" for n in vars(cupy_double.cuda.runtime)),
    ):
        assert eval(f"cuda.{name}", {"cuda": cupy.cuda}) is not None
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)


def decode_twice():
    io.configure_decoder(decoder="nvimgcodec")
    return [io.decode([jpeg(40, 40, seed)], roi=(9, 9, 20, 20), device="gpu")[0] for seed in range(2)]


def test_the_arena_is_reused_and_results_are_not(machine):
    results = decode_twice()
    for seed, result in enumerate(results):
        assert_close(result.get(), pillow_pixels(jpeg(40, 40, seed))[9:29, 9:29])
    assert len(machine.decoders) == 1 and machine.bytes_in_use() < 2 * (2 * results[0].nbytes + 24 * 24 * 3)


@pytest.mark.parametrize(
    ("owner", "name", "words"),
    [
        (Queue, "wait_for", "read is not ordered"),
        (cupy_double.Event, "synchronize", "write is not ordered"),
        (Queue, "hold", "pinned memory was freed"),
    ],
)
def test_each_wait_of_the_decode_path_is_missed_when_removed(machine, monkeypatch, owner, name, words):
    monkeypatch.setattr(owner, name, lambda *arguments: None)
    decode_twice()
    with pytest.raises(Fault, match=words):
        machine.check()


def test_the_rim_is_missed_when_removed(machine, monkeypatch):
    monkeypatch.setattr(_nvimgcodec, "RIM", 0)
    data = jpeg(40, 40)
    assert (
        io.decode(data, roi=(8, 8, 20, 20), device="gpu", decoder="nvimgcodec").get() != pillow_pixels(data)[8:28, 8:28]
    ).any()


def test_a_file_that_the_gpu_decoder_declines_goes_to_the_cpu(machine, monkeypatch):
    monkeypatch.setattr(_nvjpeg._Instance, "decode", lambda *_: (np.zeros(1, int), np.zeros(1, bool)))
    assert_close(io.decode(jpeg(20, 30), device="gpu", decoder="nvimgcodec").get(), pillow_pixels(jpeg(20, 30)))


def test_cupy_arrays_are_worked_on_in_the_current_stream(machine):
    with cupy_double.Stream():
        result = F.hflip(cupy_double.asarray(noise(5, 7, 3))).copy()
        assert machine.host_waits == 0
        assert_close(result.get(), noise(5, 7, 3)[:, ::-1])


def test_selfcheck_runs_every_kernel_and_passes(machine, capsys):
    assert cli.main(["selfcheck"]) == 0, capsys.readouterr().out
    kernels = [*KERNELS.values(), *_cuda_ops.KERNELS.values(), *_jpeg.KERNELS.values()]
    assert set(Gpu.get(0)._modules) == {kernel.source for kernel in kernels}
    assert {kernel.name for kernel in kernels} <= set(machine.launches)
    assert machine.decodes


def test_selfcheck_fails_on_a_wrong_kernel(machine, monkeypatch, capsys):
    plant(monkeypatch, "move", "return value;", "return value + 1;")
    assert cli.main(["selfcheck", "--only", "transforms"]) == 1
    assert "FAIL  64-bit integers" in capsys.readouterr().out


def test_selfcheck_without_a_gpu_says_why():
    command = [sys.executable, "-m", "gpuvision", "selfcheck"]
    result = subprocess.run(command, capture_output=True, text=True, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 2 and "no usable GPU" in result.stderr
