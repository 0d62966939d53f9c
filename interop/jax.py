"""JAX arrays. GPU work goes to our own stream, and DLPack orders the hand-over in both directions."""

from functools import cache
from typing import Any

import jax
import numpy as np

from ._dtypes import as_dtype
from ._framework import Framework, packed_on_gpu, unsupported_device
from ._gpu import HOST, Driver, Queue
from ._host_memory import ALIGNMENT, address_of, packed_on_host
from ._versions import check_version

check_version(jax)

__all__: list[str] = []


class _Jax(Framework):
    name = "jax"
    immutable = True

    def __init__(self, host_device: Any = None, commits: bool = False) -> None:
        """An array that is not committed to its device follows the others into any computation."""
        self.host_device, self.commits = host_device, commits

    def placing_like(self, array: Any) -> Framework:
        (device,) = array.sharding.device_set
        return _on(device, array.committed) if device.platform == "cpu" else self

    def placing_among(self, arrays: Any) -> Framework:
        return self.placing_like(next((array for array in arrays if array.committed), arrays[0]))

    def default_gpu(self) -> int:
        Driver.load()
        chosen = jax.config.jax_default_device
        is_gpu = getattr(chosen, "platform", None) in ("gpu", "cuda")
        if not is_gpu and self.gpu_problem():
            return super().default_gpu()  # The problem is reported when an array is made.
        return int((chosen if is_gpu else jax.local_devices(backend="gpu")[0]).local_hardware_id)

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
        return self._on_host(packed_on_host(array) if array.size else array)

    def _on_host(self, array: np.ndarray) -> Any:
        """It shares what is aligned, bfloat16 included."""
        if self.commits:
            return jax.device_put(array, self.host_device)
        with jax.default_device(self.host_device or _first_host_device()):
            return jax.device_put(array)

    def from_immutable(self, array: Any) -> Any:
        if array.dtype.size > 4 or 0 in array.shape:
            return None
        shared = np.asarray(jax.dlpack.from_dlpack(array))  # What DLPack gives is committed.
        return self._on_host(shared) if address_of(shared) % ALIGNMENT == 0 else None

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
def _on(device: Any, commits: bool) -> Framework:
    return _FRAMEWORK if device == _first_host_device() and not commits else _Jax(device, commits)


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
