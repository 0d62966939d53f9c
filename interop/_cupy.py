"""CuPy arrays. As in CuPy itself, work goes to the current stream."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._framework import Framework, upload
from ._gpu import Driver, Gpu, Queue, current_gpu


class _CuPy(Framework):
    name = "cupy"

    def device_of(self, array: Any) -> int:
        return int(array.device.id)

    def from_numpy(self, array: np.ndarray) -> Any:
        queue = self.queue(Gpu.get(current_gpu()))
        with queue.active():
            return upload(array, queue)

    def library(self) -> Any:
        return Driver.load()

    def to_cupy(self, array: Any, queue: Queue) -> Any:
        return array

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        return array

    def queue(self, gpu: Gpu) -> Queue:
        return gpu.current_queue()

    def computing_on(self, device: int) -> AbstractContextManager[None]:
        return Gpu.get(device).current()  # CuPy computes on the current GPU, wherever its arrays are.

    def astype(self, array: Any, dtype: np.dtype) -> Any:
        with self.computing_on(array.device.id):
            return super().astype(array, dtype)

    def linear_map(self, array: Any, offset: Any, matrix: Any) -> Any:
        with self.computing_on(array.device.id):
            centred = array.reshape(-1, len(offset)) - offset
            return matmul(centred, matrix.astype(centred.dtype, copy=False)).reshape(array.shape)


def matmul(first: Any, second: Any) -> Any:
    """CuPy's matrix product, which needs a library that our extras leave out for its size."""
    cupy = Driver.load()
    try:
        return cupy.matmul(first, second)
    except ImportError as error:
        package = "nvidia-cublas-cu12" if cupy.cuda.nvrtc.getVersion()[0] == 12 else "nvidia-cublas"
        raise ImportError(
            f"multiplying matrices on a GPU needs cuBLAS, which CuPy cannot load ({error}); "
            f"run `pip install {package}`, or use torch tensors or the CPU"
        ) from error


_FRAMEWORK = _CuPy()
