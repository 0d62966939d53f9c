"""What an op that needs a kernel says about itself. Each framework wraps any such op in one way."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..interop._convert import gpu_queue
from ..interop._cupy import matmul as cupy_matmul
from ..interop._dtypes import INT64, as_dtype
from ..interop._framework import Framework
from ..interop._gpu import HOST, Gpu, Queue, device_name

Shape = Sequence[Any]  # Under tracing a size may be symbolic, or None.
Options = Sequence[float]


@cache
def _cpu_ops() -> Any:
    from .._backends.cpu_ops._run import CpuOps  # Importing Numba takes longer than all the rest.

    return CpuOps()


class Workplace:
    """Where a primitive runs: on NumPy arrays, or on CuPy arrays and an active `queue`."""

    def __init__(self, queue: Queue | None, deterministic: bool = False, matmul: Any = None) -> None:
        self.queue, self.deterministic = queue, deterministic
        self.matmul = matmul or (np.matmul if queue is None else cupy_matmul)

    def kernels(self, deterministic: float = False) -> Any:
        if self.queue is None:
            return _cpu_ops()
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
    With `notes`, the gradient also takes the results after the first, after the inputs.
    """

    name: str
    results: Callable[[Sequence[Shape], Options], list[tuple[Shape, bool]]]
    run: Callable[[Workplace, Sequence[Any], Sequence[Any], Options], None]
    gradient: "Primitive | None" = None
    constants: int = 0
    trimmed: bool = False
    notes: bool = False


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
    devices = set(map(framework.device_of, inputs))
    if len(devices) > 1:
        raise ValueError(
            f"the arrays are on {' and '.join(map(device_name, sorted(devices)))}; move them to one device"
        )
    specs = _results_of(primitive.name, tuple([tuple(array.shape) for array in inputs]), tuple(options))
    if HOST not in devices:
        return _run_on_gpu(primitive, framework, Gpu.get(devices.pop()), specs, inputs, options, deterministic, matmul)
    arrays = [_usable(array) for array in map(framework.to_numpy, inputs)]
    results = [framework.host_buffer(tuple(shape), INT64 if indices else arrays[0].dtype) for shape, indices in specs]
    primitive.run(Workplace(None, deterministic, matmul), results, arrays, options)
    if primitive.trimmed:
        results = [result[: int(results[-1])] for result in results[:-1]]
    return list(map(framework.placing_among(inputs).from_numpy, results))


@lru_cache(maxsize=256)
def _results_of(name: str, shapes: tuple[Shape, ...], options: Options) -> list[tuple[Shape, bool]]:
    return PRIMITIVES[name].results(shapes, options)


def _usable(array: np.ndarray) -> np.ndarray:
    return array if array.flags.aligned and array.dtype.isnative else array.astype(as_dtype(array.dtype))


def _run_on_gpu(
    primitive: Primitive,
    framework: Framework,
    gpu: Gpu,
    specs: list[tuple[Shape, bool]],
    inputs: Sequence[Any],
    options: Options,
    deterministic: bool,
    matmul: Any,
) -> list[Any]:
    real, stream = as_dtype(inputs[0].dtype), gpu_queue(framework, gpu)
    queue = Queue(gpu, stream.stream, framework.allocator(gpu))

    def own(array: Any) -> Any:
        return array if isinstance(array, gpu.cupy.ndarray) else framework.view(array).on(gpu)

    with queue.active(), gpu.cupy.cuda.using_allocator(queue.allocate):
        if primitive.trimmed:
            queue.refuse_capture("the length of its result depends on the data, so use nms_padded")
        buffers = [framework.allocate(tuple(shape), INT64 if indices else real, queue)[0] for shape, indices in specs]
        arrays, results = list(map(own, inputs)), list(map(own, buffers))
        primitive.run(Workplace(queue, deterministic, matmul), results, arrays, options)
        if stream is gpu.own_queue:  # Their allocator does not know our stream.
            queue.hold(arrays)
        if primitive.trimmed:
            length = int(queue.download(results[-1]))
            buffers = [buffer[:length] for buffer in buffers[:-1]]
        return [framework.publish(buffer, queue) for buffer in buffers]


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
