"""Each primitive as a JAX function. When traced, it runs on XLA's own buffers and stream."""

import contextlib
import importlib
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from ..interop._framework import device_from_dlpack, framework_named
from ..interop._gpu import HOST, Gpu
from ._library import Library
from ._primitive import PRIMITIVES, Options, Workplace

framework_named("jax")  # It checks the version.
buffer_callback = importlib.import_module("jax.experimental.buffer_callback").buffer_callback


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


def _varying_axes(array: Any) -> frozenset[Any]:
    """Under `shard_map`, the mesh's axes along which it differs from device to device."""
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def _varying_like(inputs: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """`arrays`, marked as varying wherever any input does. The gradient of that mark is a sum over the devices."""
    axes = frozenset().union(*map(_varying_axes, inputs))
    mark = partial(jax.lax.pcast, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary
    return [mark(array, tuple(new)) if (new := axes - _varying_axes(array)) else array for array in arrays]


def _call(name: str, options: Options, inputs: Sequence[Any]) -> Any:
    index = jax.dtypes.canonicalize_dtype(np.int64)
    specs = PRIMITIVES[name].results([array.shape for array in inputs], options)
    results = [jax.ShapeDtypeStruct(shape, index if indices else inputs[0].dtype) for shape, indices in specs]
    return _varying_like(inputs, buffer_callback(_callback(name, options), results, vmap_method="sequential")(*inputs))


def _forward(name: str, options: Options, inputs: Sequence[Any]) -> Any:
    results = _call(name, options, inputs)
    return results, [*inputs, *(results[1:] if PRIMITIVES[name].notes else ())]


def _backward(name: str, options: Options, saved: Sequence[Any], gradients: Sequence[Any]) -> Any:
    primitive = PRIMITIVES[name]
    assert primitive.gradient is not None
    return ([*[None] * primitive.constants, *_call(primitive.gradient.name, options, [gradients[0], *saved])],)


_differentiable = jax.custom_vjp(_call, nondiff_argnums=(0, 1))
_differentiable.defvjp(_forward, _backward)


class _Jax(Library):
    def from_numpy(self, array: np.ndarray) -> Any:
        return jax.numpy.asarray(array)

    def indices(self, array: Any) -> Any:
        return array.astype(jax.dtypes.canonicalize_dtype(np.int64))

    def constant(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)

    def is_trained_on_gpu(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer) and jax.default_backend() == "gpu"

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        primitive = PRIMITIVES[name]
        if not any(isinstance(array, jax.core.Tracer) for array in inputs):
            return super().apply(name, inputs, options)
        if primitive.trimmed:
            raise TypeError(
                f"the length of {name}'s result depends on the data, so JAX cannot trace it; use nms_padded"
            )
        return (_call if primitive.gradient is None else _differentiable)(
            name, tuple(options), _varying_like(inputs, inputs)
        )


JAX = _Jax("jax", jax.numpy)
