"""Pillow as the decoder of all that nvImageCodec does not take, and the pixels of PIL images."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageMode, UnidentifiedImageError

from .._errors import DecodeError
from ._header import Header, read_orientation

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=["JPEG"] if data.startswith(b"\xff\xd8") else _formats())
    except UnidentifiedImageError:
        raise DecodeError(
            f"it starts with {data[:12]!r}, which is not a sound header of {', '.join(_formats())}; "
            "replace or remove the file"
        ) from None
    except Exception as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> DecodeError:
    return DecodeError(f"the file is damaged, cut short or too large ({error}); replace or remove it")


def read_header(data: bytes) -> Header:
    image = _open(data)
    exif = image.info.get("exif")
    # Pillow turns a TIFF upright by itself.
    oriented = isinstance(exif, bytes) and image.format != "TIFF"
    orientation = read_orientation(image.info["exif"].removeprefix(b"Exif\0\0")) if oriented else 1
    mode = "I;16" if image.format == "PPM" and image.mode == "I" else image.mode
    return Header(str(image.format), image.height, image.width, mode, orientation, False)


def decode(data: bytes, header: Header, mode: str, box: tuple[int, int, int, int]) -> np.ndarray:
    """The (left, top, right, bottom) `box` of the stored image, in `mode`."""
    image = _open(data)
    try:
        image.load()
        if image.size != (header.width, header.height):
            raise ValueError("its size differs from its header's")
        if box != (0, 0, *image.size):
            image = image.crop(box)
        if header.mode.startswith("I;16"):
            deep = np.asarray(image).astype(np.uint16)
            if mode.startswith("I;16"):
                return deep[..., None]
            image = Image.fromarray((deep >> 8).astype(np.uint8))  # Pillow's own conversion clips instead.
        if image.mode == "P" and mode != "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        return pixels_of(image if image.mode == mode else image.convert(mode))
    except MemoryError:
        raise
    except Exception as error:
        raise _damaged(error) from error


@cache
def describe_mode(mode: str) -> tuple[int, np.dtype]:
    """The channels and dtype of a Pillow mode."""
    description = ImageMode.getmode(mode)
    return len(description.bands), np.dtype(description.typestr).newbyteorder("=")


def pixels_of(image: Image.Image) -> np.ndarray:
    """A read-only (H, W, C) array."""
    if image.mode == "RGB":  # Pillow stores RGBX, so this copies lines whole instead of repacking each pixel.
        return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)[..., :3]
    channels, dtype = describe_mode(image.mode)
    return np.asarray(image, dtype).reshape(image.height, image.width, channels)


def image_from(pixels: np.ndarray, mode: str, like: Image.Image | None = None) -> Image.Image:
    """The image of contiguous (H, W, C) `pixels`, with the palette and metadata of `like`."""
    stored = pixels.astype(ImageMode.getmode(mode).typestr, copy=False)
    image = Image.frombytes(
        mode, (pixels.shape[1], pixels.shape[0]), stored.data, "raw", "1;8" if mode == "1" else mode
    )
    if like is not None:
        image.info = like.info.copy()
        if mode in ("P", "PA") and like.palette is not None:
            image.putpalette(like.getpalette(like.palette.mode) or [], like.palette.mode)
    return image


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """(H, W, 1) or (H, W, 3) uint8 pixels, of any strides."""
    if pixels.shape[2] == 3 and pixels.flags.c_contiguous:
        image = Image.fromarray(pixels)
    else:
        planes = [Image.fromarray(np.ascontiguousarray(pixels[..., c])) for c in range(pixels.shape[2])]
        image = Image.merge("RGB", planes) if len(planes) == 3 else planes[0]
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()
