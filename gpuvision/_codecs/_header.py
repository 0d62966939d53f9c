"""What a file's header says. JPEG is parsed here, since Pillow's parser costs more than planning a whole sample."""

import struct
from typing import NamedTuple

from .._errors import DecodeError
from .._limits import LIMITS, past_limit

_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_SCAN, _QUANTIZATION, _EXIF, _ADOBE = 0xDA, 0xDB, 0xE1, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_WITHOUT_LENGTH = frozenset([0x00, 0x01, *range(0xD0, 0xD9)])
_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_SKIPPED = frozenset([0xFFC4, 0xFFDD, 0xFFE0, 0xFFE2, 0xFFED, 0xFFFE])  # the commonest segments that tell us nothing
_read_segment = struct.Struct(">HH").unpack_from
_read_frame = struct.Struct(">BHHB").unpack_from


class Header(NamedTuple):
    """Sizes are as stored. `mode` is Pillow's name for the pixels; `ordinary` marks a tidy gray or YCbCr JPEG."""

    format: str
    height: int
    width: int
    mode: str
    orientation: int
    ordinary: bool
    frame: int = 0  # where a JPEG's frame header is


def read_header(data: bytes, allow_truncated: bool = False) -> Header:
    if data.startswith(_JPEG_START):
        try:
            header = _read_jpeg(data, allow_truncated)
        except (IndexError, struct.error):
            raise DecodeError("the file is cut short before its pixels start; download or copy it again") from None
    elif not data:
        raise DecodeError("the file is empty; download or copy it again")
    else:
        from . import _pillow

        header = _pillow.read_header(data)
    if header[1] * header[2] > LIMITS["image_pixels"]:
        raise DecodeError(f"it has {header.height}x{header.width} pixels, {past_limit('image_pixels')}")
    return header


def _read_jpeg(data: bytes, allow_truncated: bool) -> Header:
    at, frame, orientation, ordinary, has_tables = 2, 0, 0, True, False
    while True:
        code, length = _read_segment(data, at)
        if code in _SKIPPED:
            at += length + 2
            continue
        marker = code & 0xFF
        if code < 0xFF00 or marker in _WITHOUT_LENGTH:
            # Stray bytes are harmless, but libjpeg complains of them on stderr unless Pillow is driving it.
            at, ordinary = data.find(0xFF, at + 1) % (len(data) + 1), False
            continue
        if marker == 0xFF:
            at += 1
            continue
        if marker == _SCAN:
            break
        end = at + 2 + length
        if marker in _FRAMES:
            if frame:
                raise DecodeError("the JPEG header describes two frames; the file is damaged")
            frame = at
        elif marker == _QUANTIZATION:
            has_tables = True
        elif marker == _EXIF and not orientation and data.startswith(b"Exif\0\0", at + 4):
            orientation = read_orientation(data[at + 10 : end])
        elif marker == _ADOBE and data[at + 15 : at + 16] == b"\0":
            ordinary = False  # stored as RGB
        at = end

    # Checked here so that a cut file fails whichever window is asked for. No scan can contain these two bytes.
    if not data.endswith(_JPEG_END) and data.find(_JPEG_END, at) < 0:
        if not allow_truncated:
            raise DecodeError("the file is cut short; download or copy it again, or pass allow_truncated=True")
        ordinary = False
    bits, height, width, components = _read_frame(data, frame + 4) if frame else (8, 0, 0, 0)
    if not (height and width and components in _JPEG_MODES):
        raise DecodeError("the JPEG header has no valid size; the file is damaged")
    if bits != 8:
        raise DecodeError(f"{bits}-bit JPEG is not supported; convert it to 8 bits or to PNG")
    ordinary = (
        ordinary
        and has_tables
        and components < 4
        and data[frame + 1] in _HUFFMAN_FRAMES
        and data[frame + 10] != ord("R")
    )
    return Header("JPEG", height, width, _JPEG_MODES[components], orientation or 1, ordinary, frame)


def read_orientation(tiff: bytes) -> int:
    """The orientation, 1 to 8, in an EXIF block. A missing or broken one is 1, as viewers take it."""
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == 0x0112:
                (value,) = struct.unpack_from(order + ("I" if kind in (4, 9) else "H"), tiff, at + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
