"""A loader as a Keras `PyDataset`.

Keras tells a data set when an epoch begins and ends, but not which epoch it is, and it makes the same calls when it
only peeks at a few batches to build the model. It tells its callbacks more, so this listens to those.
"""

import functools
import itertools
import random
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from .._loader._order import EpochStep, Order, repeated
from .._loader._runner import StepsAndBatches
from ._tf_dataset import builder_without_gaps, on_host

_LONGEST_PEEK = 3  # batches


class _KerasEvents(threading.local):
    """What Keras has told its callbacks on this thread."""

    is_starting = False  # whether a real pass has been announced, and no data set has begun it yet
    fitted_epochs: tuple[int, ...] = ()  # those that the running `fit` has begun

    def hear(self, event: str, epoch: int = 0, *_: Any, **__: Any) -> None:
        self.is_starting = event in ("on_epoch_begin", "on_test_begin", "on_predict_begin")
        if event == "on_epoch_begin":
            self.fitted_epochs += (epoch,)
        elif event in ("on_train_begin", "on_train_end"):
            self.fitted_epochs = ()


def _listen_to(event: str) -> None:
    """Keras has no way to add a callback to every run, so this wraps the method that calls them."""
    notify = getattr(keras.callbacks.CallbackList, event)

    @functools.wraps(notify)
    def notify_and_hear(callbacks: Any, *arguments: Any, **options: Any) -> None:
        notify(callbacks, *arguments, **options)
        _events.hear(event, *arguments, **options)

    setattr(keras.callbacks.CallbackList, event, notify_and_hear)


_events = _KerasEvents()
for _event in (
    "train_begin",
    "train_end",
    "epoch_begin",
    "epoch_end",
    "test_begin",
    "test_end",
    "predict_begin",
    "predict_end",
):
    _listen_to(f"on_{_event}")


class _Epoch:
    """`len(loader)` batches from a place on, in any order. After a resume, the next epoch makes up the steps."""

    def __init__(self, loader: Any) -> None:
        loader._settle_seed()
        self._loader, self._builder, self._length = loader, builder_without_gaps(loader), len(loader)
        self.start, self.seed = loader._start(), loader.seed
        self._notes = loader._place.notes_for(self.start[0])
        self._orders: dict[int, Order] = {}
        self._run: StepsAndBatches | None = None
        self._coming: deque[int] = deque()
        self.last: EpochStep | None = None

    def batch(self, index: int, later: Sequence[int]) -> Any:
        """`later` are those that will probably be asked for next."""
        if self._run is None or not self._coming or self._coming[0] != index:
            self._coming = deque([index, *later])
            self._run = self._loader._runner.run(
                self._builder, self._steps(list(self._coming)), self._loader._epochs.is_stream
            )
        run, self._run = self._run, None  # After an error it starts again.
        step, batch = next(run)
        self._run, self.last = run, step if self._coming.popleft() == self._length - 1 else self.last
        return batch

    def _steps(self, indices: list[int]) -> Iterator[EpochStep]:
        # This must not refer to `self`, or the run would outlive it.
        epochs, schedule = self._loader._epochs, self._loader._current_schedule()
        (epoch, first), seed, notes, orders, length = self.start, self.seed, self._notes, self._orders, self._length

        def steps_of(number: int, step: int) -> Iterator[EpochStep]:
            return epochs.steps(schedule, seed, number, step, notes if number == epoch else None)

        def step_at(later: int, number: int) -> EpochStep:
            if later not in orders:
                orders[later] = epochs.order(seed, epoch + later, 0 if later else first, None if later else notes)
            return schedule.step(orders[later], number)._replace(is_last=number + 1 == length)

        if not epochs.is_stream:
            return (step_at(*divmod(first + index, length)) for index in indices)
        later, number = divmod(first + indices[0], length)
        return itertools.islice(repeated(steps_of, epoch + later, number), len(indices))

    def finish(self) -> None:
        """Move the loader past it."""
        place, (epoch, first), self._run = self._loader._place, self.start, None
        place.consumed = (epoch + 1, first) if first else (epoch, self._length)
        place.next, place.may_roll_over, place.last, place.loaded = (epoch + 1, first), False, self.last, None


