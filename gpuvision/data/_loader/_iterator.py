"""One pass over a loader: which epoch it takes, and keeping the loader's place as it goes."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Generator, Iterator
from typing import Any

from ...interop._eager import eager
from ._batches import BatchBuilder
from ._order import EpochStep, Schedule, repeated
from ._ranks import from_every_rank
from ._runner import StepsAndBatches


class LoaderIterator:
    """One pass over a loader. It takes its epoch and starts work at once, unless the source is a stream.

    Trainers call `iter` just to see that they can, and a stream may be readable only once.
    """

    def __init__(self, loader: Any, builder: BatchBuilder | None, endless: bool, **changes: Any) -> None:
        """`builder` replaces the loader's, and `changes` are to its schedule."""
        self._loader, self._builder, self._endless, self._changes = loader, builder, endless, changes
        self._batches: Generator[Any, None, None] | None = None
        self._before: Any = None  # the loader's place, until a batch is asked for
        if not loader._epochs.is_stream:
            self._begin()

    @eager
    def _begin(self) -> None:
        loader = self._loader
        loader._settle_seed()
        place, schedule = loader._place, loader._current_schedule()._replace(**self._changes)
        builder, self._before = (
            (self._builder or loader._builder)._replace(seed=loader.seed),
            dataclasses.replace(place),
        )
        epoch, first = place.consumed = loader._start()
        is_over = loader._is_at_end() and epoch == place.next[0]
        place.next, place.may_roll_over, place.last = (epoch + 1, 0), False, None
        if is_over and not self._endless:
            self._batches = _nothing()
            return
        if is_over:
            epoch, first = epoch + 1, 0
        run = _run(loader, builder, schedule, epoch, first, self._endless)
        self._batches = _batches(loader._place, run, self._endless, _remainder(loader, schedule))

    @property
    def is_repeating(self) -> bool:
        return self._endless and self._batches is not None

    def withdraw(self) -> None:
        """If it has given nothing yet, give its epoch back. It will take the loader's next when it is used."""
        if self._before is not None:
            vars(self._loader._place).update(vars(self._before))
            self._batches = self._before = None

    def __iter__(self) -> "LoaderIterator":
        return self

    @eager
    def __next__(self) -> Any:
        if self._batches is None:
            self._begin()
        self._before = None
        return next(self._batches)  # type: ignore[arg-type]

    def close(self) -> None:
        self._batches, self._before = _nothing(), None


def _nothing() -> Generator[Any, None, None]:
    yield from ()


def _run(
    loader: Any, builder: BatchBuilder, schedule: Schedule, epoch: int, first: int, endless: bool
) -> StepsAndBatches:
    epochs, runner, place = loader._epochs, loader._runner, dataclasses.replace(loader._place)

    def steps_of(epoch: int, first: int) -> Iterator[EpochStep]:
        return epochs.steps(schedule, builder.seed, epoch, first, place.notes_for(epoch))

    if not epochs.ranks_must_agree(schedule):
        steps = repeated(steps_of, epoch, first) if endless else steps_of(epoch, first)
        return runner.run(builder, steps, epochs.is_stream)
    starts = itertools.chain([(epoch, first)], zip(itertools.count(epoch + 1), itertools.repeat(0)) if endless else ())
    return (each for start in starts for each in _until_all_end(runner.run(builder, steps_of(*start), True)))


def _until_all_end(run: StepsAndBatches) -> StepsAndBatches:
    with contextlib.closing(run):
        for step, batch in run:
            is_last = all(from_every_rank(step.is_last))
            yield step._replace(is_last=is_last), batch
            if is_last:
                return


def _remainder(loader: Any, schedule: Schedule) -> int:
    """How many rows of all the ranks' last batches are not fillers, or 0 for all."""
    return (loader._epochs.count() or 0) % (schedule.batch_size * schedule.world) if schedule.in_blocks else 0


class _Progress:
    """What Accelerate asks of the loader in use, to end gradient accumulation and to trim gathered results."""

    end_of_dataloader = False

    def __init__(self, remainder: int) -> None:
        self.remainder = remainder

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        state = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
        if state is None or not state._shared_state:  # There is no Accelerator.
            yield
            return
        (gradients := state())._add_dataloader(self)
        try:
            yield
        finally:
            if gradients.initialized:
                gradients._remove_dataloader(self)


def _batches(place: Any, run: StepsAndBatches, endless: bool, remainder: int) -> Generator[Any, None, None]:
    progress = _Progress(remainder)
    with contextlib.closing(run), progress.shown():
        for step, batch in run:
            place.took(step)
            if endless:
                place.next = step.order.epoch + 1, 0
            progress.end_of_dataloader = step.is_last and not endless
            if batch is not None:
                yield batch
