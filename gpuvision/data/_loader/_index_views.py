"""A loader's order, in the form of the samplers that trainers look for on a `DataLoader`."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

from .._adapters import _lightning


class _View:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Set the loader's epoch. As in a `DataLoader`, it also holds for an iterator that has given nothing yet."""
        if (newest := self._loader._newest_pass()) is not None:
            newest.withdraw()
        if (trainer := _lightning.running_trainer()) is None:
            self._loader.set_epoch(epoch)
        else:
            _lightning.start_epoch(trainer, self._loader, epoch)

    def _batches(self) -> Iterator[list[int]]:
        loader = self._loader
        if loader._epochs.is_stream:
            raise TypeError("a stream has no indices; to skip batches in Accelerate, use loader.as_dataloader()")
        steps = loader._epochs.steps(loader._current_schedule(), loader.seed, loader.epoch, 0, None)
        return (step.indices.tolist() for step in steps)


class Indices(_View):
    """This rank's indices in the loader's next epoch."""

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._batches())

    def __len__(self) -> int:
        schedule, count = self._loader._current_schedule(), self._loader._epochs.count()
        return schedule.rows(count) if schedule.batch_size and count is not None else sum(map(len, self._batches()))


@cache
def _sequential_indices() -> type[Indices]:
    from torch.utils.data import SequentialSampler

    return type("Indices", (Indices, SequentialSampler), {"__reduce__": lambda self: (sampler_of, (self._loader,))})


def sampler_of(loader: Any) -> Indices:
    """For `overfit_batches`, Lightning rebuilds any loader whose sampler is not sequential, which fails on ours."""
    return (_sequential_indices() if _lightning.is_imported() else Indices)(loader)


class BatchIndices(_View):
    """This rank's indices in the loader's next epoch, as a list for each batch."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.sampler, self.batch_size, self.drop_last = Indices(loader), loader.batch_size, loader.drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches()

    def __len__(self) -> int:
        return len(self._loader)
