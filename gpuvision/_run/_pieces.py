"""Writing the pieces of many images straight to their places in one array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._plan._branches import select
from .._plan._sources import Pixels
from .._plan._steps import Pointwise, StorePieces
from .._plan._tape import Job
from .._record._columns import take_row, take_rows
from .._record._cut import Cut, View, is_cut, noted_size, piece_count, views_of
from .._record._pending import Form, Pending
from .._record._rules import collapsed, ever
from ..interop._dtypes import BOOL
from ..interop._framework import Framework
from ..interop._gpu import Queue
from ._execute import Output
from ._padded import padded_to

Size = tuple[int, int]

_NOT_CUT = (
    "only single images, or their tiles or patches, can be gathered into one array. If your own code follows the step "
    "that cuts them, pass collate='list', or run that code on the batch"
)


class Placed(NamedTuple):
    """A view of the images that have these `numbers`. Its pieces come after `skipped` others of the same image."""

    image: Pending
    numbers: np.ndarray
    skipped: Any


class _Write(NamedTuple):
    """An image, and the bytes from the array's start to it: one number, or a column for a group's rows."""

    image: Pending
    offsets: Any
    strides: tuple[int, int, int]
    numbers: Sequence[int]


class PiecesOutput(Output):
    """An array of `shape`, which its `writes` fill. Its `errors` are by the images' numbers."""

    __slots__ = ("shape", "writes")

    def __init__(self, writes: Sequence[_Write], shape: tuple[int, ...], form: Form, device: int) -> None:
        super().__init__([write.image for write in writes], form, device)
        self.writes, self.shape = writes, shape

    def allocate(self, framework: Framework, queue: Queue | None) -> None:
        self.buffer, address = framework.allocate(self.shape, self.images[0].dtype, queue)
        self.first = Pixels(address, 0, 0, 0)

    def jobs(self) -> Iterator[tuple[Job, Sequence[int]]]:
        for image, offsets, strides, numbers in self.writes:
            if type(offsets) is np.ndarray:
                target = Pixels(self.first.origin, *strides, offsets)  # type: ignore[arg-type]
                yield Job(image.source, image.steps, target, len(offsets)), numbers
            else:
                yield Job(image.source, image.steps, Pixels(self.first.origin + offsets, *strides)), numbers

    def computed(self, place: int, image: Pending) -> Pending:
        return image  # It is made again.


