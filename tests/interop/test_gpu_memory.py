"""When GPU memory is let go, and what is tried when there is none left."""

import numpy as np
import pytest

from gpuvision.data import Loader
from gpuvision.interop import _held, convert
from gpuvision.interop._gpu import Gpu
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..emulator import cupy_double, framework_doubles
from ..support import assert_close, jpeg, noise, require

IMAGE = noise(30, 40, 3)


@pytest.fixture
def tensor(machine, monkeypatch):
    return require("torch") and framework_doubles.install(monkeypatch, "torch")


def test_torchs_cache_is_emptied_before_memory_runs_out(machine, monkeypatch):
    machine.memory_limit = machine.cached_by_frameworks = 10**6
    monkeypatch.setattr(require("torch").cuda, "empty_cache", lambda: setattr(machine, "cached_by_frameworks", 0))
    assert_close(F.hflip(IMAGE, device="gpu").get(), IMAGE[:, ::-1])
    assert "the user's pool was emptied" in machine.launches


def test_our_memory_is_given_back_when_torch_runs_out(machine, tensor):
    image, gpu = tensor.computed(IMAGE.transpose(2, 0, 1).copy()), Gpu.get(0)
    with gpu.own_queue.active():
        gpu.lend(gpu.own_queue.empty((10**5,)))
    machine.memory_limit = machine.bytes_in_use()
    assert_close(F.hflip(image).use(), IMAGE.transpose(2, 0, 1)[..., ::-1])
    with pytest.raises(require("torch").cuda.OutOfMemoryError, match="smaller batch"):
        F.resize(image, 1000)


@pytest.mark.parametrize("same_stream", [False, True])
def test_converting_between_torch_and_cupy_keeps_nothing_alive(machine, tensor, same_stream):
    with tensor.stream if same_stream else cupy_double.Stream(non_blocking=True):
        convert(tensor.computed(IMAGE), "cupy").copy()
        assert machine.bytes_in_use() == 0
        convert(cupy_double.asarray(IMAGE), "torch").use()
        assert machine.bytes_in_use() == machine.host_waits == 0


def test_a_loader_for_cupy_never_waits_for_the_device_and_keeps_few_batches(machine, monkeypatch):
    monkeypatch.setattr(_held, "QUARANTINE_BLOCKS", 4)
    most = 0
    with Loader([jpeg(16, 16)] * 20, v2.Resize(100), 1, to="cupy", prefetch=0) as loader:
        for batch in loader:
            batch.get()
            most = max(most, sum(block.size == batch.nbytes for block in list(machine.blocks.values())))
    assert machine.device_syncs == 0 and most <= 3


def test_cupys_memory_in_a_loaders_torch_batch_is_kept_for_the_consumer(machine, tensor):
    def collate(samples):
        return convert(cupy_double.asarray(np.arange(3)), "torch")

    with Loader([jpeg(16, 16)] * 4, v2.Resize(4), 1, to="torch", collate=collate) as loader:
        assert [batch.use().tolist() for batch in loader] == [[0, 1, 2]] * 4


def test_lending_does_not_look_at_the_blocks_that_wait(machine):
    class Counted(cupy_double.ndarray):
        looks = 0

        def __getattribute__(self, name):
            Counted.looks += name == "nbytes"
            return super().__getattribute__(name)

    gpu = Gpu.get(0)
    for _ in range(100):
        gpu.lend(Counted((4,), np.uint8))
    assert Counted.looks <= 100
