"""Handing an array from one library to another."""

from typing import Any

from ._eager import eager
from ._framework import Framework, framework_named, framework_of
from ._gpu import HOST, Gpu, Queue


@eager
def convert(x: Any, to: str) -> Any:
    """Hand an array to another framework, without a copy where that is possible.

    The axes and the device stay as they are, except that NumPy is always on the host and CuPy on a GPU.

    Args:
        x: an array of one of the five frameworks, or anything with `__dlpack__` or `__cuda_array_interface__`.
        to: "numpy", "cupy", "torch", "jax" or "tensorflow".

    Examples:
        >>> import numpy as np
        >>> from gpuvision.interop import convert
        >>> array = np.zeros(3, np.uint8)
        >>> tensor = convert(array, "torch")
        >>> array[0] = 7  # They share their memory.
        >>> tensor
        tensor([7, 0, 0], dtype=torch.uint8)
    """
    return _converted(x, to)


def _converted(x: Any, to: str) -> Any:
    source, target = framework_of(x), framework_named(to)
    if source is None:
        raise TypeError(f"expected an array with __dlpack__ or __cuda_array_interface__, got {type(x).__name__}")
    if source is target:
        return x
    if target.name == "numpy":
        return source.download(x)
    device = source.device_of(x)
    if device == HOST:
        # JAX's and TensorFlow's buffers suit every consumer as they are, though NumPy would mark them read-only.
        shared = target.from_immutable(x) if source.immutable and hasattr(x, "__dlpack__") else None
        return target.from_numpy(source.to_numpy(x)) if shared is None else shared
    gpu = Gpu.get(device)
    ready, queue = source.queue(gpu), gpu_queue(target, gpu)
    with ready.active():
        array = source.to_cupy(x, ready)
    with queue.active():
        queue.wait_for(ready)
        if queue is not gpu.own_queue:  # We can see the target's stream, and perhaps the source's too.
            return target.from_cupy(queue.borrow(array, None if ready is gpu.own_queue else ready), queue)
        result = target.from_cupy(array, queue)
        queue.hold(array)  # The hand-over may have queued a copy of it.
    return result


def gpu_queue(framework: Framework, gpu: Gpu) -> Queue:
    """The stream on which to make `framework`'s arrays, if it can hold any."""
    problem = framework.gpu_problem()
    if problem is not None and framework.name != "numpy":
        raise RuntimeError(f"{framework.name} cannot hold GPU arrays: {problem}. Fix that, or pass device='cpu'.")
    return framework.queue(gpu)


def place(x: Any, target: Framework, device: int) -> Any:
    """`x` as an array of `target` on `device`."""
    source = framework_of(x)
    assert source is not None
    if source.device_of(x) == device:
        return _converted(x, target.name)
    host = source.download(x)
    if device == HOST:
        return target.from_numpy(host)
    queue = gpu_queue(target, Gpu.get(device))
    with queue.active():
        return target.from_host(host, queue)