class PieceTable:
    """Images, numbered from 0, and their pieces. Each of the `parts` is a leaf of a group, and its rows' numbers.

    The numbers count through the samples in order. `per_sample` says how many images each sample has.

    Attributes:
        counts: how many pieces each image has.
        grids: the (rows, columns) of each image's tiles or patches.
        sizes: the (height, width) of each image's first view.
    """

    def __init__(
        self, parts: Sequence[tuple[Pending, np.ndarray]], per_sample: np.ndarray, form: Form, device: int
    ) -> None:
        self.form, self.device = form._replace(wrapper=None, pil_mode=None, channels_last=False, rank=3), device
        self.per_sample, self.count, self._parts = per_sample, int(per_sample.sum()), parts
        self.counts = np.zeros(self.count, np.int64)
        self.grids, self.sizes = np.ones((2, self.count, 2), np.int64)
        self._placed: list[Placed] = []
        kinds = set()
        for image, numbers in [own for part in parts for own in _split_by_views(*part)]:
            (views, self.cut), skipped = views_of(image), 0
            if is_cut(image):
                self.grids[numbers, 0], self.grids[numbers, 1] = image.source.grid  # type: ignore[attr-defined]
            elif image.source.lead:
                raise ValueError(_NOT_CUT)
            for view in views:
                if ever(view.is_present):
                    self._placed.append(Placed(view.image, numbers, skipped))
                skipped = skipped + piece_count(view, self.cut)
            self.counts[numbers] = skipped
            self.sizes[numbers, 0], self.sizes[numbers, 1] = views[0].image.height, views[0].image.width
            kinds.add((self.cut, image.channels, image.dtype))
        if len(kinds) > 1:
            raise ValueError(
                "these images cannot share an array, since they differ in channels, in dtype or in how they are cut; "
                "put RGB() first, or pass collate='list'"
            )
        ((_, self._channels, self._dtype),) = kinds

    def check_is_cut(self) -> None:
        if self.cut is None:
            raise ValueError(_NOT_CUT)

    def noted_sizes(self) -> np.ndarray:
        """The (height, width) in the `SizeNote` of each image's first view."""
        sizes = np.empty((self.count, 2), np.int64)
        for image, numbers in self._parts:
            sizes[numbers, 0], sizes[numbers, 1] = noted_size(views_of(image)[0][0].image.steps, len(numbers))
        return sizes

    def view_sizes(self) -> np.ndarray:
        """The distinct (height, width) of all the views."""
        sizes = []
        for image, _, _ in self._placed:
            sizes.append(np.array(np.broadcast_arrays(*np.atleast_1d(image.height, image.width))).T)
        return np.unique(np.concatenate(sizes), axis=0)

    def _piece_size(self, size: Size | None) -> Size:
        return self.cut[:2] if self.cut else size or tuple(self.view_sizes().max(0).tolist())

    def _layout(self, size: Size) -> tuple[Cut, tuple[int, ...], dict[str, int]]:
        """The cut, a piece's shape, and the stride of each axis in bytes."""
        cut = self.cut or Cut(*size)
        lengths = {"C": self._channels, "T": cut.copies, "H": cut.height, "W": cut.width}
        axes = cut.axes or f"T{self.form.layout}"
        shape = [lengths[axis] for axis in axes]
        strides = {axis: math.prod(shape[k + 1 :]) * self._dtype.itemsize for k, axis in enumerate(axes)}
        return cut, (math.prod(shape[: cut.merged]), *shape[cut.merged :]), strides

    def piece_shape(self) -> tuple[int, ...]:
        return self._layout(self._piece_size(None))[1]

    def pixels(self, starts: np.ndarray, lead: tuple[int, ...], size: Size | None = None) -> PiecesOutput:
        """An array with room for `lead` pieces, in which each image's start at its entry of `starts`, which rises.

        What is left is zero. Views that are not cut are padded to `size`, or else to the largest.
        """
        cut, shape, strides = self._layout(size := self._piece_size(size))
        piece_bytes, writes = math.prod(shape) * self._dtype.itemsize, []
        store = StorePieces(piece_bytes, strides["T"], cut.height, cut.width, *cut.group, cut.copies)
        for placed in self._placed:
            image, offsets, numbers = _located(placed, starts, piece_bytes)
            if self.cut is None:
                if ever((image.height > size[0]) | (image.width > size[1])):
                    raise ValueError(
                        f"an image is larger than the {size[0]}x{size[1]} pixels that it is to be padded to"
                    )
                image = padded_to(image, size, 0)
            elif cut.copies > 1 or ever((image.height != cut.height) | (image.width != cut.width)):
                image = image.mapped(store, image.channels, image.dtype)
            writes.append(_Write(image, offsets, (strides["H"], strides["W"], strides["C"]), numbers))
        writes += self._zeros(starts, lead, math.prod(shape), cut.width, self._dtype)
        return PiecesOutput(writes, lead + shape, self.form, self.device)

    def pixel_mask(self, starts: np.ndarray, lead: tuple[int, ...], size: Size | None, dtype: np.dtype) -> PiecesOutput:
        """As `pixels` with no axis of channels. It is 1 on the views' pixels and 0 on the rest."""
        height, width = size = self._piece_size(size)
        cast, writes = Pointwise(f"cast to {dtype}", b"", dtype, 1), []
        for placed in self._placed:
            image, offsets, numbers = _located(placed, starts, height * width * dtype.itemsize)
            if self.cut is None:
                mask = padded_to(Pending.canvas(image.height, image.width, 1, BOOL, (1,)), size, 0)
            else:
                mask = Pending.canvas(piece_count(View(image), self.cut) * height, width, 1, BOOL, (1,))
            writes.append(_Write(mask.mapped(cast, 1, dtype), offsets, _plane(width, dtype), numbers))
        writes += self._zeros(starts, lead, height * width, width, dtype)
        return PiecesOutput(writes, lead + size, self.form, self.device)

    def mask_of(self, sizes: np.ndarray, dtype: np.dtype) -> PiecesOutput:
        """For images that are not cut: 1 on so many rows and columns at the top left of each, and 0 on the rest."""
        height, width = size = self._piece_size(None)
        rows, columns = sizes.T
        mask = padded_to(Pending.canvas(rows, columns, 1, dtype, (1,)), size, 0)
        offsets = np.arange(self.count) * height * width * dtype.itemsize
        write = _Write(mask, offsets, _plane(width, dtype), range(self.count))
        return PiecesOutput([write], (self.count, *size), self.form, self.device)

    def _zeros(self, starts: np.ndarray, lead: tuple[int, ...], values: int, width: int, dtype: Any) -> list[_Write]:
        """For the pieces, each of so many `values`, that no image fills. They are made as lines of `width`."""
        firsts = np.append(0, starts + self.counts)
        lengths = np.append(starts, math.prod(lead)) - firsts
        firsts, lengths = firsts[lengths > 0], lengths[lengths > 0]
        if not len(firsts):
            return []
        canvas = Pending.canvas(lengths * (values // width), width, 1, dtype)
        return [_Write(canvas, firsts * values * dtype.itemsize, _plane(width, dtype), [0] * len(firsts))]


def _plane(width: int, dtype: np.dtype) -> tuple[int, int, int]:
    return width * dtype.itemsize, dtype.itemsize, dtype.itemsize


def _split_by_views(image: Pending, numbers: np.ndarray) -> list[tuple[Pending, np.ndarray]]:
    """In parts whose rows all have the same views. Those then share their sources, so each file is decoded once."""
    for view in views_of(image)[0]:
        if type(has_it := collapsed(view.is_present)) is np.ndarray:
            parts, count = [], len(numbers)
            for rows in (has_it.nonzero()[0], (~has_it).nonzero()[0]):
                part = take_rows(image, rows, count) if len(rows) > 1 else take_row(image, rows.item(), count)
                parts += _split_by_views(part, numbers[rows])
            return parts
    return [(image, numbers)]


def _located(placed: Placed, starts: np.ndarray, piece_bytes: int) -> tuple[Pending, Any, list[int]]:
    """The view, where each of its rows goes, and their images' numbers."""
    image, numbers, skipped = placed
    offsets = (starts[numbers] + skipped) * piece_bytes
    if len(numbers) == 1:
        return image.but(steps=select(image.steps, 0)), offsets.item(), numbers.tolist()
    return image, offsets, numbers.tolist()


def _table_of(image: Pending, form: Form, device: int) -> PieceTable:
    return PieceTable([(image, np.zeros(1, np.int64))], np.ones(1, np.int64), form, device)


def output_of(image: Pending, form: Form, device: int) -> Output:
    """For one image by itself. One that is cut becomes the stack of its pieces."""
    if not is_cut(image):
        return Output((image,), form, device)
    return _table_of(image, form, device).pixels(np.zeros(1, np.int64), image.source.lead)


def shape_of(image: Pending, form: Form) -> tuple[int, ...]:
    """Of what `output_of` makes."""
    return image.source.lead + _table_of(image, form, 0).piece_shape() if is_cut(image) else image.but(form=form).shape
