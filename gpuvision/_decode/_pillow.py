"""Pillow, which reads the headers of all formats but JPEG, and decodes all that no other decoder takes.

Where it would change a file's stored samples, another reader gives them.
"""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin, features

from .._base._errors import DecodeError
from .._base._limits import LIMITS, past_limit
from . import _deep, _heif, _tiff
from ._header import Header
from ._not_images import what_it_is
from ._orientation import read_orientation
from ._pil_images import DEEP_MODES, MASK_MODES, blended, describe_mode, pixels_of
from ._png import with_metadata_first, without_metadata

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
# What undoes each EXIF orientation.
_UNDO = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True))


@cache
def formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(data: bytes) -> Any:
    """Through each format's own class, since `Image.open` has a limit on pixels that only a global can lift."""
    if _heif.is_heif(data):
        with _as_damage():
            return _heif.open_image(data)
    if _heif.is_avif(data):  # Pillow would look only at the first brand.
        if "AVIF" not in formats() or not features.check("avif"):
            raise DecodeError("it is an AVIF file, which this Pillow cannot decode; install Pillow 11.3 or later")
        with _as_damage():
            return Image.OPEN["AVIF"][0](io.BytesIO(data), "")
    for name in ["JPEG"] if data.startswith(b"\xff\xd8") else formats():
        factory, accepts = (JpegImagePlugin.JpegImageFile, None) if name == "JPEG" else Image.OPEN[name]
        if accepts(data[:16]) is True if accepts else data.startswith(b"\xff\xd8"):
            try:
                return factory(io.BytesIO(data), "")
            except Exception as error:
                raise DecodeError(what_it_is(data) or _damaged(error).cause) from error
    unknown = f"it starts with {data[:12]!r}, which is not a valid header of {', '.join(formats())}"
    raise DecodeError(what_it_is(data) or f"{unknown}; replace or remove the file")


def _damaged(error: Exception) -> DecodeError:
    return DecodeError(f"the file is damaged or cut short ({error}); replace or remove it")


def _tolerating_metadata(read: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read)
    def again_without(data: bytes, *arguments: Any) -> Any:
        try:
            return read(data, *arguments)
        except DecodeError:
            if len(bare := without_metadata(data)) == len(data):
                raise
        return read(bare, *arguments)

    return again_without


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (MemoryError, DecodeError, ImportError):
        raise
    except Exception as error:
        raise _damaged(error) from error


@_tolerating_metadata
def read_header(data: bytes) -> Header:
    with _as_damage():
        header = _read_tiff_header(data) if _tiff.is_tiff(data) else _read_other_header(data)
    if min(header.height, header.width) < 1:
        raise DecodeError("its header has no valid size; the file is damaged")
    return header


def _read_tiff_header(data: bytes) -> Header:
    header = _tiff.header_of(layout := _tiff.layout_of(data))
    return header._replace(mode=_open(data).mode) if _is_pillows(data, layout) else header


def _is_pillows(data: bytes, layout: _tiff.Layout) -> bool:
    return layout.is_plain and not data.startswith(b"MM\0+")


def _read_other_header(data: bytes) -> Header:
    image = _open(with_metadata_first(data))
    orientation = _orientation_in(image.info)
    mode = _deep.stored_mode(image, data) or image.mode
    if image.format == "PNG" and image.tile:
        mode = DEEP_MODES.get(image.tile[0][3], mode)
    return Header(str(image.format), image.height, image.width, mode, orientation, False)


def _orientation_in(info: dict[str, Any]) -> int:
    exif, xmp = info.get("exif"), info.get("XML:com.adobe.xmp") or info.get("xmp") or b""
    if exif is None and "Raw profile type exif" in info:  # ImageMagick's: three lines of heading, then hexadecimal
        exif = bytes.fromhex(info["Raw profile type exif"].split("\n", 3)[-1])
    exif = exif.removeprefix(b"Exif\0\0") if isinstance(exif, bytes) else b""
    return read_orientation(exif, xmp.encode() if isinstance(xmp, str) else bytes(xmp))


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


