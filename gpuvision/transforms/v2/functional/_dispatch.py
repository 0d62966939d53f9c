"""How a functional takes any kind of input, though it is written only for pending images."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from ...._base._devices import merge_devices
from ...._base._finite import check_arguments
from ...._base._random import rng
from ...._record._group import Group
from ...._record._host_targets import ON_HOST, from_host, is_target, to_host
from ...._record._pending import Kind, Pending, kind_of, lift, plain_array, role_of, treat_as_target
from ...._record._sample import flatten
from ...._record._tracked import TrackedSource, wants_gradient
from ...._run._call import Call
from ...._run._compute import compute_leaves, final_result
from ....interop._eager import eager, forwarder
from ....tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor, Video
from ._docstrings import docstring_for
from ._gradients import LEARNABLE, by_torchvision, tracked_if_learned, with_gradient

Arguments = ParamSpec("Arguments")
Function = Callable[..., Any]

_PLAIN_CALL = Call()
_TARGET = Kind.TARGET

# For each functional, users' kernels by the type that they take.
_kernels: dict[Function, dict[type, Function]] = {}
# The functionals that take masks, and what each does to boxes and keypoints on the host.
MOVERS: dict[Function, Function] = {}


def functional(record: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Make a public functional of `record`, which appends its steps to a pending image and returns that.

    Inside a pipeline that is all the functional does. Any other input is made pending, recorded and computed at once.
    `record` declares `device` only for the signature; the wrapper applies it.
    """
    first_name, *names = inspect.signature(record).parameters

    @functools.wraps(record)
    @forwarder
    def run(inpt: Any = None, /, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if type(inpt) is not Pending and type(inpt) not in ON_HOST:
            return run_eagerly(inpt, args, device, kwargs)
        if args or kwargs:
            check_arguments(names, args, kwargs)
        if type(inpt) is not Pending:
            if run not in MOVERS:
                raise _not_taken(run, inpt)
            return MOVERS[run](inpt, *args, **kwargs)
        if inpt.form.is_mask and run not in MOVERS:
            raise _not_taken(run, inpt)
        is_empty = type(inpt.height) is type(inpt.width) is int and not inpt.height * inpt.width
        if is_empty or not inpt.channels or inpt.form.rank < 2:
            _refuse_unless_elementwise(record, inpt)
        if device is not None:
            inpt = inpt.but(device=merge_devices(inpt.device, device))
        if type(inpt.source) is TrackedSource:
            return with_gradient(record, inpt, args, kwargs)
        return record(inpt, *args, **kwargs)

    def run_on_leaf(inpt: Any, args: tuple[Any, ...], device: Any, kwargs: dict[str, Any]) -> Any:
        inpt = kwargs.pop(first_name, None) if inpt is None else inpt
        if (kind := kind_of(inpt)) is _TARGET:
            check_arguments(names, args, kwargs)
            if (kernel := kernel_for(run, inpt)) is not None:
                return kernel(inpt, **_by_name(record, args, kwargs))
            if not takes(run, inpt):
                raise _not_taken(run, inpt)
            if isinstance(inpt, BoundingBoxes | KeyPoints):
                if wants_gradient(inpt):
                    return by_torchvision(record, inpt, args, kwargs)
                moved = MOVERS[run](to_host(inpt), *args, **kwargs)
                return moved if type(inpt) in ON_HOST else from_host(moved, Call(device).requested_device())
        image = tracked_if_learned(lift(inpt), args, kwargs) if record.__name__ in LEARNABLE else lift(inpt)
        if not image.channels and kind is Kind.ARRAY and run in MOVERS and _is_stack_of_no_masks(image):
            return plain_array(run(Mask(inpt), *args, device=device, **kwargs))
        result = run(image, *args, device=device, **kwargs)
        if type(inpt) is Pending:
            return result
        return final_result(result, _PLAIN_CALL) if type(result) is Pending else _finish_all(result)

    run_eagerly = eager(run_on_leaf)
    _kernels[run] = {}
    return cast(Callable[Arguments, Any], run)


def metadata_functional(answer: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make a public functional of one that only looks at sizes, so that users can register kernels for it."""

    @functools.wraps(answer)
    @forwarder
    def ask(inpt: Any) -> Any:
        return (ask_leaf if type(inpt) is Pending or type(inpt) in ON_HOST else ask_eagerly)(inpt)

    def ask_leaf(inpt: Any) -> Any:
        kernel = kernel_for(ask, inpt) if kind_of(inpt) is _TARGET else None
        return (kernel or answer)(inpt)

    ask_eagerly = eager(ask_leaf)
    _kernels[ask] = {}
    return ask


def _is_stack_of_no_masks(image: Pending) -> bool:
    """For a plain array of no channels: whether its shape is (0, H, W), as the masks of no objects have."""
    return image.form.layout == "CHW" and image.height * image.width > 0


def _finish_all(images: Any) -> Any:
    (single,) = compute_leaves([Group(*flatten(images), rng())], _PLAIN_CALL)
    return single.tree


def _by_name(record: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments but the first, by name and with defaults, as users' kernels get them."""
    bound = inspect.signature(record).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return {name: value for name, value in list(bound.arguments.items())[1:] if name not in ("device", "flip_index")}


def _refuse_unless_elementwise(record: Function, image: Pending) -> None:
    if record.__name__ != "to_dtype":
        raise ValueError(
            f"{record.__name__} needs an image with a height, a width and pixels, got shape {image.shape}. "
            "If this is not the sample's image, wrap the one that is in tv_tensors.Image"
        )


def kernel_for(function: Function, leaf: Any) -> Function | None:
    """The kernel of the leaf's type or of its nearest base that has one."""
    kernels = _kernels[function]
    return next((kernels[cls] for cls in type(leaf).__mro__ if cls in kernels), None)


def moves(function: Function) -> Callable[[Function], Function]:
    """Register what `function` does to boxes and keypoints, given the same arguments. It then takes masks too."""
    return lambda mover: MOVERS.setdefault(function, mover)


def takes(function: Function, target: Any) -> bool:
    """Whether the functional applies to this mask, set of boxes or keypoints, or tv_tensor of a user's own."""
    if type(target) in ON_HOST or type(target) is Pending:
        return function in MOVERS
    has_kernel = kernel_for(function, target) is not None
    return has_kernel or isinstance(target, Image | Video) or (function in MOVERS and is_target(target))


def _not_taken(function: Function, leaf: Any) -> TypeError:
    name = getattr(leaf, "stands_for", type(leaf)).__name__
    return TypeError(f"{function.__name__} does not take a {name}; for a type of your own, see register_kernel")


def call_kernel(function: Function, leaf: Any, *args: Any, **kwargs: Any) -> Any:
    """`function` of a leaf that is not a pending image, or the leaf itself if the function does not take it."""
    kind = role_of(leaf)
    if kind is _TARGET and function in _kernels and not takes(function, leaf):
        return leaf
    if kind is _TARGET and getattr(function, "__module__", "").startswith("torchvision."):
        theirs = importlib.import_module("torchvision.transforms.v2").Transform()
        return theirs._call_kernel(function, leaf, *args, **kwargs)
    return leaf if kind is Kind.OTHER else function(leaf, *args, **kwargs)


def register_kernel(functional: Function | str, tv_tensor_cls: type) -> Callable[[Function], Function]:
    """Return a decorator that tells a functional what to do with your own type of leaf.

    The decorated function gets the leaf, and the functional's other arguments by name. Every transform that uses the
    functional then calls it. The other transforms pass the leaf through.

    Args:
        functional: one of gpuvision's functionals, or its name.
        tv_tensor_cls: your subclass of `tv_tensors.TVTensor`.
    """
    function = getattr(sys.modules[__package__], functional, None) if isinstance(functional, str) else functional
    if not callable(function) or function not in _kernels:
        raise ValueError(f"{functional!r} is not one of gpuvision's functionals that take kernels, such as F.resize")
    is_subclass = isinstance(tv_tensor_cls, type) and issubclass(tv_tensor_cls, TVTensor)
    if not is_subclass or tv_tensor_cls.__module__.startswith(("gpuvision.", "torchvision.")):
        raise ValueError(f"kernels are for your own subclasses of tv_tensors.TVTensor, got {tv_tensor_cls!r}")
    kernels = _kernels[function]
    if tv_tensor_cls in kernels:
        raise ValueError(f"{function.__name__} already has a kernel for {tv_tensor_cls.__name__}")

    def register(kernel: Function) -> Function:
        kernels[tv_tensor_cls] = kernel
        treat_as_target(tv_tensor_cls)
        return kernel

    return register


def for_pixels(function: Function, suffix: str) -> Function:
    """`function` under a name such as `resize_image`, which takes a user's tv_tensor as the array that it holds."""

    def run(inpt: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        inpt = kwargs.pop(suffix, None) if inpt is None else inpt
        return function(plain_array(inpt) if kind_of(inpt) is _TARGET else inpt, *args, **kwargs)

    signature = inspect.signature(function)
    first, *others = signature.parameters.values()
    return named_and_documented(
        run, function, suffix, signature.replace(parameters=[first.replace(name=suffix), *others])
    )


def named_and_documented(run: Any, function: Function, suffix: str, signature: inspect.Signature) -> Function:
    """`run`, with the name, signature and docstring of the variant of `function` for one type of leaf."""
    run.__name__ = run.__qualname__ = f"{function.__name__}_{suffix}"
    run.__module__, run.__signature__ = __package__, signature
    run.__doc__ = docstring_for(function, suffix, list(signature.parameters))
    return eager(run)
