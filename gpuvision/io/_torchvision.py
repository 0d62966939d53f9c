"""torchvision's readers, with its defaults: torch tensors, the file's own channels, and no EXIF rotation."""

import os
from typing import Any

import numpy as np

from .._codecs._encoded import read_bytes
from .._codecs._modes import ImageReadMode
from .._engine._pending import Pending
from .._errors import DecodeError
from ..interop import convert
from ..plan._sources import FileSource
from ._decode import decode, decode_windows


def read_file(path: str | os.PathLike[str], *, to: str = "torch") -> Any:
    """A file's bytes, as a 1-D uint8 array."""
    return convert(np.frombuffer(bytearray(read_bytes(os.fsdecode(path))), np.uint8), to)


def decode_image(
    input: Any,
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
    *,
    device: Any = "cpu",
    to: str = "torch",
) -> Any:
    """Decode a path, or a file's bytes, into a CHW tensor. With another `to`, the layout is that framework's."""
    return decode(input, mode=mode, apply_exif_orientation=apply_exif_orientation, device=device, to=to)


def read_image(
    path: str | os.PathLike[str],
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
    *,
    device: Any = "cpu",
    to: str = "torch",
) -> Any:
    """`decode_image`, by its older name."""
    return decode_image(path, mode, apply_exif_orientation, device=device, to=to)


def decode_jpeg(
    input: Any,
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
    *,
    to: str = "torch",
) -> Any:
    """Decode a JPEG into a CHW tensor, or a list of them into a list, which a GPU decodes as one batch."""
    if isinstance(input, list) and not input:
        raise ValueError("the list of images to decode is empty")
    return decode_windows(input, _require_jpeg, mode, apply_exif_orientation, device, to, {})


def _require_jpeg(image: Pending, position: int) -> None:
    source = image.source
    if isinstance(source, FileSource) and source.header.format != "JPEG":
        raise DecodeError(f"it is {source.header.format}, not JPEG; use decode_image", source.path)
