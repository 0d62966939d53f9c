"""Steps that are not ours: they get real arrays, and then the chain goes on."""

import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

from ..._base._errors import extend_message
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, Destination, HostBoxes, is_target, lower
from ..._record._pending import Form, Pending, lift
from ..._run._call import Call
from ..._run._force import force
from ..._run._splitting import for_each_group
from ...interop._framework import framework_named, framework_of
from ...tv_tensors import Video
from ...tv_tensors._wrappers import torch_class

_TAKE_NUMPY = ("ToImage", "ToTensor", "ToPILImage")


def run_user_code(step: Callable[..., Any], singles: list[Group], call: Call) -> list[Group]:
    if is_albumentations(step):
        raise TypeError(f"{_name_of(step)} is from Albumentations; convert it with v2.from_albumentations(...)")
    lent: dict[Group, dict[int, Form | Destination]] = {}
    if _needs_torch(step):
        singles = for_each_group(lambda single: lent.setdefault(single, _lend_to_torch(single)), singles, call)
    singles = call_each(step, cut_chain(step, singles, call), call, is_fusable=False)
    for single in singles if lent else ():
        if single.computed:
            _take_back(single, lent[single])
    return singles


def cut_chain(step: Callable[..., Any], singles: list[Group], call: Call) -> list[Group]:
    singles = force(singles, call)
    if call.log is not None:
        call.log.append(f"then {_name_of(step)} runs on real arrays, so it is not fused")
    return singles


def call_each(step: Callable[..., Any], singles: list[Group], call: Call, is_fusable: bool) -> list[Group]:
    unpacks = call.unpacks or (call.is_batch and takes_several(step))

    def run(single: Group) -> None:
        if is_fusable and single.images is None:
            single.lift()
        tree = single.tree
        is_whole = single.structure is not None and len(single.leaves) > 1 and not (unpacks or is_fusable)
        single.replace(step(*tree) if unpacks else _call_on_whole(step, tree) if is_whole else step(tree))

    return for_each_group(run, singles, call)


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


def takes_several(step: Callable[..., Any]) -> bool:
    """Whether it is written as step(image, target), which in a batch only its signature can tell."""
    try:
        signature = inspect.signature(getattr(step, "forward", step))
    except (TypeError, ValueError):
        return False
    positional = [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return sum(parameter.default is parameter.empty for parameter in positional) > 1


def is_albumentations(step: Any) -> bool:
    """Whether it is called as Albumentations' steps are, with keywords only."""
    return (getattr(type(step).__call__, "__module__", None) or "").startswith("albumentations.")


def _needs_torch(step: Any) -> bool:
    """torchvision's transforms pass other arrays through untouched, and say nothing."""
    bases = [base for base in type(step).__mro__ if base.__module__.startswith("torchvision.")]
    if not bases or bases[0].__name__ in (*_TAKE_NUMPY, "Lambda"):
        return False
    return _needs_torch(step.transforms[0]) if bases[0].__name__ == "Compose" and step.transforms else True


def _lend_to_torch(single: Group) -> dict[int, Form | Destination]:
    """Make its leaves come out as torchvision's classes. Returns what each would have come out as."""
    forms: dict[int, Form | Destination] = {}
    leaves, torch = single.leaves, framework_named("torch")
    for i in single.images or single.lift(required=False):
        image = leaves[i]
        if image.form.pil_mode is None and image.form.framework.name != "torch":
            wrapper = torch_class("Video" if issubclass(image.stands_for, Video) else "Image")
            forms[i], leaves[i] = image.form, image.but(form=Form(torch, "CHW", 3, wrapper, explicit=True))
    for i in single.targets:
        leaf = leaves[i]
        if type(leaf) is Pending and leaf.form.framework is not torch:
            form = leaf.form._replace(framework=torch, wrapper=torch_class("Mask"))
            forms[i], leaves[i] = leaf.form, leaf.but(form=form)
        elif type(leaf) in ON_HOST and leaf.destination.framework is not torch:
            cls = torch_class("BoundingBoxes" if type(leaf) is HostBoxes else "KeyPoints")
            forms[i], leaves[i] = (
                leaf.destination,
                leaf.but(leaf.data, destination=Destination(torch, leaf.destination.device, cls)),
            )
    return forms


def _take_back(single: Group, forms: dict[int, Form | Destination]) -> None:
    for i, form in forms.items():
        leaf = single.leaves[i]
        if isinstance(form, Destination):
            single.leaves[i] = (host := lower(leaf)).but(host.data, destination=form) if is_target(leaf) else leaf
        elif getattr(framework_of(leaf), "name", None) == "torch" and (is_target(leaf) or leaf.ndim >= 3):
            image: Pending = lift(leaf)
            single.leaves[i] = image.but(form=form)
