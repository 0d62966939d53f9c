"""Computing the pending images of single rows, for users' code or for the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._decode._encoded import EncodedImage
from .._record._cut import is_cut
from .._record._group import Group
from .._record._host_targets import ON_HOST, from_host
from .._record._pending import Pending, lift
from ._call import Call
from ._execute import Output, compute, execute, overwrite, result_of
from ._explain import describe
from ._pieces import output_of
from ._splitting import for_each_group


def final_result(image: Pending, call: Call) -> Any:
    """What the caller gets for one pending image."""
    if is_cut(image):
        return result_of(output_of(image, image.form, call.device_for((image,))), call)
    original = _unchanged(image, call)
    return compute(image, call) if original is None else original


def _unchanged(image: Pending, call: Call) -> Any:
    """The caller's own object if that is the result, since there is no step or all ran in place. Otherwise None."""
    steps, source = image.steps, image.source
    if (steps and not getattr(steps[0], "in_place", False)) or source.original_form is not image.form:
        return None
    if steps:
        done = all(getattr(step, "in_place", False) for step in steps) and overwrite(image, call)
    else:
        done = call.device_for((image,)) == source.device
    return source.original if done else None


def computed(image: Pending, call: Call | None = None) -> Pending:
    """The same image as a chain of no steps, on an array that is computed now."""
    form = image.form
    array = final_result(image.as_array(), call or Call())
    result = lift(array, form.layout).but(form=form, device=image.device)
    result.source.made_from = image
    return result


def stack_now(images: Sequence[Pending], call: Call) -> Pending:
    """Compute images of one shape into one array, and go on from that."""
    form = images[0].form
    if len({(image.shape, image.dtype) for image in images}) > 1:
        raise ValueError("the samples of this stacked batch came out in different shapes; end with a fixed size")
    output = Output(images, form, call.device_for(images), (len(images),))
    if call.log is not None:
        call.log += describe([output], call)
    execute([output], call)
    image = lift(output.result, form.layout)
    image.source.made_from = images[0]
    image.source.original_form = form = image.form._replace(layout_is_chosen=form.layout_is_chosen)
    return image.but(form=form)


def compute_leaves(singles: list[Group], call: Call) -> list[Group]:
    """Replace every pending or encoded image by a real one, and return the good rows. All share their launches."""
    work: dict[Group, dict[int, Pending]] = {}

    def find_work(single: Group) -> None:
        call.failures.remember_path(single)
        single.images, work[single] = None, {}
        for i, leaf in enumerate(single.leaves):
            if isinstance(leaf, EncodedImage):
                leaf = lift(leaf)
            if type(leaf) in ON_HOST:
                single.leaves[i] = from_host(leaf, call.requested_device())
            elif type(leaf) is Pending:
                single.computed[i] = leaf
                original = None if call.is_batch and leaf.steps else _unchanged(leaf, call)
                if original is None:
                    work[single][i] = leaf
                else:
                    single.leaves[i] = original

    def take_results(single: Group) -> None:
        for i in work[single]:
            for error in outputs[single, i].errors.values():
                raise error
            single.leaves[i] = outputs[single, i].result

    singles = for_each_group(find_work, singles, call)
    outputs = {
        (single, i): output_of(image, image.form, call.device_for((image,)))
        for single in singles
        for i, image in work[single].items()
    }
    if call.log is not None:
        call.log += describe(list(outputs.values()), call)
    execute(list(outputs.values()), call)
    return for_each_group(take_results, singles, call)
