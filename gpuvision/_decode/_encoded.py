"""An image that is not yet decoded."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .._base._errors import without_secrets
from ..interop._eager import eager
from ..interop._framework import framework_of
from ._disk import read_bytes
from ._files import File, Files, read_file, read_files
from ._header import Header
from ._modes import Colour, ImageReadMode, parse_background, parse_mode

_OPTIONS = ("mode", "apply_exif_orientation", "allow_truncated", "background")


class EncodedImage:
    """An image file that is not decoded yet. Use it wherever an image goes, and only the needed part is decoded.

    Nothing is read until it is used, and the file's bytes are not kept afterwards. It comes out of a transform as an
    HWC array of NumPy, or of CuPy on a GPU.

    Args:
        data: a path, bytes, a binary file or a 1-D uint8 array. A string is always a local path, and never a URL.
            Another `EncodedImage` gives the same file with these options.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        allow_truncated: whether a file that is cut short gives what is there. Otherwise it is an error.
        background: the colour that transparency is blended onto: a name such as "white", a level of gray, or (red,
            green, blue). By default transparency is dropped, which shows whatever colour a clear pixel stores.

    Examples:
        >>> from gpuvision import io
        >>> from gpuvision.transforms import v2
        >>> image = io.EncodedImage("cat.jpg")
        >>> image.height, image.width  # from the header
        (300, 400)
        >>> v2.CenterCrop(100)(image).shape  # decodes only the middle
        (100, 100, 3)
    """

    __module__ = "gpuvision.io"
    __slots__ = ("_data", "_header", "allow_truncated", "apply_exif_orientation", "background", "mode", "path")

    def __init__(
        self,
        data: Any,
        mode: str | ImageReadMode = "RGB",
        apply_exif_orientation: bool = True,
        *,
        allow_truncated: bool = False,
        background: Any = None,
    ) -> None:
        self.path: str | None = None
        self._data: bytes | None = None
        self._header: Header | None = None
        if type(data) is bytes:
            self._data = data
        elif isinstance(data, EncodedImage):
            self.path, self._data = data.path, data._data if type(data) is EncodedImage else data._read()
        elif isinstance(data, str | os.PathLike):
            self.path = str(os.fsdecode(data))  # not NumPy's subclass
        else:
            self._data = as_bytes(data)
        self.mode = parse_mode(mode)
        self.apply_exif_orientation = apply_exif_orientation
        self.allow_truncated = allow_truncated
        self.background = None if background is None else parse_background(background, self.mode)

    @property
    def height(self) -> int:
        """The height as displayed, from the header."""
        return self._size()[0]

    @property
    def width(self) -> int:
        """The width as displayed, from the header."""
        return self._size()[1]

    @eager
    def _read_header(self) -> Header:
        if self._header is None:
            self._header = read_file(self._read(), self.path, allow_truncated=self.allow_truncated).header
        return self._header

    def _size(self) -> tuple[int, int]:
        _, height, width, _, orientation = self._read_header()[:5]
        return (width, height) if self.apply_exif_orientation and orientation >= 5 else (height, width)

    def _read(self) -> bytes:
        return read_bytes(self.path or "") if self._data is None else self._data

    def _file(self) -> File:
        file = read_file(self._read(), self.path, self.mode, self.apply_exif_orientation, self.allow_truncated)
        return file if self.background is None else file.on_background(self.background)

    def _with_bytes(self) -> "EncodedImage":
        """Read now, so that whoever decodes it does not wait for the disk."""
        if self._data is not None:
            return self
        image = EncodedImage(self._read(), **options_of(self))
        image.path = self.path
        return image

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        """Older pickles have no background."""
        for name, value in {"background": None, **(state[0] or {}), **state[1]}.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        content = f"<{len(self._read())} bytes>" if self.path is None else without_secrets(repr(self.path))
        return f"EncodedImage({content}, mode={self.mode.name!r})"


class FetchedImage(EncodedImage):
    """A file that one of our sources found elsewhere, and that `fetch` brings when it is needed."""

    __slots__ = ("_fetch",)

    def __init__(self, name: str, fetch: Callable[[str], bytes]) -> None:
        super().__init__(name)
        self._fetch = fetch

    def _read(self) -> bytes:
        return self._fetch(self.path or "")


class EncodedBatch:
    """Many image files, which are read together. It stands for a list of `EncodedImage`s, and is faster.

    Give it to `batch`, or return it from a data set's `read_batch`.

    Args:
        files: a list of paths, or of files' bytes.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        allow_truncated: whether a file that is cut short gives what is there. Otherwise it is an error.
        background: the colour that transparency is blended onto: a name such as "white", a level of gray, or (red,
            green, blue). By default transparency is dropped, which shows whatever colour a clear pixel stores.

    Examples:
        >>> from gpuvision import io
        >>> from gpuvision.transforms import v2
        >>> v2.Resize((64, 64)).batch(io.EncodedBatch(["cat.jpg", "dog.jpg"])).shape
        (2, 64, 64, 3)
    """

    __module__ = "gpuvision.io"
    background: Colour | None = None

    def __init__(
        self,
        files: Iterable[Any],
        mode: str | ImageReadMode = "RGB",
        apply_exif_orientation: bool = True,
        *,
        allow_truncated: bool = False,
        background: Any = None,
    ) -> None:
        if isinstance(files, str | bytes | os.PathLike):
            raise TypeError("expected a list of paths or of files' bytes; for one file, use EncodedImage")
        self._items = list(files)
        if not set(map(type, self._items)) <= {str, bytes}:
            self._items = [os.fsdecode(f) if isinstance(f, str | os.PathLike) else as_bytes(f) for f in self._items]
        self.mode = parse_mode(mode)
        self.apply_exif_orientation = apply_exif_orientation
        self.allow_truncated = allow_truncated
        self.background = None if background is None else parse_background(background, self.mode)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> EncodedImage:
        return EncodedImage(self._items[index], **options_of(self))

    def __iter__(self) -> Iterator[EncodedImage]:
        return map(self.__getitem__, range(len(self)))

    def _files(self) -> Files:
        items, options = self._items, (self.mode.value, bool(self.apply_exif_orientation), bool(self.allow_truncated))
        files = read_files(items, lambda row: None if type(items[row]) is bytes else items[row], *options)
        return files if self.background is None else files.on_background(lambda row: self.background)

    def __repr__(self) -> str:
        return f"EncodedBatch(<{len(self)} files>, mode={self.mode.name!r})"


class ReadBatch(EncodedBatch):
    """RGB files that a source has already read, out of larger ones."""

    def __init__(self, files: Files, apply_exif_orientation: bool) -> None:
        super().__init__([], "RGB", apply_exif_orientation)
        self._read = files

    def __len__(self) -> int:
        return len(self._read)

    def __getitem__(self, index: int) -> EncodedImage:
        if (index := range(len(self))[index]) in self._read.errors:
            raise self._read.errors[index]
        file = self._read.file_of(index)
        image = named_bytes(bytes(file.data), file.path or "")
        image.apply_exif_orientation = self.apply_exif_orientation
        return image

    def _files(self) -> Files:
        return self._read


def read_images(images: Sequence[EncodedImage]) -> Files:
    fields = attrgetter("_data", "path", "mode._value_", "apply_exif_orientation", "allow_truncated", "background")
    contents, paths, modes, oriented, truncated, colours = zip(*map(fields, images), strict=True)
    items = [(path or "") if data is None else data for data, path in zip(contents, paths, strict=True)]
    files = read_files(items, paths.__getitem__, modes, np.array(oriented, bool), np.array(truncated, bool))
    return files.on_background(colours.__getitem__) if any(colours) else files


def options_of(encoded: EncodedImage | EncodedBatch) -> dict[str, Any]:
    return dict(zip(_OPTIONS, attrgetter(*_OPTIONS)(encoded), strict=True))


def named_bytes(data: bytes, path: str, mode: str | ImageReadMode = "RGB") -> EncodedImage:
    """Bytes that are already read, and the name that errors give them."""
    image = EncodedImage(data, mode)
    image.path = path
    return image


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
