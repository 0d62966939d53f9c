"""Hand-overs on the recording device. Each safeguard has a test that sees a fault once the safeguard is taken out."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from gpuvision import io
from gpuvision.data import Loader
from gpuvision.interop import _held, convert
from gpuvision.interop._framework import framework_named
from gpuvision.interop._gpu import Gpu, Queue
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..emulator import cupy_double, framework_doubles
from ..emulator.machine import Fault
from ..support import assert_close, jpeg, noise, require, train_chain

FRAMEWORKS = ["torch", "jax", "tensorflow"]
IMAGE = noise(3, 8, 3)  # It is an image in either layout.


@pytest.fixture
def install(machine, monkeypatch):
    return lambda name: require(name) and framework_doubles.install(monkeypatch, name)


def flip_and_drop(tensor_class, name):
    """No reference outlives the queued work, as in a training loop."""
    seen = F.hflip(tensor_class.computed(IMAGE)).use()
    assert_close(seen, np.flip(IMAGE, 2 if name == "torch" else 1))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_direct_calls_are_ordered(install, machine, name):
    flip_and_drop(install(name), name)
    assert machine.launches == ["crop_rgb"] and machine.host_waits == (2 if name == "tensorflow" else 0)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_batches_from_files_are_ordered_and_never_overwritten(install, name):
    install(name)
    samples, chain = [(io.EncodedImage(jpeg(30, 40, i)), i) for i in range(3)], train_chain(8)
    batches = [chain.batch(samples, seed=seed, to=name, layout="HWC") for seed in range(4)]
    for seed, (images, labels) in enumerate(batches):
        assert_close(images.use(), chain.batch(samples, seed=seed, to="numpy")[0])
        assert labels.use().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations([*FRAMEWORKS, "cupy"], 2)))
def test_convert_shares_memory_and_orders_streams(install, source, target):
    classes = {name: install(name) for name in {source, target} - {"cupy"}}
    with cupy_double.Stream(non_blocking=True):
        given = cupy_double.asarray(IMAGE) if source == "cupy" else classes[source].computed(IMAGE)
        address = getattr(given, "array", given).data.ptr
        result = convert(given, target)
        del given
        assert getattr(result, "array", result).data.ptr == address
        assert_close(result.copy().host.copy() if target == "cupy" else result.use(), IMAGE)
        del result


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_convert_copies_a_gpu_view_that_the_consumer_cannot_take(install, name):
    install(name)
    assert_close(convert(cupy_double.asarray(IMAGE)[1:, ::2], name).use(), IMAGE[1:, ::2])


def test_any_cuda_array_comes_in_and_leaves_as_cupy(machine):
    array = cupy_double.asarray(IMAGE)

    class Interface:
        @property
        def __cuda_array_interface__(self):
            return {"shape": IMAGE.shape, "typestr": "|u1", "data": (array.data.ptr, False), "version": 2}

    class Dlpack:
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for producer in (Interface(), Dlpack()):
        assert_close(F.hflip(producer).get(), IMAGE[:, ::-1])
        assert_close(convert(producer, "numpy"), IMAGE)


def test_torch_allocates_and_its_current_stream_runs_the_work(install, machine, monkeypatch):
    tensor_class = install("torch")
    assert F.hflip(tensor_class.computed(IMAGE)).allocated_by_torch
    monkeypatch.setattr(type(framework_named("torch")), "queue", lambda self, gpu: gpu.own_queue)
    flip_and_drop(tensor_class, "torch")
    with pytest.raises(Fault, match="read is not ordered"):
        machine.check()


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_without_the_quarantine_a_result_is_reused_too_soon(install, machine, monkeypatch, name):
    monkeypatch.setattr(Gpu, "lend", lambda self, array: array)
    flip_and_drop(install(name), name)
    with pytest.raises(Fault, match="freed for reuse"):
        machine.check()


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_without_the_hold_an_input_is_reused_too_soon(install, machine, monkeypatch, name):
    tensor_class, hold = install(name), Queue.hold
    monkeypatch.setattr(Queue, "hold", lambda self, objects: None if isinstance(objects, list) else hold(self, objects))
    # The result goes to torch, since handing it to TensorFlow makes the host wait anyway.
    install("torch")
    v2.RandomHorizontalFlip(1).batch([tensor_class.computed(IMAGE)], to="torch")
    with pytest.raises(Fault, match="freed for reuse"):
        machine.check()


def test_without_the_host_wait_tensorflow_reads_too_soon(install, machine, monkeypatch):
    monkeypatch.setattr(cupy_double.Event, "synchronize", lambda self: None)
    flip_and_drop(install("tensorflow"), "tensorflow")
    with pytest.raises(Fault, match="read is not ordered"):
        machine.check()


def test_without_the_stream_exchange_jax_reads_too_soon(install, machine, monkeypatch):
    monkeypatch.setattr(cupy_double.Stream, "wait_event", lambda self, event: None)
    flip_and_drop(install("jax"), "jax")
    with pytest.raises(Fault, match="read is not ordered"):
        machine.check()


def test_the_quarantine_is_bounded_and_needs_its_sync(install, machine, monkeypatch):
    monkeypatch.setattr(_held, "QUARANTINE_BYTES", 4 * IMAGE.nbytes)
    tensor_class = install("jax")
    for _ in range(40):
        flip_and_drop(tensor_class, "jax")
    machine.check()
    assert machine.bytes_in_use() < 12 * IMAGE.nbytes
    monkeypatch.setattr(Gpu, "synchronize", lambda self: None)
    for _ in range(6):
        flip_and_drop(tensor_class, "jax")
    with pytest.raises(Fault, match="freed"):
        machine.check()


def test_running_out_of_memory_empties_the_quarantine_and_then_says_what_to_set(install, machine):
    tensor_class = install("jax")
    machine.memory_limit = 1500
    for _ in range(40):
        flip_and_drop(tensor_class, "jax")
    with pytest.raises(MemoryError, match=r"XLA_PYTHON_CLIENT_PREALLOCATE.*set_memory_growth"):
        F.resize(tensor_class.computed(IMAGE), 100)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_without_gpu_support(machine, monkeypatch, name):
    require(name)
    monkeypatch.setattr(type(framework_named(name)), "gpu_problem", lambda self: "it is a CPU build")
    files = [io.EncodedImage(jpeg(9, 9))]
    assert tuple(v2.CenterCrop(3).batch(files, to=name).shape) == (1, 3, 3, 3) and machine.launches == []
    with pytest.raises(RuntimeError, match=f"{name} cannot hold GPU arrays"):
        v2.CenterCrop(3).batch(files, to=name, device="gpu")


def load_with_the_builtin_decoder():
    files, chain = [jpeg(30, 40, seed) for seed in range(6)], train_chain(8)
    with Loader(files, chain, 1, decoder="builtin") as loader:
        for batch, expected in zip(loader, Loader(files, chain, 1, device="cpu"), strict=True):
            assert_close(batch.get(), expected)


def test_a_loader_decodes_on_two_streams_in_turn(machine, monkeypatch):
    streams, launch = defaultdict(list), Queue.launch

    def note(queue, function, *arguments):
        streams[function.name].append(queue.handle)
        launch(queue, function, *arguments)

    monkeypatch.setattr(Queue, "launch", note)
    load_with_the_builtin_decoder()
    first, second = streams["jpeg_guess"][:2]
    assert streams["jpeg_guess"] == [first, second] * 3 and len({first, second, *streams["resize_rgb"]}) == 3


@pytest.mark.parametrize(("is_for_decoder", "words"), [(True, "read is not ordered"), (False, "freed for reuse")])
def test_each_wait_around_a_decode_stream_is_missed_when_removed(machine, monkeypatch, is_for_decoder, words):
    wait_for = Queue.wait_for

    def leave_out(queue, other):
        if (other if is_for_decoder else queue) not in queue.gpu.decode_queues:
            wait_for(queue, other)

    monkeypatch.setattr(Queue, "wait_for", leave_out)
    load_with_the_builtin_decoder()
    with pytest.raises(Fault, match=words):
        machine.check()
