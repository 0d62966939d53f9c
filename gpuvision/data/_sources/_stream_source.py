"""What the loader asks of a source that is read from its start to its end, and any iterable as such a source."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# Hugging Face's steps that give the same rows whether a data set is read whole or shard by shard.
_ROW_BY_ROW = {"", "Arrow", "RebatchedArrow", "Mapped", "Filtered", "Formatted", "SelectColumnsIterable"}
# Those that only order rows or mix sources, and so mean the same in every epoch.
_REORDERING = {"BufferShuffled", "InterleavedShards", "Repeat", "VerticallyConcatenatedMultiSources"}
_REORDERING |= {"CyclingMultiSources", "RandomlyCyclingMultiSources"}


class StreamSource:
    """Shards of entries. An entry becomes an item only when its batch is made, so that a bad one costs only itself."""

    shard_count = 1
    shard_sizes: Sequence[int] | None = None  # each one's entries, if that is known before it is read
    is_once = False  # whether it can be read only once, as an iterator can
    own_shard: tuple[int, int] | None = None  # the (rank, world size), if it is one rank's share already
    may_split_itself = False  # whether it is a user's code, which may already give each rank other samples
    is_read_whole_if_possible = False  # whether one rank that does not shuffle should call `read_whole`
    has_no_side_effects = True  # so that it may be read before it is asked for
    detach: Callable[[Any], Any] | None = None  # gives an entry that no longer holds on to its neighbours' memory

    def count(self) -> int | None:
        return None if self.shard_sizes is None else sum(self.shard_sizes)

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        """Each of these shards' entries."""
        raise NotImplementedError

    def read_whole(self, epoch: int) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.read(range(self.shard_count), epoch))

    def item(self, entry: Any) -> Any:
        return entry

    def columns(self, entries: Sequence[Any]) -> Any:
        """These entries as the columns that `read_batch` gives, or None if they must become items one by one."""
        return None

    def __iter__(self) -> Iterator[Any]:
        return (self.item(entry) for entry in self.read_whole(0))


class _Iterable(StreamSource):
    """Any iterable, or a function that returns one, as a single shard."""

    may_split_itself, has_no_side_effects = True, False

    def __init__(self, source: Any) -> None:
        self.source, self.is_once = source, isinstance(source, Iterator)

    def count(self) -> int | None:
        try:
            return len(self.source)
        except TypeError:
            return None

    def _at_epoch(self, epoch: int) -> Any:
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(epoch)
        return self.source if hasattr(self.source, "__iter__") else self.source()

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        return (iter(self._at_epoch(epoch)) for _ in shards)


def _steps_of(step: Any) -> Iterator[Any]:
    """A Hugging Face data set is a tree of steps, such as `MappedExamplesIterable`, with its files at the leaves."""
    yield step
    for inner in [step.ex_iterable] if hasattr(step, "ex_iterable") else getattr(step, "ex_iterables", ()):
        yield from _steps_of(inner)


def _name_of(step: Any) -> str:
    """The kind of a Hugging Face step, or "unknown" if its rows may depend on their numbers or their neighbours."""
    is_row_by_row = not any(getattr(step, name, False) for name in ("with_indices", "batched", "drop_last_batch"))
    return type(step).__name__.removesuffix("ExamplesIterable") if is_row_by_row else "unknown"


class _HuggingFace(_Iterable):
    """A Hugging Face `IterableDataset`.

    It is read shard by shard, or told the epoch, only if that cannot change which rows it has. With steps such as
    `take` and `add_column`, it would.
    """

    may_split_itself, is_read_whole_if_possible = False, True

    def __init__(self, source: Any, shuffle: bool) -> None:
        super().__init__(source)
        names = set(map(_name_of, _steps_of(getattr(source, "_ex_iterable", None))))
        may_reorder = names <= _ROW_BY_ROW | _REORDERING
        self._sets_epoch = may_reorder and shuffle
        self._expects_epoch = may_reorder and not shuffle and "BufferShuffled" in names
        if (split := getattr(source, "_distributed", None)) is not None:
            self.own_shard = split.rank, split.world_size
        elif names <= _ROW_BY_ROW:
            self.shard_count = source.num_shards

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        if self.shard_count == 1:
            return (self.read_whole(epoch) for _ in shards)
        return (iter(self.source.shard(self.shard_count, shard)) for shard in shards)

    def read_whole(self, epoch: int) -> Iterator[Any]:
        if self._sets_epoch:
            self.source.set_epoch(epoch)
        elif self._expects_epoch and epoch and not self.source.epoch:
            warnings.warn(
                "this shuffled data set gives every epoch the same order; pass shuffle=True to the Loader, or call the "
                "data set's set_epoch",
                stacklevel=1,
            )
        return iter(self.source)


def _is_instance(source: Any, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def stream_of(source: Any, shuffle: bool = False) -> StreamSource | None:
    """The source as a stream, or None if it can be read at any index."""
    if isinstance(own := getattr(source, "_stream", None), StreamSource):
        return own
    if _is_instance(source, "datasets", "IterableDataset"):
        return _HuggingFace(source, shuffle)
    if _is_instance(source, "datasets", "IterableDatasetDict") or _is_instance(source, "datasets", "DatasetDict"):
        raise ValueError(f"source has the splits {list(source)}; choose one, as in source[{next(iter(source))!r}]")
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if isinstance(source, str | bytes | type) or not (is_indexed or hasattr(source, "__iter__") or callable(source)):
        raise ValueError("source must be a data set, a list or an iterable; for a folder, use ImageFolder")
    return None if is_indexed and not _is_instance(source, "torch.utils.data", "IterableDataset") else _Iterable(source)
