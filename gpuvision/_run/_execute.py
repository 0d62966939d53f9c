"""Making pending images real: allocating the results, running a back end, and handing them back in their form."""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._backends._started import Started, done
from .._devices import warn_copy
from .._plan._linked import Operand
from .._plan._rows import expanded
from .._plan._shrinking import with_smaller_decodes
from .._plan._sources import ArraySource, Blank, Computed, Pixels
from .._plan._tape import Job
from .._record._pending import NUMPY, Form, Pending, is_tensor_subclass
from ..interop._convert import convert, gpu_queue
from ..interop._framework import Framework, framework_named, framework_of, view_of_numpy
from ..interop._gpu import HOST, Gpu, Queue
from ..tv_tensors._wrappers import with_metadata
from ._call import Call


class Output:
    """One array to make: a single image, or several stacked along a new first axis, or along those of a shape.

    It ends with a `result`, or with `errors` for the positions of the images that cannot be decoded.
    """

    __slots__ = ("buffer", "device", "errors", "form", "images", "queue", "result", "rows", "stacked", "targets")

    result: Any
    buffer: Any
    targets: list[Pixels]
    queue: Queue | None

    def __init__(
        self, images: Sequence[Pending], form: Form, device: int, stacked: bool | tuple[int, ...] = False
    ) -> None:
        self.images = images
        self.form = form
        self.device = device
        self.stacked = stacked
        self.rows: int | None = None
        self.errors: dict[int, Exception] = {}

    @staticmethod
    def of_column(image: Pending, form: Form, device: int, rows: int) -> Output:
        """The stack of a batch's images. It has one target, with a frame for each."""
        output = Output((image,), form, device, (rows,))
        output.rows = rows
        return output

    def computed(self, target: Pixels, image: Pending) -> Pending:
        """`image` as a chain of no steps, on the pixels that were made of it at `target`."""
        shape = (*image.source.lead, image.height, image.width, image.channels)
        source = Computed(shape, image.dtype, target._replace(owner=self.buffer), self.queue, image.source.path)
        source.made_from = image
        return image.but(source=source, steps=())


@cache
def cpu_backend() -> Any:
    from .._backends.cpu import _run  # Importing Numba takes longer than all the rest.

    return _run


def compute(image: Pending, call: Call) -> Any:
    """One image, in its own form."""
    form = image.form
    if call.device is None and image.device is None and image.source.device == HOST and not form.pil_mode:
        # The commonest call by far, and the shortest, so it skips the bookkeeping of `execute`.
        framework = NUMPY if form.framework.name == "dlpack" else form.framework
        buffer, (target,) = allocate((image,), form, False, framework, None)
        cpu_backend().run_one(image.source, image.steps, target)
        return present(framework.publish(buffer, None), form)
    output = Output((image,), form, call.device_for((image,)))
    execute([output], call)
    for error in output.errors.values():
        raise error
    return output.result


def execute(outputs: Sequence[Output], call: Call) -> None:
    start(outputs, call).finish()


def start(outputs: Sequence[Output], call: Call) -> Started[object]:
    """Once it is finished, each output has its `result` or its `errors`."""
    groups: dict[tuple[int, Framework], list[Output]] = {}
    for output in outputs:
        groups.setdefault((output.device, framework_for(output, call)), []).append(output)
    started = [_start_group(group, framework, call) for (_, framework), group in groups.items()]
    return Started(lambda: [each.finish() for each in started], any(each.is_late for each in started))


def queue_for(framework: Framework, device: int) -> Queue | None:
    return None if device == HOST else gpu_queue(framework, Gpu.get(device))


