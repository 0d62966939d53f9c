"""Each primitive as a custom op of torch, `torch.ops.gpuvision.<name>`."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ..interop._framework import framework_named
from ..interop._gpu import Driver
from ._library import Library
from ._primitive import PRIMITIVES, Options, Primitive, run_eagerly

_FRAMEWORK = framework_named("torch")
_SCHEMA = "(Tensor[] inputs, float[] options) -> Tensor[]"
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _matmul(first: Any, second: Any) -> Any:
    """Of NumPy or CuPy arrays, by torch's own BLAS and threads. On a GPU, both libraries are on torch's stream."""
    tensors = [torch.from_dlpack(array) for array in (first, second)]
    with torch.autocast(tensors[0].device.type, enabled=False):
        product = tensors[0] @ tensors[1]
    return product.numpy() if product.is_cpu else Driver.load().from_dlpack(product)


def _run_now(primitive: Primitive, inputs: Sequence[Any], options: Options) -> list[Any]:
    tensors = [tensor.detach() if tensor.requires_grad else tensor for tensor in inputs]
    return run_eagerly(primitive, _FRAMEWORK, tensors, options, torch.are_deterministic_algorithms_enabled(), _matmul)


_hidden_from_dynamo = cache(lambda: torch.compiler.disable(_run_now))


def _run(primitive: Primitive, inputs: Sequence[Any], options: Options) -> list[Any]:
    """After a break in its graph, the compiler would go on into our own code. Importing it takes a second, though."""
    return (_hidden_from_dynamo() if "torch._dynamo" in sys.modules else _run_now)(primitive, inputs, options)


def _gradients(primitive: Primitive, ctx: Any, gradient: Any) -> list[Any]:
    assert primitive.gradient is not None
    found = TORCH.apply(primitive.gradient.name, [gradient, *ctx.saved_tensors], ctx.options)
    return [*[None] * primitive.constants, *found]


def _register(primitive: Primitive) -> None:
    def fake(inputs: list[Any], options: Options) -> list[Any]:
        specs = primitive.results([tuple(tensor.shape) for tensor in inputs], options)
        if primitive.trimmed:
            length = torch.library.get_ctx().new_dynamic_size()
            specs = [((length,), indices) for _, indices in specs[:-1]]
        return [inputs[0].new_empty(shape, dtype=torch.int64 if indices else None) for shape, indices in specs]

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[0], *(output[1:] if primitive.notes else ()))
        ctx.options = inputs[1]

    def run(inputs: list[Any], options: Options) -> list[Any]:
        return _run(primitive, inputs, options)

    op = torch.library.custom_op(f"gpuvision::{primitive.name}", run, mutates_args=(), schema=_SCHEMA)
    op.register_fake(fake)
    if primitive.gradient is not None:
        op.register_autograd(lambda ctx, given: (_gradients(primitive, ctx, given[0]), None), setup_context=remember)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, primitive: Primitive, options: Options, *inputs: Any) -> Any:
        result, *notes = _run(primitive, inputs, options)
        ctx.save_for_backward(*inputs, *notes)
        ctx.primitive, ctx.options = primitive, options
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return None, None, *_gradients(ctx.primitive, ctx, gradient)


def _is_watched(inputs: Sequence[Any]) -> bool:
    """Whether anything must see the call as an op: a compiler, a tracer, a transform of functions, or a subclass."""
    if torch.compiler.is_compiling():
        return True
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    return bool(has_modes or torch._C._is_tracing()) or any(type(t) not in _PLAIN or t.is_meta for t in inputs)


class _Torch(Library):
    def dtype(self, array: Any) -> str:
        return "float32" if array.is_quantized else str(array.dtype)[len("torch.") :]

    def cast(self, array: Any, dtype: str) -> Any:
        if array.dtype is getattr(torch, dtype):
            return array
        return (array.dequantize() if array.is_quantized else array).to(getattr(torch, dtype))

    def cast_like(self, array: Any, like: Any) -> Any:
        if like.is_quantized:
            return torch.quantize_per_tensor(array, like.q_scale(), like.q_zero_point(), like.dtype)
        return array if array.dtype is like.dtype else array.to(like.dtype)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def constant(self, array: Any) -> Any:
        return array.detach() if array.requires_grad else array

    def positions(self, array: Any, axis: int) -> Any:
        return torch.arange(array.shape[axis], device=array.device)

    def nonzero(self, array: Any) -> Any:
        return torch.where(array)[0]

    def pick(self, array: Any, indices: Any) -> Any:
        return torch.gather(array, -1, indices)

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        if not _is_watched(inputs):  # torch's dispatch of a Python op takes longer than a small call's whole work.
            primitive = PRIMITIVES[name]
            if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)):
                return _run(primitive, inputs, options)
            if primitive.gradient is not None:
                return [_Differentiable.apply(primitive, options, *inputs)]
        return getattr(torch.ops.gpuvision, name)(list(inputs), [float(option) for option in options])

    def is_trained_on_gpu(self, array: Any) -> bool:
        return array.is_cuda and array.requires_grad and torch.is_grad_enabled()


TORCH = _Torch("torch", torch)
for _primitive in PRIMITIVES.values():
    _register(_primitive)
