"""A loader as a Keras `PyDataset`.

Keras tells a data set neither the epoch, nor the order in which it will ask, nor whether it is only taking a look. So
this reads them from the Keras functions that are calling it.
"""

import itertools
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from ._order import Order, Step, repeated
from ._runner import Run
from ._tf_dataset import on_host, steady_maker


def _callers() -> dict[str, Any]:
    """The frames of the Keras functions on the stack, by name."""
    frame, found = sys._getframe().f_back, dict[str, Any]()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("keras.") and frame.f_code.co_name != "error_handler":
            found.setdefault(frame.f_code.co_name, frame)
        frame = frame.f_back
    return found


class _Epoch:
    """`len(loader)` batches from a place on, in any order. After a resume, the next epoch makes up the steps."""

    def __init__(self, loader: Any) -> None:
        loader._settle_seed()
        self._loader, self._maker, self._length = loader, steady_maker(loader), len(loader)
        self.start, self.seed = loader._start(), loader.seed
        self._notes = loader._place.notes_for(self.start[0])
        self._orders: dict[int, Order] = {}
        self._run: Run | None = None
        self._coming: deque[int] = deque()
        self.last: Step | None = None

    def batch(self, index: int, later: Sequence[int]) -> Any:
        """`later` are those that will probably be asked for next."""
        if self._run is None or not self._coming or self._coming[0] != index:
            self._coming = deque([index, *later])
            self._run = self._loader._runner.run(
                self._maker, self._steps(list(self._coming)), self._loader._epochs.is_stream
            )
        run, self._run = self._run, None  # After an error it starts again.
        step, batch = next(run)
        self._run, self.last = run, step if self._coming.popleft() == self._length - 1 else self.last
        return batch

    def _steps(self, indices: list[int]) -> Iterator[Step]:
        # This must not refer to `self`, or the run would outlive it.
        epochs, schedule = self._loader._epochs, self._loader._current_schedule()
        (epoch, first), seed, notes, orders, length = self.start, self.seed, self._notes, self._orders, self._length

        def steps_of(number: int, step: int) -> Iterator[Step]:
            return epochs.steps(schedule, seed, number, step, notes if number == epoch else None)

        def step_at(later: int, number: int) -> Step:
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
        steady_maker(loader)
        self._loader, self._lock = loader, threading.Lock()
        self._epoch: _Epoch | None = None
        self._is_used = self._is_over = self._was_indexed = False

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < (length := len(self)):
            raise IndexError(index)
        callers, later = _callers(), range(index + 1, length)
        asked = callers["_finite_generator"].f_locals.get("indices") if "_finite_generator" in callers else None
        if isinstance(asked, list) and len(asked) == length:
            turn = asked.index(index)
            is_stream = self._loader._epochs.is_stream  # Keras's own shuffling would read it again for each batch.
            index, later = (turn, range(turn + 1, length)) if is_stream else (index, asked[turn + 1 :])  # type: ignore[assignment]
        with self._lock:
            if callers:
                self._go_on(callers)
            self._was_indexed, self._is_used = self._was_indexed or not callers, True
            batch = on_host(self._current().batch(index, later))
        return batch if isinstance(batch, tuple | dict) else (batch,)

    def __iter__(self) -> Iterator[Any]:
        """Outside Keras, each pass is the next epoch."""
        with self._lock:
            self._epoch, self._is_over = None if self._is_over else self._epoch, False
        yield from map(self.__getitem__, range(len(self)))
        with self._lock:
            self._end()

    def _current(self) -> _Epoch:
        loader, epoch = self._loader, self._epoch
        if epoch is None or not (self._is_over or (epoch.start, epoch.seed) == (loader._start(), loader.seed)):
            epoch = self._epoch = _Epoch(loader)
        return epoch

    def _go_on(self, callers: dict[str, Any]) -> None:
        """To the next epoch, unless the user has just collected this one's labels to go with predictions."""
        if self._is_over and (not self._was_indexed or "fit" in callers):
            self._epoch, self._is_over = None, False

    def _end(self) -> None:
        if self._is_used and self._epoch is not None and not self._is_over:
            self._epoch.finish()
            self._is_over = True
        self._is_used = False

    def on_epoch_begin(self) -> None:
        callers = _callers()
        fit = callers["fit"].f_locals if "fit" in callers else {}
        with self._lock:
            self._go_on(callers)
            self._is_used = False
            if fit.get("initial_epoch") and fit.get("epoch") == fit["initial_epoch"]:
                self._loader.set_epoch(fit["epoch"])

    def on_epoch_end(self) -> None:
        callers = _callers()
        with self._lock:
            if "reset" in callers:  # It only took a few batches, to build the model.
                self._is_used = False
                return
            self._end()
            self._was_indexed = False
            if not callers:
                self._epoch, self._is_over = None, False
