"""The epochs of a source that can be read at any index."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ._order import Epochs, EpochStep, Order, Schedule
from ._samplers import Sampling, warn_inexact

_REMEMBERED = 8  # of a sampler's first indices, to tell whether it gives the same order again


class _EpochStart(NamedTuple):
    """An epoch's order, and the sampler as it was when that order was drawn."""

    order: Order
    snapshot: dict[str, Any]
    sampler_length: int | None


class IndexedEpochs(Epochs):
    is_stream = False

    def __init__(self, source: Any, shuffle: bool, sampling: Sampling | None) -> None:
        self.source, self.shuffle, self.sampling = source, shuffle, sampling
        self._begun: dict[int, _EpochStart] = {}  # the last few epochs

    def close(self) -> None:
        """It reads nothing ahead."""

    def own_shard(self) -> tuple[int, int] | None:
        return None if self.sampling is None else self.sampling.own_shard()

    def count(self) -> int | None:
        counted = self.source if self.sampling is None else self.sampling.sampler
        return len(counted) if hasattr(counted, "__len__") else None

    def set_epoch(self, epoch: int) -> None:
        if self.sampling is not None:
            self.sampling.set_epoch(epoch)

    def ranks_must_agree(self, schedule: Schedule) -> bool:
        return False

    def order(self, seed: int, epoch: int, first: int, saved: Mapping[str, Any] | None) -> Order:
        """Begin an epoch. The arguments are those of `steps`."""
        sampling, snapshot = self.sampling, {}
        if sampling is None:
            order = Order(len(self.source), seed, epoch, self.shuffle, None)
        else:
            sampling.set_epoch(epoch)
            with sampling.restored(saved, first > 0) if saved else contextlib.nullcontext():
                snapshot = sampling.snapshot()
                order = Order(len(self.source), seed, epoch, False, sampling.sampler, sampling.is_batched)
                order.count_up_to(1)
            if saved and "first" in saved and order.first_indices(len(saved["first"])) != saved["first"]:
                warn_inexact("the sampler does not give the order that it gave then")
        self._begun = {number: each for number, each in self._begun.items() if epoch - 3 < number < epoch}
        self._begun[epoch] = _EpochStart(order, snapshot, None if sampling is None else self.count())
        return order

    def steps(
        self, schedule: Schedule, seed: int, epoch: int, first: int, saved: Mapping[str, Any] | None
    ) -> Iterator[EpochStep]:
        order, count = self.order(seed, epoch, first, saved), self.count()
        length = schedule.steps_per_epoch or (None if count is None else schedule.length(count))
        for number in itertools.count(first):
            if (step := schedule.step(order, number)) is None:
                return
            yield step._replace(is_last=True) if number + 1 == length else step

    def settings(self, epoch: int | None = None) -> dict[str, Any]:
        begun = self._begun.get(-1 if epoch is None else epoch)
        return {
            "samples": len(self.source) if begun is None else begun.order.size,
            "shuffle": self.shuffle,
            "sampler_length": (self.sampling and self.count()) if begun is None else begun.sampler_length,
        }

    def notes(self, epoch: int, last: EpochStep | None) -> dict[str, Any]:
        if (sampling := self.sampling) is None:
            return {}
        is_over = last is not None and last.is_last
        begun = self._begun.get(epoch + is_over)
        notes = sampling.snapshot() if begun is None else begun.snapshot.copy()
        # An order that nothing restores is still right if it is the same in every epoch.
        if last is not None and not (is_over and (notes or sampling.depends_only_on_epoch())):
            notes["first"] = last.order.first_indices(min(_REMEMBERED, len(last.indices)))
        return notes | sampling.surroundings()

    def resume_without_notes(self) -> None:
        if self.sampling is not None and not self.sampling.depends_only_on_epoch():
            warn_inexact("the state does not have this rank's sampler in it", "save and load each rank's own state")
