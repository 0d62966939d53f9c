"""HEIC photos, through pillow-heif. It turns them upright as their container says, and resets their EXIF."""

import io
import re
from typing import Any

import numpy as np

from .._base._errors import DecodeError


def _has_brand(data: bytes, pattern: bytes) -> bool:
    """HEIC, AVIF and MP4 video share a container. Its first box lists the brands that the file is fit for."""
    end = min(int.from_bytes(data[:4]), 256) if data[4:8] == b"ftyp" else 0
    return any(re.fullmatch(pattern, data[at : at + 4]) for at in range(8, end, 4))


def is_avif(data: bytes) -> bool:
    return _has_brand(data, rb"avi[fs]")


def is_heif(data: bytes) -> bool:
    return _has_brand(data, rb"hei[cxms]|hev[cx]|m[is]f1") and not is_avif(data)


def open_image(data: bytes) -> Any:
    """Without registering the format, which would change Pillow for the whole process."""
    try:
        import pillow_heif
    except ImportError:
        raise DecodeError("it is a HEIC file, which needs pillow-heif; install gpuvision's heic extra") from None
    try:
        return pillow_heif.HeifImageFile(io.BytesIO(data), "")
    except SyntaxError as error:
        cause = str(error).strip()
        raise DecodeError(f"it is a HEIC file that is damaged or cut short ({cause}); replace or remove it") from error


def deep_samples(data: bytes) -> np.ndarray:
    """Of a file of 10 or 12 bits, unscaled."""
    import pillow_heif

    return np.atleast_3d(
        np.array(pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False))
    )
