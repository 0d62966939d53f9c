"""The builtin JPEG decoder on the CPU. Its compiled part starts in `_window.py`.

It gives libjpeg-turbo's exact pixels, and so Pillow's. The header parser has checked the tables and sizes, but a scan
may hold anything: whatever libjpeg might read in another way gets a status, and is left to Pillow.
"""

import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...interop._host_memory import address_of, aligned_empty
from .._files import File
from .._header import FILE, Coding
from .._windows import Window


def accepts(table: np.ndarray) -> np.ndarray:
    """For each row of a header table, whether to try it."""
    return (table["coding"] == int(Coding.CHECKED)) | (table["coding"] == int(Coding.QUARTER_CHROMA))


class Routines(NamedTuple):
    """Those of `_window.py`, compiled. Kernels call them by their addresses."""

    memory_needed: Any
    decode_window: Any


@cache
def routines() -> Routines:
    from ..._native._jit import routine  # Importing Numba takes longer than all the rest.
    from . import _window

    return Routines(routine(_window.memory_needed), routine(_window.decode_window))


_of_thread = threading.local()


def thread_decoder() -> np.ndarray:
    """This thread's working memory. It holds nothing between files but Huffman tables, which the next may share."""
    if not hasattr(_of_thread, "decoder"):
        from ._state import DECODER_BYTES

        decoder, _ = aligned_empty((DECODER_BYTES,), np.dtype(np.uint8))
        decoder.fill(0)
        _of_thread.decoder = decoder
    return _of_thread.decoder


class BuiltinCpuDecoder:
    """For one file at a time. A batch on the CPU calls `routines` itself, with no Python between its files."""

    name = "the builtin decoder"

    def accepts(self, file: File) -> bool:
        return bool(accepts(np.frombuffer(file.row, FILE))[0])

    def decode(self, file: File, window: Window) -> tuple[Any, int, int] | None:
        row = np.frombuffer(bytearray(file.row), FILE)
        row["oriented"] = False
        edges, layout, decoder = np.array(window, np.int64), np.empty(4, np.int64), thread_decoder()
        given = address_of(row), address_of(edges)
        memory, start = aligned_empty((routines().memory_needed.ctypes(*given),), np.dtype(np.uint8))
        if routines().decode_window.ctypes(*given, address_of(layout), address_of(decoder), start):
            return None
        (top, left, bottom, right), (origin, *strides) = window, layout.tolist()
        shape, corner = (bottom - top, right - left, row["channels"][0]), origin + top * strides[0] + left
        return np.ndarray(shape, np.uint8, memory, corner - start, strides), top, left
