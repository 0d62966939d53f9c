"""JAX arrays. GPU work goes to our own stream, and DLPack orders the hand-over in both directions."""

from functools import cache
from typing import Any

import jax
import numpy as np

from ._dtypes import as_dtype
from ._framework import Framework, packed_on_gpu, unsupported_device
from ._gpu import HOST, Queue
from ._host_memory import packed_on_host

__all__: list[str] = []


class _Jax(Framework):
    name = "jax"
    immutable = True

    def __init__(self, host_device: Any = None) -> None:
        self.host_device = host_device

    def placing_like(self, array: Any) -> Framework:
        (device,) = array.sharding.device_set
        return _on(device) if device.platform == "cpu" else self

    def device_of(self, array: Any) -> int:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "gpuvision cannot transform a JAX tracer. Call the transform before the function that jit, vmap or "
                "grad wraps and pass its result in; transform.batch(images) takes the place of vmap."
            )
        devices = array.sharding.device_set
        if len(devices) != 1:
            raise ValueError(
                f"this JAX array is spread over {len(devices)} devices; transform the .data of each of its "
                ".addressable_shards, or transform first and shard the result with jax.device_put"
            )
        (device,) = devices
        if device.platform == "cpu":
            return HOST
        if device.platform not in ("gpu", "cuda") or array.__dlpack_device__()[0] != 2:
            raise unsupported_device(repr(device.platform))
        return int(array.__dlpack_device__()[1])

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def from_numpy(self, array: np.ndarray) -> Any:
        dtype = _held_as(array.dtype)
        if dtype != array.dtype:
            array = _narrow(array, dtype)
        device = self.host_device or _first_host_device()
        if array.size == 0:
            return jax.numpy.zeros(array.shape, dtype, device=device)
        return jax.device_put(packed_on_host(array), device)  # It shares what is aligned, bfloat16 included.

    def from_immutable(self, array: Any) -> Any:
        return None if array.dtype.size > 4 or 0 in array.shape else jax.dlpack.from_dlpack(array)

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        dtype = _held_as(array.dtype)
        if array.size == 0:
            (device,) = [d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == queue.gpu.index]
            return jax.numpy.zeros(array.shape, dtype, device=device)
        if dtype != array.dtype:
            array = _narrow(array, dtype)
        return jax.dlpack.from_dlpack(queue.gpu.lend(packed_on_gpu(array)))

    def linear_map(self, array: Any, offset: Any, matrix: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return super().linear_map(array, *jax.device_put((offset, matrix), array.sharding))

    def gpu_problem(self) -> str | None:
        try:
            jax.local_devices(backend="gpu")
        except RuntimeError:
            return "JAX has no GPU back end; install its CUDA plugin"
        return None


@cache
def _first_host_device() -> Any:
    return jax.local_devices(backend="cpu")[0]


@cache
def _on(device: Any) -> Framework:
    return _FRAMEWORK if device == _first_host_device() else _Jax(device)


def _held_as(dtype: np.dtype) -> np.dtype:
    dtype = as_dtype(dtype)
    return dtype if dtype.itemsize < 8 else jax.dtypes.canonicalize_dtype(dtype)


def _narrow(array: Any, dtype: np.dtype) -> Any:
    """Narrow to 32 bits as JAX would, but never wrap an integer round."""
    if dtype.kind in "iu" and array.size:
        limits = np.iinfo(dtype)
        if int(array.min()) < limits.min or int(array.max()) > limits.max:
            raise OverflowError(
                f"these {array.dtype} values do not fit JAX's {dtype}; call jax.config.update('jax_enable_x64', True)"
            )
    return array.astype(dtype)


_FRAMEWORK = _Jax()
