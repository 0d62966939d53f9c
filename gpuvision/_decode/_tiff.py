"""TIFF: what a file's tags mean, and reading with tifffile those that Pillow would get wrong."""

import importlib.util
import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import TiffImagePlugin

from .._base._errors import DecodeError
from .._base._limits import LIMITS, past_limit
from ._deep import optional_reader
from ._header import Header
from ._orientation import read_orientation
from ._pil_images import mode_for

_WHITE_IS_ZERO, _GRAY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_COLOUR_BANDS = {_WHITE_IS_ZERO: 1, _GRAY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3, _LAB: 3}
_PREMULTIPLIED, _ALPHA = 1, 2
_RAW, _JPEG = 1, 7
_IN_EVERY_PILLOW = (_RAW, 2, 3, 4, 5, 6, _JPEG, 8, 32773, 32946)  # of the compressions
_MOST_BYTES_PER_PIXEL = 8  # of an image at the limit. One with more bands must be smaller.


class Layout(NamedTuple):
    height: int
    width: int
    orientation: int
    bits: tuple[int, ...]
    dtype: np.dtype
    photometric: int
    extras: tuple[int, ...]  # what each band after the colours is
    compression: int
    is_planar: bool
    is_little_endian: bool

    @property
    def bands(self) -> int:
        return len(self.bits)

    @property
    def is_plain(self) -> bool:
        """Whether Pillow reads it rightly in every mode."""
        colours, is_bilevel = _COLOUR_BANDS.get(self.photometric, 0), self.bits == (1,)
        has_usual_bands = self.bands == colours or (self.extras == (_ALPHA,) and self.photometric in (_GRAY, _RGB))
        has_usual_bits = self.dtype == np.uint8 and (set(self.bits) == {8} or self.bits in ((1,), (2,), (4,)))
        is_as_stored = self.photometric != _WHITE_IS_ZERO or is_bilevel
        is_in_order = not self.is_planar or self.bands == 1 or self.photometric in (_RGB, _CMYK)
        return (
            has_usual_bands and has_usual_bits and is_as_stored and is_in_order and self.compression in _IN_EVERY_PILLOW
        )

    def suits_pillow(self, wants_stored: bool) -> bool:
        """Whether Pillow will do, for want of tifffile."""
        if self.bands == 1 and self.photometric == _GRAY:
            is_known = (self.dtype.name, *self.bits) in (("int16", 16), ("int32", 32), ("float32", 32))
            is_in_order = self.is_little_endian or self.compression == _RAW
            return (self.dtype.kind == "u" and self.bits in ((8,), (16,))) or (is_known and is_in_order)
        if self.dtype.kind != "u" or (self.is_planar and self.bands > 1):
            return False
        if self._replace(compression=_RAW).is_plain:
            return True
        is_colour = self.photometric in (_RGB, _CMYK) and self.bands <= 4 and set(self.bits) in ({8}, {16})
        return not wants_stored and (is_colour or (self.bands == 1 and self.bits[0] in (2, 4, 8)))


