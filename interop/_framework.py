"""What gpuvision needs from an array library, and which library an object belongs to.

Every library converts to and from NumPy on the host and CuPy on a GPU, so any pair is two steps apart. A library is
looked at only if the user has imported it, and imported only if the user names it.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ._dtypes import SUPPORTED, as_dtype
from ._gpu import HOST, Gpu, Queue, current_gpu
from ._host_memory import ALIGNMENT, address_of, aligned_empty

# DLPack's numbers for kinds of memory.
DLPACK_HOST = (1, 3)
DLPACK_CUDA = (2, 13)


class View(NamedTuple):
    """Where an array's elements are. `strides` are in bytes; `queue` is the stream on which GPU data is ready."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    device: int
    owner: Any
    queue: Queue | None = None
    wants_gradient: bool = False  # Then only its own framework may compute on it, and it may have no address.

    def on(self, gpu: Gpu) -> Any:
        """As a CuPy array."""
        return gpu.array_at(self.address, self.shape, self.strides, self.dtype, self.owner)


class Framework:
    """An array library. The defaults suit one whose memory and streams we cannot use directly."""

    name: str
    layout = "HWC"
    immutable = False

    def placing_like(self, array: Any) -> Framework:
        """This library, making its host arrays wherever `array` is, if it has several places."""
        return self

    def placing_among(self, arrays: Sequence[Any]) -> Framework:
        """As `placing_like`, for the result of several."""
        return self

    def host_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array to fill, which `from_numpy` will not have to copy."""
        return aligned_empty(shape, dtype)[0]

    def stated_layout(self, array: Any) -> str | None:
        """The array's own word on its layout, if it has one."""
        return None

    def wants_gradient(self, array: Any) -> bool:
        """Whether a result must be differentiable with respect to it."""
        return False

    def device_of(self, array: Any) -> int:
        raise NotImplementedError

    def to_numpy(self, array: Any) -> np.ndarray:
        raise NotImplementedError

    def from_numpy(self, array: np.ndarray) -> Any:
        raise NotImplementedError

    def from_immutable(self, array: Any) -> Any:
        """Our array over a JAX or TensorFlow host array's memory, or None if it must go through NumPy."""
        return None

    def download(self, array: Any) -> np.ndarray:
        """The array on the host, wherever it is."""
        device = self.device_of(array)
        if device == HOST:
            return self.to_numpy(array)
        queue = self.queue(Gpu.get(device))
        with queue.active():
            return queue.download(self.to_cupy(array, queue))

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        """The array's memory, ready on `queue`, which is active."""
        return queue.gpu.cupy.from_dlpack(array)

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        """Our array over memory that is ready on `queue`, which is active."""
        raise NotImplementedError

    def gpu_problem(self) -> str | None:
        """Why this library cannot hold GPU arrays, or None if it can."""
        return None

    def default_gpu(self) -> int:
        """Where its GPU arrays go if no device is named."""
        return current_gpu()

    def allocator(self, gpu: Gpu) -> Callable[[int], Any] | None:
        """What gives CuPy this library's memory, if its graphs can keep no other."""
        return None

    def queue(self, gpu: Gpu) -> Queue:
        """The stream on which to work for this library's arrays."""
        return gpu.own_queue

    def use_queue(self, queue: Queue) -> None:
        """Have this library work on `queue` from now on, in this thread."""
        raise NotImplementedError

    def adopt(self, array: Any, queue: Queue) -> Any:
        """`array`, made on another stream, such that its memory is not reused while our `queue` may read it."""
        return queue.borrow(array)

    def view(self, array: Any) -> View:
        device = self.device_of(array)
        if device == HOST:
            return view_of_numpy(self.to_numpy(array))
        queue = self.queue(Gpu.get(device))
        with queue.active():
            data = self.to_cupy(array, queue)
        return View(data.data.ptr, data.shape, data.strides, as_dtype(data.dtype), device, data, queue)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, queue: Queue | None) -> tuple[Any, int]:
        """A contiguous buffer to fill and then `publish`, and its address. `queue` is active, or None for the host."""
        if queue is None:
            return aligned_empty(shape, dtype)
        buffer = queue.empty(shape, dtype)
        return buffer, buffer.data.ptr

    def publish(self, buffer: Any, queue: Queue | None) -> Any:
        return self.from_numpy(buffer) if queue is None else self.from_cupy(buffer, queue)

    def from_host(self, array: np.ndarray, queue: Queue) -> Any:
        """A copy on the GPU of `queue`, which is active."""
        return self.from_cupy(upload(array, queue), queue)

    def library(self) -> Any:
        """The module with its `minimum`, `maximum` and `stack`."""
        return importlib.import_module("jax.numpy" if self.name == "jax" else self.name)

    def computing_on(self, device: int) -> AbstractContextManager[None]:
        """A block in which the library's own functions work on its arrays of that device."""
        return nullcontext()

    def astype(self, array: Any, dtype: np.dtype) -> Any:
        return array.astype(dtype, copy=False)

    def linear_map(self, array: Any, offset: Any, matrix: Any) -> Any:
        """(x - offset) @ matrix at full precision, for each run x of `array` that is as long as `offset`."""
        centred = array.reshape(-1, len(offset)) - offset
        return (centred @ matrix.astype(centred.dtype, copy=False)).reshape(array.shape)

    def note_write(self, array: Any) -> None:
        """Tell the library that we changed `array` in place."""


