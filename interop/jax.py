"""JAX arrays. GPU work goes to our own stream, and DLPack orders the hand-over in both directions."""

from typing import Any

import jax
import numpy as np

from ._dtypes import as_dtype, is_bfloat16
from ._framework import Framework, packed_on_gpu, packed_on_host, unsupported_device
from ._gpu import HOST, Queue

__all__: list[str] = []


class _Jax(Framework):
    name = "jax"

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
        if array.size == 0:
            return jax.numpy.zeros(array.shape, dtype, device=jax.local_devices(backend="cpu")[0])
        array = packed_on_host(array)
        if is_bfloat16(dtype):  # NumPy's DLPack has no bfloat16.
            return jax.device_put(array, jax.local_devices(backend="cpu")[0])
        return jax.dlpack.from_dlpack(array)

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        dtype = _held_as(array.dtype)
        if array.size == 0:
            (device,) = [d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == queue.gpu.index]
            return jax.numpy.zeros(array.shape, dtype, device=device)
        if dtype != array.dtype:
            array = _narrow(array, dtype)
        return jax.dlpack.from_dlpack(queue.gpu.lend(packed_on_gpu(array)))

    def gpu_problem(self) -> str | None:
        try:
            jax.local_devices(backend="gpu")
        except RuntimeError:
            return "JAX has no GPU back end; install its CUDA plugin"
        return None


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
