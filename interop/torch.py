"""torch tensors. GPU work goes to torch's current stream and fills tensors that torch allocated."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ._dtypes import SUPPORTED, as_dtype, bfloat16, is_bfloat16
from ._eager import eager
from ._framework import Framework, View, unsupported_device, upload
from ._gpu import HOST, OUT_OF_MEMORY_ADVICE, Gpu, Queue
from ._host_memory import LARGE_BYTES, aligned_empty
from ._versions import check_version

check_version(torch)

__all__ = ["TransformModule"]

_torch_dtype = cache(lambda dtype: getattr(torch, dtype.name))
_numpy_dtype = cache(as_dtype)
_FEW_ELEMENTS = 4096  # Aligning so few would take longer than using them.
_CPU = torch.device("cpu")


class TransformModule(torch.nn.Module):
    """Wraps a gpuvision transform as an `nn.Module`, for `nn.Sequential` and for hooks that expect a module.

    It has no parameters. Under `torch.compile` it runs eagerly, between two graphs. It cannot be traced or exported.

    Args:
        transform: the transform to run.
    """

    def __init__(self, transform: Callable[..., Any]) -> None:
        super().__init__()
        self.transform = transform

    @eager
    def forward(self, *inputs: Any) -> Any:
        """Transform one sample.

        Args:
            *inputs: the sample, as one argument or several.
        """
        return self.transform(*inputs)

    def extra_repr(self) -> str:
        """Return the transform as `repr` shows it."""
        return repr(self.transform)


class _Torch(Framework):
    name = "torch"
    layout = "CHW"

    def wants_gradient(self, array: Any) -> bool:
        with torch._C.DisableTorchFunctionSubclass():
            if array.requires_grad and torch.is_grad_enabled():
                return True
            return forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None

    def device_of(self, array: Any) -> int:
        if array.is_cpu:
            return HOST
        if not array.is_cuda or torch.version.hip:
            raise unsupported_device(repr(str(array.device)))
        return int(array.get_device())

    def to_numpy(self, array: Any) -> np.ndarray:
        array = _readable(array)
        if array.dtype is torch.bfloat16:
            return array.view(torch.int16).numpy().view(bfloat16())
        return array.numpy()

    def from_numpy(self, array: np.ndarray) -> Any:
        flags, dtype = array.flags, array.dtype
        # torch would write through a read-only buffer, and has no negative or fractional strides.
        strided = not flags.c_contiguous and any(stride < 0 or stride % dtype.itemsize for stride in array.strides)
        if strided or not (flags.writeable and flags.aligned) or (dtype not in SUPPORTED and dtype != as_dtype(dtype)):
            array = array.astype(as_dtype(dtype), order="C")
        if is_bfloat16(dtype):
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if dtype.char == "Q":  # NumPy's second name for uint64, which it gives a Python integer from 2**63.
            array = array.view(np.uint64)
        try:
            return torch.from_numpy(array)
        except ValueError:  # A negative stride on an axis of one element, which NumPy calls contiguous.
            return torch.from_numpy(array.copy())

    def from_immutable(self, array: Any) -> Any:
        return torch.from_dlpack(array)

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        with torch.cuda.device(queue.gpu.index):
            return queue.gpu.cupy.from_dlpack(_readable(array))

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        if array.size == 0:
            return self.allocate(array.shape, as_dtype(array.dtype), queue)[0]
        if min(array.strides, default=0) < 0:
            array = queue.borrow(array.copy(), queue)
        return torch.from_dlpack(array)

    def from_host(self, array: np.ndarray, queue: Queue) -> Any:
        """In torch's own memory, which a loader can hand over without ever synchronizing the device."""
        dtype = as_dtype(array.dtype)
        tensor, address = self.allocate(array.shape, dtype, queue)
        strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
        upload(array, queue, queue.gpu.array_at(address, array.shape, strides, dtype, tensor))
        return tensor

    def allocator(self, gpu: Gpu) -> Callable[[int], Any]:
        def allocate(size: int) -> Any:
            block = self._empty_on(gpu, (size,), torch.uint8)
            cuda = gpu.cupy.cuda
            return cuda.MemoryPointer(cuda.UnownedMemory(block.data_ptr(), size, block, gpu.index), 0)

        return allocate

    def gpu_problem(self) -> str | None:
        is_usable = torch.cuda.is_initialized() or torch.cuda.is_available()  # The second asks the driver each time.
        return None if is_usable else "torch.cuda.is_available() is False; install a CUDA build"

    def queue(self, gpu: Gpu) -> Queue:
        return gpu.foreign_queue(torch.cuda.current_stream(gpu.index).cuda_stream)

    def use_queue(self, queue: Queue) -> None:
        torch.cuda.set_stream(torch.cuda.ExternalStream(queue.handle, queue.gpu.index))

    def adopt(self, array: Any, queue: Queue) -> Any:
        if array.untyped_storage().resizable():  # The others are CuPy's memory, and already lent.
            array.record_stream(torch.cuda.current_stream(queue.gpu.index))
        return array

    def view(self, array: Any) -> View:
        if torch._C._is_tracing():  # The trace would hold only the allocation of the result.
            raise RuntimeError(
                "torch.jit.trace cannot record gpuvision's transforms; run them before the traced model, "
                "or trace transform.to_torchvision()"
            )
        array = _plain(array)
        is_tracked = (array.requires_grad or forward_ad._current_level >= 0) and self.wants_gradient(array)
        dtype, device = _numpy_dtype(array.dtype), self.device_of(array)
        size, strides = dtype.itemsize, array.stride()
        if size != 1:
            strides = tuple([stride * size for stride in strides])
        queue = None if device == HOST else self.queue(Gpu.get(device))
        try:
            address = array.data_ptr()
        except RuntimeError:
            address = 0
        if not address and array.numel() and not is_tracked:
            raise TypeError("this tensor has no memory of its own; transform it outside vmap, or use transform.batch")
        return View(address, tuple(array.shape), strides, dtype, device, array, queue, is_tracked)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, queue: Queue | None) -> tuple[Any, int]:
        if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled():
            _refuse_recording()
        with torch._C._DisableFuncTorch():  # Under torch.func.grad, a new tensor would be a wrapper with no memory.
            if queue is None and math.prod(shape) * dtype.itemsize >= LARGE_BYTES:  # torch would fault in every page
                buffer, address = aligned_empty(shape, dtype)
                return self.from_numpy(buffer), address
            if queue is None:
                tensor = torch.empty(shape, dtype=_torch_dtype(dtype), device=_CPU)
            else:
                tensor = self._empty_on(queue.gpu, shape, _torch_dtype(dtype))
            return tensor, tensor.data_ptr()

    def _empty_on(self, gpu: Gpu, shape: tuple[int, ...], dtype: Any) -> Any:
        device = torch.device("cuda", gpu.index)
        try:
            return torch.empty(shape, dtype=dtype, device=device)
        except torch.cuda.OutOfMemoryError:
            with gpu.current():
                if not self.queue(gpu).is_capturing():  # Making room would end the capture.
                    gpu.make_room()
        try:
            return torch.empty(shape, dtype=dtype, device=device)
        except torch.cuda.OutOfMemoryError as error:
            error.args = (f"{error} {OUT_OF_MEMORY_ADVICE}",)
            raise

    def host_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return super().host_buffer(shape, dtype) if math.prod(shape) > _FEW_ELEMENTS else np.empty(shape, dtype)

    def publish(self, buffer: Any, queue: Queue | None) -> Any:
        return buffer

    def astype(self, array: Any, dtype: np.dtype) -> Any:
        return array.to(_torch_dtype(dtype))

    def linear_map(self, array: Any, offset: Any, matrix: Any) -> Any:
        centred = array.reshape(-1, len(offset)) - offset
        return (centred @ matrix.to(centred.dtype)).reshape(array.shape)

    def note_write(self, array: Any) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)


