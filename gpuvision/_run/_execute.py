"""Making pending images real: allocating the results, running a back end, and handing them back in their form."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from .._backends._started import Started, done
from .._backends.cpu._fast_decode import with_smaller_decodes
from .._base._devices import framework_on, warn_copy
from .._plan._branches import own_steps, single_row_jobs
from .._plan._linked import Operand
from .._plan._sources import ArraySource, Blank, ComputedSource, Pixels
from .._plan._tape import Job
from .._record._pending import NUMPY, Form, Pending, is_tensor_subclass
from .._record._rules import collapsed
from .._record._tracked import TrackedSource, check_has_no_steps, no_gradient
from ..interop._convert import convert, gpu_queue
from ..interop._framework import Framework, framework_of, view_of_numpy
from ..interop._gpu import HOST, Gpu, Queue
from ..tv_tensors._wrappers import with_metadata
from ._call import Call

_source_of = attrgetter("source")


class Output:
    """One array to make: a single image, or several that are stacked in the shape `stack`.

    The images fill the stack in order, unless each has its `places` there, one for each row of its group. It ends with
    a `result`, or with `errors` for the places whose images cannot be decoded.
    """

    __slots__ = ("buffer", "device", "errors", "first", "form", "images", "places", "queue", "result", "stack", "step")

    result: Any
    buffer: Any
    queue: Queue | None
    first: Pixels  # the memory of place 0
    step: int  # the bytes from one place to the next

    def __init__(
        self, images: Sequence[Pending], form: Form, device: int, stack: tuple[int, ...] = (), places: Any = None
    ) -> None:
        self.images, self.form, self.device, self.stack, self.places = images, form, device, stack, places
        self.errors: dict[int, Exception] = {}

    def allocate(self, framework: Framework, queue: Queue | None) -> None:
        first = self.images[0]
        if self.places is not None and (type(first.height) is np.ndarray or type(first.width) is np.ndarray):
            first = first.but(height=collapsed(first.height), width=collapsed(first.width))
        self.buffer, self.first = allocate(first, self.form, self.stack, framework, queue)
        self.step = math.prod(first.source.lead) * first.height * first.width * first.channels * first.dtype.itemsize

    def target(self, place: int) -> Pixels:
        return Pixels(self.first.origin + place * self.step, *self.first[1:]) if place else self.first

    def jobs(self) -> Iterator[tuple[Job, Sequence[int]]]:
        """Its jobs, each with the places that it fills."""
        for number, image in enumerate(self.images if self.first.frames else ()):
            places = (number,) if self.places is None else self.places[number].tolist()
            if len(places) == 1:
                yield Job(image.source, image.steps, self.target(places[0])), places
            else:
                target = Pixels(*self.first[:4], self.places[number] * self.step)
                yield Job(image.source, image.steps, target, len(places)), places

    def publish(self, framework: Framework) -> None:
        self.result = in_form(framework.publish(self.buffer, self.queue), self.form)

    def computed(self, place: int, image: Pending) -> Pending:
        """`image` as a chain of no steps, on the pixels that were made of it at this place."""
        if TrackedSource in map(type, map(_source_of, self.images)):
            return image  # Nothing was stored, so it is made again.
        shape, pixels = (*image.source.lead, image.height, image.width, image.channels), self.target(place)
        source = ComputedSource(shape, image.dtype, pixels._replace(owner=self.buffer), self.queue, image.source.path)
        source.made_from = image
        return image.but(source=source, steps=())


@cache
def cpu_backend() -> Any:
    from .._backends.cpu import _run  # Importing Numba takes longer than all the rest.

    return _run


@cache
def _cuda_backend() -> tuple[Any, Any]:
    from .._backends.cuda import _first_run, _run

    return _run, _first_run


def compute(image: Pending, call: Call) -> Any:
    """One image, in its own form."""
    form = image.form
    stays_on_host = call.device is None and image.device is None and image.source.device == HOST
    if stays_on_host and not form.pil_mode and type(image.source) is not TrackedSource:
        # The commonest call by far, and the shortest, so it skips the bookkeeping of `execute`.
        framework = NUMPY if form.framework.name == "dlpack" else form.framework
        buffer, target = allocate(image, form, (), framework, None)
        cpu_backend().run_one(image.source, image.steps, target)
        return in_form(framework.publish(buffer, None), form)
    return result_of(Output((image,), form, call.device_for((image,))), call)


def result_of(output: Output, call: Call) -> Any:
    execute([output], call)
    for error in output.errors.values():
        raise error
    return output.result


def execute(outputs: Sequence[Output], call: Call) -> None:
    start(outputs, call).finish()


def start(outputs: Sequence[Output], call: Call) -> Started[object]:
    """Start making the outputs, together where they share a device. Each ends with its `result` or its `errors`."""
    groups: dict[tuple[int, Framework], list[Output]] = {}
    for output in outputs:
        if TrackedSource in map(type, map(_source_of, output.images)) and type(output) is Output:
            _join_in_torch(output, call)
        else:
            groups.setdefault((output.device, framework_for(output, call)), []).append(output)
    if len(groups) == 1:
        (((_, framework), group),) = groups.items()
        return _start_on_one_device(group, framework, call)
    started = [_start_on_one_device(group, framework, call) for (_, framework), group in groups.items()]
    return Started(lambda: [each.finish() for each in started], any(each.is_late for each in started))


def _join_in_torch(output: Output, call: Call) -> None:
    """Make an output by torch's own functions, which keep the gradients that some of its images want."""
    form, entries = output.form._replace(wrapper=None, channels_last=False), dict[int, Any]()
    if form.framework.name != "torch" or form.pil_mode:
        raise no_gradient(f"a conversion to {form.framework.name}", "it leaves torch")
    for number, image in enumerate(output.images):
        places = [number] if output.places is None else output.places[number].tolist()
        if type(image.source) is TrackedSource:
            check_has_no_steps(image.steps)
            tensor = image.source.array if form.layout == "CHW" else image.source.array.movedim(-3, -1)
            tensor = tensor.reshape(image.but(form=form).shape)
            entries[places[0]] = tensor.to("cpu" if output.device == HOST else f"cuda:{output.device}")
        else:
            execute([part := Output([image], form, output.device, (len(places),), [np.arange(len(places))])], call)
            output.errors |= {places[row]: error for row, error in part.errors.items()}
            entries.update(() if part.errors else zip(places, part.result, strict=True))
    if not output.errors:
        tensors = [entries[place] for place in sorted(entries)]
        whole = form.framework.library().stack(tensors).unflatten(0, output.stack) if output.stack else tensors[0]
        output.result = in_form(whole, output.form._replace(channels_last=False))


