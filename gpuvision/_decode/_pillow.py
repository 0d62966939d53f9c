"""Pillow, which reads the headers of all formats but JPEG, and decodes all that no other decoder takes."""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from .._errors import DecodeError
from .._limits import LIMITS, past_limit
from ..interop._host_memory import address_of_bytes
from ._header import Header
from ._impostors import what_it_is
from ._parse import read_orientation
from ._pil_images import DEEP_MODES, MASK_MODES, pixels_of

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")


@cache
def formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(data: bytes) -> Any:
    """Through each format's own class, since `Image.open` has a limit on pixels that only a global can lift."""
    for name in ["JPEG"] if data.startswith(b"\xff\xd8") else formats():
        factory, accepts = (JpegImagePlugin.JpegImageFile, None) if name == "JPEG" else Image.OPEN[name]
        if accepts(data[:16]) is True if accepts else data.startswith(b"\xff\xd8"):
            try:
                return factory(io.BytesIO(data), "")
            except Exception as error:
                raise DecodeError(what_it_is(data) or _damaged(error).cause) from error
    unknown = f"it starts with {data[:12]!r}, which is not a sound header of {', '.join(formats())}"
    raise DecodeError(what_it_is(data) or f"{unknown}; replace or remove the file")


def _damaged(error: Exception) -> DecodeError:
    return DecodeError(f"the file is damaged or cut short ({error}); replace or remove it")


def read_header(data: bytes) -> Header:
    image = _open(data)
    exif = image.info.get("exif")
    # Pillow turns a TIFF upright by itself.
    tiff = bytes(exif).removeprefix(b"Exif\0\0") if isinstance(exif, bytes) and image.format != "TIFF" else b""
    orientation = read_orientation(address_of_bytes(tiff), len(tiff)) if tiff else 1
    mode = "I;16" if image.format == "PPM" and image.mode == "I" else image.mode
    if image.format == "PNG" and image.tile:
        mode = DEEP_MODES.get(image.tile[0][3], mode)
    if min(image.size) < 1:
        raise DecodeError("its header has no valid size; the file is damaged")
    return Header(str(image.format), image.height, image.width, mode, orientation, False)


def _loaded(image: Any, allow_truncated: bool, raw_mode: str | None = None) -> Image.Image:
    if raw_mode is not None:
        image.tile = [image.tile[0]._replace(args=raw_mode)]
    try:
        image.load()
    except (OSError, SyntaxError):
        if not allow_truncated or image.format not in ("JPEG", "PNG", "GIF", "BMP", "PPM"):
            raise
        return image._new(image.im)  # The lines so far, and black after them.
    return image


def decode(
    data: bytes, header: Header, mode: str, box: tuple[int, int, int, int], allow_truncated: bool = False
) -> np.ndarray:
    """The (left, top, right, bottom) `box` of the stored image, in `mode`."""
    left, top, right, bottom = box
    if mode in MASK_MODES:
        return _classes(data, header, allow_truncated)[top:bottom, left:right]
    if allow_truncated and header.format == "JPEG":
        data += b"\xff\xd9"  # libjpeg then finishes with what it has.
    try:
        if ";16" in header.mode:
            return _from_16_bits(data, header.mode, mode, allow_truncated)[top:bottom, left:right]
        image = _open(data)
        depth = _widening(image)
        image = _loaded(image, allow_truncated)
        if image.size != (header.width, header.height):
            raise ValueError("its size differs from its header's")
        if box != (0, 0, *image.size):
            image = image._new(image.im.crop(box))
        if depth > 1 and "transparency" in image.info:  # Pillow widens the values, but not the clear one.
            image.info["transparency"] *= depth
        if "transparency" in image.info and mode != image.mode and image.mode in ("P", "RGB"):
            image = image.convert("RGBA")
        return pixels_of(image if image.mode == mode else image.convert(mode))
    except (MemoryError, DecodeError):
        raise
    except Exception as error:
        raise _damaged(error) from error


def _widening(image: Any) -> int:
    """What Pillow will multiply the values of a shallow gray PNG by."""
    return {"L;2": 85, "L;4": 17}.get(image.tile[0][3], 1) if image.format == "PNG" and image.tile else 1


def _classes(data: bytes, header: Header, allow_truncated: bool) -> np.ndarray:
    """The whole of a mask. One that was saved as RGB will do, if it is all gray."""
    is_bilevel = header.mode == "1"
    whole = 0, 0, header.width, header.height
    pixels = decode(data, header, "L" if is_bilevel else header.mode, whole, allow_truncated)
    if pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise DecodeError("this mask is in colour, so its classes are unknown; save it as gray or with a palette")
    factor = 255 if is_bilevel else _widening(_open(data)) if header.mode == "L" else 1
    return pixels[..., :1] // factor if factor > 1 else pixels[..., :1]


def _from_16_bits(data: bytes, stored: str, mode: str, allow_truncated: bool) -> np.ndarray:
    """Whole, in `mode`. Any mode but the stored one has the high bytes, where Pillow would clip."""

    def read(raw_mode: str | None = None) -> np.ndarray:
        return np.asarray(_loaded(_open(data), allow_truncated, raw_mode)).astype(np.uint16)

    clear = _open(data).info.get("transparency") if mode.endswith("A") else None
    if stored.startswith("I"):
        deep = read()[..., None]
    elif stored == "LA;16":
        deep = (pairs := read("RGBA"))[..., ::2] << 8 | pairs[..., 1::2]
    else:  # Read in the other byte order, its high bytes are the low ones.
        deep = read() << 8 | (read(f"{stored}L") if mode == stored or clear is not None else 0)
    if ";16" in mode:
        return deep
    pixels = (deep >> 8).astype(np.uint8)
    if clear is not None:
        pixels = np.dstack([pixels, (deep != clear).any(-1) * np.uint8(255)])
    return pixels_of(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert(mode))


def later_frames(data: bytes) -> list[np.ndarray]:
    """An animation's frames after the first, in RGB."""
    image = _open(data)
    try:
        count = image.n_frames
        if count * image.height * image.width > LIMITS["image_pixels"]:
            raise DecodeError(
                f"its {count} frames have {image.height}x{image.width} pixels each, {past_limit('image_pixels')}"
            )
        return [image.seek(k) or pixels_of(image.convert("RGBA"))[..., :3] for k in range(1, count)]
    except (MemoryError, DecodeError):
        raise
    except Exception as error:
        raise _damaged(error) from error


def decode_smaller(data: bytes, header: Header, factor: int, rows: int) -> np.ndarray:
    """At least the first `rows` of a JPEG that its DCT has shrunk by `factor`, which is 2, 4 or 8."""
    height = min((rows + 2) * factor + 15 & -16, header.height)
    if data[header.frame + 1] != 0xC2:  # Told that the image ends there, libjpeg reads no further.
        data = b"".join(
            [memoryview(data)[: header.frame + 5], height.to_bytes(2), memoryview(data)[header.frame + 7 :]]
        )
    image = _open(data)
    try:
        image.draft(None, (image.width // factor, image.height // factor))
        if image.width != -(-header.width // factor):
            raise ValueError("it did not shrink as asked")
        return pixels_of(image)
    except OSError as error:
        raise _damaged(error) from error
