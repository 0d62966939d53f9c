"""Each primitive as a TensorFlow function. In a graph it is a `py_function`, which XLA cannot compile."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..interop._framework import framework_named
from ._library import Library
from ._primitive import PRIMITIVES, Options, Primitive, run_eagerly


def _call(primitive: Primitive, inputs: Sequence[Any], options: Options) -> list[Any]:
    def run(*tensors: Any) -> list[Any]:
        # TensorFlow leaves small tensors on the host, and moves them when an op needs them.
        device = max((tensor.backing_device for tensor in tensors), key=lambda name: "GPU" in name)
        with tf.device(device):
            placed = [tensor if tensor.backing_device == device else tf.identity(tensor) for tensor in tensors]
        return run_eagerly(primitive, framework_named("tensorflow"), placed, options)

    if tf.executing_eagerly():
        return run(*inputs)
    specs = primitive.results([tuple(tensor.shape) for tensor in inputs], options)
    if primitive.trimmed:
        specs = [((None,), indices) for _, indices in specs[:-1]]
    results = tf.py_function(run, inputs, [tf.int64 if indices else inputs[0].dtype for _, indices in specs])
    return [tf.ensure_shape(result, shape) for result, (shape, _) in zip(results, specs, strict=True)]


class _TensorFlow(Library):
    amax, any, concatenate = map(staticmethod, (tf.reduce_max, tf.reduce_any, tf.concat))
    arctan, arctan2, log = map(staticmethod, (tf.atan, tf.atan2, tf.math.log))
    cast, copy, constant = map(staticmethod, (tf.cast, tf.identity, tf.stop_gradient))
    from_numpy, softplus = map(staticmethod, (tf.convert_to_tensor, tf.math.softplus))

    def total(self, array: Any, as_mean: bool) -> Any:
        return tf.reduce_sum(array) / (tf.cast(tf.maximum(tf.size(array), 1), array.dtype) if as_mean else 1)

    def cast_like(self, array: Any, like: Any) -> Any:
        return tf.cast(array, like.dtype)

    def clip(self, array: Any, lowest: float, highest: float | None) -> Any:
        array = tf.maximum(array, lowest)
        return array if highest is None else tf.minimum(array, highest)

    def positions(self, array: Any, axis: int) -> Any:
        return tf.range(tf.shape(array, tf.int64)[axis])

    def nonzero(self, array: Any) -> Any:
        return tf.where(array)[:, 0]

    def pick(self, array: Any, indices: Any) -> Any:
        return tf.gather(array, indices, batch_dims=len(array.shape) - 1)

    def is_trained_on_gpu(self, array: Any) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        primitive = PRIMITIVES[name]
        if (gradient := primitive.gradient) is None:
            return _call(primitive, inputs, options)

        def forward(*tensors: Any) -> Any:
            results = _call(primitive, tensors, options)
            saved = [*tensors, *(results[1:] if primitive.notes else ())]

            def backward(given: Any) -> list[Any]:
                return [*[None] * primitive.constants, *_call(gradient, [tf.convert_to_tensor(given), *saved], options)]

            return results[0], backward

        return [tf.custom_gradient(forward)(*inputs)]


TENSORFLOW = _TensorFlow("tensorflow", tf)
