"""TensorFlow tensors. Its streams are hidden and its DLPack takes none, so the host waits at each hand-over."""

from typing import Any

import numpy as np
import tensorflow as tf

from ._dtypes import UINT16, as_dtype
from ._framework import Framework, device_from_dlpack, packed_on_gpu, unsupported_device
from ._gpu import HOST, Queue
from ._host_memory import ALIGNMENT, packed_on_host

__all__: list[str] = []

_import_capsule = tf.experimental.dlpack.from_dlpack


class _TensorFlow(Framework):
    name = "tensorflow"
    immutable = True

    def device_of(self, array: Any) -> int:
        # `device` says GPU for the int32 tensors that TensorFlow keeps on the host.
        kind = _eager(array).backing_device.rsplit(":", 2)[-2]
        as_dtype(array.dtype)
        if kind == "CPU":
            return HOST
        if kind != "GPU":
            raise unsupported_device(repr(kind))
        return device_from_dlpack(_eager(array))

    def download(self, array: Any) -> np.ndarray:
        if getattr(array, "backing_device", "").endswith("CPU:0"):
            try:
                return np.from_dlpack(array)
            except (RuntimeError, BufferError, tf.errors.OpError):  # bfloat16, or a dtype that we go on to refuse
                pass
        return super().download(array)

    def to_numpy(self, array: Any) -> np.ndarray:
        result = np.asarray(_eager(array))
        result.flags.writeable = False
        return result

    def from_numpy(self, array: np.ndarray) -> Any:
        array = packed_on_host(array)
        if array.size and array.dtype.kind != "V":
            return _import_capsule(array.__dlpack__())
        with tf.device("CPU"):
            if not array.size:
                return tf.zeros(array.shape, array.dtype.name)
            return tf.bitcast(_import_capsule(array.view(UINT16).__dlpack__()), tf.bfloat16)  # NumPy exports none.

    def from_immutable(self, array: Any) -> Any:
        usable = array.size and array.unsafe_buffer_pointer() % ALIGNMENT == 0 and np.asarray(array).flags.c_contiguous
        return _import_capsule(array.__dlpack__()) if usable else None

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        # The export waits for TensorFlow's work; it must be a capsule, since __dlpack__ refuses a stream.
        return queue.gpu.cupy.from_dlpack(tf.experimental.dlpack.to_dlpack(_eager(array)))

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        if array.size == 0:
            with tf.device(f"GPU:{queue.gpu.index}"):
                return tf.zeros(array.shape, array.dtype.name)
        if array.dtype == np.int32:  # TensorFlow's kernels expect int32 in host memory.
            return self.from_numpy(queue.download(array))
        array = queue.gpu.lend(packed_on_gpu(array))
        queue.record().synchronize()
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__(stream=-1))

    def astype(self, array: Any, dtype: np.dtype) -> Any:
        return tf.cast(array, dtype.name)

    def linear_map(self, array: Any, offset: Any, matrix: Any) -> Any:
        dtype = array.dtype if array.dtype.is_floating and array.dtype.size > offset.dtype.size else offset.dtype
        centred = tf.cast(tf.reshape(array, (-1, len(offset))), dtype) - tf.cast(offset, dtype)
        return tf.reshape(centred @ tf.cast(matrix, dtype), array.shape)

    def gpu_problem(self) -> str | None:
        visible = tf.config.get_visible_devices("GPU")
        if not visible:
            return "TensorFlow sees no GPU; install its CUDA build"
        if visible != tf.config.list_physical_devices("GPU")[: len(visible)]:
            return "set_visible_devices renumbered its GPUs, which DLPack misreads; use CUDA_VISIBLE_DEVICES instead"
        return None


def _eager(tensor: Any) -> Any:
    if isinstance(tensor, tf.Variable):
        tensor = tensor.read_value()
    if not hasattr(tensor, "backing_device"):
        raise TypeError(
            "gpuvision cannot transform a symbolic tensor. Call the transform outside tf.function, or give "
            "Dataset.map the function from gpuvision.transforms.v2.tf_map(transform)."
        )
    return tensor


_FRAMEWORK = _TensorFlow()
