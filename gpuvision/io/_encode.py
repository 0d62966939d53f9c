"""Encoding images and writing files. Pillow encodes, on the CPU."""

import operator
import os
from typing import Any

import numpy as np

from .._base._threads import for_each
from .._decode._encoded import as_bytes
from .._record._host_targets import Destination
from .._record._pending import Form, lift
from .._run._call import Call
from .._run._compute import final_result
from ..interop._eager import eager
from ..interop._gpu import HOST

Path = str | os.PathLike[str]


def _encoded(input: Any, format: str, **options: int) -> Any:
    """The file's bytes, as the kind of array that `input` is, on its device."""
    from .._decode._encoder import encode

    image = lift(input)
    is_deep = format == "PNG" and image.dtype == np.uint16 and image.channels == 1
    if image.source.lead or not (
        is_deep or (image.dtype == np.uint8 and image.channels in ((1, 3) if format == "JPEG" else (1, 2, 3, 4)))
    ):
        takes = "1 or 3 channels" if format == "JPEG" else "1 to 4 channels, or one of uint16"
        raise _UnsuitableError(f"{format} takes one uint8 image of {takes}; got {image.dtype} of shape {image.shape}")
    if image.form.pil_mode not in (None, "L", "LA", "RGB", "RGBA", "I;16"):
        raise _UnsuitableError(f"convert this PIL image from mode {image.form.pil_mode} to RGB first")
    if (
        not 0
        < min(image.height, image.width)
        <= max(image.height, image.width)
        <= (65500 if format == "JPEG" else 2**24)
    ):
        raise _UnsuitableError(f"{format} cannot hold {image.height}x{image.width} pixels")
    data = encode(final_result(image.but(form=Form(on_host=True)), Call()), format, **options)
    device = HOST if image.source.device is None else image.source.device
    return Destination(image.form.framework, device, object).array(np.frombuffer(bytearray(data), np.uint8))


class _UnsuitableError(ValueError, RuntimeError):
    """torchvision raises RuntimeError for these."""


@eager
def encode_jpeg(input: Any, quality: int = 75) -> Any:
    """Encode an image as a JPEG. Returns the bytes as a 1-D uint8 array of the image's framework.

    Args:
        input: a uint8 image of 1 or 3 channels, or a list of them to get a list.
        quality: from 1 to 100.
    """
    if not 1 <= operator.index(quality) <= 100:
        raise ValueError(f"quality must be from 1 to 100, got {quality}")
    if not isinstance(input, list):
        return _encoded(input, "JPEG", quality=quality)
    if not input:
        raise ValueError("the list of images to encode is empty")
    files = list(input)

    def work(position: int) -> None:
        files[position] = _encoded(input[position], "JPEG", quality=quality)

    if lift(input[0]).source.device in (None, HOST):
        for_each(work, range(len(input)))
    else:  # Another thread would be on another stream.
        for position in range(len(input)):
            work(position)
    return files


@eager
def encode_png(input: Any, compression_level: int = 6) -> Any:
    """Encode an image as a PNG. Returns the bytes as a 1-D uint8 array of the image's framework.

    Args:
        input: a uint8 image of 1 to 4 channels, or a gray uint16 one.
        compression_level: from 0, which is fastest, to 9, which is smallest.
    """
    if not 0 <= operator.index(compression_level) <= 9:
        raise _UnsuitableError(f"compression_level must be from 0 to 9, got {compression_level}")
    return _encoded(input, "PNG", compress_level=compression_level)


@eager
def write_file(filename: Path, data: Any) -> None:
    """Write bytes to a file.

    Args:
        filename: the path to write to.
        data: `bytes`, or a 1-D uint8 array.
    """
    content = as_bytes(data)
    with open(filename, "wb") as file:
        file.write(content)


@eager
def write_jpeg(input: Any, filename: Path, quality: int = 75) -> None:
    """Save an image as a JPEG file.

    Args:
        input: a uint8 image of 1 or 3 channels.
        filename: the path to write to.
        quality: from 1 to 100.
    """
    write_file(filename, encode_jpeg(input, quality))


@eager
def write_png(input: Any, filename: Path, compression_level: int = 6) -> None:
    """Save an image as a PNG file.

    Args:
        input: a uint8 image of 1 to 4 channels, or a gray uint16 one.
        filename: the path to write to.
        compression_level: from 0, which is fastest, to 9, which is smallest.
    """
    write_file(filename, encode_png(input, compression_level))
