"""Bringing the needed windows of host images to a GPU, in one copy."""

from types import SimpleNamespace

import numpy as np

from ..._base._threads import for_each
from ..._decode._windows import Window
from ..._plan._sources import Pixels, Source
from ...interop._gpu import Queue
from .._reading import read_window


def upload_windows(windows: dict[Source, Window], queue: Queue) -> dict[Source, Pixels]:
    offsets, total = {}, 0
    for source, (top, left, bottom, right) in windows.items():
        offsets[source] = total
        elements = int(np.prod(source.lead)) * (bottom - top) * (right - left) * source.channels
        total += elements * source.dtype.itemsize + 63 & -64
    staged = queue.staging((total,))
    placed: dict[Source, Pixels] = {}

    def stage(source: Source) -> None:
        placed[source] = _pack(source, windows[source], staged, offsets[source])

    for_each(stage, list(windows))
    memory = queue.upload(staged)
    return {source: p._replace(origin=p.origin + memory.data.ptr, owner=memory) for source, p in placed.items()}


def _pack(source: Source, window: Window, staged: np.ndarray, offset: int) -> Pixels:
    """Copy the window to `offset`, keeping its channel order. The result's origin counts from the start of `staged`."""
    top, left, bottom, right = window
    pixels, bits = read_window(source, window), np.dtype(f"u{source.dtype.itemsize}")
    frames, shape = len(pixels.frames), (bottom - top, right - left, source.channels)
    if abs(pixels.channel_stride) > abs(pixels.x_stride):
        packed = np.ndarray((frames, shape[2], *shape[:2]), bits, staged, offset).transpose(0, 2, 3, 1)
    else:
        packed = np.ndarray((frames, *shape), bits, staged, offset)
    corner = pixels.origin + top * pixels.y_stride + left * pixels.x_stride
    for frame, frame_offset in zip(packed, pixels.frames, strict=True):
        interface = {"shape": shape, "typestr": bits.str, "data": (corner + frame_offset, True), "strides": pixels[1:4]}
        frame[...] = np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))
    frame_stride, y_stride, x_stride, channel_stride = packed.strides
    origin = offset - top * y_stride - left * x_stride
    return Pixels(origin, y_stride, x_stride, channel_stride, [frame * frame_stride for frame in range(frames)])
