"""A first run on a GPU works, or says exactly why not."""

import builtins
import sys
import threading
import warnings

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import cli, io, ops
from gpuvision._decode._builtin import BuiltinDecoder
from gpuvision.interop._gpu import Driver, Queue
from gpuvision.transforms import v2

from ..emulator import cupy_double, emulated_gpu
from ..emulator.machine import bytes_at
from ..support import assert_same_bits, jpeg, noise, train_chain

FILES = [io.EncodedImage(jpeg(40, 56, seed)) for seed in range(4)]
PROGRESSIVE = [io.EncodedImage(jpeg(40, 56, progressive=True))]
CHAIN = train_chain(16)


@pytest.fixture
def machine(monkeypatch):
    with emulated_gpu(first_run=True) as state:
        yield state
        monkeypatch.undo()


def run(files=FILES, **options):
    """The warnings of two batches, which have the CPU's bits."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed in range(2):
            batch = CHAIN.batch(files, seed=seed, **options)
            assert_same_bits(batch.get(), CHAIN.batch(files, seed=seed, device="cpu"))
    return [str(warning.message) for warning in caught]


def info(capsys):
    assert cli.main(["info"]) == 0
    return {line[:15].strip(): line[15:] for line in capsys.readouterr().out.splitlines()}


def shift(kind, pixels):
    pixels[...] = np.roll(pixels, 1, 1)


def swap_on_the_cuda_cores(kind, pixels):
    if kind == "HYBRID_CPU_GPU":
        pixels[...] = pixels[..., ::-1].copy()


FAULTS = {
    "no start": ({"starts": False}, "Could not create decoder. Code: 8"),
    "a wrong window": ({"spoil": shift}, "levels from Pillow's"),
    "a wrong channel order": ({"spoil": swap_on_the_cuda_cores}, "levels from Pillow's"),
}
NO_GPU_SIDE = {
    "an old nvJPEG": ({"nvjpeg": (12, 0)}, "nvJPEG 12.0, and needs 12.1"),
    "no windows": ({"takes_windows": False}, "declines"),
}


def test_ours_is_the_default_and_nvimgcodec_is_not_started_for_it(machine, capsys):
    assert run() == [] and machine.launches.count("jpeg_colour") == 2 + 2 and not machine.decoders
    assert info(capsys)["JPEG decoder"].startswith("the builtin decoder on the GPU")


def test_nvimgcodec_is_checked_once_and_may_round_differently(machine):
    def round_differently(kind, pixels):
        pixels[...] = pixels.clip(6, 255) - 6

    assert run(decoder="nvimgcodec") == [] and "jpeg_colour" not in machine.launches
    assert len(machine.decoders) == 1 and len(machine.decodes) == 2 + 2
    machine.nvimgcodec.spoil = round_differently
    CHAIN.batch(FILES, device="cuda:1", decoder="nvimgcodec")


@pytest.mark.parametrize("name", [*FAULTS, *NO_GPU_SIDE])
def test_a_failing_nvimgcodec_is_dropped_with_one_warning(machine, name):
    conditions, cause = {**FAULTS, **NO_GPU_SIDE}[name]
    vars(machine.nvimgcodec).update(conditions)
    (warning,) = run() + run(PROGRESSIVE) + run(PROGRESSIVE, decoder="builtin")
    assert "nvImageCodec does not work on cuda:0" in warning and cause in warning
    assert "jpeg_colour" in machine.launches


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_decoder_that_was_named_raises_even_when_skipping(machine, name):
    vars(machine.nvimgcodec).update(FAULTS[name][0])
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"{FAULTS[name][1]}.*decoder='auto'"):
            CHAIN.batch(FILES, decoder="nvimgcodec", on_error="skip")


@pytest.mark.parametrize("name", NO_GPU_SIDE)
def test_a_named_decoder_that_leaves_all_to_the_cpu_says_so(machine, name):
    vars(machine.nvimgcodec).update(NO_GPU_SIDE[name][0])
    (warning,) = run(decoder="nvimgcodec")
    assert NO_GPU_SIDE[name][1] in warning and "decoded on the CPU" in warning


def test_a_default_loader_runs_without_nvimgcodec_and_info_says_why(machine, capsys):
    machine.nvimgcodec.starts, files = False, FILES + PROGRESSIVE
    with pytest.warns(UserWarning, match="Code: 8"), gv.data.Loader(files, CHAIN, 2) as loader:
        for batch, expected in zip(loader, gv.data.Loader(files, CHAIN, 2, device="cpu"), strict=True):
            assert_same_bits(batch.get(), expected)
    lines = info(capsys)
    assert lines["JPEG decoder"].startswith("the builtin decoder on the GPU") and "Code: 8" in lines["nvImageCodec"]
    assert "with the builtin decoder" in CHAIN.explain(FILES[0])


def test_a_builtin_decoder_that_is_one_level_off_is_dropped(machine, monkeypatch):
    launch = Queue.launch

    def spoil(queue, function, blocks, threads, arguments):
        launch(queue, function, blocks, threads, arguments)
        if function.name == "jpeg_colour":
            pixels, memory = arguments[-1].ptr, machine.history_at(arguments[-1].ptr)
            bytes_at(pixels, memory.address + memory.size - pixels)[...] ^= 1

    monkeypatch.setattr(Queue, "launch", spoil)
    (warning,) = run()
    assert BuiltinDecoder.name in warning and "1 levels" in warning and machine.decodes  # nvImageCodec took over
    with pytest.raises(RuntimeError, match="builtin decoder does not work"):
        CHAIN.batch(FILES, decoder="builtin")


@pytest.mark.parametrize("decoder", ["auto", "nvimgcodec"])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_failing_kernel_raises_and_names_the_cpu(machine, monkeypatch, capsys, decoder, crashes):
    launch = Queue.launch

    def leave_out(queue, function, *arguments):
        if function.name != "resize_rgb":
            launch(queue, function, *arguments)
        elif crashes:
            raise RuntimeError("cudaErrorIllegalAddress")

    monkeypatch.setattr(Queue, "launch", leave_out)
    words = f"kernels do not work.*{'IllegalAddress' if crashes else 'from Pillow'}.*device='cpu'"
    with pytest.raises(RuntimeError, match=words):
        CHAIN.batch(FILES, decoder=decoder, on_error="skip")
    with pytest.raises(RuntimeError, match=words):
        list(gv.data.Loader(FILES, CHAIN, 2, decoder=decoder, on_error="skip"))
    assert info(capsys)["fused kernels"].startswith("CPU only")


def test_other_threads_wait_for_the_verdict(machine):
    machine.nvimgcodec.spoil, results = shift, []
    files = PROGRESSIVE * 2
    threads = [threading.Thread(target=lambda: results.append(CHAIN.batch(files, seed=0).get())) for _ in range(3)]
    with pytest.warns(UserWarning, match="nvImageCodec") as caught:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(caught) == 1 and len(results) == 3
    for result in results:
        assert_same_bits(result, CHAIN.batch(files, seed=0, device="cpu"))


def test_nothing_is_opened_on_another_gpu(machine):
    machine.only_device = 1
    io.configure_decoder(decoder="nvimgcodec")
    with gv.data.Loader(FILES, CHAIN, 2, device="cuda:1") as loader:
        assert len(list(loader)) == 2


def test_the_engines_share_is_not_fixed_by_a_warmup(machine):
    io.configure_decoder(decoder="nvimgcodec")
    CHAIN.batch(FILES[:1])
    CHAIN.batch(FILES * 5)
    assert machine.nvimgcodec.backends_used[-1].count("HW_GPU_ONLY") == 13
    CHAIN.batch((FILES * 5)[1:])
    assert len(machine.decoders) == 2


def test_a_v100_with_cuda_13_is_told_to_use_cuda_12(machine, capsys):
    machine.compute_capability, machine.nvrtc_version, machine.nvimgcodec.starts = (7, 0), (13, 0), False
    for call in (lambda: CHAIN.batch(FILES, decoder="builtin"), lambda: CHAIN(cupy_double.asarray(noise(9, 9, 3)))):
        with pytest.raises(RuntimeError, match=r"compute capability 7.0, and CUDA 13 .* cu12 extra"):
            call()
    assert "cu12 extra" in info(capsys)["fused kernels"]


def test_an_op_that_is_too_new_for_the_card_states_the_oldest(machine):
    machine.compute_capability = (6, 1)
    inputs = noise(1, 2, 8, 8, dtype="float32"), np.float32([[0, 1, 1, 6, 7]])
    with pytest.raises(RuntimeError, match=r"capability 6.1, and the kernel roi_forward needs 7.0 \(V100\)"):
        ops.roi_align(*map(cupy_double.asarray, inputs), 2)


def test_a_kernel_cache_that_cannot_be_written_is_named(machine, monkeypatch):
    def refuse(module, name):
        raise PermissionError(13, "Permission denied", "/cache/tmp")

    monkeypatch.setattr(cupy_double.RawModule, "get_function", refuse)
    with pytest.raises(RuntimeError, match=r"/cache/tmp.*CUPY_CACHE_DIR"):
        v2.Resize(4)(cupy_double.asarray(noise(9, 9, 3)))


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (PermissionError(13, "Permission denied", "/cache"), "CUPY_CACHE_DIR"),
        (TypeError("C function has wrong signature"), "cu12 or cu13 extra"),
        (ModuleNotFoundError("No module named 'cupy'", name="cupy"), None),
    ],
)
def test_a_broken_cupy_beside_a_driver_warns_once(machine, monkeypatch, error, words):
    real_import = builtins.__import__

    def importing(name, *arguments, **options):
        if name == "cupy":
            raise error
        return real_import(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", importing)
    monkeypatch.delitem(sys.modules, "cupy")
    Driver.cupy = None
    with warnings.catch_warnings(record=True, action="always") as caught:
        CHAIN.batch(FILES, device="cpu")
        assert not caught
        assert all(isinstance(CHAIN.batch(FILES), np.ndarray) for _ in range(2))
    assert [words in str(each.message) and str(error) in str(each.message) for each in caught] == [True] * bool(words)


def selfcheck(capsys):
    status, lines = cli.main(["selfcheck", "--only", "nvimgcodec"]), capsys.readouterr().out.splitlines()
    return status, *([line for line in lines if line.startswith(word)] for word in ("FAIL", "skip"))


@pytest.mark.parametrize("name", ["no start", *NO_GPU_SIDE])
def test_selfcheck_fails_if_nvimgcodec_does_not_use_the_gpu(machine, capsys, name):
    conditions, cause = {**FAULTS, **NO_GPU_SIDE}[name]
    vars(machine.nvimgcodec).update(conditions)
    status, failures, _ = selfcheck(capsys)
    assert status == 1 and cause in failures[0]


def test_selfcheck_fails_if_only_some_files_are_left_to_the_cpu(machine, capsys):
    CHAIN.batch(FILES, decoder="nvimgcodec")
    machine.nvimgcodec.takes_windows = False
    status, failures, _ = selfcheck(capsys)
    assert status == 1 and failures and all("window" in line and "declined" in line for line in failures)


def test_selfcheck_checks_windows_on_the_hardware_engine(machine, capsys):
    def spoil(kind, pixels):
        if kind == "HW_GPU_ONLY":
            pixels[5] ^= 1

    machine.nvimgcodec.spoil = spoil
    status, failures, _ = selfcheck(capsys)
    assert status == 1 and len(failures) == 3 and all("JPEG engine" in line and "window" in line for line in failures)


def test_selfcheck_says_if_a_card_has_no_engine(machine, capsys):
    machine.nvimgcodec.has_engine = False
    status, _, skipped = selfcheck(capsys)
    assert status == 0 and len(skipped) == 6 and all("JPEG engine" in line for line in skipped)
