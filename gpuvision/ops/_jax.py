"""Each primitive as a JAX function. When traced, it runs on XLA's own buffers and stream."""

import contextlib
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..interop._framework import device_from_dlpack
from ..interop._gpu import HOST, Gpu
from ._library import Library
from ._primitive import PRIMITIVES, Options, Workplace


def _fill(name: str, options: Options, context: Any, results: Any, *inputs: Any) -> None:
    device = max(device_from_dlpack(buffer) for buffer in (*results, *inputs))
    queue = None if device == HOST else Gpu.get(device).foreign_queue(context.stream)
    with contextlib.nullcontext() if queue is None else queue.active():
        place, module = Workplace(queue), np if queue is None else queue.gpu.cupy
        targets, arrays = ([module.asarray(buffer) for buffer in each] for each in (results, inputs))
        wide = [place.empty(array.shape, np.int64) if array.dtype == np.int32 else array for array in targets]
        PRIMITIVES[name].run(place, wide, arrays, options)
        for target, array in zip(targets, wide, strict=True):
            if target is not array:
                target[...] = array


# The same callback must come back for the same options, or JAX compiles again.
_callback = lru_cache(1024)(lambda name, options: partial(_fill, name, options))


def _call(name: str, options: Options, inputs: Sequence[Any]) -> Any:
    index = jax.dtypes.canonicalize_dtype(np.int64)
    specs = PRIMITIVES[name].results([array.shape for array in inputs], options)
    results = [jax.ShapeDtypeStruct(shape, index if indices else inputs[0].dtype) for shape, indices in specs]
    return buffer_callback(_callback(name, options), results, vmap_method="sequential")(*inputs)


def _backward(name: str, options: Options, inputs: Sequence[Any], gradients: Sequence[Any]) -> Any:
    primitive = PRIMITIVES[name]
    assert primitive.gradient is not None
    return ([*[None] * primitive.constants, *_call(primitive.gradient.name, options, [gradients[0], *inputs])],)


_differentiable = jax.custom_vjp(_call, nondiff_argnums=(0, 1))
_differentiable.defvjp(lambda name, options, inputs: (_call(name, options, inputs), inputs), _backward)


class _Jax(Library):
    def from_numpy(self, array: np.ndarray) -> Any:
        return jax.numpy.asarray(array)

    def indices(self, array: Any) -> Any:
        return array.astype(jax.dtypes.canonicalize_dtype(np.int64))

    def constant(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        primitive = PRIMITIVES[name]
        if not any(isinstance(array, jax.core.Tracer) for array in inputs):
            return super().apply(name, inputs, options)
        if primitive.trimmed:
            raise TypeError(
                f"the length of {name}'s result depends on the data, so JAX cannot trace it; use nms_padded"
            )
        return (_call if primitive.gradient is None else _differentiable)(name, tuple(options), list(inputs))


JAX = _Jax("jax", jax.numpy)
