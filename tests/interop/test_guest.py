"""In a process that has several GPUs, a launcher, CUDA graphs and CuPy work of its own."""

import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, ops
from gpuvision._base import _threads
from gpuvision.data import Loader
from gpuvision.interop._framework import framework_named
from gpuvision.ops._primitive import PRIMITIVES, run_eagerly
from gpuvision.transforms import v2

from ..emulator import cupy_double, framework_doubles
from ..support import assert_close, jpeg, noise, require, run_python, train_chain

SOURCE = [(jpeg(30, 40, k), k) for k in range(8)]


def loader(**options):
    io.configure_decoder(decoder="builtin")
    return Loader(SOURCE, train_chain(8), 2, **options)


def test_a_batch_for_another_gpu_is_ordered_on_that_gpu(machine):
    with loader(device="cuda:1") as batches, loader(device="cpu") as expected:
        for (images, labels), (pixels, _) in zip(batches, expected, strict=True):
            assert images.device.id == labels.device.id == 1 and cupy_double.getDevice() == 0
            assert_close(images.get(), pixels)


def on_second_gpu(array):
    return gv.interop._convert.place(np.asarray(array), framework_named("cupy"), 1)


class InterfaceOnly:
    def __init__(self, array):
        self.array, self.shape = array, array.shape

    @property
    def __cuda_array_interface__(self):
        array = self.array
        return {"shape": array.shape, "typestr": array.dtype.str, "data": (array.data.ptr, False), "version": 2}


def whiten(image):
    return v2.LinearTransformation(noise(48, 48, dtype="float32"), noise(48, dtype="float32"))(image)


