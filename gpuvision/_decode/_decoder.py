"""What a decoder is. `_choice.py` lists the decoders in the order in which they are tried."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..interop._gpu import Queue
from ._files import File, Files
from ._windows import Window


class Decoded(NamedTuple):
    """Windows of stored images in a GPU's memory.

    `memory` has four lines: where each image's element (0, 0, 0) would be, and its y, x and channel strides.
    """

    memory: np.ndarray
    succeeded: Callable[[], np.ndarray]  # gives each row's status, and may wait for the GPU to find it
    release: Callable[[], object]  # to call once all that reads the pixels is queued
    errors: dict[int, Exception] | None = None  # of rows that no later decoder should try


class GpuDecoder(Protocol):
    name: str
    is_late: bool  # whether the GPU finds the statuses
    is_packed: bool  # whether pixels of `Files.ordinary` files are three bytes each

    def accepts(self, files: Files) -> np.ndarray:
        """For each row of the header table, whether to try it."""

    def decode(self, files: Files, windows: np.ndarray, queue: Queue) -> Decoded:
        """Queue the decoding of at least `windows`: four lines, of tops, lefts, bottoms and rights as stored."""


class HostDecoder(Protocol):
    """It takes one row at a time, so that a thread can go on with the pixels while they are in its cache."""

    name: str

    def accepts(self, file: File) -> bool: ...

    def decode(self, file: File, window: Window) -> tuple[Any, int, int] | None:
        """An (H, W, C) array that holds the stored `window`, and its top and left. None leaves it to the next."""
