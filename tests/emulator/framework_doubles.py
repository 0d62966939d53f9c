"""torch, JAX and TensorFlow as owners of emulated GPU memory, each with its own streams and its own DLPack habits."""

import importlib
from types import SimpleNamespace

import numpy as np

from gpuvision.interop import _framework

from . import cupy_double, machine


class Overlay:
    """A real module with some names replaced. Each must exist in the real one."""

    def __init__(self, real, **replacements):
        for name in replacements:
            assert hasattr(real, name), name
        vars(self).update(replacements, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)


class Tensor:
    stream = None  # where the framework computes

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    @classmethod
    def computed(cls, values):
        """As if a kernel of the framework, still queued, had made it."""
        with cls.stream:
            return cls(cupy_double.asarray(values))

    def use(self):
        """Queue a kernel of the framework that reads it. Returns what that kernel sees."""
        machine.current.access(self.stream.timeline, self.array.histories)
        return self.array.host.copy()

    def __dlpack__(self, *, stream=None):
        with self.stream:
            return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def install(monkeypatch, name):
    """Returns the framework's tensor class."""
    adapter = importlib.import_module(f"gpuvision.interop.{name}")
    alias = "tf" if name == "tensorflow" else name
    cls, module = {"torch": _torch, "jax": _jax, "tensorflow": _tensorflow}[name](getattr(adapter, alias))
    cls.stream = cupy_double.Stream(non_blocking=True)
    monkeypatch.setattr(adapter, alias, module)
    monkeypatch.setitem(_framework._by_type, cls, _framework.framework_named(name))
    return cls


def _import_on_own_stream(cls):
    return lambda array: cls(array.__dlpack__(stream=cls.stream.ptr).array)


def _torch(torch):
    class TorchTensor(Tensor):
        is_cpu, is_cuda, requires_grad, is_nested, layout = False, True, False, False, torch.strided
        allocated_by_torch = False
        dtype = property(lambda self: getattr(torch, self.array.dtype.name))

        def untyped_storage(self):
            return SimpleNamespace(resizable=lambda: self.allocated_by_torch)

        def record_stream(self, stream):
            """Its allocator will wait for that stream before it reuses the memory."""
            assert self.allocated_by_torch
            self.array.histories[0].awaited.append(cupy_double.stream_with_handle(stream.cuda_stream).timeline)

        def is_neg(self):
            return False

        def get_device(self):
            return self.array.device.id

        def stride(self):
            return tuple(stride // self.array.dtype.itemsize for stride in self.array.strides)

        def data_ptr(self):
            return self.array.data.ptr

    def current():
        return getattr(machine.current.local, "torch_stream", None) or TorchTensor.stream

    def set_stream(stream):
        machine.current.local.torch_stream = stream

    def empty(shape, *, dtype, device):
        assert device.type == "cuda"
        try:
            with cupy_double.Device(device.index), current(), cupy_double.using_allocator(cupy_double.new_memory):
                tensor = TorchTensor(cupy_double.empty(shape, np.dtype(str(dtype).removeprefix("torch."))))
        except MemoryError as error:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.") from error
        if machine.current.capturing is not None:  # A graph has a pool of its own.
            machine.current.graph_pool.append(tensor)
        tensor.allocated_by_torch = True
        return tensor

    cuda = Overlay(
        torch.cuda,
        is_available=lambda: True,
        device=cupy_double.Device,
        current_stream=lambda index: SimpleNamespace(cuda_stream=current().ptr),
        ExternalStream=lambda stream_ptr, device: cupy_double.stream_with_handle(stream_ptr),
        set_stream=set_stream,
    )
    assert hasattr(torch.cuda.Stream, "cuda_stream") and hasattr(torch.Tensor, "record_stream")
    assert torch.empty(1).untyped_storage().resizable() > torch.from_dlpack(np.ones(1)).untyped_storage().resizable()
    overlay = Overlay(torch, Tensor=TorchTensor, cuda=cuda, empty=empty, from_dlpack=_import_on_own_stream(TorchTensor))
    return TorchTensor, overlay


def _jax(jax):
    class JaxArray(Tensor):
        dtype = property(lambda self: self.array.dtype)
        committed = True
        sharding = SimpleNamespace(device_set=[SimpleNamespace(platform="gpu")])

    dlpack = Overlay(jax.dlpack, from_dlpack=_import_on_own_stream(JaxArray))
    JaxArray.gpus = [SimpleNamespace(platform="gpu", local_hardware_id=0)]

    def local_devices(backend):
        return JaxArray.gpus if backend == "gpu" else jax.local_devices(backend=backend)

    return JaxArray, Overlay(jax, dlpack=dlpack, local_devices=local_devices)


def _tensorflow(tf):
    class TfTensor(Tensor):
        backing_device = "/job:localhost/replica:0/task:0/device:GPU:0"
        dtype = property(lambda self: tf.as_dtype(self.array.dtype))

        def __dlpack__(self, *, stream=None):
            raise RuntimeError("TensorFlow takes no stream")

    def to_dlpack(tensor):
        machine.current.wait_on_host(TfTensor.stream.timeline.clock)
        return cupy_double.Capsule(tensor.array)

    def from_dlpack(capsule):  # It waits for nothing.
        assert capsule.array.flags.c_contiguous and capsule.array.data.ptr % 64 == 0
        return TfTensor(capsule.array)

    dlpack = Overlay(tf.experimental.dlpack, to_dlpack=to_dlpack, from_dlpack=from_dlpack)
    config = Overlay(tf.config, get_visible_devices=lambda kind: [0], list_physical_devices=lambda kind: [0])
    return TfTensor, Overlay(tf, experimental=Overlay(tf.experimental, dlpack=dlpack), config=config)
