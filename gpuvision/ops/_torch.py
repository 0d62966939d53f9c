"""Each primitive as a custom op of torch, `torch.ops.gpuvision.<name>`."""

from collections.abc import Sequence
from typing import Any

import torch

from ..interop._framework import framework_named
from ..interop._gpu import Driver
from ._library import Library
from ._primitive import PRIMITIVES, Options, Primitive, run_eagerly

_FRAMEWORK = framework_named("torch")


def _matmul(first: Any, second: Any) -> Any:
    """Of NumPy or CuPy arrays, by torch's own BLAS and threads. On a GPU, both libraries are on torch's stream."""
    tensors = [torch.from_dlpack(array) for array in (first, second)]
    with torch.autocast(tensors[0].device.type, enabled=False):
        product = tensors[0] @ tensors[1]
    return product.numpy() if product.is_cpu else Driver.load().from_dlpack(product)


def _register(primitive: Primitive) -> None:
    def run(inputs: list[torch.Tensor], options: list[float]) -> list[torch.Tensor]:
        tensors, deterministic = [tensor.detach() for tensor in inputs], torch.are_deterministic_algorithms_enabled()
        return run_eagerly(primitive, _FRAMEWORK, tensors, options, deterministic, _matmul)

    def fake(inputs: list[torch.Tensor], options: list[float]) -> list[torch.Tensor]:
        specs = primitive.results([tuple(tensor.shape) for tensor in inputs], options)
        if primitive.trimmed:
            length = torch.library.get_ctx().new_dynamic_size()
            specs = [((length,), indices) for _, indices in specs[:-1]]
        return [inputs[0].new_empty(shape, dtype=torch.int64 if indices else None) for shape, indices in specs]

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[0])
        ctx.options = inputs[1]

    def backward(ctx: Any, gradients: list[torch.Tensor]) -> Any:
        assert primitive.gradient is not None
        found = TORCH.apply(primitive.gradient.name, [gradients[0], *ctx.saved_tensors], ctx.options)
        return [*[None] * primitive.constants, *found], None

    op = torch.library.custom_op(f"gpuvision::{primitive.name}", run, mutates_args=())
    op.register_fake(fake)
    if primitive.gradient is not None:
        op.register_autograd(backward, setup_context=remember)


class _Torch(Library):
    def dtype(self, array: Any) -> str:
        return "float32" if array.is_quantized else str(array.dtype)[len("torch.") :]

    def cast(self, array: Any, dtype: str) -> Any:
        return (array.dequantize() if array.is_quantized else array).to(getattr(torch, dtype))

    def cast_like(self, array: Any, like: Any) -> Any:
        if like.is_quantized:
            return torch.quantize_per_tensor(array, like.q_scale(), like.q_zero_point(), like.dtype)
        return array.to(like.dtype)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def constant(self, array: Any) -> Any:
        return array.detach()

    def positions(self, array: Any, axis: int) -> Any:
        return torch.arange(array.shape[axis], device=array.device)

    def nonzero(self, array: Any) -> Any:
        return torch.where(array)[0]

    def pick(self, array: Any, indices: Any) -> Any:
        return torch.gather(array, -1, indices)

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        return getattr(torch.ops.gpuvision, name)(list(inputs), [float(option) for option in options])


TORCH = _Torch("torch", torch)
for _primitive in PRIMITIVES.values():
    _register(_primitive)
