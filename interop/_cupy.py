"""CuPy arrays. As in CuPy itself, work goes to the current stream."""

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


_FRAMEWORK = _CuPy()