def working_on(queue: Queue | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if queue is None else queue.active()


def framework_for(output: Output, call: Call) -> Framework:
    """NumPy and CuPy stand in for each other, unless the caller named one."""
    framework = output.form.framework
    if framework.name in ("numpy", "cupy", "dlpack") and framework is not call.to:
        return NUMPY if output.device == HOST or output.form.on_host else framework_named("cupy")
    return framework


def _start_group(outputs: list[Output], framework: Framework, call: Call) -> Started[None]:
    device, queue = outputs[0].device, queue_for(framework, outputs[0].device)
    jobs, owners, numbers = [], [], [0]
    downloads: dict[int, np.ndarray] = {}
    with working_on(queue):
        for output in outputs:
            output.queue = queue
            output.buffer, output.targets = allocate(output.images, output.form, output.stacked, framework, queue)
            if output.rows:
                step = output.targets[0].frames.step  # type: ignore[attr-defined]
                output.targets[0] = output.targets[0]._replace(frames=range(0, output.rows * step, step))
            for position, (image, target) in enumerate(zip(output.images, output.targets, strict=True)):
                source, steps = image.source, image.steps
                if source.device is not None and source.device != device:
                    if not (image.form.is_mask and call.is_batch) and type(source) is not Blank:
                        warn_copy(source.device, device)
                    if source.device != HOST:
                        source, steps = _on_host(source, steps, downloads)
                if target.frames:
                    jobs.append(Job(source, steps, target, output.rows))
                    owners.append((output, position))
                    numbers.append(numbers[-1] + (output.rows or 1))
        started = _start_jobs(jobs, queue, call)

    def finish() -> None:
        with working_on(queue):
            for number, error in sorted(started.finish().items()):
                output, position = owners[job := bisect.bisect(numbers, number) - 1]
                output.errors[position + number - numbers[job]] = error
            if queue is not None and framework is NUMPY:
                warn_copy(device, HOST)
            for output in outputs:
                if not output.errors:
                    output.result = present(framework.publish(output.buffer, queue), output.form)

    return Started(finish, started.is_late)


def _start_jobs(jobs: Sequence[Job], queue: Queue | None, call: Call) -> Started[dict[int, Exception]]:
    if not jobs:
        return done({})
    if queue is None:
        return done(cpu_backend().run(with_smaller_decodes(jobs) if call.fast_decode else jobs))
    from .._backends.cuda import _run as cuda

    return cuda.start(jobs, queue, call.decoder_options(), call.engine)


def allocate(
    images: Sequence[Pending], form: Form, stacked: bool | tuple[int, ...], framework: Framework, queue: Queue | None
) -> tuple[Any, list[Pixels]]:
    first = images[0]
    height, width, channels, size = first.height, first.width, first.channels, first.dtype.itemsize
    lead = first.source.lead
    shape: tuple[int, ...]
    if form.layout == "CHW" and not form.channels_last:
        shape, y_stride, x_stride, channel_stride = (channels, height, width), width * size, size, height * width * size
    else:
        shape, y_stride, x_stride = (height, width, channels), width * channels * size, channels * size
        channel_stride = size
    if form.rank < 3 and channels == 1:
        shape = (height, width)[2 - form.rank :]
    stack = stacked if isinstance(stacked, tuple) else (len(images),) if stacked else ()
    buffer, address = framework.allocate(stack + lead + shape, first.dtype, queue)
    frame_bytes = height * width * channels * size
    frames = range(0, math.prod(lead) * frame_bytes, frame_bytes) if frame_bytes and 0 not in stack else ()
    if not stacked:
        return buffer, [Pixels(address, y_stride, x_stride, channel_stride, frames)]
    step = len(frames) * frame_bytes
    return buffer, [Pixels(address + i * step, y_stride, x_stride, channel_stride, frames) for i in range(len(images))]


def _on_host(source: Any, steps: Sequence[Any], downloads: dict[int, np.ndarray]) -> tuple[Any, tuple[Any, ...]]:
    """A chain whose source, and any other image that it reads, is copied from its GPU."""
    if isinstance(source, ArraySource) and source.device != HOST:
        if id(source.array) not in downloads:
            downloads[id(source.array)] = convert(source.array, "numpy")
        array = np.broadcast_to(downloads[id(source.array)], source.array_shape)
        for indices, axis in source.picked:
            array = array.take(np.asarray(indices, int), axis)
        source = ArraySource(array, view_of_numpy(array), source.layout)
    return source, tuple(
        step._replace(operand=Operand(*_on_host(step.operand.source, step.operand.steps, downloads)))
        if getattr(step, "operand", None)
        else step
        for step in expanded(steps)
    )


def present(array: Any, form: Form) -> Any:
    if form.channels_last:
        array = array.movedim(-1, -3)
    if form.wrapper is not None:
        if is_tensor_subclass(form.wrapper):
            return array.as_subclass(form.wrapper)
        return with_metadata(array, form.wrapper, {} if form.is_mask else {"layout": form.layout})
    if form.pil_mode is not None and isinstance(array, np.ndarray):
        from .._decode._pil_images import image_from

        return image_from(array, form.pil_mode, form.pil_like)
    return array


def overwrite(image: Pending, call: Call) -> bool:
    """Write a pointwise chain's result over its source. False if the source cannot take it."""
    source = image.source
    if not isinstance(source, ArraySource) or call.device_for((image,)) != source.device:
        return False
    framework, pixels = framework_of(source.array), source.pixels
    assert framework is not None
    extents = zip((source.height, source.width, source.channels), pixels[1:4], strict=True)
    overlaps = any(size > 1 and not stride for size, stride in extents) or len(set(pixels.frames)) < len(pixels.frames)
    is_copy_or_locked = framework is NUMPY and not (source.array.flags.writeable and pixels.owner is source.array)
    if (
        overlaps
        or is_copy_or_locked
        or framework.immutable
        or framework.name == "dlpack"
        or image.channels != source.channels
    ):
        return False
    with working_on(source.queue):
        _start_jobs([Job(source, image.steps, pixels)] if pixels.frames else [], source.queue, call).finish()
    framework.note_write(source.array)
    return True