def queue_for(framework: Framework, device: int) -> Queue | None:
    return None if device == HOST else gpu_queue(framework, Gpu.get(device))


def working_on(queue: Queue | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if queue is None else queue.active()


def framework_for(output: Output, call: Call) -> Framework:
    """The framework that allocates it. NumPy and CuPy stand in for each other, unless the caller named one."""
    framework, device = output.form.framework, HOST if output.form.on_host else output.device
    return framework if framework is call.to else framework_on(device, framework)


def _start_on_one_device(outputs: list[Output], framework: Framework, call: Call) -> Started[object]:
    device, queue = outputs[0].device, queue_for(framework, outputs[0].device)
    jobs, owners, all_places = [], list[Output](), list[int]()  # The last two have an entry for each row of the jobs.
    downloads: dict[int, np.ndarray] = {}
    with working_on(queue):
        for output in outputs:
            first, output.queue = output.images[0], queue
            output.allocate(framework, queue)
            for job, places in output.jobs():
                owners += [output] * len(places)
                all_places += places
                if job.source.device is None or job.source.device == device:
                    jobs.append(job)
                    continue
                if not (first.form.is_mask and call.is_batch) and type(job.source) is not Blank:
                    warn_copy(job.source.device, device)
                if job.source.device == HOST:
                    jobs.append(job)
                else:
                    jobs += [Job(*_on_host(*each[:2], downloads), each.target) for each in single_row_jobs([job])]
        started = _start_jobs(jobs, queue, call)

    def finish() -> None:
        with working_on(queue):
            for number, error in sorted(started.finish().items()):
                owners[number].errors[all_places[number]] = error
            if queue is not None and framework is NUMPY:
                warn_copy(device, HOST)
            for output in outputs:
                if not output.errors:
                    output.publish(framework)

    return Started(finish, started.is_late)


def _start_jobs(jobs: Sequence[Job], queue: Queue | None, call: Call) -> Started[dict[int, Exception]]:
    if not jobs:
        return done({})
    if queue is None:
        return done(cpu_backend().run(with_smaller_decodes(jobs) if call.fast_decode else jobs))
    (cuda, first_run), options = _cuda_backend(), call.decoder_options()
    first_run.check_first_run(jobs, queue, options)
    return cuda.start(jobs, queue, options, call.engine)


def allocate(
    first: Pending, form: Form, stack: tuple[int, ...], framework: Framework, queue: Queue | None
) -> tuple[Any, Pixels]:
    """A buffer for a `stack` of images like `first`, and the memory of the first one."""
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
    buffer, address = framework.allocate(stack + lead + shape, first.dtype, queue)
    frame_bytes = height * width * channels * size
    frames = range(0, math.prod(lead) * frame_bytes, frame_bytes) if frame_bytes and 0 not in stack else ()
    return buffer, Pixels(address, y_stride, x_stride, channel_stride, frames)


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
        for step in own_steps(steps)
    )


def in_form(array: Any, form: Form) -> Any:
    """A computed array as the caller gets it: in its wrapper class, or as a PIL image."""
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
