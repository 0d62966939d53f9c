"""JPEGs that are turned or damaged, and windows of them."""

import io as stdio
import struct

import numpy as np
import PIL.Image
import PIL.ImageOps

from .jpeg_writer import write_jpeg
from .support import encode, jpeg, picture

IMAGE = picture(45, 70)


def with_segment(data, marker, content):
    return data[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content + data[2:]


def with_orientation(value, order, kind=3, after=b""):
    entry = struct.pack(f"{order}HHI{'I' if kind == 4 else 'H2x'}", 0x0112, kind, 1, value)
    tiff = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 1) + entry + bytes(4)
    return with_segment(encode(IMAGE), 0xE1, b"Exif\0\0" + tiff + after)


def any_window(draw, height, width):
    top, left = draw.randrange(height), draw.randrange(width)
    return top, left, draw.randint(1, height - top), draw.randint(1, width - left)


def damaged():
    def scaled(factor, which):
        def edit(blocks):
            blocks[..., which] = (blocks[..., which] * factor + factor).clip(-16000, 16000)

        return edit

    data = write_jpeg(40, 50, interval=2)
    first, scan = data.index(b"\xff\xd0"), data.index(b"\xff\xda") + 14
    yield "a lost restart", data.replace(b"\xff\xd1", b"")
    yield "a wrong restart", data.replace(b"\xff\xd1", b"\xff\xd4")
    yield "an empty segment", data[: first + 2] + data[data.index(b"\xff\xd1") :]
    yield "an empty first segment", data[:scan] + data[first:]
    yield "a short segment", data[: first - 30] + data[first:]
    yield "a short scan", jpeg(60, 60)[:-200] + b"\xff\xd9"
    yield "no code", jpeg(60, 60)[:-300] + b"\xff\0" * 4 + jpeg(60, 60)[-300:]
    yield "a stray marker", jpeg(60, 60)[:-300] + b"\xff\x71" + jpeg(60, 60)[-300:]
    yield "a second scan", data[:-2] + data[scan - 14 :]
    for factor in (40, 3000):
        yield f"DC times {factor}", write_jpeg(16, 16, "444", edit=scaled(factor, 0))
        yield f"AC times {factor}", write_jpeg(16, 16, "444", most_step=900, edit=scaled(factor, slice(1, 9)))
    yield "3:1:1", write_jpeg(40, 50, [(3, 1), (1, 1), (1, 1)])
    yield "unlike chroma", write_jpeg(40, 50, [(2, 2), (2, 1), (1, 1)])
    yield "too short for its size", jpeg(16, 16).replace(b"\x08\0\x10\0\x10", b"\x08\0\x50\0\x50")


DAMAGED = dict(damaged())


def cut(pixels, window):
    top, left, height, width = window
    return pixels[top : top + height, left : left + width]


def upright(data):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(stdio.BytesIO(data))).convert("RGB"))
