"""Transforms inside `tf.data`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base._random import sample_streams
from .._decode._encoded import EncodedImage
from .._record._group import Group
from .._record._pending import NUMPY, Pending
from .._record._sample import flatten, unflatten
from .._run._call import Call
from .._run._collate import batch_form
from .._run._compute import compute_leaves
from .._run._failures import Failures
from .._run._warmup import example_image
from ..transforms.v2._transform import Transform
from ..transforms.v2._transform import record as record_step

# A side of the result is static if it is the same for all of these input sizes, each with several draws.
_PROBE_SIZES = ((1021, 1531), (1409, 883), (1200, 1200))
_PROBE_DRAWS = 8


def tf_map(
    transform: Transform,
    *,
    seed: int | None = None,
    epoch: int = 0,
    encoded: str | int | None = None,
    output_signature: Any = None,
) -> Callable[..., Any]:
    """Make a function for `tf.data.Dataset.map` that transforms each element on the CPU, with static shapes.

    An element is an HWC image or a file's bytes, alone or nested with labels. Images come out as HWC.

    Args:
        transform: the transform to run.
        seed: makes the results reproducible, and equal to those of `batch`. The function then takes the (index,
            element) pairs of `dataset.enumerate()`, and returns the element alone.
        epoch: change it to get other random parameters from the same seed.
        encoded: the key or position of the file's bytes, if the element holds several strings.
        output_signature: the `tf.TensorSpec`s of the result. By default they are found by trying the transform on blank
            elements, so give them if your own steps cannot take those.
    """
    import tensorflow as tf

    def mapped(*inputs: Any) -> Any:
        if seed is not None and (len(inputs) != 2 or getattr(inputs[0], "dtype", None) != tf.int64):
            raise TypeError("tf_map with a seed needs each element's index; map it over dataset.enumerate()")
        index, inputs = (inputs[0], inputs[1:]) if seed is not None else (tf.constant(0, tf.int64), inputs)
        element = inputs if len(inputs) > 1 else inputs[0]
        tensors, structure = flatten(element)
        file_at = _find_file(tensors, element, encoded)

        def record(values: Sequence[Any], seed: int | None, index: int) -> tuple[Group, Call]:
            leaves = [_as_file(value) if i == file_at else value for i, value in enumerate(values)]
            call = transform._batch_call(None, "cpu")
            call.failures, (stream,) = Failures([0]), sample_streams(1, seed, epoch, [index])
            (sample,) = record_step(transform, [Group(*flatten(unflatten(leaves, structure)), stream)], call)
            for i in sample.images or ():
                image = sample.leaves[i]
                sample.leaves[i] = image.but(form=batch_form(image.form, NUMPY, None, stacked=False))
            return sample, call

        if output_signature is None:
            found, result_structure = _probe(record, tensors, file_at)
            specs = [tf.TensorSpec(shape, tf.as_dtype(dtype)) for shape, dtype in found]
        else:
            specs, result_structure = flatten(output_signature)

        def run(index: Any, *values: Any) -> list[Any]:
            sample, call = record(values, seed, int(index))
            compute_leaves([sample], call)
            leaves = sample.leaves if result_structure is None else result_structure.flatten_up_to(sample.tree)
            return [np.asarray(leaf, spec.dtype.as_numpy_dtype) for leaf, spec in zip(leaves, specs, strict=True)]

        results = tf.numpy_function(run, [index, *tensors], [spec.dtype for spec in specs])
        results = results if isinstance(results, list) else [results]
        shaped = [tf.ensure_shape(result, spec.shape) for result, spec in zip(results, specs, strict=True)]
        return unflatten(shaped, result_structure)

    return tf.autograph.experimental.do_not_convert(mapped)


def _as_file(value: Any) -> EncodedImage:
    return (
        value if isinstance(value, EncodedImage) else EncodedImage(value if isinstance(value, bytes) else value.item())
    )


def _find_file(tensors: list[Any], element: Any, encoded: str | int | None) -> int | None:
    if encoded is not None:
        return next(i for i, tensor in enumerate(tensors) if tensor is element[encoded])
    strings = [i for i, tensor in enumerate(tensors) if tensor.dtype.name == "string" and not tensor.shape.rank]
    if not strings or any((tensor.shape.rank or 0) >= 3 for tensor in tensors):
        return None
    if len(strings) > 1:
        raise ValueError("this element has several strings; say which is the file with tf_map(..., encoded=key)")
    return strings[0]


def _probe(record: Callable[..., Any], tensors: list[Any], file_at: int | None) -> tuple[list[Any], Any]:
    """The shape and dtype of each leaf of the result, and their structure."""
    seen = []
    for number, (height, width) in enumerate(_PROBE_SIZES):
        blanks = [
            example_image(height, width) if i == file_at else _blank(tensor, height, width, number)
            for i, tensor in enumerate(tensors)
        ]
        for draw in range(_PROBE_DRAWS):
            sample, _ = record(blanks, draw, number)
            seen.append([leaf if type(leaf) is Pending else np.asarray(leaf) for leaf in sample.leaves])
    found = []
    for leaves in zip(*seen, strict=True):
        sides = zip(*(leaf.shape for leaf in leaves), strict=True)
        dtype = np.dtype(object) if leaves[0].dtype.kind in "SU" else leaves[0].dtype
        found.append(([side[0] if len(set(side)) == 1 else None for side in sides], dtype))
    return found, sample.structure


def _blank(tensor: Any, height: int, width: int, number: int) -> Any:
    rank = tensor.shape.rank
    if rank is None:
        raise ValueError("an input has no known rank; use tf.ensure_shape on it, or give tf_map an output_signature")
    # An unknown channel count varies too, so that the result's is unknown.
    guesses = [number + 1] * rank if rank < 2 else ([number + 1] * rank + [height, width, 3 - 2 * (number % 2)])[-rank:]
    guesses = [height, width] if rank == 2 else guesses
    shape = [guess if side is None else side for side, guess in zip(tensor.shape, guesses, strict=True)]
    return (
        np.full(shape, b"", object) if tensor.dtype.name == "string" else np.zeros(shape, tensor.dtype.as_numpy_dtype)
    )