BOXES = np.float32([[0, 0, 4, 4], [1, 1, 4, 6]])
CALLS = {
    "convert": lambda put: gv.interop.convert(put(BOXES), "cupy"),
    "resize": lambda put: v2.Resize(3)(put(noise(9, 9, 3))),
    "LinearTransformation": lambda put: whiten(put(noise(4, 4, 3, dtype="float32"))),
    "box_convert": lambda put: ops.box_convert(put(BOXES), "xyxy", "cxcywh"),
    "box_iou": lambda put: ops.box_iou(boxes1=put(BOXES), boxes2=put(BOXES + 1)),
    "nms": lambda put: ops.nms(put(BOXES), put(BOXES[:, 0].copy()), 0.1),
    "roi_align": lambda put: ops.roi_align(put(noise(1, 2, 8, 8, dtype="float32")), [put(BOXES)], 2),
    "sigmoid_focal_loss": lambda put: ops.sigmoid_focal_loss(put(BOXES), put(BOXES / 6)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("wrap", [lambda array: array, InterfaceOnly], ids=["cupy", "interface"])
def test_an_array_on_another_gpu_is_worked_on_there(machine, name, wrap):
    machine.only_device = 1
    result = CALLS[name](lambda array: wrap(on_second_gpu(array)))
    assert result.device.id == 1 and cupy_double.getDevice() == 0
    expected = CALLS[name](np.asarray) if name != "convert" else BOXES
    assert_close(result.get(), expected, 1e-5)


def test_a_loader_leaves_arrays_on_another_gpu_there_and_orders_them(machine):
    image = noise(9, 9, 3)
    with cupy_double.Device(1):
        stream = cupy_double.Stream(non_blocking=True).use()
        source = [cupy_double.asarray(image)] * 4
        stream.record().synchronize()
    with Loader(source, v2.RandomHorizontalFlip(1), 2) as batches:
        for batch in batches:
            assert batch.device.id == 1
            assert_close(batch.get(stream), np.stack([image[:, ::-1]] * 2))


def test_a_missing_cublas_says_what_to_install(machine):
    machine.has_cublas = False
    for call, arrays in ((whiten, [noise(4, 4, 3, dtype="float32")]), (ops.deform_conv2d, DEFORM)):
        with pytest.raises(ImportError, match="pip install nvidia-cublas-cu12"):
            call(*map(cupy_double.asarray, arrays))


@pytest.mark.parametrize("is_current", [True, False])
def test_no_context_is_opened_on_another_gpu(machine, is_current):
    machine.only_device, seen = 1, set()
    if is_current:
        cupy_double.setDevice(1)

    def step(sample):
        seen.add(cupy_double.getDevice())
        return sample

    with Loader(SOURCE, v2.Compose([train_chain(8), step]), 2, device="gpu" if is_current else "cuda:1") as batches:
        assert len(list(batches)) == 4
    gv.empty_cache()
    assert seen == {1} and cupy_double.getDevice() == is_current


@pytest.mark.parametrize("device", [None, "gpu"])
def test_jax_names_the_default_gpu(machine, monkeypatch, device):
    require("jax")
    machine.only_device = 1
    cupy_double.setDevice(1)
    framework_doubles.install(monkeypatch, "jax").gpus[0].local_hardware_id = 1
    cupy_double.ctxSetCurrent(0)
    images = train_chain(8).batch([io.EncodedImage(SOURCE[0][0])], to="jax", device=device)
    with loader(to="jax", device=device) as batches:
        assert {images.array.device.id, *(images.array.device.id for images, _ in batches)} == {1}


@pytest.mark.parametrize(("mode", "gpus", "is_used"), [(1, [], False), (1, [0], True), (0, [], True)])
def test_a_ray_worker_uses_only_a_gpu_that_it_was_given(machine, monkeypatch, mode, gpus, is_used):
    context = SimpleNamespace(worker=SimpleNamespace(mode=mode))
    names = {"is_initialized": lambda: True, "get_runtime_context": lambda: context, "get_gpu_ids": lambda: gpus}
    monkeypatch.setitem(sys.modules, "ray", framework_doubles.Overlay(require("ray"), **names))
    with loader() as batches:
        results = [train_chain(8).batch([io.EncodedImage(SOURCE[0][0])]), next(iter(batches))[0]]
    assert [isinstance(result, np.ndarray) for result in results] == [not is_used] * 2


def test_the_users_stream_stays_current(machine):
    stream = cupy_double.Stream(non_blocking=True).use()
    image = gv.interop.convert(noise(9, 9, 3), "cupy")
    v2.Resize(4)(image)
    ops.box_iou_rotated(*[gv.interop.convert(np.ones((2, 5), "f4"), "cupy")] * 2)
    with loader() as batches:
        list(batches)
    assert cupy_double.get_current_stream() is stream


def test_the_users_pools_are_left_alone(machine):
    v2.Resize(4, device="gpu")(noise(9, 9, 3))
    gv.empty_cache()
    assert "free_all_blocks" in machine.launches and "the user's pool was emptied" not in machine.launches


def boxes_on_a_map():
    return [np.float32([[0, 1, 1, 6, 7], [0, 2, 0, 5, 5]]), noise(1, 4, 8, 8, dtype="float32")]


DEFORM = [noise(*shape, dtype="float32") for shape in ((1, 2, 5, 5), (1, 18, 3, 3), (2, 2, 3, 3))]
CAPTURED = {
    "nms_padded": ([np.float32([[0, 0, 4, 4], [0, 0, 4, 5]]), np.float32([1, 2])], (4, 0.5, 2, 0.1)),
    "roi_pooling": (boxes_on_a_map(), (0, 2, 0, 2, 2, 0, 0, 1.0, 0.0)),
    "roi_pooling_backward": ([noise(2, 4, 2, 2, dtype="float32"), *boxes_on_a_map()], (0, 2, 0, 2, 2, 0, 0, 1.0, 0.0)),
    "deform_conv2d": (DEFORM, (1, 1, 0, 0, 1, 1, 0, 0)),
    "deform_conv2d_backward": ([noise(1, 2, 3, 3, dtype="float32"), *DEFORM], (1, 1, 0, 0, 1, 1, 0, 0)),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_ops_can_be_captured(machine, monkeypatch, name):
    require("torch")
    tensor, (arrays, options) = framework_doubles.install(monkeypatch, "torch"), CAPTURED[name]
    machine.graph_pool += (inputs := list(map(tensor.computed, arrays)))
    gv.interop._gpu.Gpu.get(0)
    with machine.graph(tensor.stream.timeline):
        results = run_eagerly(PRIMITIVES[name], framework_named("torch"), inputs, options)
    for result, expected in zip(
        results, run_eagerly(PRIMITIVES[name], framework_named("numpy"), arrays, options), strict=True
    ):
        assert_close(result.use(), expected, 1e-5)


def test_what_cannot_be_captured_says_so(machine, monkeypatch):
    require("torch")
    tensor = framework_doubles.install(monkeypatch, "torch")
    image, inputs = tensor.computed(noise(3, 9, 9)), list(map(tensor.computed, CAPTURED["nms_padded"][0]))
    gv.interop._gpu.Gpu.get(0)
    with machine.graph(tensor.stream.timeline):
        with pytest.raises(RuntimeError, match="outside the capture"):
            v2.Resize(4)(image)
        with pytest.raises(RuntimeError, match="nms_padded"):
            run_eagerly(PRIMITIVES["nms"], framework_named("torch"), inputs, (4, 0.5, -1))


@pytest.mark.parametrize(
    ("decoder", "mode", "is_safe"),
    [("builtin", "global", True), ("nvimgcodec", "thread_local", True), ("nvimgcodec", "global", False)],
)
def test_a_loader_works_ahead_during_a_capture(machine, monkeypatch, decoder, mode, is_safe):
    gv.set_num_threads(2)
    require("torch")
    tensor, may_go_on, is_done = framework_doubles.install(monkeypatch, "torch"), threading.Event(), threading.Event()
    monkeypatch.setattr(gv.interop._held, "QUARANTINE_BLOCKS", 0)  # Any array that is lent would then synchronize.

    class Late(list):
        def __getitem__(self, index):
            may_go_on.wait(60)
            return super().__getitem__(index)

    def mark(batch):
        is_done.set()
        return batch

    with Loader(Late(SOURCE[:2]), train_chain(8), 2, to="torch", batch_transform=mark, decoder=decoder) as batches:
        ahead = iter(batches)
        with machine.graph(tensor.stream.timeline, mode):
            may_go_on.set()
            assert is_done.wait(60)
        assert next(ahead)[1].use().tolist() == [0, 1]
    faults, machine.faults = machine.faults, []
    assert set(faults) == (set() if is_safe else {"a call that is not safe during a capture ended it"})


@pytest.mark.parametrize(
    ("own", "environment", "threads"),
    [
        (64, {"LOCAL_WORLD_SIZE": "8"}, 8),
        (8, {"LOCAL_WORLD_SIZE": "8"}, 8),
        (32, {"LOCAL_WORLD_SIZE": "8", "OMP_NUM_THREADS": "1"}, 8),
        (4, {"LOCAL_WORLD_SIZE": "8"}, 4),
        (64, {"OMP_NUM_THREADS": "3"}, 3),
        (64, {"OMP_NUM_THREADS": "4,2"}, 4),
        (2, {"OMP_NUM_THREADS": "16"}, 2),
        (64, {"OMP_NUM_THREADS": ""}, 64),
    ],
)
def test_threads_under_a_launcher_with_64_cores(monkeypatch, own, environment, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64 if pid else own))
    monkeypatch.setattr(os, "getppid", lambda: 5)
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(_threads, "_cgroup_cores", lambda: float("inf"))
    assert gv.get_num_threads() == threads


@pytest.mark.parametrize("damage", ["cut index", "cut data", "full disk"])
def test_a_damaged_cache_is_compiled_again(tmp_path, damage):
    (tmp_path / "module.py").write_text("def one(x):\n    return x + 1\n\ndef two(x):\n    return x + 2\n")
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import module
        from gpuvision._native._jit import kernel, routine
        one, two = kernel(module.one), routine(module.two)
        print(one(1), two.ctypes(1), one.stats.cache_hits.total() + two.cache_hits)
    """
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    if damage == "full disk":
        limit = "import resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_IGN); r.setrlimit(r.RLIMIT_FSIZE, (9, 9))"
        assert run_python(f"\n        {limit}{code}", PYTHONDONTWRITEBYTECODE="1", **cache).stdout == "2 3 0\n"
    else:
        run_python(code, **cache)
        files = list(tmp_path.rglob("*.nbi" if damage == "cut index" else "*.nbc"))
        assert len(files) == 2
        for file in files:
            os.truncate(file, file.stat().st_size // 2)
    assert [run_python(code, **cache).stdout for _ in range(2)] == ["2 3 0\n", "2 3 2\n"]
