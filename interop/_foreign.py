"""Arrays of any other library that speaks DLPack or the CUDA array interface. They come in, and leave as ours."""

from typing import Any

import numpy as np

from ._framework import Framework, device_from_dlpack
from ._gpu import Driver, Queue


class _Foreign(Framework):
    name = "dlpack"

    def device_of(self, array: Any) -> int:
        if hasattr(array, "__dlpack_device__"):
            return device_from_dlpack(array)
        return int(Driver.load().asarray(array).device.id)

    def to_numpy(self, array: Any) -> np.ndarray:
        # nvImageCodec's host images call CUDA when asked for DLPack, and NumPy's DLPack has no bfloat16.
        if hasattr(array, "__array_interface__") or hasattr(array, "__array__"):
            return np.asarray(array)
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"NumPy cannot import this {type(array).__name__} through DLPack ({error}); "
                "cast it to float32, or wrap it as a torch, JAX or TensorFlow array"
            ) from error

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        cupy = queue.gpu.cupy
        return cupy.from_dlpack(array) if hasattr(array, "__dlpack_device__") else cupy.asarray(array)


FOREIGN = _Foreign()
