"""Decoding a window of one file into planes, a row of MCUs at a time. Nothing after the window is decoded."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..._native._intrinsics import pointer
from ..._native._jit import OPTIONS, helper
from .. import _windows
from .._jpeg_geometry import fill_geometry
from .._parse import file_at, has_unseen_marker
from ._colour import RUN, convert, repeat_samples, upsample
from ._mcus import BAD_MARKER, SOUND, decode_row
from ._scan import start_scan
from ._state import BUFFER, RING_LINES, decoder_at, prepare_components

register_jitable(**OPTIONS)(_windows._swapped)
_stored_window, _seen_upright = helper(_windows.stored_window), helper(_windows.seen_upright)


@helper
def _window_in(file: Any, window: int) -> tuple[int, int, int, int, int]:
    """The stored top, left, bottom and right of the displayed window at this address, and the orientation."""
    edges, orientation = pointer(window, np.int64), file.orientation if file.oriented else 1
    shown = edges[0], edges[1], edges[2], edges[3]
    top, left, bottom, right = _stored_window(shown, orientation, file.height, file.width)
    left &= -4 if file.sampling[0] == 4 else -2  # It must start a chroma sample.
    return top, left, bottom, right, orientation


@helper
def _pitches(width: int) -> tuple[int, int]:
    """Of the planes of a window so wide, and of its rings.

    Its MCUs reach up to 32 pixels further on each side, and runs further still. An odd number of runs keeps lines from
    all falling on the same few sets of the cache.
    """
    pitch = width + RUN - 1 & -RUN | RUN
    return pitch, pitch + 4 * RUN


@helper
def _convert_line(decoder: Any, y: int, left: int, count: int, channels: int, target: int, plane: int) -> None:
    jpeg, pitch = decoder.jpeg, decoder.pitch
    wide, tall = np.int64(jpeg.across > jpeg.chroma_across), np.int64(jpeg.down > jpeg.chroma_down)
    x = left - 8 * jpeg.across * jpeg.mcu_left
    last = (jpeg.width - 1 >> wide) - 8 * jpeg.chroma_across * jpeg.mcu_left  # the image's last column of chroma
    beside = min(max((y >> 1) + 2 * (y & 1) - 1, 0), jpeg.height - 1 >> 1) if tall else y
    blue = red = 0
    for c in range(1, jpeg.components):
        nearer = decoder.rings[c] + (y >> tall & 16 * jpeg.chroma_down - 1) * pitch
        farther = decoder.rings[c] + (beside & 16 * jpeg.chroma_down - 1) * pitch
        line = nearer + x
        if jpeg.across == 4:
            line = decoder.upsampled + (c - 1) * pitch
            repeat_samples(nearer + (x >> 2), count, line)
            blue, red = red, line
            continue
        if wide:  # The filter repeats the samples at the image's edges.
            for samples in (pointer(nearer, np.uint8), pointer(farther, np.uint8)):
                samples[-1] = samples[0]
                if last < 8 * jpeg.chroma_across * jpeg.mcu_width:
                    samples[last + 1] = samples[last]
        if wide or tall:
            line, is_smooth = decoder.upsampled + (c - 1) * pitch, jpeg.width > 4
            upsample(nearer + (x >> wide), farther + (x >> wide), y, wide, tall, is_smooth, count, line)
        blue, red = red, line
    convert(decoder.rings[0] + (y & 16 * jpeg.down - 1) * pitch + x, blue, red, count, channels, target, plane)


def memory_needed(row: int, window: int) -> int:
    """The bytes that `decode_window` takes for this file and window."""
    file = file_at(row)
    top, left, bottom, right, _ = _window_in(file, window)
    pitch, ring_pitch = _pitches(right - left)
    return pitch * (bottom - top) * file.channels + RUN + (3 * RING_LINES + 2) * ring_pitch + 63 & -64


def decode_window(row: int, window: int, layout: int, address: int, memory: int) -> int:
    """Decode the file whose row of the header table is at `row`, with the decoder at `address`. Returns a `Status`.

    `window` points to its displayed top, left, bottom and right. `layout` gets the address that the displayed pixel
    (0, 0) would have, and the y, x and channel strides. A decoder starts as `DECODER_BYTES` zeros, and serves one
    thread for any number of files.
    """
    file, decoder = file_at(row), decoder_at(address)
    if has_unseen_marker(file):
        return BAD_MARKER
    jpeg = decoder.jpeg
    top, left, bottom, right, orientation = _window_in(file, window)
    fill_geometry(jpeg, file, top, left, bottom, right)
    pitch, decoder.pitch = _pitches(right - left)
    plane = pitch * (bottom - top)
    rings = memory + plane * file.channels + RUN
    for c in range(3):
        decoder.rings[c] = rings + c * RING_LINES * decoder.pitch
    decoder.upsampled = rings + 3 * RING_LINES * decoder.pitch
    prepare_components(address, file.address)
    decoder.position = start_scan(decoder.scan, file.address + jpeg.scan, file.address + jpeg.end, address + BUFFER)
    decoder.mcu = decoder.segment = 0

    channels = 1 if file.components == 1 and file.channels == 3 else file.channels  # One plane serves as all three.
    done, end_row = top, jpeg.mcu_top + jpeg.mcu_height
    for mcu_row in range(jpeg.mcu_top, end_row):
        status = decode_row(address, mcu_row)
        if status:
            return status
        ready = min(8 * jpeg.down * (mcu_row + 1) - 1, bottom) if mcu_row + 1 < end_row else bottom
        for y in range(done, ready):
            _convert_line(decoder, y, left, right - left, channels, memory + (y - top) * pitch, plane)
        done = max(done, ready)

    out = pointer(layout, np.int64)
    out[0], out[1], out[2] = _seen_upright(memory - top * pitch - left, pitch, 1, orientation, file.height, file.width)
    out[3] = plane if channels == file.channels else 0
    return SOUND