def view_of_numpy(array: np.ndarray) -> View:
    if array.dtype not in SUPPORTED or not array.flags.aligned:
        array = array.astype(as_dtype(array.dtype), copy=not array.flags.aligned)
    return View(address_of(array), array.shape, array.strides, array.dtype, HOST, array)


def upload(array: np.ndarray, queue: Queue, target: Any = None) -> Any:
    staged = queue.staging(array.shape, as_dtype(array.dtype))
    staged[...] = array
    return queue.upload(staged, target)


def packed_on_gpu(array: Any) -> Any:
    return array if array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0 else array.copy()


def device_from_dlpack(array: Any) -> int:
    kind, index = array.__dlpack_device__()
    if kind in DLPACK_HOST:
        return HOST
    if kind in DLPACK_CUDA:
        return int(index)
    raise unsupported_device(f"DLPack device type {int(kind)}")


def unsupported_device(name: str) -> ValueError:
    return ValueError(f"arrays on {name} are not supported; transform them on the CPU or an NVIDIA GPU, then move them")


_MODULES = {"numpy": "_numpy", "cupy": "_cupy", "torch": "torch", "jax": "jax", "tensorflow": "tensorflow"}
_by_name: dict[str, Framework] = {}
_by_type: dict[type, Framework | None] = {}


def check_framework_name(name: str) -> None:
    if not isinstance(name, str) or name not in _MODULES:
        raise ValueError(f"unknown framework {name!r}; `to` is one of {', '.join(map(repr, _MODULES))}")


def framework_named(name: str) -> Framework:
    if type(name) is not str or name not in _by_name:
        check_framework_name(name)
        try:
            _by_name[name] = importlib.import_module(f".{_MODULES[name]}", __package__)._FRAMEWORK
        except ImportError as error:
            raise ImportError(f"to={name!r} needs {name}, which cannot be imported ({error}); install it") from error
    return _by_name[name]


def framework_of(value: Any) -> Framework | None:
    """The library that `value` is an array of, or None if it is no array."""
    try:
        return _by_type[type(value)]
    except KeyError:
        return _by_type.setdefault(type(value), _recognise(value))


def _recognise(value: Any) -> Framework | None:
    if isinstance(value, np.ndarray):
        return framework_named("numpy")
    for name, classes in (
        ("torch", ["Tensor"]),
        ("cupy", ["ndarray"]),
        ("jax", ["Array"]),
        ("tensorflow", ["Tensor", "Variable"]),
    ):
        module = sys.modules.get(name)
        if module is not None and isinstance(value, tuple(getattr(module, cls, ()) for cls in classes)):
            return framework_named(name)
    if isinstance(value, tuple(getattr(sys.modules.get("cvcuda"), cls, ()) for cls in ("Tensor", "Image"))):
        return importlib.import_module("._foreign", __package__).CVCUDA
    if not isinstance(value, type | np.generic) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    ):
        return importlib.import_module("._foreign", __package__).FOREIGN
    return None
