"""Steps that are not ours: they get real arrays, and then the chain goes on."""

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import extend_message
from ..._random import current
from ..._record._host_targets import ON_HOST, Home, HostBoxes, is_target, lower
from ..._record._pending import Form, Pending, lift
from ..._record._sample import Sample
from ..._run._call import Call
from ..._run._force import force
from ...interop._framework import framework_named, framework_of
from ...tv_tensors import Video
from ...tv_tensors._wrappers import torch_class

_TAKE_NUMPY = ("ToImage", "ToTensor", "ToPILImage")


def run_user_code(step: Callable[..., Any], samples: Sequence[Sample], call: Call) -> None:
    lent = [_lend_to_torch(sample, call) for sample in samples] if _needs_torch(step) else []
    cut_chain(step, samples, call)
    call_each(step, samples, call, lifted=False)
    for sample, forms in zip(samples, lent, strict=False):
        if forms and sample.error is None and sample.earlier:
            _take_back(sample, forms)


def cut_chain(step: Callable[..., Any], samples: Sequence[Sample], call: Call) -> None:
    force(samples, call)
    if call.log is not None:
        call.log.append(f"then {_name_of(step)} runs on real arrays, so it is not fused")


def call_each(step: Callable[..., Any], samples: Sequence[Sample], call: Call, lifted: bool) -> None:
    unpacks = call.unpacks or (call.is_batch and takes_several(step))

    def run(sample: Sample) -> None:
        if lifted and sample.images is None:
            sample.lift()
        tree = sample.tree
        is_whole = sample.structure is not None and len(sample.leaves) > 1 and not (unpacks or lifted)
        sample.replace(step(*tree) if unpacks else _call_on_whole(step, tree) if is_whole else step(tree))

    for_each_sample(run, samples, call)


def _call_on_whole(step: Callable[..., Any], tree: Any) -> Any:
    """A step that was written for an image alone must not fail, or half work, without a word of why."""
    advice = "was given the whole sample; to give it only the image, wrap it in v2.OnImages(...)"
    try:
        result = step(tree)
    except Exception as error:
        extend_message(error, f"{_name_of(step)} {advice}")
        raise
    is_longer = type(result) is type(tree) and type(tree) in (tuple, list) and len(result) > len(tree) > 1
    if is_longer and not len(result) % len(tree) and all(map(operator.is_, result, itertools.cycle(tree))):
        raise TypeError(f"{_name_of(step)} repeated a {type(tree).__name__}, because it {advice}")
    return result


def _name_of(step: Callable[..., Any]) -> str:
    return getattr(step, "__name__", type(step).__name__)


def for_each_sample(work: Callable[[Sample], object], samples: Sequence[Sample], call: Call) -> None:
    for sample in samples:
        if sample.error is None:
            current.stream = sample.stream
            try:
                work(sample)
            except Exception as error:
                call.fail(sample, error)


def takes_several(step: Callable[..., Any]) -> bool:
    """Whether it is written as step(image, target), which in a batch only its signature can tell."""
    try:
        signature = inspect.signature(getattr(step, "forward", step))
    except (TypeError, ValueError):
        return False
    positional = [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return sum(parameter.default is parameter.empty for parameter in positional) > 1


def _needs_torch(step: Any) -> bool:
    """torchvision's transforms pass other arrays through untouched, and say nothing."""
    bases = [base for base in type(step).__mro__ if base.__module__.startswith("torchvision.")]
    if not bases or bases[0].__name__ in (*_TAKE_NUMPY, "Lambda"):
        return False
    return _needs_torch(step.transforms[0]) if bases[0].__name__ == "Compose" and step.transforms else True


def _lend_to_torch(sample: Sample, call: Call) -> dict[int, Form | Home]:
    forms: dict[int, Form | Home] = {}
    try:
        for i in () if sample.error is not None else sample.images or sample.lift(required=False):
            image = sample.leaves[i]
            if image.form.pil_mode is None and image.form.framework.name != "torch":
                forms[i] = image.form
                wrapper = torch_class("Video" if issubclass(image.stands_for, Video) else "Image")
                sample.leaves[i] = image.but(form=Form(framework_named("torch"), "CHW", 3, wrapper, explicit=True))
        for i in () if sample.error is not None else sample.targets:
            leaf, torch = sample.leaves[i], framework_named("torch")
            if type(leaf) is Pending and leaf.form.framework is not torch:
                forms[i], sample.leaves[i] = (
                    leaf.form,
                    leaf.but(form=leaf.form._replace(framework=torch, wrapper=torch_class("Mask"))),
                )
            elif type(leaf) in ON_HOST and leaf.home.framework is not torch:
                cls = torch_class("BoundingBoxes" if type(leaf) is HostBoxes else "KeyPoints")
                forms[i], sample.leaves[i] = leaf.home, leaf.but(leaf.data, home=Home(torch, leaf.home.device, cls))
    except Exception as error:
        call.fail(sample, error)
    return forms


def _take_back(sample: Sample, forms: dict[int, Form | Home]) -> None:
    for i, form in forms.items():
        leaf = sample.leaves[i]
        if isinstance(form, Home):
            sample.leaves[i] = (host := lower(leaf)).but(host.data, home=form) if is_target(leaf) else leaf
        elif getattr(framework_of(leaf), "name", None) == "torch" and (is_target(leaf) or leaf.ndim >= 3):
            image: Pending = lift(leaf)
            sample.leaves[i] = image.but(form=form)
