"""What an op that needs a kernel says about itself. Each framework wraps any such op in one way."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..interop._convert import gpu_queue
from ..interop._dtypes import as_dtype
from ..interop._framework import Framework
from ..interop._gpu import HOST, Gpu, Queue, device_name

Shape = Sequence[Any]  # Under tracing a size may be symbolic, or None.
Options = Sequence[float]


class Workplace:
    """Where a primitive runs: on NumPy arrays, or on CuPy arrays and an active `queue`."""

    def __init__(self, queue: Queue | None, deterministic: bool = False, matmul: Any = None) -> None:
        self.queue, self.deterministic = queue, deterministic
        self.matmul = matmul or (np if queue is None else queue.gpu.cupy).matmul

    def kernels(self, deterministic: float = False) -> Any:
        if self.queue is None:
            from .._backends.cpu_ops._run import CpuOps  # Importing Numba takes longer than all the rest.

            return CpuOps()
        from .._backends.cuda._ops import CudaOps

        return CudaOps(self.queue, self.deterministic or bool(deterministic))

    def empty(self, shape: Shape, dtype: Any) -> Any:
        return np.empty(shape, dtype) if self.queue is None else self.queue.empty(shape, dtype)


class Primitive(NamedTuple):
    """Its options are numbers, since every framework's graphs can hold those.

    `results` checks the inputs' shapes, and gives each result's shape and whether it holds indices; the others have the
    first input's dtype. `run` fills the results, which are contiguous.
    `gradient` takes the result's gradient and then the inputs, and gives those of all but the first `constants` inputs.
    If it is `trimmed`, the last result is only the length to which the others are cut.
    """

    name: str
    results: Callable[[Sequence[Shape], Options], list[tuple[Shape, bool]]]
    run: Callable[[Workplace, Sequence[Any], Sequence[Any], Options], None]
    gradient: "Primitive | None" = None
    constants: int = 0
    trimmed: bool = False


PRIMITIVES: dict[str, Primitive] = {}


def define(primitive: Primitive) -> str:
    """Returns the name by which to apply it."""
    for each in (primitive, primitive.gradient):
        if each is not None:
            PRIMITIVES[each.name] = each
    return primitive.name


def run_eagerly(
    primitive: Primitive,
    framework: Framework,
    inputs: Sequence[Any],
    options: Options,
    deterministic: bool = False,
    matmul: Any = None,
) -> list[Any]:
    """On arrays of `framework` that have memory, with no copy."""
    devices = {framework.device_of(array) for array in inputs}
    if len(devices) > 1:
        raise ValueError(
            f"the arrays are on {' and '.join(map(device_name, sorted(devices)))}; move them to one device"
        )
    specs, real = primitive.results([tuple(array.shape) for array in inputs], options), as_dtype(inputs[0].dtype)
    queue = None if HOST in devices else gpu_queue(framework, Gpu.get(devices.pop()))

    def own(array: Any) -> Any:
        if queue is not None:
            return array if isinstance(array, queue.gpu.cupy.ndarray) else framework.to_cupy(array, queue)
        array = array if isinstance(array, np.ndarray) else framework.to_numpy(array)
        return array if array.flags.aligned and array.dtype.isnative else array.astype(as_dtype(array.dtype))

    def work() -> list[Any]:
        buffers = [
            framework.allocate(tuple(shape), np.dtype(np.int64) if indices else real, queue)[0]
            for shape, indices in specs
        ]
        arrays, results = list(map(own, inputs)), list(map(own, buffers))
        primitive.run(Workplace(queue, deterministic, matmul), results, arrays, options)
        if queue is not None and queue is queue.gpu.own_queue:  # Their allocator does not know our stream.
            queue.hold(arrays)
        if primitive.trimmed:
            length = int(results[-1] if queue is None else queue.download(results[-1]))
            buffers = [buffer[:length] for buffer in buffers[:-1]]
        return [framework.publish(buffer, queue) for buffer in buffers]

    if queue is None:
        return work()
    with queue.active():
        return work()


class _ShapeError(ValueError, RuntimeError):
    """torchvision raises RuntimeError for these."""


def expect_shape(name: str, shape: Shape, wanted: Shape, beside: str = "", their_shape: Shape = ()) -> None:
    """A string in `wanted` stands for any size."""
    fits = len(shape) == len(wanted)
    for size, other in zip(shape, wanted, strict=False):
        fits = fits and (size is None or other is None or isinstance(other, str) or size == other)
    if not fits:
        reason = f", to go with {beside} of shape {tuple(their_shape)}" if beside else ""
        raise _ShapeError(f"{name} has shape {tuple(shape)}, but must be ({', '.join(map(str, wanted))}){reason}")
