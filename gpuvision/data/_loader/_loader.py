"""The public `Loader`: its arguments, and its place in the data."""

import operator
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from ..._base._errors import depth_of_caller
from ..._base._random import global_seed
from ..._run._collate import Collate
from ...interop._eager import eager
from .._sources._stream_source import stream_of
from .._storage._remote import RETRIES
from ._arguments import Arguments
from ._batches import BatchBuilder
from ._checkpoint import Place, State, check_fit, read_state, write_state
from ._index_views import BatchIndices, sampler_of
from ._indexed_epochs import IndexedEpochs
from ._iterator import LoaderIterator
from ._laps import is_read_whole
from ._old_pickles import upgraded
from ._order import Schedule
from ._parts import parts_for
from ._ranks import detected_shard, from_every_rank, shards_for
from ._samplers import Sampling
from ._sharing import check_sharing
from ._stream_epochs import StreamEpochs

_OWN_ATTRIBUTES = {"source", "transform", "batch_size", "_arguments", "_epochs", "_schedule", "_builder", "_runner"}
_OWN_ATTRIBUTES |= {"_place", "_ranks", "_newest_pass"}


class Loader:
    """Reads, decodes and transforms batches on background threads, in place of a `DataLoader`.

    Each pass over it is the next epoch. A batch depends only on the seed, the epoch and its place in the epoch. You may
    set `source`, `transform` or `batch_size` between passes.

    Args:
        source: one of gpuvision's data sets, a list of files or of (file, label), a pandas, Polars or Arrow table, or
            anything with `__len__` and `__getitem__`. Any other iterable, or a function that returns one, is a stream,
            and is read in order on one thread. If it has `read_batch(indices)`, that is tried first. It returns a list
            of items, or columns such as `(io.EncodedBatch(paths), labels)`, or None to be read item by item.
        transform: a transform of gpuvision, torchvision, timm or Albumentations, any function of a sample, or None.
        batch_size: the number of samples in each of this process's batches. Leave it out if you give a `batch_sampler`.
        shuffle: whether each epoch has its own random order. Every rank then gets the same number of batches.
        seed: the seed of the order and of the random parameters. It is 0 whatever other seeds you have set. None takes
            the seed of `gpuvision.manual_seed`, or else torch's, from rank 0.
        drop_last: whether to leave out the last samples if they do not fill a batch. Every rank then gets the same
            number of batches.
        to: the framework of the batches: "numpy", "cupy", "torch", "jax" or "tensorflow".
        layout: "CHW" or "HWC". The default is CHW for torch and HWC for the others.
        device: "cpu", "gpu" or a GPU such as "cuda:1". By default it is the current GPU if one is usable. If the ranks
            have not started yet, it is chosen once they have.
        collate: "stack", "list", a `Padded`, or a function that gets the list of transformed samples.
        on_error: "raise", or "skip" to warn of each bad file and record it in `skipped`. The batch is then shorter,
            unless `drop_last`, `pad_last` or `sharding` fix its size. In that case another sample takes the bad one's
            place.
        shard: this process's (rank, world size), or None to read everything. "auto" asks torch.distributed or JAX when
            a pass starts, unless there is a sampler.
        sampler: any iterable of indices, in place of `shuffle`.
        batch_sampler: any iterable of lists of indices, in place of `batch_size`, `shuffle` and `drop_last`.
        batch_transform: a transform that runs on each whole batch, as MixUp must.
        prefetch: how many batches are being made while you use one.
        pad_last: whether to fill up the last batches, so that all ranks get the same number of full ones. A boolean
            array, which is false for the fillers, is then added to each batch: last in a tuple, or as "valid" in a
            dict.
        sharding: a JAX sharding of the first axis. Batches are global arrays, each shard made on its own device.
        cache: how many bytes of decoded images to keep, so that later epochs need not decode them.
        cache_device: "cpu" keeps the cache on the host. By default images stay where they were decoded.
        fast_decode: whether the CPU decoder may shrink large JPEGs while it decodes them, which changes the pixels a
            little. On ordinary JPEGs the default is faster.
        read_threads: how many threads read the source at once. The default is `gpuvision.get_num_threads()`, up to 8.
        columns: a dict that says what to make of an item's entries, by key or position: `tv_tensors.Mask`,
            `io.EncodedImage`, or any function of the value.
        shuffle_buffer: how many of a stream's samples `shuffle` chooses among.
        steps_per_epoch: makes each epoch this many full batches. If the data runs out first, it starts again.
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.
        decoder: the JPEG decoder on a GPU: "builtin", which gives exactly Pillow's pixels, "nvimgcodec" or "auto". The
            default is what `io.configure_decoder` chose. It makes no difference on the CPU.
        root: the folder or fsspec URL that the relative paths in a table, a list or your own items start from.
        return_geometry: whether each step gives `(batch, geometry)`. The `Geometry` has each original image's size and
            the corner of its crop, and maps predicted boxes back. It knows nothing of `batch_transform`.

    Examples:
        >>> from gpuvision.data import Loader
        >>> from gpuvision.transforms import v2
        >>> source = [("cat.jpg", 0), ("dog.jpg", 1), ("cat.jpg", 0)]
        >>> for images, labels in Loader(source, v2.RandomResizedCrop(224), batch_size=2, to="numpy"):
        ...     print(images.shape, labels.tolist())
        (2, 224, 224, 3) [0, 1]
        (1, 224, 224, 3) [0]
    """

    __module__ = "gpuvision.data"

    source: Any
    transform: Callable[..., Any] | None
    batch_size: int | None
    num_workers, prefetch_factor = 0, None  # of processes, as trainers ask

    @eager
    def __init__(
        self,
        source: Any,
        transform: Callable[..., Any] | None,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = 0,
        drop_last: bool = False,
        to: str | None = None,
        layout: str | None = None,
        device: Any = None,
        collate: Collate = "stack",
        on_error: str = "raise",
        shard: Any = "auto",
        sampler: Any = None,
        batch_sampler: Any = None,
        batch_transform: Callable[..., Any] | None = None,
        prefetch: int = 2,
        pad_last: bool = False,
        sharding: Any = None,
        cache: float | None = None,
        cache_device: Any = None,
        fast_decode: bool = False,
        read_threads: int | None = None,
        columns: Mapping[Any, Callable[[Any], Any]] | None = None,
        shuffle_buffer: int = 1000,
        steps_per_epoch: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
        decoder: str | None = None,
        root: str | os.PathLike[str] | None = None,
        return_geometry: bool = False,
    ) -> None:
        given = locals()
        arguments = Arguments(**{name: given[name] for name in Arguments._fields})
        arguments.check(is_stream=stream_of(source) is not None)
        self._configure(arguments, global_seed() if seed is None else operator.index(seed))
        self._place = Place()
        self._current_schedule()

    def _configure(self, given: Arguments, seed: int) -> None:
        self._epochs, self._schedule, self._builder, self._runner = parts_for(given, seed)
        vars(self).update(source=given.source, transform=given.transform, batch_size=self._schedule.batch_size or None)
        self._arguments = given
        self._ranks = (0, 0)  # this process's rank and their number, when they were last looked up
        self._newest_pass: Callable[[], LoaderIterator | None] = _no_pass

    def __setattr__(self, name: str, value: Any) -> None:
        given = vars(self).get("_arguments") if name in Arguments._fields else None
        if given is not None and name in ("source", "transform", "batch_size"):
            if value is not getattr(given, name):
                self._change(given._replace(**{name: value}))
            return
        super().__setattr__(name, value)
        if given is not None and name != "sampler" and not _is_same(value, getattr(given, name)):
            warnings.warn(f"setting a loader's {name} has no effect; pass {name}= to a new Loader", stacklevel=2)

    def _change(self, given: Arguments) -> None:
        """Use another source, transform or batch size from the next pass on."""
        given._replace(shuffle=False).check(is_stream=stream_of(given.source) is not None)
        before, newest = dict(vars(self)), self._newest_pass()
        if newest is not None:
            newest.withdraw()
        (epoch, step), is_same_source = self._start(), given.source is self.source
        keeps_steps = is_same_source and given.batch_size == self.batch_size
        if step and not keeps_steps:
            raise ValueError(
                f"the loader is to resume at step {step}, which needs its source and batch_size as they are; "
                f"call set_epoch({epoch + 1}) first"
            )
        self._configure(given, self.seed)
        self._newest_pass = before["_newest_pass"]
        self._runner.skipped.update(before["_runner"].skipped)
        if is_same_source:  # An iterator keeps its place, and a cache its images.
            self._builder = self._builder._replace(cache=before["_builder"].cache)
            if isinstance(self._epochs, StreamEpochs):
                self._epochs.once = before["_epochs"].once
        if not keeps_steps:
            self._place = Place((epoch, 0), (epoch, 0))
        if newest is not None and newest.is_repeating:
            warnings.warn("a running repeat() keeps the old settings; call repeat() again", stacklevel=3)

    def _current_schedule(self) -> Schedule:
        """A trainer may have started the ranks since the loader was built."""
        if self._ranks != (ranks := detected_shard()):
            rank, world, sampler_shard = shards_for(self._arguments.shard, self._epochs.own_shard())
            self._ranks = ranks
            self._schedule = self._schedule._replace(rank=rank, world=world, sampler_shard=sampler_shard)
            self._runner.choose_gpu(self._builder)
            check_sharing(self._epochs, self._schedule, self._arguments.shard == "auto", ranks[1])
        return self._schedule

    def _settle_seed(self) -> None:
        """With `seed=None`, take the seed of rank 0."""
        is_alone = self._current_schedule().place_among_all[1] == 1
        if self._arguments.seed is not None or (is_alone and (self._ranks[1] == 1 or self._arguments.shard != "auto")):
            return
        if self._ranks[1] > 1:
            self._builder = self._builder._replace(seed=from_every_rank(self.seed)[0])
        else:
            warnings.warn(
                "without torch.distributed or JAX, seed=None needs the same global seed on every rank",
                stacklevel=depth_of_caller(),
            )
        self._arguments = self._arguments._replace(seed=self.seed)

    def _length(self, **changes: Any) -> int:
        schedule, count = self._current_schedule()._replace(**changes), self._epochs.count()
        if count is None and not schedule.steps_per_epoch:
            raise TypeError("the loader has no length, since its stream or sampler has none; pass steps_per_epoch")
        return schedule.length(1 if count is None else count)

    def __len__(self) -> int:
        """The steps of an epoch, for this process."""
        return self._length()

    def _has_length(self) -> bool:
        return bool(self._schedule.steps_per_epoch) or self._epochs.count() is not None

    @property
    def dataset(self) -> Any:
        """The source, by the name that a `DataLoader` has for it."""
        return self.source

    @property
    def drop_last(self) -> bool:
        """Whether the last samples are left out if they do not fill a batch."""
        return self._schedule.drop_last

    @property
    def sampler(self) -> Any:
        """The sampler that was given, or else this rank's indices in the next epoch, with a `set_epoch`."""
        return sampler_of(self) if self._arguments.sampler is None else self._arguments.sampler

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        if not isinstance(self._epochs, IndexedEpochs) or self.batch_size is None:
            raise ValueError("a loader with a stream or a batch_sampler takes no sampler")
        self._epochs.sampling = None if sampler is None else Sampling(sampler, is_batched=False)
        self._arguments = self._arguments._replace(sampler=sampler)
        if self._ranks[1] > 1:  # Whether the sampler or the loader shares out the data must be decided again.
            self._ranks = (0, 0)

    @property
    def batch_sampler(self) -> Any:
        """The batch sampler that was given, or else this rank's lists of indices in the next epoch."""
        return self._arguments.batch_sampler if self.batch_size is None else BatchIndices(self)

    @staticmethod
    def collate_fn(samples: Any) -> NoReturn:
        """Raise an error, since a `DataLoader` that is built from this loader's parts would leave the transform out.

        Args:
            samples: the items that such a `DataLoader` passes.
        """
        raise TypeError("a DataLoader was built from a gpuvision Loader's parts; give that code loader.as_dataloader()")

    @property
    def seed(self) -> int:
        """The seed in use."""
        return self._builder.seed

    @property
    def epoch(self) -> int:
        """The epoch that the next pass gives."""
        return self._start()[0]

    @property
    def skipped(self) -> list[Exception]:
        """The error of each bad sample met so far. Its `.index` is its place in the source, or in a stream's epoch."""
        return list(self._runner.skipped.values())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. If a loaded state is part of the way through that epoch, it still resumes.

        Args:
            epoch: the epoch, counted from 0.
        """
        epoch, place = operator.index(epoch), self._place
        if epoch != place.next[0]:
            place.next = epoch, 0
        place.may_roll_over, place.consumed, place.last = False, place.next, None
        self._epochs.set_epoch(epoch)

    def _is_at_end(self) -> bool:
        """Whether the next pass would start after its epoch's last step."""
        place = self._place
        if self._has_length():
            return place.next[1] >= len(self) > 0
        return place.loaded is not None and place.loaded.ended and place.next == place.loaded[1:3]

    def _start(self) -> tuple[int, int]:
        place = self._place
        return (place.next[0] + 1, 0) if place.may_roll_over and self._is_at_end() else place.next

    def __iter__(self) -> Iterator[Any]:
        return self._pass(None, endless=False)

    def repeat(self) -> Iterator[Any]:
        """Yield the batches of one epoch after another, for ever, with no pause between epochs."""
        return self._pass(None, endless=True)

    def _pass(self, builder: BatchBuilder | None, endless: bool, **changes: Any) -> LoaderIterator:
        batches = LoaderIterator(self, builder, endless, **changes)
        self._newest_pass = weakref.ref(batches)
        return batches

    def _settings(self, epoch: int | None = None) -> dict[str, Any]:
        schedule = self._current_schedule()
        own = {"world": schedule.place_among_all[1], "drop_last": schedule.drop_last}
        return {
            **self._epochs.settings(epoch),
            "batch_size": self.batch_size,
            **own,
            "steps_per_epoch": schedule.steps_per_epoch,
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that you took, as plain values. Any rank's state serves all ranks."""
        place, rank = self._place, self._current_schedule().place_among_all[0]
        (epoch, step), ended = place.consumed, place.last is not None and place.last.is_last
        if place.loaded is not None and place.consumed == place.loaded[1:3]:
            return write_state(place.loaded, self._settings())
        state = State(self.seed, epoch, step, ended, rank, self._epochs.notes(epoch, place.last))
        settings = self._settings(epoch if step else None)
        if ended and settings != self._settings():  # The source has changed, which only later epochs will see.
            state, settings = state._replace(epoch=epoch + 1, step=0, ended=False), self._settings()
        return write_state(state, settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place, with the saved seed.

        Args:
            state: what `state_dict` returned.
        """
        loaded, schedule = read_state(state), self._current_schedule()
        self._epochs.set_epoch(loaded.epoch)  # A sampler's length may depend on it.
        settings, is_own = self._settings(), loaded.rank == schedule.place_among_all[0]
        if isinstance(epochs := self._epochs, StreamEpochs) and is_read_whole(
            epochs.stream, schedule.world, epochs.buffer
        ):
            del settings["shards"]
        if not is_own:
            settings.pop("sampler_length", None)
        check_fit(state, settings, self._length(rank=0) if self._has_length() else None)
        if not is_own and (loaded.epoch or loaded.step):
            self._epochs.resume_without_notes()
        self._builder, self._arguments = (
            self._builder._replace(seed=loaded.seed),
            self._arguments._replace(seed=loaded.seed),
        )
        self._place.next = self._place.consumed = loaded.epoch, loaded.step
        self._place.may_roll_over, self._place.last = True, None
        self._place.loaded, self._newest_pass = loaded if is_own else loaded._replace(rank=None, notes={}), _no_pass

    def as_dataloader(self) -> Any:
        """Return a torch `DataLoader` of the same batches, for Accelerate and Hugging Face's `Trainer`.

        They can skip its first batches and gather its results, and they do not shard it again.
        """
        from .._adapters._dataloader import DataLoader, Samples

        return DataLoader(Samples(self))

    def as_tf_dataset(self) -> Any:
        """Return a `tf.data.Dataset` of the same batches, with a known length and static shapes.

        Each pass over it is the next epoch. The batches go through the host.
        """
        from .._adapters._tf_dataset import as_tf_dataset

        return as_tf_dataset(self)

    def as_keras(self) -> Any:
        """Return a `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, on any Keras back end.

        Item k is batch k of the epoch. The batches go through the host.
        """
        from .._adapters._keras import Batches

        return Batches(self)

    def close(self) -> None:
        """End any pass and stop the threads, without waiting to be dropped. A later pass starts them again."""
        if (newest := self._newest_pass()) is not None:
            newest.close()
        self._runner.close()
        self._epochs.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Users store pickles, so this names no private class."""
        place, state = self._place, self.state_dict()
        return {
            "arguments": self._arguments._replace(transform=self._builder.transform)._asdict(),
            "state": state,
            "is_loaded": place.last is not None or (place.loaded is not None and place.consumed == place.loaded[1:3]),
            "next_pass": (*place.next, place.may_roll_over),
            "skipped": self._runner.skipped,
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES},
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        saved = upgraded(saved) if "_maker" in saved else saved
        state, (epoch, step, may_roll_over) = read_state(saved["state"]), saved["next_pass"]
        vars(self).update(saved["attributes"])
        self._configure(Arguments(**saved["arguments"]), state.seed)
        self._place = Place((epoch, step), state[1:3], may_roll_over, None, state if saved["is_loaded"] else None)
        self._runner.skipped.update(saved["skipped"])


def _no_pass() -> None:
    """Stands for a dead weak reference. Old pickles name it."""
    return None


def _is_same(value: Any, other: Any) -> bool:
    return value is other or (isinstance(value, int | float | str) and value == other)