def is_tiff(data: bytes) -> bool:
    return data[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def has_tifffile() -> bool:
    return all(map(importlib.util.find_spec, ("tifffile", "imagecodecs")))


def _tifffile() -> Any:
    kind = "a TIFF that is not plain 8-bit gray, RGB, CMYK or palette"
    optional_reader("imagecodecs", "tiff", kind)
    return optional_reader("tifffile", "tiff", kind)


def _tags(data: bytes) -> Any:
    if data.startswith(b"MM\0+"):  # Pillow takes it for a small TIFF.
        with _tifffile().TiffFile(io.BytesIO(data)) as file:
            return {tag.code: tag.value for tag in file.pages.first.tags.values()}
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == 43 else 8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def _orientation_in(tags: Any) -> int:
    if 274 in tags:
        return int(tags[274]) if tags[274] in range(1, 9) else 1
    xmp = tags.get(700, b"")
    xmp = xmp[0] if isinstance(xmp, tuple) and xmp else xmp
    return read_orientation(b"", xmp) if isinstance(xmp, bytes) else 1


def layout_of(data: bytes) -> Layout:
    tags = _tags(data)

    def numbers(code: int, *default: int) -> tuple[int, ...]:
        return tuple(map(int, np.ravel(tags.get(code, default))))

    (height,), (width,), (bands,), bits = numbers(257), numbers(256), numbers(277, 1), numbers(258, 1)
    if not 0 < bands < 1 << 16:
        raise ValueError(f"it claims {bands} bands")
    bits, kinds = (bits * bands if len(bits) == 1 else bits)[:bands], set(numbers(339, 1))
    if len(kinds) > 1 or not kinds <= {1, 2, 3, 4} or not 0 < max(bits) <= 64:
        raise DecodeError("its samples are complex, or of several types; save each part as a band of one type")
    dtype = np.dtype(f"{'uuifu'[kinds.pop()]}{1 << ((max(bits) - 1) // 8).bit_length()}")
    tile = math.prod(numbers(322, 1) + numbers(323, 1) + numbers(32998, 1))
    if numbers(32997, 1) != (1,):
        raise DecodeError("it is a volume; save each slice as an image")
    if (size := max(height * width, tile) * bands * dtype.itemsize) > _MOST_BYTES_PER_PIXEL * LIMITS["image_pixels"]:
        raise DecodeError(
            f"its {height}x{width} pixels in {bands} bands take {size:,} bytes, {past_limit('image_pixels')}"
        )
    photometric = numbers(262, _WHITE_IS_ZERO if bits == (1,) else _GRAY)[0]
    # Pillow and libtiff take a fourth band of RGB that nothing describes for alpha.
    extras = numbers(338) or ((_ALPHA,) if (photometric, bands) == (_RGB, 4) else ())
    storage = numbers(259, _RAW)[0], numbers(284, 1) == (2,), data[0] == ord("I")
    return Layout(height, width, _orientation_in(tags), bits, dtype, photometric, extras, *storage)


def header_of(layout: Layout) -> Header:
    """Of one that is not plain."""
    is_usual = layout.photometric == _GRAY or layout.dtype != np.uint16
    mode = mode_for(layout.bands, layout.dtype, is_usual)
    return Header("TIFF", layout.height, layout.width, mode, layout.orientation, False)


def read(data: bytes, layout: Layout, wants_stored: bool) -> tuple[np.ndarray, str | None]:
    """The stored samples, or else 8-bit ones that show it and Pillow's name for those."""
    with _tifffile().TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if any(start + size > len(data) for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
            raise ValueError("its pixels run past its end")
        if len(page.dataoffsets) < math.prod(page.chunked):
            raise ValueError("some of its strips are missing")
        planes, colours = page.asarray(squeeze=False, maxworkers=1), None if wants_stored else page.colormap
    samples = np.moveaxis(planes[:, 0], 0, -1).reshape(layout.height, layout.width, layout.bands)
    samples = samples.astype(layout.dtype, copy=False)
    return (samples, None) if wants_stored else _as_shown(samples, layout, colours)


def _in_8_bits(samples: np.ndarray, bits: tuple[int, ...]) -> np.ndarray:
    if min(bits) >= 8:
        return (samples >> np.array(bits, samples.dtype) - 8).astype(np.uint8)
    return np.rint(samples * (255 / (2.0 ** np.array(bits) - 1))).astype(np.uint8)


def _as_shown(samples: np.ndarray, layout: Layout, colours: Any) -> tuple[np.ndarray, str]:
    photometric, extras, bands = layout.photometric, layout.extras, layout.bands
    has_alpha = extras[:1] in ((_PREMULTIPLIED,), (_ALPHA,))
    if (photometric == _YCBCR and layout.compression == _JPEG) or (
        photometric == _GRAY and bands == 3 and not has_alpha
    ):
        photometric = _RGB
    mode = {_WHITE_IS_ZERO: "L", _GRAY: "L", _RGB: "RGB", _PALETTE: "RGB", _CMYK: "CMYK"}.get(photometric)
    if mode is None or bands < _COLOUR_BANDS[photometric] or (mode == "L" and bands > 1 + has_alpha):
        raise DecodeError(f"nothing says which colours its {bands} bands are; decode it with mode='UNCHANGED'")
    count, pixels = _COLOUR_BANDS[photometric], _in_8_bits(samples, layout.bits)
    shown = 255 - pixels[..., :1] if photometric == _WHITE_IS_ZERO else pixels[..., :count]
    if photometric == _PALETTE:
        shown = (colours.T >> 8).astype(np.uint8)[samples[..., 0]]
    if not has_alpha or mode == "CMYK":
        return shown, mode
    shown = np.minimum(shown, pixels[..., count, None]) if extras[0] == _PREMULTIPLIED else shown
    return np.dstack([shown, pixels[..., count]]), mode + ("a" if extras[0] == _PREMULTIPLIED else "A")
