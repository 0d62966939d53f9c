"""The compiled readers of an image's orientation. They trust nothing: each length is checked before it is used."""

import numpy as np

from .._native._intrinsics import address_of, byte_at
from .._native._jit import helper, kernel
from .._native._libc import memchr, memcmp

_TAG = 0x0112
_PROPERTY = np.frombuffer(b":Orientation", np.uint8)
_NAMESPACE = 0x74696666  # "tiff"


@helper
def _number(address: int, size: int, little_endian: bool) -> int:
    value = 0
    for k in range(size):
        value = value << 8 | byte_at(address + (size - 1 - k if little_endian else k))
    return value


@helper
def _exif_orientation(tiff: int, size: int) -> int:
    """1 to 8, or 0 if the block has no such tag. A broken tag is 1, as viewers take it."""
    if size < 8:
        return 0
    little = _number(tiff, 2, False) == 0x4949
    directory = _number(tiff + 4, 4, little)
    if directory + 2 > size:
        return 0
    for entry in range(_number(tiff + directory, 2, little)):
        at = directory + 2 + 12 * entry
        if at + 10 > size:
            break
        if _number(tiff + at, 2, little) == _TAG:
            kind = _number(tiff + at + 2, 2, little)
            width = 4 if kind == 4 or kind == 9 else 2
            value = _number(tiff + at + 8, width, little) if at + 8 + width <= size else 1
            return value if 1 <= value <= 8 else 1
    return 0


@helper
def _xmp_orientation(text: int, size: int) -> int:
    """1 to 8, from `tiff:Orientation="6"` or `<tiff:Orientation>6`, as Pillow finds it. Without either it is 1."""
    at, end = text + 5, text + size - len(_PROPERTY)
    while at < end:
        at = memchr(at, ord("O"), end - at)
        if not at:
            break
        if _number(at - 5, 4, False) == _NAMESPACE and not memcmp(at - 1, address_of(_PROPERTY), len(_PROPERTY)):
            after = at - 1 + len(_PROPERTY)
            is_attribute = after + 2 < text + size and _number(after, 2, False) == 0x3D22  # ="
            value = byte_at(after + 1 + is_attribute) - ord("0")
            if (is_attribute or byte_at(after) == ord(">")) and 0 <= value <= 9:
                return value if 1 <= value <= 8 else 1
        at += 1
    return 1


@helper
def find_orientation(exif: int, exif_size: int, xmp: int, xmp_size: int) -> int:
    """From an EXIF block, or if that has none, from XMP."""
    return _exif_orientation(exif, exif_size) or _xmp_orientation(xmp, xmp_size)


@kernel
def read_orientation(exif: bytes, xmp: bytes) -> int:
    return find_orientation(address_of(exif), len(exif), address_of(xmp), len(xmp))