def _refuse_recording() -> None:
    """A graph would hold only the allocation of our result, and a fake result has no memory to write to."""
    keys = torch._C._TorchDispatchModeKey
    modes = map(torch._C._get_dispatch_mode, (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))
    if any(modes) or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY):
        raise RuntimeError(
            "gpuvision's transforms need real tensors, so torch.export, make_fx and FakeTensorMode cannot record "
            "them; run them before the model, or use transform.to_torchvision()"
        )


def _readable(tensor: Any) -> Any:
    """A plain tensor that another library may be given."""
    tensor = _plain(tensor)
    if not (tensor.requires_grad or forward_ad._current_level >= 0):
        return tensor
    if _FRAMEWORK.wants_gradient(tensor):
        raise ValueError(
            "this tensor requires grad, but here its gradient would be lost; "
            "call .detach() on it, or use it under torch.no_grad()"
        )
    return tensor.detach()


def _plain(tensor: Any) -> Any:
    """A tensor of no subclass, whose memory holds its values."""
    if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled():
        _refuse_recording()
    if type(tensor) is not torch.Tensor:
        if hasattr(tensor, "device_mesh"):
            raise ValueError("this tensor is sharded across devices; transform its .to_local() on each rank")
        with torch._C.DisableTorchFunctionSubclass():
            tensor = tensor.as_subclass(torch.Tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("sparse and nested tensors are not supported; call .to_dense() or .unbind() first")
    _numpy_dtype(tensor.dtype)
    return tensor.resolve_neg() if tensor.is_neg() else tensor


_FRAMEWORK = _Torch()
