"""The stored samples of Netpbm, JPEG 2000, AVIF and HEIC files, where Pillow would scale or narrow them."""

import importlib
import re
from typing import Any

import numpy as np

from . import _heif
from ._header import Header
from ._pil_images import describe_mode, mode_for

FORMATS = ("PPM", "JPEG2000", "AVIF", "HEIF")


def optional_reader(module: str, extra: str, kind: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(f"{kind} needs {module}; install gpuvision's {extra} extra") from None


def _netpbm_range(image: Any) -> int:
    arguments = image.tile[0][3]
    if isinstance(arguments, tuple) and image.tile[0][0].startswith("ppm"):
        return int(arguments[-1])
    return 65535 if image.mode == "I" else 255


def _jpeg2000_depths(data: bytes) -> bytes:
    """For each component, its bits less one, and 128 if it is signed."""
    at = data.find(b"\xff\x4f\xff\x51")
    return data[at + 42 :: 3][: int.from_bytes(data[at + 40 : at + 42])] if at >= 0 else b""


def stored_mode(image: Any, data: bytes) -> str | None:
    """None if Pillow gives the samples as they are stored."""
    bands = len(image.getbands())
    if image.format == "PPM" and image.mode in ("L", "I", "RGB") and (top := _netpbm_range(image)) != 255:
        return mode_for(bands, np.uint16 if top > 255 else np.uint8)
    if image.format == "JPEG2000" and image.mode[0] != "P" and (depths := set(_jpeg2000_depths(data))) - {7}:
        size = 1 << (max(depth & 127 for depth in depths) // 8).bit_length()
        return mode_for(bands, f"{'i' if max(depths) > 127 else 'u'}{min(size, 4)}")
    if image.format == "AVIF" and (found := re.search(rb"av1C\x81.(.)", data[: 1 << 16], re.DOTALL)):
        return mode_for(bands, np.uint16) if found[1][0] & 0x40 else None
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        return mode_for(bands, np.uint16)
    return None


def stored_samples(image: Any, data: bytes, header: Header) -> np.ndarray:
    """Of a file that has a `stored_mode`."""
    bands, dtype = describe_mode(header.mode)
    shape = header.height, header.width, bands
    if header.format == "PPM":
        codec, _, start = image.tile[0][:3]
        if codec == "ppm_plain":
            values = np.array(re.sub(rb"#.*", b"", data[start:]).split()[: np.prod(shape)]).astype(np.int64)
        else:
            values = np.frombuffer(data, dtype.newbyteorder(">"), np.prod(shape), start)
        if not 0 <= values.min() <= values.max() <= _netpbm_range(image):
            raise ValueError("it has values past the largest that its header gives")
        return values.astype(dtype).reshape(shape)
    if header.format == "JPEG2000" and header.mode == "I;16":  # Pillow only moves these to the high bits.
        return (np.asarray(image, dtype) >> 15 - _jpeg2000_depths(data)[0]).reshape(shape)
    if header.format == "HEIF":
        return _heif.deep_samples(data).reshape(shape)
    codecs = optional_reader("imagecodecs", "tiff", f"mode UNCHANGED of a {header.format} file that is not of 8 bits")
    samples = codecs.avif_decode(data, index=0) if header.format == "AVIF" else codecs.jpeg2k_decode(data)
    samples = np.atleast_3d(samples).astype(dtype, copy=False)
    return np.broadcast_to(samples, shape)
