import os
import subprocess
import sys

import pytest

import gpuvision as gv
from gpuvision._base import _devices
from gpuvision.interop import _framework
from gpuvision.interop._gpu import Driver

from .emulator import emulated_gpu
from .support import Backend

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

FRAMEWORKS = {"torch", "jax", "tensorflow", "keras", "transformers", "datasets", "ray", "nvidia.dali", "albumentations"}
CUDA_COMPILER = "cuda.bindings.nvrtc"
BACKENDS = ["cpu", "emulated", "emulated-reversed", *(["gpu"] if Driver.usable() else [])]
# Running a block's threads in reverse exposes a missing barrier, so only the tests of kernels are repeated that way.
KERNEL_TESTS = {
    f"test_{name}" for name in ("augment", "builtin_decoder", "colour", "nms", "resize", "roi", "tuned_kernels", "warp")
}


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["cpu", "emulated", "gpu"], help="run only the tests of this back end")
    parser.addoption("--quick", action="store_true", help="leave out what needs a framework, CUDA code or a process")


class LeaveOutFrameworks:
    """An importer. A test that needs a framework is known by its importing one."""

    def find_spec(self, name, path=None, target=None):
        if name in FRAMEWORKS or name == CUDA_COMPILER:
            pytest.skip(f"--quick leaves out {name}", allow_module_level=True)


def pytest_configure(config):
    # Most tests' keypoints have no sides.
    config.addinivalue_line("filterwarnings", "ignore:RandomHorizontalFlip has no flip_index")
    if config.getoption("--quick"):
        sys.meta_path.insert(0, LeaveOutFrameworks())


@pytest.fixture(autouse=True)
def no_processes_if_quick(request, monkeypatch):
    if request.config.getoption("--quick"):
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.skip("--quick starts no process"))


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if backend_of(item) != "emulated-reversed" or item.path.stem in KERNEL_TESTS]
    wanted = config.getoption("--backend")
    if wanted:
        items[:] = [item for item in items if backend_of(item) == wanted]
    if config.getoption("--quick"):
        items[:] = [item for item in items if backend_of(item) in (None, "cpu") and "machine" not in item.fixturenames]
    for item in items if not Driver.usable() else ():
        if item.get_closest_marker("card"):
            item.add_marker(pytest.mark.skip("it needs a GPU"))


def backend_of(item):
    return (
        "gpu"
        if item.get_closest_marker("card")
        else getattr(getattr(item, "callspec", None), "params", {}).get("backend")
    )


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    if request.param.startswith("emulated"):
        with emulated_gpu(reverse=request.param.endswith("reversed")) as machine:
            yield Backend(request.param, machine)
        return
    allocate = _framework.aligned_empty

    def poisoned(shape, dtype):
        array, address = allocate(shape, dtype)
        array.base.fill(0xCD)
        return array, address

    monkeypatch.setattr(_framework, "aligned_empty", poisoned)
    yield Backend(request.param)


@pytest.fixture
def machine(monkeypatch):
    """The recording device, for tests of what the GPU path does and not of what it computes."""
    with emulated_gpu() as state:
        yield state
        monkeypatch.undo()  # While what it would restore is still the emulator's.


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    # Only the test of the copy warning wants to hear it.
    monkeypatch.setattr(_devices, "_warned", {(a, b) for a in range(-1, 8) for b in range(-1, 8)})
    yield
    gv.set_num_threads(None)
    gv.manual_seed(None)
    gv.set_engine("auto")
    gv.io.configure_decoder(decoder="auto")


@pytest.fixture
def limits():
    before = gv.get_limits()
    yield
    gv.set_limits(**before)
