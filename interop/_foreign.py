"""Arrays of any other library that speaks DLPack or the CUDA array interface. They come in, and leave as ours."""

from typing import Any

import numpy as np

from ._framework import Framework, device_from_dlpack
from ._gpu import Driver, Queue, current_gpu


class _Foreign(Framework):
    name = "dlpack"

    def stated_layout(self, array: Any) -> str | None:
        is_planar = getattr(getattr(array, "sample_format", None), "name", "").startswith("P_")  # nvImageCodec's
        return "CHW" if is_planar else None

    def device_of(self, array: Any) -> int:
        if hasattr(array, "__dlpack_device__"):
            return device_from_dlpack(array)
        # CuPy's `asarray` would copy it to the current GPU, and so give that one. An empty array has no address.
        address = array.__cuda_array_interface__["data"][0]
        device = Driver.load().cuda.runtime.pointerGetAttributes(address).device if address else -1
        return int(device) if device >= 0 else current_gpu()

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


class _CvCuda(_Foreign):
    """Its tensors and images export their memory through `.cuda()`."""

    def stated_layout(self, array: Any) -> str | None:
        layout = str(getattr(array, "layout", None) or "")[-3:]
        return layout if layout in ("CHW", "HWC") else "CHW" if layout == "NHW" else None

    def device_of(self, array: Any) -> int:
        return super().device_of(_buffer_of(array))

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        return super().to_cupy(_buffer_of(array), queue)


def _buffer_of(array: Any) -> Any:
    buffer = array.cuda()
    if isinstance(buffer, list):
        raise TypeError("this cvcuda.Image has several planes; convert it to an interleaved format first")
    return buffer


FOREIGN, CVCUDA = _Foreign(), _CvCuda()
