"""Computing the pending images of samples, for users' code or for the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._decode._encoded import EncodedImage
from .._record._host_targets import ON_HOST, restore
from .._record._pending import Pending, lift
from .._record._sample import Sample, path_of
from ..interop._gpu import HOST
from ._call import Call
from ._execute import Output, compute, execute, overwrite
from ._explain import describe


def finish(image: Pending, call: Call) -> Any:
    """The result of one image's chain."""
    given = _unchanged(image, call)
    return compute(image, call) if given is None else given


def _unchanged(image: Pending, call: Call) -> Any:
    """The caller's own object, if it is the result: untouched, or overwritten as the caller allowed."""
    steps, source = image.steps, image.source
    if (steps and not getattr(steps[0], "in_place", False)) or source.given_form is not image.form:
        return None
    if steps:
        done = all(getattr(step, "in_place", False) for step in steps) and overwrite(image, call)
    else:
        done = call.device_for((image,)) == source.device
    return source.given if done else None


def computed(image: Pending, call: Call | None = None) -> Pending:
    """The same image as a chain of no steps, on an array that is computed now."""
    form = image.form
    array = finish(image.as_array(), call or Call())
    result = lift(array, form.layout).but(form=form, device=image.device)
    result.source.made_from = image
    return result


def stack_now(images: Sequence[Pending], call: Call) -> Pending:
    """Compute images of one shape into one array, and go on from that."""
    form = images[0].form
    if len({(image.shape, image.dtype) for image in images}) > 1:
        raise ValueError("the samples of this stacked batch came out in different shapes; end with a fixed size")
    output = Output(images, form, call.device_for(images), stacked=True)
    if call.log is not None:
        call.log += describe([output], call)
    execute([output], call)
    image = lift(output.result, form.layout)
    image.source.made_from = images[0]
    image.source.given_form = form = image.form._replace(layout_is_chosen=form.layout_is_chosen)
    return image.but(form=form)


def force(samples: Sequence[Sample], call: Call) -> None:
    """Replace every pending or encoded image by a real one. All samples share their launches."""
    work: list[tuple[Sample, int, Output]] = []
    for sample in samples:
        if sample.error is not None:
            continue
        try:
            for i, leaf in enumerate(sample.leaves):
                sample.path = sample.path or path_of(leaf)
                if isinstance(leaf, EncodedImage):
                    leaf = lift(leaf)
                if type(leaf) in ON_HOST:
                    sample.leaves[i] = restore(leaf, call.requested_device())
                elif type(leaf) is Pending:
                    sample.earlier[i] = leaf
                    given = None if call.is_batch and leaf.steps else _unchanged(leaf, call)
                    if given is None:
                        work.append((sample, i, Output((leaf,), leaf.form, HOST)))
                    else:
                        sample.leaves[i] = given
        except Exception as error:
            call.fail(sample, error)
        sample.images = None

    for _, _, output in work:
        output.device = call.device_for(output.images)
    if call.log is not None and work:
        call.log += describe([output for _, _, output in work], call)
    work = [entry for entry in work if entry[0].error is None]
    execute([output for _, _, output in work], call)
    for sample, i, output in work:
        if not output.errors:
            sample.leaves[i] = output.result
        elif sample.error is None:
            call.fail(sample, output.errors[0])
