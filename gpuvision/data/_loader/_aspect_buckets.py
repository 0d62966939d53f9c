"""A batch sampler that puts images of similar shapes together."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._base._errors import is_data_error, name_sample
from ..._base._random import derive
from ..._base._threads import get_num_threads
from ..._record._pending import Kind, kind_of
from ..._record._sample import flatten
from ..._run._item_converter import ItemConverter
from ...transforms.v2 import functional as F
from ...transforms.v2._cover import Size, closest_size, parse_sizes
from .._sources._dataframe import by_position
from .._sources._openers import UrlOpener
from .._sources._stream_source import stream_of
from .._storage._ahead import map_ahead
from .._storage._remote import Remote
from ._order import permutation
from ._reading import item_of

_SAMPLES, _BATCHES = 5, 6  # They give the two shuffles keys of their own.
_FOR_A_THREAD = 64  # items to measure in one task
_AT_ONCE = 1 << 14  # images, when each is compared with every size


class AspectBuckets:
    """A batch sampler whose batches each hold images of about one aspect ratio, as diffusion models are trained.

    Each image goes to the bucket of the size that is closest to its own shape. `v2.CoverCrop(buckets.sizes)` makes the
    same choice, so every batch comes out in one size. Give it to a `Loader` as `batch_sampler`, which shares the
    batches evenly among the ranks and resumes exactly. The order depends only on `seed` and the epoch.

    Args:
        source: a data set with indices, or a list of files. The header of each item's first image is read now.
        sizes: a list of (height, width). One number, such as 1024, gives sizes of at most that square's area, from the
            square itself to four times as long as wide, either way up.
        batch_size: the number of samples in each of one process's batches. Each bucket's last batch may have fewer.
        shuffle: whether each epoch has other batches, in another order.
        seed: the seed of the order.
        drop_last: whether to leave out each bucket's last samples if they do not fill a batch.
        multiple: if `sizes` is a number, all sides are multiples of this.
        image_sizes: each item's (height, width), if you know them, so that no file need be read.
        read_threads: how many threads read the source at once. The default is `gpuvision.get_num_threads()`.

    Attributes:
        sizes: the buckets' sizes, as a list of (height, width).
        image_sizes: an (N, 2) array with each item's (height, width). It has zeros for an item that cannot be read,
            which is left for the loader to report or skip.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        source: Any,
        sizes: int | Sequence[Sequence[int]],
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        multiple: int = 64,
        image_sizes: Any = None,
        read_threads: int | None = None,
    ) -> None:
        self.batch_size, self.seed, self.epoch = operator.index(batch_size), operator.index(seed), 0
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        if stream_of(source) is not None:
            raise ValueError("a stream has no indices to put in buckets; give a data set or a list of files")
        self.sizes = _of_one_area(sizes, multiple) if isinstance(sizes, int | np.integer) else parse_sizes(sizes)
        self.image_sizes = _sizes_in(source, read_threads) if image_sizes is None else np.array(image_sizes, np.int64)
        if self.image_sizes.shape != (len(source), 2) or not len(source) or self.image_sizes.min() < 0:
            raise ValueError(f"expected a (height, width) for each of {len(source)} items, and at least one item")
        parts = np.split(self.image_sizes.clip(1), range(_AT_ONCE, len(source), _AT_ONCE))
        self._bucket_of = np.concatenate([closest_size(self.sizes, *part.T) for part in parts])
        self._members = [(self._bucket_of == bucket).nonzero()[0] for bucket in range(len(self.sizes))]
        if not len(self):
            raise ValueError(
                f"no bucket has {batch_size} images; use a smaller batch_size, fewer sizes or no drop_last"
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A `Loader` calls this itself.

        Args:
            epoch: the epoch, counted from 0.
        """
        self.epoch = operator.index(epoch)

    def _starts(self, members: np.ndarray) -> range:
        return range(0, len(members) - (self.batch_size - 1) * self.drop_last, self.batch_size)

    def __len__(self) -> int:
        """The batches of an epoch, for all the ranks together."""
        return sum(map(len, map(self._starts, self._members)))

    def __iter__(self) -> Iterator[list[int]]:
        key, batches = derive(0, self.seed, self.epoch), list[np.ndarray]()
        for bucket, members in enumerate(self._members):
            members = members[permutation(len(members), derive(key, _SAMPLES, bucket))] if self.shuffle else members
            batches += [members[start : start + self.batch_size] for start in self._starts(members)]
        order = permutation(len(batches), derive(key, _BATCHES)) if self.shuffle else range(len(batches))
        return (batches[k].tolist() for k in order)

    def _stand_ins_like(self, indices: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """For each index, another of its bucket, since one of any other would not stack with the batch."""
        counts = np.array(list(map(len, self._members)))
        buckets = self._bucket_of[indices]
        places = (counts.cumsum() - counts)[buckets] + (chances % counts[buckets].astype(np.uint64)).astype(np.int64)
        return np.concatenate(self._members)[places]

    def __repr__(self) -> str:
        filled = {size: len(members) for size, members in zip(self.sizes, self._members, strict=True) if len(members)}
        return f"AspectBuckets({filled})"


def _of_one_area(side: Any, multiple: int) -> list[Size]:
    if not 0 < operator.index(multiple) <= side <= 2**16 or side % multiple:
        raise ValueError(f"sizes must be a list, or a multiple of {multiple} up to 65,536; got {side}")
    side = int(side)
    heights = [height for height in range(multiple, side + 1, multiple) if 2 * height >= side]
    wide = {(height, side**2 // height // multiple * multiple) for height in heights}
    return sorted(wide | {size[::-1] for size in wide}, key=lambda size: size[0] / size[1])


def _sizes_in(source: Any, threads: int | None) -> np.ndarray:
    source, converter = by_position(source, ItemConverter(None, UrlOpener(None, Remote())))
    sizes, errors = np.zeros((len(source), 2), np.int64), list[Exception]()

    def measure(start: int) -> None:
        for index in range(start, min(start + _FOR_A_THREAD, len(source))):
            try:
                sizes[index] = _size_of(item_of(source, index, converter))
            except Exception as error:
                if not is_data_error(name_sample(error, index)):
                    raise
                if not errors:
                    errors.append(error)

    list(map_ahead(measure, range(0, len(source), _FOR_A_THREAD), threads or get_num_threads()))
    if errors and not sizes.any():
        raise errors[0]
    return sizes


def _size_of(item: Any) -> list[int]:
    leaves = flatten(item)[0]
    images = [leaf for leaf in leaves if kind_of(leaf) is Kind.IMAGE]
    images = images or [leaf for leaf in leaves if kind_of(leaf) is Kind.ARRAY and len(leaf.shape) >= 2]
    if not images:
        raise TypeError("this item has no image to measure; pass image_sizes=")
    return F.get_size(images[0])
