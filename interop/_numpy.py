"""NumPy arrays."""

from typing import Any

import numpy as np

from ._framework import Framework, View, view_of_numpy
from ._gpu import HOST, Queue


class _NumPy(Framework):
    name = "numpy"

    def device_of(self, array: Any) -> int:
        return HOST

    def to_numpy(self, array: Any) -> np.ndarray:
        return array

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def from_cupy(self, array: Any, queue: Queue) -> Any:
        return queue.download(array)

    def gpu_problem(self) -> str | None:
        return "NumPy arrays live on the host"

    def view(self, array: Any) -> View:
        return view_of_numpy(array)


_FRAMEWORK = _NumPy()
