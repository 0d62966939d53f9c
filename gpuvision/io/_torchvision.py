"""torchvision's readers, with its defaults: torch tensors, the file's own channels, and no EXIF rotation."""

import os
from typing import Any

import numpy as np

from .._base._errors import DecodeError
from .._base._random import Stream
from .._decode._disk import read_bytes
from .._decode._encoded import EncodedImage
from .._decode._modes import ImageReadMode
from .._plan._sources import FileSource
from .._record._group import Group
from .._record._pending import Pending
from .._run._call import Call
from .._run._collate import start_collating
from .._run._failures import Failures
from ..interop import convert
from ..interop._eager import eager
from ..interop._framework import framework_named
from ._decode import decode_windows


@eager
def read_file(path: str | os.PathLike[str], *, to: str = "torch") -> Any:
    """Return a file's bytes as a 1-D uint8 array.

    Args:
        path: the file's path.
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
    """
    return convert(np.frombuffer(bytearray(read_bytes(os.fsdecode(path))), np.uint8), to)


@eager
def decode_image(
    input: Any,
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
    *,
    device: Any = "cpu",
    to: str = "torch",
) -> Any:
    """Decode a file of any format into a CHW tensor.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return _decode_only(None, input, mode, apply_exif_orientation, device, to)


@eager
def read_image(
    path: str | os.PathLike[str],
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
    *,
    device: Any = "cpu",
    to: str = "torch",
) -> Any:
    """Decode a file into a CHW tensor. It is the older name of `decode_image`.

    Args:
        path: the file's path.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return decode_image(path, mode, apply_exif_orientation, device=device, to=to)


@eager
def decode_jpeg(
    input: Any,
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
    *,
    to: str = "torch",
) -> Any:
    """Decode a JPEG into a CHW tensor, or a list of them into a list.

    Args:
        input: a file's bytes as `bytes` or a 1-D uint8 array, its path, or a list of those. A GPU decodes a list as one
            batch.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    if isinstance(input, list) and not input:
        raise ValueError("the list of images to decode is empty")
    return _decode_only("JPEG", input, mode, apply_exif_orientation, device, to)


@eager
def decode_png(
    input: Any,
    mode: str | ImageReadMode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
    *,
    device: Any = "cpu",
    to: str = "torch",
) -> Any:
    """Decode a PNG into a CHW tensor. UNCHANGED keeps 16 bits, and a palette's indices.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return _decode_only("PNG", input, mode, apply_exif_orientation, device, to)


@eager
def decode_webp(
    input: Any, mode: str | ImageReadMode = ImageReadMode.UNCHANGED, *, device: Any = "cpu", to: str = "torch"
) -> Any:
    """Decode a WebP, or the first frame of one, into a CHW tensor.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return _decode_only("WEBP", input, mode, False, device, to)


@eager
def decode_avif(
    input: Any, mode: str | ImageReadMode = ImageReadMode.UNCHANGED, *, device: Any = "cpu", to: str = "torch"
) -> Any:
    """Decode an AVIF file into a CHW tensor. Mode UNCHANGED gives 10 or 12 bits as uint16, which needs the tiff extra.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return _decode_only("AVIF", input, mode, False, device, to)


@eager
def decode_heic(
    input: Any, mode: str | ImageReadMode = ImageReadMode.UNCHANGED, *, device: Any = "cpu", to: str = "torch"
) -> Any:
    """Decode a HEIC photo, upright, into a CHW tensor. It needs the heic extra.

    UNCHANGED gives 10 or 12 bits as uint16.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    return _decode_only("HEIF", input, mode, False, device, to)


@eager
def decode_gif(input: Any, *, device: Any = "cpu", to: str = "torch") -> Any:
    """Decode a GIF into an RGB tensor: (3, H, W), or (N, 3, H, W) if it has several frames.

    Args:
        input: the file's path, or its bytes as `bytes` or a 1-D uint8 array.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
    """
    from .._decode._pillow import later_frames

    image = EncodedImage(input)._with_bytes()
    first = _decode_only("GIF", image, "RGB", False, device, to)
    try:
        later = later_frames(image._read())
    except DecodeError as error:
        error.path = image.path
        raise
    if not later:
        return first
    frames, call = [image, *map(Pending.decoded, later)], Call(device)
    call.to, call.collate, call.failures = framework_named(to), "stack", Failures(range(len(frames)))
    singles = [Group([frame], None, Stream(0), np.array([row])) for row, frame in enumerate(frames)]
    return start_collating(singles, call).finish().batch


def _decode_only(format: str | None, data: Any, mode: Any, apply_exif_orientation: Any, device: Any, to: str) -> Any:
    def check(image: Pending, position: int) -> None:
        source = image.source
        if format and isinstance(source, FileSource) and source.file.header.format != format:
            raise DecodeError(f"it is {source.file.header.format}, not {format}; use decode_image", source.path)

    if any(isinstance(each, EncodedImage) for each in (data if isinstance(data, list | tuple) else [data])):
        # The defaults leave such an image's own options alone.
        mode, apply_exif_orientation = None if mode is ImageReadMode.UNCHANGED else mode, apply_exif_orientation or None
        data = [_with_defaults(each) for each in data] if isinstance(data, list | tuple) else data
    return decode_windows(data, check, mode, apply_exif_orientation, device, to, {})


def _with_defaults(file: Any) -> EncodedImage:
    return file if isinstance(file, EncodedImage) else EncodedImage(file, "UNCHANGED", False)
