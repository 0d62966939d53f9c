"""A loader as Keras and tf.data take it. Both want host arrays, and the number of steps that they were promised."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._internal import Padded, flatten, framework_of, host_array, plain_array, unflatten

_MOST_PEEKED = 3  # batches that Keras takes to learn the shapes, before it starts again


def _on_host(batch: Any) -> Any:
    """Lists of strings become arrays, and other lists tuples."""
    if isinstance(batch, dict):
        return {key: _on_host(value) for key, value in batch.items()}
    if isinstance(batch, list) and all(isinstance(each, str | bytes) for each in batch):
        return np.array([each.encode() if isinstance(each, str) else each for each in batch], object)
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", tuple)(map(_on_host, batch))
    return batch if framework_of(plain_array(batch)) is None else host_array(batch)


def _pass(loader: Any) -> Iterator[Any]:
    """Always `len(loader)` steps, or as many of those as a loaded state has left."""
    collate = loader._maker.collate
    if collate == "list" or (isinstance(collate, Padded) and collate.max_boxes is None and collate.size is None):
        raise ValueError("Keras and tf.data need fixed shapes; use collate='stack', or Padded with size and max_boxes")
    return map(_on_host, loader._pass(loader._maker._replace(keeps_steps=True), endless=False))


def _place(loader: Any) -> dict[str, Any]:
    return {name: getattr(loader, name) for name in ("_next", "_consumed", "_may_roll_over")}


def _full_pass(loader: Any) -> Iterator[Any]:
    """After a resume, the next epoch makes up the steps, and the one after goes on from there."""
    for _ in range(left := len(loader)):
        if not left:
            return
        for batch in _pass(loader):
            yield batch
            if not (left := left - 1):
                loader._next, loader._may_roll_over = loader._consumed, True
                return


def as_tf_dataset(loader: Any) -> Any:
    import tensorflow as tf

    place, maker = _place(loader), loader._maker
    if not len(loader):
        raise ValueError("the loader has no batches; use a smaller batch_size or no drop_last")
    leaves, structure = flatten(next(_full_pass(loader)))
    vars(loader).update(place)
    rows = len(leaves[0]) if loader._is_full() and (maker.keeps_size or not maker.skips) else None
    specs = [
        tf.TensorSpec((rows, *leaf.shape[1:]), tf.string if leaf.dtype == object else leaf.dtype) for leaf in leaves
    ]
    dataset = tf.data.Dataset.from_generator(lambda: _full_pass(loader), output_signature=unflatten(specs, structure))
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))


def as_keras(loader: Any) -> Any:
    import keras

    class Batches(keras.utils.PyDataset):
        """It gives the batches in the loader's order, whichever index Keras asks for."""

        def __init__(self) -> None:
            super().__init__()
            self._batches: Iterator[Any] = iter(())
            self._lock, self._served, self._has_begun = threading.Lock(), 0, False
            self._first_place: dict[str, Any] | None = None

        def __len__(self) -> int:
            return len(loader)

        def __getitem__(self, index: int) -> Any:
            if not 0 <= index < len(loader):
                raise IndexError(index)
            with self._lock:
                if not self._served:
                    self._first_place = _place(loader)
                self._served += 1
                if (batch := next(self._batches, None)) is None:
                    self._batches = _full_pass(loader)
                    batch = next(self._batches)
            return batch if isinstance(batch, tuple | dict) else (batch,)

        def on_epoch_begin(self) -> None:
            with self._lock:
                only_peeked = not self._has_begun or self._served <= min(_MOST_PEEKED, len(loader) - 1)
                if self._served and only_peeked and self._first_place is not None:
                    vars(loader).update(self._first_place)
                    self._served = 0
                self._batches, self._has_begun = iter(()), True

    return Batches()
