"""The arrays that processors return: where the images' pieces go, and what is told about them."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace as Settings
from typing import Any

import numpy as np

from ..._run._pieces import PieceTable
from ...interop._dtypes import BOOL
from ._sizes import sides_named

_INT64 = np.dtype(np.int64)

Places = tuple[np.ndarray, tuple[int, ...]]  # where each image's pieces start, in an array with room for so many


def _starts(counts: np.ndarray) -> np.ndarray:
    return counts.cumsum() - counts


class Outputs:
    """Each public method gives one entry of a processor's result. A family names them, and its layout."""

    def __init__(self, table: PieceTable, layout: str, settings: Settings) -> None:
        self._table, self._s = table, settings
        self._starts, self._lead = getattr(self, f"_{layout}")()

    @cached_property
    def _samples(self) -> np.ndarray:
        """The sample of each image."""
        return np.arange(len(self._table.per_sample)).repeat(self._table.per_sample)

    @cached_property
    def _places_in_sample(self) -> np.ndarray:
        return np.arange(self._table.count) - _starts(self._table.per_sample)[self._samples]

    def _joined(self) -> Places:
        """The pieces of all the images, one after another."""
        return _starts(self._table.counts), (int(self._table.counts.sum()),)

    def _by_image(self, room: int | None = None) -> Places:
        counts = self._table.counts
        if room is None and not self._s.do_pad and counts.min() < counts.max():
            raise ValueError("these images have different numbers of tiles, so they need do_pad=True to be stacked")
        if counts.max() > (room := room or int(counts.max())):
            raise ValueError(f"an image has {counts.max()} patches, more than the model's {room}; let it be resized")
        return np.arange(len(counts)) * room, (len(counts), room)

    def _by_image_to_patches(self) -> Places:
        return self._by_image(self._s.max_num_patches)

    def _by_image_to_tokens(self) -> Places:
        return self._by_image(self._s.max_soft_tokens * self._pieces_in_token)

    def _by_sample(self) -> Places:
        counts, samples = self._table.counts, self._samples
        totals = np.bincount(samples, counts, len(self._table.per_sample)).astype(np.int64)
        if not self._s.do_pad and totals.min() < totals.max():
            raise ValueError("these samples have different numbers of tiles, so they need do_pad=True to be stacked")
        room = int(totals.max())
        return samples * room + _starts(counts) - _starts(totals)[samples], (len(totals), room)

    def _by_sample_and_image(self) -> Places:
        per_sample, room = self._table.per_sample, self._s.max_image_tiles
        most = int(per_sample.max())
        return (self._samples * most + self._places_in_sample) * room, (len(per_sample), most, room)

    @cached_property
    def _size(self) -> Any:
        """What images that are not cut are padded to, or None for the largest."""
        if self._table.cut is not None:
            return None
        if self._s.pads_batch:
            return self._s.pad_size and tuple(sides_named(self._s.pad_size, "height", "width"))
        if len(sizes := self._table.view_sizes().tolist()) > 1:
            raise ValueError(
                f"cannot stack images of {sizes[0]} and {sizes[1]} pixels, which this processor does not pad; "
                "pass collate='list', or give it one image at a time"
            )
        return None

    def pixels(self) -> Any:
        return self._table.pixels(self._starts, self._lead, self._size)

    def pixel_mask(self) -> Any:
        """None leaves the entry out."""
        return self._table.pixel_mask(self._starts, self._lead, self._size, _INT64) if self._s.pads_batch else None

    def content_mask(self) -> Any:
        """For images that were padded to one size before they were normalized."""
        return self._table.mask_of(self._table.noted_sizes(), BOOL)

    def piece_mask(self) -> np.ndarray:
        return (np.arange(self._lead[-1]) < self._table.counts[:, None]).astype(np.int32)

    def original_sizes(self) -> np.ndarray:
        return self._table.noted_sizes()

    def sizes(self) -> np.ndarray:
        return self._table.sizes

    def grids(self) -> np.ndarray:
        return self._table.grids

    def still_grids(self) -> np.ndarray:
        """As of videos with one frame."""
        return np.c_[np.ones(self._table.count, np.int64), self._table.grids]

    def merge_sizes(self) -> np.ndarray:
        return np.full(self._table.count, self._s.merge_size, np.int64)

    def counts(self) -> np.ndarray:
        return self._table.counts

    def crop_counts(self) -> np.ndarray:
        return self._table.counts - 1

    def largest_count(self) -> Any:
        return self._table.counts.max()

    def image_counts(self) -> np.ndarray:
        """Of the samples that have any."""
        return self._table.per_sample[self._table.per_sample > 0]

    @property
    def _pieces_in_token(self) -> int:
        return (self._s.patch_size * self._s.pooling_kernel_size // self._table.cut.height) ** 2  # type: ignore[union-attr]

    def token_counts(self) -> np.ndarray:
        return self._table.counts // self._pieces_in_token

    def positions(self) -> np.ndarray:
        """The (x, y) of each patch, and -1 for padding."""
        numbers = np.arange(self._lead[-1])
        down, across = np.divmod(numbers, self._table.grids[:, 1:])
        return np.where((numbers < self._table.counts[:, None])[..., None], np.stack([across, down], -1), -1)

    def _listed(self, values: np.ndarray) -> list[list[int]]:
        """A list for each sample."""
        ends = [0, *self._table.per_sample.cumsum().tolist()]
        return list(map(values.tolist().__getitem__, map(slice, ends, ends[1:])))

    def _tile_lines(self, axis: int) -> Any:
        """An image that is one tile counts as having none."""
        lines = self._table.grids[:, axis] * (self._table.counts > 1)
        return self._listed(lines) if self._s.return_row_col_info else None

    def tile_rows(self) -> Any:
        return self._tile_lines(0)

    def tile_columns(self) -> Any:
        return self._tile_lines(1)

    def listed_counts(self) -> list[list[int]]:
        return self._listed(self._table.counts)

    def _padded_by_sample(self, values: np.ndarray, fill: int) -> np.ndarray:
        padded = np.full(self._lead[:2], fill, np.int64)
        padded[self._samples, self._places_in_sample] = values
        return padded

    def grid_numbers(self) -> np.ndarray:
        """Each grid's place, from 1, among all that there are, by rows and then by columns."""
        (rows, columns), most = self._table.grids.T, self._s.max_image_tiles
        return self._padded_by_sample(_starts(most // np.arange(1, most + 1))[rows - 1] + columns, 0)

    def tile_mask(self) -> np.ndarray:
        """A missing image counts as one tile."""
        return (np.arange(self._lead[2]) < self._padded_by_sample(self._table.counts, 1)[..., None]).astype(np.int64)


def arranged(table: PieceTable, layout: str, entries: dict[str, str], settings: Settings) -> dict[str, Any]:
    outputs = Outputs(table, layout, settings)
    make: dict[str, Callable[[], Any]] = {key: getattr(outputs, name) for key, name in entries.items()}
    return {key: value for key in make if (value := make[key]()) is not None}
