"""Descriptions of where an image's pixels come from: an array, a file or a PIL image. The back ends read them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._decode._files import File, Files
from ..interop._dtypes import UINT8
from ..interop._framework import View
from ..interop._gpu import HOST, Queue
from ..interop._host_memory import address_of


class Pixels(NamedTuple):
    """Pixels in memory. `origin` is where element (0, 0, 0) would be, even if only a window of the image is there."""

    origin: int
    y_stride: int
    x_stride: int
    channel_stride: int
    frames: Sequence[int] = (0,)  # each frame's offset from the origin
    owner: object = None


def frame_offsets(shape: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
    offsets = [0]
    for size, stride in zip(shape, strides, strict=False):
        offsets = [offset + i * stride for offset in offsets for i in range(size)]
    return offsets


class Source:
    """Where the pixels of one image, or of one image for each row of a group, come from."""

    height: int
    width: int
    channels: int
    dtype: np.dtype
    lead: tuple[int, ...] = ()  # the leading dimensions
    device: int | None = HOST  # None for a file, which can be decoded anywhere
    path: str | None = None
    original: Any = None  # the caller's object, which is the result of a chain that changes nothing
    original_form: object = None  # the `Form` that `original` came in
    made_from: Any = None  # the pending image that was computed into it, within this call
    is_in_place = False  # whether it has `pixels`, which need no reading
    pixels: Pixels
    arrives_packed = False  # whether CV-CUDA can read it as it arrives on the GPU; set only for that engine

    def of_row(self, row: int) -> Source:
        """The source of one row of a group."""
        return self

    def take(self, rows: np.ndarray) -> Source:
        """The source of some rows of a group."""
        return self


class Blank(Source):
    """An image of no pixels, which padding turns into a canvas on any device."""

    height = width = 0
    device = None
    is_in_place = True

    def __init__(self, channels: int, dtype: np.dtype, lead: tuple[int, ...] = ()) -> None:
        self.channels, self.dtype, self.lead = channels, dtype, lead
        self.pixels = Pixels(0, 0, 0, 0, (0,) * math.prod(lead))
        self._rows: dict[int, Source] = {}

    def of_row(self, row: int) -> Source:
        """Each row gets its own, or else the CPU would give all the rows to one thread as images of one source."""
        if row not in self._rows:
            self._rows[row] = self.take(np.array([row]))
        return self._rows[row]

    def take(self, rows: np.ndarray) -> Source:
        blank = Blank(self.channels, self.dtype, self.lead)
        blank.device = self.device
        return blank


class ArraySource(Source):
    is_in_place = True

    def __init__(self, array: Any, view: View, layout: str) -> None:
        shape, strides = view.shape, view.strides
        if len(shape) < 3 or layout == "HW":
            self.height, self.width, self.channels = (1, 1, *shape, 1)[-3:]
            y_stride, x_stride, channel_stride = (0, 0, *strides, view.dtype.itemsize)[-3:]
        elif layout == "CHW":
            self.channels, self.height, self.width = shape[-3:]
            channel_stride, y_stride, x_stride = strides[-3:]
        else:
            self.height, self.width, self.channels = shape[-3:]
            y_stride, x_stride, channel_stride = strides[-3:]
        self.array, self.layout, self.array_shape = array, layout, shape
        self.dtype, self.device, self.lead = view.dtype, view.device, shape[: -2 if layout == "HW" else -3]
        self.queue: Queue | None = view.queue
        self.picked: tuple[tuple[Any, int], ...] = ()  # what `take_frames` was given, in turn
        frames = frame_offsets(self.lead, strides) if self.lead else (0,)
        self.pixels = Pixels(view.address, y_stride, x_stride, channel_stride, frames, view.owner)

    def freed_in_order_on(self, queue: Queue) -> bool:
        """Whether the array's library works on `queue` too, so that its allocator waits for our reads unasked."""
        return self.queue is not None and self.queue.handle == queue.handle and queue is not queue.gpu.own_queue

    def pick(self, index: int) -> ArraySource:
        """One entry of the first leading dimension."""
        count = len(self.pixels.frames) // self.lead[0]
        return self._with_frames(self.pixels.frames[index * count : (index + 1) * count], self.lead[1:], index, 0)

    def take_frames(self, indices: Sequence[int], axis: int = 0) -> ArraySource:
        """These entries of a leading dimension, with nothing copied."""
        frames = np.reshape(self.pixels.frames, self.lead).astype(np.int64).take(np.asarray(indices, int), axis)
        return self._with_frames(frames.ravel().tolist(), frames.shape, indices, axis)

    def _with_frames(self, frames: Sequence[int], lead: tuple[int, ...], indices: Any, axis: int) -> ArraySource:
        source = copy.copy(self)
        source.lead, source.picked, source.original_form = lead, (*self.picked, (indices, axis)), None
        source.pixels = self.pixels._replace(frames=frames)
        return source


class PilSource(Source):
    def __init__(self, image: Any) -> None:
        from .._decode._pil_images import describe_mode

        self.image = image
        self.width, self.height = image.size
        self.channels, self.dtype = describe_mode(image.mode)


