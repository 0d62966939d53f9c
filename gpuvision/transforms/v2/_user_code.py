"""Steps that are not ours: they get real arrays, and then the chain goes on."""

import inspect
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import tv_tensors
from ..._base._errors import extend_message, warn_of_guess
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, Destination, HostBoxes, from_host, is_target, to_host
from ..._record._pending import Form, Pending, lift, plain_array
from ..._run._call import Call
from ..._run._compute import compute_leaves
from ..._run._splitting import for_each_group
from ...interop._framework import framework_named, framework_of
from ...interop._gpu import HOST
from ...tv_tensors._wrappers import torch_class
from ._subclasses import users_hooks

_ON_HOST = Form(explicit=True, on_host=True)
_TAKE_NUMPY = ("ToImage", "ToTensor", "ToPILImage")


def run_user_code(step: Callable[..., Any], singles: list[Group], call: Call) -> list[Group]:
    """Compute each row's images, and call `step` on the sample."""
    if is_albumentations(step):
        raise TypeError(f"{_name_of(step)} is from Albumentations; convert it with v2.from_albumentations(...)")
    return on_real_arrays(step, singles, call, partial(call_each, step, call=call, is_fusable=False))


def on_real_arrays(
    step: Any, singles: list[Group], call: Call, run: Callable[[list[Group]], list[Group]]
) -> list[Group]:
    """`run` the step on computed leaves. If it takes only one framework's, they go there and back."""
    name = "torch" if _needs_torch(step) else getattr(step, "input_framework", None)
    if name not in (None, "any", "torch", "numpy"):
        raise RuntimeError(f"input_framework of {_name_of(step)} must be 'torch', 'numpy' or 'any', got {name!r}")
    if name in (None, "any"):
        singles = compute_for_user_code(step, singles, call)
        if name is None and singles and hasattr(step, "input_framework"):
            _warn_if_meant_for_torch(step, singles[0], call)
        return run(singles)
    lent: dict[Group, dict[int, Form | Destination]] = {}
    singles = for_each_group(lambda single: lent.setdefault(single, _lend(single, name)), singles, call)
    singles = run(compute_for_user_code(step, singles, call))
    for single in singles:
        if single.computed:
            _take_back(single, lent[single], name)
    return singles


def _warn_if_meant_for_torch(step: Any, single: Group, call: Call) -> None:
    """Code for CHW tensors often runs on HWC arrays too, and then does something else."""
    forms = [image.form for image in single.computed.values() if not (image.form.is_mask or image.form.pil_mode)]
    if not forms or forms[0].framework.name == "torch" or not (hooks := _hooks_on_pixels(type(step))):
        return
    if getattr(call.to, "name", None) == "torch" or any("torch" in hook.__code__.co_names for hook in hooks):
        warn_of_guess(
            f"{_name_of(step)} gets {forms[0].layout} arrays that are not tensors, since the conversion to torch comes "
            "last. If it was written for torchvision, set input_framework = 'torch' in the class; if not, 'any'"
        )


def _hooks_on_pixels(cls: type) -> list[Any]:
    hooks = [getattr(cls, name) for name in users_hooks(cls) if name in ("__call__", "forward", "transform")]
    return list(filter(inspect.isfunction, hooks))


def compute_for_user_code(step: Callable[..., Any], singles: list[Group], call: Call) -> list[Group]:
    singles = compute_leaves(singles, call)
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
    """Call `step` on a whole sample. If it seems written for the image alone, the error says how to wrap it."""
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
    """Whether it is torchvision's and takes only tensors. Those pass other arrays through without a word."""
    bases = [base for base in type(step).__mro__ if base.__module__.startswith("torchvision.")]
    if not bases or bases[0].__name__ in (*_TAKE_NUMPY, "Lambda"):
        return False
    return _needs_torch(step.transforms[0]) if bases[0].__name__ == "Compose" and step.transforms else True


def _lend(single: Group, name: str) -> dict[int, Form | Destination]:
    """Make its leaves come out in torch, as torchvision's classes, or in NumPy. Returns what each would have been."""
    forms: dict[int, Form | Destination] = {}
    leaves, framework, is_torch = single.leaves, framework_named(name), name == "torch"
    class_named = torch_class if is_torch else partial(getattr, tv_tensors)
    for i in single.images or single.lift(required=False):
        image = leaves[i]
        if image.form.pil_mode is None and not (is_torch and image.form.framework is framework):
            kind = "Video" if issubclass(image.stands_for, tv_tensors.Video) else "Image"
            form = Form(framework, "CHW", 3, torch_class(kind), explicit=True) if is_torch else _ON_HOST
            forms[i], leaves[i] = image.form, image.but(form=form)
    for i in single.targets:
        leaf = leaves[i]
        if type(leaf) is Pending and not (is_torch and leaf.form.framework is framework):
            form = leaf.form._replace(framework=framework, wrapper=class_named("Mask"), on_host=not is_torch)
            forms[i], leaves[i] = leaf.form, leaf.but(form=form)
        elif type(leaf) in ON_HOST and not (is_torch and leaf.destination.framework is framework):
            cls = class_named("BoundingBoxes" if type(leaf) is HostBoxes else "KeyPoints")
            destination = Destination(framework, leaf.destination.device if is_torch else HOST, cls)
            forms[i], leaves[i] = leaf.destination, leaf.but(leaf.data, destination=destination)
            if not is_torch:  # Otherwise they would go to the call's device.
                leaves[i] = from_host(leaves[i])
    return forms


def _take_back(single: Group, forms: dict[int, Form | Destination], name: str) -> None:
    for i, form in forms.items():
        leaf = single.leaves[i]
        if isinstance(form, Destination):
            single.leaves[i] = (host := to_host(leaf)).but(host.data, destination=form) if is_target(leaf) else leaf
        elif getattr(framework_of(plain_array(leaf)), "name", None) == name and (is_target(leaf) or leaf.ndim >= 3):
            image = lift(leaf, None if name == "torch" else "HWC")
            image.source.made_from = single.computed.get(i)
            single.leaves[i] = image.but(form=form)
