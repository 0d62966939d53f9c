"""Decoding on the CPU: for the CPU back end, and as the last resort of a GPU."""

from typing import Any

import numpy as np

from .._base._errors import DecodeError
from .._base._threads import for_each
from ..interop._gpu import Queue
from ..interop._host_memory import address_of
from ._cpu_jpeg import BuiltinCpuDecoder
from ._decoder import Decoded, HostDecoder
from ._files import File, Files
from ._windows import Window, seen_upright, stored_window

# The fields of `Pixels`: the origin, the y, x and channel strides, the frames' offsets, and the memory's owner.
Placed = tuple[int, int, int, int, tuple[int], np.ndarray]


class _PillowDecoder:
    """The last word on what a file means. It raises the reason if it cannot decode one."""

    name = "Pillow, which decodes it all first"

    def accepts(self, file: File) -> bool:
        return True

    def decode(self, file: File, window: Window) -> tuple[Any, int, int]:
        from . import _pillow

        top, left, bottom, right = window
        box = left, top, right, bottom
        data, header = bytes(file.data), file.header
        if file.background is None or (header.format == "PNG" and "A" not in header.mode and b"tRNS" not in data):
            return _pillow.decode(data, header, file.mode, box, file.allow_truncated), top, left
        rgba = _pillow.decode(data, header, "RGBA", box, file.allow_truncated)
        return _pillow.flattened(rgba, file.background, file.mode), top, left


_DECODERS: tuple[HostDecoder, ...] = (BuiltinCpuDecoder(), _PillowDecoder())


def decoder_for(file: File) -> HostDecoder:
    return next(decoder for decoder in _DECODERS if decoder.accepts(file))


def _decode_stored(file: File, window: Window, decoders: tuple[HostDecoder, ...] = _DECODERS) -> tuple[Any, int, int]:
    try:
        for decoder in decoders:
            if decoder.accepts(file) and (decoded := decoder.decode(file, window)) is not None:
                break
    except DecodeError as error:
        error.path = file.path
        raise
    assert decoded is not None
    return decoded


def _stored(file: File, window: Window) -> Window:
    return window if file.orientation == 1 else stored_window(window, file.orientation, *file.header[1:3])


def _upright(file: File, array: np.ndarray, top: int, left: int) -> Placed:
    y_stride, x_stride, channel_stride = array.strides
    origin = address_of(array) - top * y_stride - left * x_stride
    if file.orientation > 1:
        origin, y_stride, x_stride = seen_upright(origin, y_stride, x_stride, file.orientation, *file.header[1:3])
    return origin, y_stride, x_stride, channel_stride, (0,), array


def decode_on_host(file: File, window: Window) -> Placed:
    """At least the displayed `window`."""
    return _upright(file, *_decode_stored(file, _stored(file, window)))


def decode_with_pillow(file: File, window: Window) -> Placed:
    """As `decode_on_host`, for a file that the builtin decoder has already left."""
    return _upright(file, *_decode_stored(file, _stored(file, window), _DECODERS[1:]))


def decode_downscaled(file: File, small: File, factor: int, window: Window) -> Placed:
    """At least the displayed `window` of `small`: an ordinary JPEG `file`, made `factor` times smaller by its DCT."""
    from ._pillow import decode_smaller

    try:
        array = decode_smaller(bytes(file.data), file.header, factor, _stored(small, window)[2])
    except DecodeError as error:
        error.path = file.path
        raise
    return _upright(small, np.broadcast_to(array, (*array.shape[:2], 3)) if file.mode == "RGB" else array, 0, 0)


class HostThenUpload:
    """The CPU's decoders, for a GPU: each window is packed into pinned memory, and all go up in one copy."""

    name, is_late, is_packed = "the CPU", False, True

    def accepts(self, files: Files) -> np.ndarray:
        return np.ones(len(files), bool)

    def decode(self, files: Files, windows: np.ndarray, queue: Queue) -> Decoded:
        from ._pil_images import describe_mode

        rows, (top, left, bottom, right) = list(map(files.file_of, range(len(files)))), windows
        formats = [describe_mode(file.mode) for file in rows]
        channels, item = np.array([(count, dtype.itemsize) for count, dtype in formats]).T
        x_stride = channels * item
        y_stride = (right - left) * x_stride
        sizes = (bottom - top) * y_stride + 63 & -64
        starts = sizes.cumsum() - sizes
        staged, errors = queue.staging((int(sizes.sum()),)), {}

        def pack(row: int) -> None:
            window = tuple(windows[:, row].tolist())
            try:
                array, y, x = _decode_stored(rows[row], window)
            except DecodeError as error:
                errors[row] = error
                return
            part = array[window[0] - y : window[2] - y, window[1] - x : window[3] - x]
            np.ndarray((*part.shape[:2], channels[row]), formats[row][1], staged, starts[row])[...] = part

        for_each(pack, range(len(rows)))
        uploaded, succeeded = queue.upload(staged), np.ones(len(rows), bool)
        succeeded[list(errors)] = False
        origins = uploaded.data.ptr + starts - top * y_stride - left * x_stride
        return Decoded(np.array([origins, y_stride, x_stride, item]), lambda: succeeded, lambda: uploaded, {**errors})
