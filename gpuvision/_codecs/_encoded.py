"""An image that is not yet decoded."""

import os
import stat
from typing import Any

import numpy as np

from .._errors import DecodeError
from ..interop._framework import framework_of
from ._header import Header, read_header
from ._modes import ImageReadMode, parse_mode


class EncodedImage:
    """An image file, by its path or its bytes. It goes wherever an image goes, and only the part needed is decoded.

    Nothing is read until it is used, and the file's bytes are not kept afterwards. It comes out as an HWC array of
    NumPy, or of CuPy on a GPU. `mode` is "RGB", "GRAY", "GRAY_ALPHA", "RGBA" or "UNCHANGED". With
    `allow_truncated`, a file that is cut short gives what is there.
    """

    __module__ = "gpuvision.io"
    __slots__ = ("_data", "_header", "allow_truncated", "apply_exif_orientation", "mode", "path")

    def __init__(
        self,
        data: Any,
        mode: str | ImageReadMode = "RGB",
        apply_exif_orientation: bool = True,
        *,
        allow_truncated: bool = False,
    ) -> None:
        self.path: str | None = None
        self._data: bytes | None = None
        self._header: Header | None = None
        if type(data) is bytes:
            self._data = data
        elif isinstance(data, str | os.PathLike):
            self.path = os.fsdecode(data)
        else:
            self._data = as_bytes(data)
        self.mode = parse_mode(mode)
        self.apply_exif_orientation = apply_exif_orientation
        self.allow_truncated = allow_truncated

    @property
    def height(self) -> int:
        """The height as displayed, from the header."""
        return self._size()[0]

    @property
    def width(self) -> int:
        """The width as displayed, from the header."""
        return self._size()[1]

    def _size(self) -> tuple[int, int]:
        if self._header is None:
            try:
                self._header = read_header(self._read(), self.allow_truncated)
            except DecodeError as error:
                error.path = self.path
                raise
        _, height, width, _, orientation = self._header[:5]
        return (width, height) if self.apply_exif_orientation and orientation >= 5 else (height, width)

    def _read(self) -> bytes:
        return read_bytes(self.path or "") if self._data is None else self._data

    def _with_bytes(self) -> "EncodedImage":
        """Read now, so that whoever decodes it does not wait for the disk."""
        if self._data is not None:
            return self
        image = EncodedImage(self._read(), self.mode, self.apply_exif_orientation, allow_truncated=self.allow_truncated)
        image.path = self.path
        return image

    def __repr__(self) -> str:
        content = f"<{len(self._read())} bytes>" if self.path is None else repr(self.path)
        return f"EncodedImage({content}, mode={self.mode.name!r})"


def named_bytes(data: bytes, path: str, mode: str | ImageReadMode = "RGB") -> EncodedImage:
    """Bytes that are already read, and the name that errors give them."""
    image = EncodedImage(data, mode)
    image.path = path
    return image


class _MissingFileError(DecodeError, FileNotFoundError):
    """So that handlers written for either type catch it."""


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0, opener=_open_without_waiting) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError("it is a pipe or a device, which might never end; pass its bytes")
            return file.read()
    except FileNotFoundError:
        hint = "pass its bytes instead of a URL" if "://" in path else "check the path"
        raise _MissingFileError(f"there is no such file; {hint}", path) from None
    except (OSError, ValueError) as error:
        raise DecodeError(f"the file cannot be read ({getattr(error, 'strerror', error)})", path) from error


def as_bytes(data: Any) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if hasattr(data, "read"):
        return bytes(data.read())
    framework = framework_of(data)
    if framework is not None:
        if framework.name == "tensorflow" and data.dtype.name == "string" and data.shape == ():
            return bytes(data.numpy())
        array = framework.download(data)
        if array.dtype == np.uint8 and array.ndim == 1:
            return array.tobytes()
        raise TypeError(f"an encoded image is a 1-D uint8 array, got {array.dtype} of shape {array.shape}")
    raise TypeError(f"expected a path, bytes, a binary file or a 1-D uint8 array, got {type(data).__name__}")
