"""What the loader asks of a source that is read from its start to its end, and any iterable as such a source."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# Hugging Face's steps that give the same rows whether a data set is read whole or shard by shard.
_BY_SHARD = {"", "Arrow", "RebatchedArrow", "Mapped", "Filtered", "Formatted", "SelectColumnsIterable"}


class StreamSource:
    """Shards of entries. An entry becomes an item only when its batch is made, so that a bad one costs only itself."""

    shard_count = 1
    shard_sizes: Sequence[int] | None = None  # each one's entries, if that is known before it is read
    is_once = False  # whether it can be read only once
    own_shard: tuple[int, int] | None = None  # if it is one rank's share already
    may_split_itself = False
    has_no_side_effects = True  # so that it may be read before it is asked for
    detach: Callable[[Any], Any] | None = None  # gives an entry that no longer holds on to its neighbours' memory

    def count(self) -> int | None:
        return None if self.shard_sizes is None else sum(self.shard_sizes)

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        """Each of these shards' entries."""
        raise NotImplementedError

    def item(self, entry: Any) -> Any:
        return entry

    def columns(self, entries: Sequence[Any]) -> Any:
        """These entries as `read_batch` gives them."""
        return None

    def __iter__(self) -> Iterator[Any]:
        return (self.item(entry) for entries in self.read(range(self.shard_count), 0) for entry in entries)


class _Iterable(StreamSource):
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


class _HuggingFace(_Iterable):
    may_split_itself = False

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        step, names = getattr(source, "_ex_iterable", None), set()
        while step is not None:
            names.add(type(step).__name__.removesuffix("ExamplesIterable"))
            step = getattr(step, "ex_iterable", None)
        if (split := getattr(source, "_distributed", None)) is not None:
            self.own_shard = split.rank, split.world_size
        elif names and names <= _BY_SHARD:
            self.shard_count = source.num_shards

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        if self.shard_count == 1:
            return super().read(shards, epoch)
        return (iter(self.source.shard(self.shard_count, shard)) for shard in shards)


def _is_instance(source: Any, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def stream_of(source: Any) -> StreamSource | None:
    """The source as a stream, or None if it can be read at any index."""
    if isinstance(own := getattr(source, "_stream", None), StreamSource):
        return own
    if _is_instance(source, "datasets", "IterableDataset"):
        return _HuggingFace(source)
    if _is_instance(source, "datasets", "IterableDatasetDict") or _is_instance(source, "datasets", "DatasetDict"):
        raise ValueError(f"source has the splits {list(source)}; choose one, as in source[{next(iter(source))!r}]")
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if isinstance(source, str | bytes | type) or not (is_indexed or hasattr(source, "__iter__") or callable(source)):
        raise ValueError("source must be a data set, a list or an iterable; for a folder, use ImageFolder")
    return None if is_indexed and not _is_instance(source, "torch.utils.data", "IterableDataset") else _Iterable(source)