class Batches(keras.utils.PyDataset):
    """Item k is batch k of the epoch that Keras last ran or, at first, of the loader's next."""

    def __init__(self, loader: Any) -> None:
        super().__init__()
        builder_without_gaps(loader)
        self._loader, self._lock = loader, threading.Lock()
        self._epoch: _Epoch | None = None
        self._is_over = False  # whether the loader has been moved past `_epoch`
        self._has_begun = self._is_announced = False  # between `on_epoch_begin` and `on_epoch_end`
        self._may_have_ended = False  # whether `on_epoch_end` was called by hand, or else after a peek
        self._sweeps = 0  # how often all of `_epoch` was asked for outside a pass of Keras, as for its labels
        self._asked: set[int] = set()  # since an index last came twice
        self._shuffled: list[int] = []  # the order in which `fit` will probably ask

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < (length := len(self)):
            raise IndexError(index)
        with self._lock:
            if self._may_have_ended:
                self._advance()
            self._asked = {index} if index in self._asked else self._asked
            self._asked.add(index)
            turn = len(self._asked) - 1
            self._sweeps += not self._has_begun and len(self._asked) == length
            if self._has_begun and self._loader._epochs.is_stream:  # Out of order, each batch would read it again.
                index = turn
            is_shuffled = not self._loader._epochs.is_stream and self._shuffled[turn : turn + 1] == [index]
            later = self._shuffled[turn + 1 :] if is_shuffled else range(index + 1, length)
            batch = on_host(self._current().batch(index, later))
        return batch if isinstance(batch, tuple | dict) else (batch,)

    def __iter__(self) -> Iterator[Any]:
        """Outside Keras, each pass is the next epoch."""
        with self._lock:
            if self._is_over:
                self._advance()
        yield from map(self.__getitem__, range(len(self)))
        with self._lock:
            self._finish()

    def _current(self) -> _Epoch:
        loader, epoch = self._loader, self._epoch
        if epoch is None or not (self._is_over or (epoch.start, epoch.seed) == (loader._start(), loader.seed)):
            epoch = self._epoch = _Epoch(loader)
        return epoch

    def _finish(self) -> None:
        if self._epoch is not None and not self._is_over and self._epoch.start == self._loader._start():
            self._epoch.finish()
            self._is_over = True

    def _advance(self) -> None:
        self._finish()
        self._epoch, self._is_over, self._may_have_ended, self._sweeps = None, False, False, 0

    def on_epoch_begin(self) -> None:
        with self._lock:
            is_announced, fitted, _events.is_starting = _events.is_starting, _events.fitted_epochs, False
            self._has_begun, self._is_announced, self._asked = True, is_announced, set()
            if not is_announced:
                return
            self._may_have_ended = False
            peeks = len(self) <= 2 and keras.backend.backend() == "tensorflow"  # It looks at two batches first.
            # If the user has just gone through the batches for their labels, `predict` must get the same epoch.
            if self._is_over and (fitted or self._sweeps <= peeks):
                self._advance()
            if len(fitted) == 1 and fitted[0]:  # `initial_epoch`
                self._loader.set_epoch(fitted[0])
            # Keras seeds its shuffle by counting `on_epoch_end`. A wrong guess only loses the work that is done ahead.
            self._shuffled = list(range(len(self))) if fitted else []
            random.Random(len(fitted)).shuffle(self._shuffled)

    def on_epoch_end(self) -> None:
        with self._lock:
            if self._is_announced:
                self._finish()
                self._sweeps = 0
            elif len(self._asked) == len(self) > _LONGEST_PEEK:
                self._advance()
            elif self._asked:
                self._may_have_ended = True
            self._has_begun, self._is_announced, self._asked = False, False, set()