class ComputedSource(ArraySource):
    """An image that this call has already made, of this size, in memory that `pixels` owns."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, pixels: Pixels, queue: Queue | None, path: str | None
    ) -> None:
        *lead, self.height, self.width, self.channels = shape
        self.lead, self.dtype, self.pixels, self.queue, self.path = tuple(lead), dtype, pixels, queue, path
        self.device, self.picked = HOST if queue is None else queue.gpu.index, ()


class FileSource(Source):
    """An encoded image. Sizes and windows are as displayed, which the EXIF orientation may turn or mirror."""

    device: int | None = None

    def __init__(self, file: File) -> None:
        self.file, self.path, header = file, file.path, file.header
        self.height, self.width = header[1:3] if file.orientation < 5 else (header.width, header.height)
        if file.mode == "RGB":
            self.channels, self.dtype = 3, UINT8
        else:
            from .._decode._pil_images import describe_mode

            self.channels, self.dtype = describe_mode(file.mode)


class DownscaledJpeg(FileSource):
    """The JPEG `full_size`, to be decoded `factor` times smaller by its DCT."""

    def __init__(self, full_size: File, factor: int) -> None:
        header = full_size.header
        header = header._replace(height=-(-header.height // factor), width=-(-header.width // factor))
        super().__init__(full_size._replace(header=header))
        self.full_size, self.factor = full_size, factor


class SourceColumn(Source):
    """A source for each row of a group: the table `files`, or else the list `each`. Their sizes may differ."""

    files: Files | None = None
    each: Any  # by row; for files, it is filled as rows are asked for

    @staticmethod
    def of(each: list[Source]) -> SourceColumn:
        sources, first = SourceColumn(), each[0]
        sources.each, sources.channels, sources.dtype = each, first.channels, first.dtype
        sources.device, sources.lead = first.device, first.lead
        return sources

    @staticmethod
    def of_files(files: Files, channels: int) -> SourceColumn:
        """For files that all decode to `channels` channels of uint8."""
        sources = SourceColumn()
        sources.files, sources.each, sources.channels, sources.dtype, sources.device = files, {}, channels, UINT8, None
        sources.height, sources.width = files.displayed_sizes()
        return sources

    def of_row(self, row: int) -> Source:
        if self.files is not None and row not in self.each:
            self.each[row] = FileSource(self.files.file_of(row))
        return self.each[row]

    def take(self, rows: np.ndarray) -> Source:
        return ColumnSubset(self, rows)

    def only(self, rows: np.ndarray) -> SourceColumn:
        """A copy that has just these rows."""
        if self.files is None:
            return SourceColumn.of(list(map(self.each.__getitem__, rows.tolist())))
        return SourceColumn.of_files(self.files.take(rows), self.channels)


class ArrayColumn(Source):
    """An array for each row of a group. The origins are a column, and the strides and sizes may be.

    `source_of` makes one row's own source, which is like `first`. `stack` is the one array that holds them all, if any.
    """

    is_in_place = True

    def __init__(
        self, first: Source, pixels: Pixels, size: Any, source_of: Callable[[int], Source], stack: Any = None
    ) -> None:
        self.channels, self.dtype, self.device = first.channels, first.dtype, first.device
        self.pixels, (self.height, self.width), self.stack = pixels, size, stack
        self._source_of, self._each = source_of, dict[int, Source]()

    @staticmethod
    def of_stack(stack: ArraySource) -> ArrayColumn:
        """The entries of an array that has one leading dimension."""
        pixels = stack.pixels._replace(origin=stack.pixels.origin + np.array(stack.pixels.frames), frames=(0,))
        return ArrayColumn(stack, pixels, (stack.height, stack.width), stack.pick, stack)

    def of_row(self, row: int) -> Source:
        return self._each.get(row) or self._each.setdefault(row, self._source_of(row))

    def take(self, rows: np.ndarray) -> Source:
        return ColumnSubset(self, rows)

    def only(self, rows: np.ndarray) -> ArrayColumn:
        """A copy that has just these rows."""
        memory: list[Any]
        *memory, height, width = (
            field[rows] if type(field) is np.ndarray else field for field in (*self.pixels, self.height, self.width)
        )
        return ArrayColumn(
            self, Pixels(*memory), (height, width), lambda row: self._source_of(rows.item(row)), self.stack
        )

    def numbered(self, first: int) -> dict[Source, int]:
        """The arrays that a GPU must upload or wait for, each with its number on the tape, counting from `first`."""
        if self.stack is not None and self.device != HOST:
            return {self.stack: first}
        return {self._source_of(row): first + row for row in range(np.size(self.pixels.origin))}


class ColumnSubset(Source):
    """Some rows of `whole`. Most go back to their group before they are planned, so nothing is copied until then."""

    def __init__(self, whole: SourceColumn | ArrayColumn, rows: np.ndarray) -> None:
        self.whole, self.rows = whole, rows
        self.channels, self.dtype, self.device, self.lead = whole.channels, whole.dtype, whole.device, whole.lead

    def of_row(self, row: int) -> Source:
        return self.whole.of_row(self.rows.item(row))

    def take(self, rows: np.ndarray) -> Source:
        return ColumnSubset(self.whole, self.rows[rows])


class CachedSource(Source):
    """A file that was decoded earlier. Like the file, it belongs to no device."""

    device = None
    is_in_place = True

    def __init__(self, array: np.ndarray, path: str | None) -> None:
        (self.height, self.width, self.channels), self.dtype, self.path = array.shape, array.dtype, path
        y_stride, x_stride, channel_stride = array.strides
        self.pixels = Pixels(address_of(array), y_stride, x_stride, channel_stride, (0,), array)


class JpegRoundTrip(Source):
    """Gray or RGB pixels after a trip through JPEG, which is made when they are read, on the reader's thread."""

    def __init__(self, array: np.ndarray, quality: int, on_host: bool) -> None:
        self.array, self.quality = array, quality
        self.height, self.width, self.channels = array.shape[-3:]
        self.dtype, self.lead, self.device = UINT8, array.shape[:-3], HOST if on_host else None
