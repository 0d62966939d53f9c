"""A loader as tf.data takes it. Like Keras, it wants host arrays, and the number of steps that it was promised."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._record._host_targets import host_array
from ..._record._pending import plain_array
from ..._record._sample import flatten, unflatten
from ..._run._padded import Padded
from ...interop._framework import framework_of
from .._loader._batches import BatchBuilder


def on_host(batch: Any) -> Any:
    """Lists of strings become arrays, and other lists tuples."""
    if isinstance(batch, dict):
        return {key: on_host(value) for key, value in batch.items()}
    if isinstance(batch, list) and all(isinstance(each, str | bytes) for each in batch):
        return np.array([each.encode() if isinstance(each, str) else each for each in batch], object)
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", tuple)(map(on_host, batch))
    return batch if framework_of(plain_array(batch)) is None else host_array(batch)


def builder_without_gaps(loader: Any) -> BatchBuilder:
    """The loader's builder, changed to give a batch even at a step whose samples are all bad."""
    collate = loader._builder.collate
    if collate == "list" or (isinstance(collate, Padded) and collate.max_boxes is None and collate.size is None):
        raise ValueError("Keras and tf.data need fixed shapes; use collate='stack', or Padded with size and max_boxes")
    if loader._builder.returns_geometry:
        raise ValueError("Keras and tf.data take only arrays; leave return_geometry out, or iterate over the loader")
    return loader._builder._replace(keeps_steps=True)


def _full_pass(loader: Any) -> Iterator[Any]:
    """Always `len(loader)` batches. After a resume in mid-epoch, the rest come from the next epoch."""
    for _ in range(left := len(loader)):
        if not left:
            return
        for batch in loader._pass(builder_without_gaps(loader), endless=False):
            yield on_host(batch)
            if not (left := left - 1):
                loader._place.next, loader._place.may_roll_over = loader._place.consumed, True
                return


def as_tf_dataset(loader: Any) -> Any:
    import tensorflow as tf

    place, builder = dataclasses.replace(loader._place), loader._builder
    if not len(loader):
        raise ValueError("the loader has no batches; use a smaller batch_size or no drop_last")
    leaves, structure = flatten(next(_full_pass(loader)))
    vars(loader._place).update(vars(place))
    is_full = loader._current_schedule().has_only_full_batches(loader._epochs.count())
    rows = len(leaves[0]) if is_full and (builder.keeps_size or not builder.skips) else None
    specs = [
        tf.TensorSpec((rows, *leaf.shape[1:]), tf.string if leaf.dtype == object else leaf.dtype) for leaf in leaves
    ]
    dataset = tf.data.Dataset.from_generator(lambda: _full_pass(loader), output_signature=unflatten(specs, structure))
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