@_tolerating_metadata
def decode(
    data: bytes, header: Header, mode: str, box: tuple[int, int, int, int], allow_truncated: bool = False
) -> np.ndarray:
    """The (left, top, right, bottom) `box` of the stored image, in `mode`."""
    left, top, right, bottom = box
    if mode in MASK_MODES:
        return _classes(data, header, allow_truncated)[top:bottom, left:right]
    if allow_truncated and header.format == "JPEG":
        data += b"\xff\xd9"  # libjpeg then finishes with what it has.
    with _as_damage():
        if (whole := _by_another_reader(data, header, mode)) is not None:
            return whole[top:bottom, left:right]
        image = _open(data)
        if (
            header.mode in DEEP_MODES.values()
            or image.mode.startswith("I;16")
            or (image.format, image.mode) == ("PPM", "I")
        ):
            return _from_16_bits(data, header, mode, allow_truncated)[top:bottom, left:right]
        depth = _widening(image)
        image = _as_stored(_loaded(image, allow_truncated), header)
        if box != (0, 0, *image.size):
            image = image._new(image.im.crop(box))
        if mode == header.mode and mode[0].isdigit():
            return pixels_of(image).astype(describe_mode(mode)[1])
        if depth > 1 and "transparency" in image.info:  # Pillow widens the values, but not the clear one.
            image.info["transparency"] *= depth
        if "transparency" in image.info and mode != image.mode and image.mode in ("P", "RGB"):
            image = image.convert("RGBA")
        return pixels_of(image if image.mode == mode else image.convert(mode))


def flattened(rgba: np.ndarray, background: tuple[int, int, int], mode: str) -> np.ndarray:
    """In `mode`, with the transparency blended onto the `background`."""
    if mode == "RGB" and rgba[..., 3].min() == 255:
        return rgba[..., :3]
    return pixels_of(blended(Image.fromarray(rgba), background).convert(mode))


def _by_another_reader(data: bytes, header: Header, mode: str) -> np.ndarray | None:
    """The whole image, if Pillow would get it wrong."""
    wants_stored = mode == header.mode
    if header.format in _deep.FORMATS and wants_stored and _deep.stored_mode(image := _open(data), data):
        return _deep.stored_samples(image, data, header)
    if header.format != "TIFF" or _is_pillows(data, layout := _tiff.layout_of(data)):
        return None
    if not _tiff.has_tifffile() and layout.suits_pillow(wants_stored):
        return None
    pixels, shown = _tiff.read(data, layout, wants_stored)
    if shown is None:
        return pixels
    image = Image.frombytes(shown, (header.width, header.height), pixels.tobytes())
    return pixels_of(image.convert(shown.upper()).convert(mode))


def _as_stored(image: Image.Image, header: Header) -> Image.Image:
    if header.format == "TIFF" and header.orientation > 1:  # Pillow has turned it upright.
        image = image.transpose(_UNDO[header.orientation])
    if image.size != (header.width, header.height):
        raise ValueError("its size differs from its header's")
    return image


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
    if pixels.shape[2] in (2, 4) and not pixels[..., 0].any() and pixels[..., -1].min() < pixels[..., -1].max():
        cause = "this mask is drawn only in its alpha channel, so it reads as empty; save that channel as a gray PNG"
        warnings.warn(cause, stacklevel=1)
    factor = 255 if is_bilevel else _widening(_open(data)) if header.mode == "L" else 1
    return pixels[..., :1] // factor if factor > 1 else pixels[..., :1]


def _from_16_bits(data: bytes, header: Header, mode: str, allow_truncated: bool) -> np.ndarray:
    """Whole, in `mode`. Any mode but the stored one has the high bytes, where Pillow would clip."""

    def read(raw_mode: str | None = None) -> np.ndarray:
        return np.asarray(_as_stored(_loaded(_open(data), allow_truncated, raw_mode), header)).astype(np.uint16)

    stored = header.mode
    clear = _open(data).info.get("transparency") if mode.endswith("A") else None
    if stored not in DEEP_MODES.values():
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
    with _as_damage():
        count = image.n_frames
        if count * image.height * image.width > LIMITS["image_pixels"]:
            raise DecodeError(
                f"its {count} frames have {image.height}x{image.width} pixels each, {past_limit('image_pixels')}"
            )
        return [image.seek(k) or pixels_of(image.convert("RGBA"))[..., :3] for k in range(1, count)]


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
