"""Where a gradient is wanted, torchvision's functional of the same name runs in place of ours."""

import copy
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from ...._record._host_targets import ON_HOST
from ...._record._pending import Form, Pending, lift, plain_array
from ...._record._tracked import TrackedSource, check_has_no_steps, no_gradient, wants_gradient
from ...._run._call import Call
from ...._run._compute import final_result
from ....interop._convert import place
from ....interop._dtypes import as_dtype
from ....interop._eager import eager, forwarder
from ....interop._framework import framework_named, framework_of
from ....tv_tensors import Mask
from ._arguments import parse_interpolation, parse_size

Arguments = ParamSpec("Arguments")
Function = Callable[..., Any]

LEARNABLE = ("normalize", "erase", "elastic")  # An argument of these may be what requires grad.
# In torchvision these work in place on tensors that the backward pass needs, so it is given copies.
_OVERWRITE_WHAT_IS_SAVED = ("adjust_sharpness", "autocontrast", "affine", "rotate", "perspective", "elastic")


class _StandIn(TrackedSource):
    """Functionals record their steps on it as on any other source."""


def _theirs(name: str) -> Function:
    version = "" if name == "adjust_hue" else ".v2"  # Autograd refuses how the second version writes to views.
    try:
        module = importlib.import_module(f"torchvision.transforms{version}.functional")
    except ImportError:
        raise ImportError(
            f"this tensor requires grad, and {name} needs torchvision for that; run `pip install torchvision`, or "
            "call .detach() on the tensor"
        ) from None
    if not hasattr(module, name):
        raise no_gradient(name)
    return getattr(module, name)


def by_torchvision(ours: Function, tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    theirs, signature = _theirs(ours.__name__), inspect.signature(ours)
    taken, arguments = inspect.signature(theirs).parameters, {}
    for name, value in list(signature.bind(tensor, *args, **kwargs).arguments.items())[1:]:
        if name in taken:
            arguments[name] = _argument(name, value, tensor)
        elif name != "device" and value != signature.parameters[name].default:
            raise no_gradient(ours.__name__, f"torchvision's has no argument {name}")
    torch = framework_named("torch").library()
    if ours.__name__ not in _OVERWRITE_WHAT_IS_SAVED or torch._C._are_functorch_transforms_active():
        return theirs(tensor, **arguments)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
        return theirs(tensor, **arguments)


def _argument(name: str, value: Any, tensor: Any) -> Any:
    """One of our arguments, which may come in more forms, as torchvision takes it."""
    torch, transforms = framework_named("torch"), importlib.import_module("torchvision.transforms.v2")
    if type(value) is Pending:
        value = final_result(value.but(form=Form(torch, "HWC" if name == "displacement" else "CHW")), Call())
        value = value[None] if name == "displacement" else value
    match name:
        case _ if value is None:
            return None
        case "inplace":
            return False
        case "interpolation":
            return transforms.InterpolationMode(parse_interpolation(value).value)
        case "dtype":
            return getattr(torch.library(), as_dtype(value).name)
        case "format" | "old_format" | "new_format":
            return importlib.import_module("torchvision.tv_tensors").BoundingBoxFormat[_name_of(value)]
        case "output_size":
            return list(parse_size(value))
        case "v" if framework_of(value) is None:
            return tensor.new_tensor(value).reshape(-1, 1, 1)
        case "v" | "displacement":
            value = plain_array(value)
            is_ready = wants_gradient(value)
            return value.to(tensor.device) if is_ready else place(value, torch, torch.device_of(tensor))
    if framework_of(value) is not None and not wants_gradient(value):
        value = value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _name_of(format: Any) -> str:
    return str(getattr(format, "name", format)).upper()


def with_gradient(record: Function, image: Pending, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `record` makes of a pending torch image, but computed now, by torchvision."""
    if record.__name__.startswith("_"):  # The conversions change only the form.
        return record(image, *args, **kwargs)
    check_has_no_steps(image.steps)
    stand_in = copy.copy(image.source)
    stand_in.__class__ = _StandIn
    planned = record(image.but(source=stand_in), *args, **kwargs)  # It checks the arguments, and is the geometry.
    tensor = stand_in.array  # type: ignore[attr-defined]
    results = by_torchvision(record, Mask(tensor) if image.form.is_mask else tensor, args, kwargs)
    if type(planned) is Pending:
        return _continued(planned, results)
    return tuple(map(_continued, planned, results))


def _continued(planned: Pending, result: Any) -> Pending:
    image = lift(Mask(plain_array(result)[..., 0, :, :]) if planned.form.is_mask else result)
    image.source.made_from, image.source.original_form = planned, None
    return image.but(form=planned.form, device=planned.device)


def tracked_if_learned(image: Pending, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending:
    """A torch image as one whose gradient is wanted, if that of one of these arguments is."""
    source: Any = image.source
    if image.form.framework.name != "torch" or image.steps or not any(map(wants_gradient, (*args, *kwargs.values()))):
        return image
    if type(source) is TrackedSource or importlib.util.find_spec("torchvision") is None:
        return image
    return image.but(source=TrackedSource(source.array, image.form.framework.view(source.array), source.layout))


def on_targets(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Decorates a functional whose first argument is boxes or keypoints, or a bare array of them."""
    first_name = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    @forwarder
    def run(*args: Any, **kwargs: Any) -> Any:
        return (function if args and type(args[0]) in ON_HOST else run_on_leaf)(*args, **kwargs)

    @eager
    def run_on_leaf(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get(first_name)
        if not wants_gradient(first):
            return function(*args, **kwargs)
        kwargs.pop(first_name, None)
        return by_torchvision(function, first, args[1:], kwargs)

    return run
