"""Light wrappers for arrays that cannot be subclassed, and the choice between them and torch's subclasses."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import types
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from .._base._devices import framework_on, parse_device, resolve_device
from ..interop._convert import place
from ..interop._dtypes import as_dtype
from ..interop._framework import framework_of
from ..interop._versions import check_version

_TORCH_MODULES = ("torchvision.tv_tensors", f"{__package__}._torch")


@cache
def torch_class(name: str) -> Any:
    """The `Tensor` subclass of this name: torchvision's, or ours if that is not installed or has none."""
    if importlib.util.find_spec("torchvision") is not None:
        check_version(importlib.import_module("torchvision"))
        if (theirs := getattr(importlib.import_module(_TORCH_MODULES[0]), name, None)) is not None:
            return theirs
    return getattr(importlib.import_module(_TORCH_MODULES[1]), name)


def loaded_torch_classes(name: str) -> tuple[type, ...]:
    return tuple([getattr(module, name) for module in map(sys.modules.get, _TORCH_MODULES) if hasattr(module, name)])


def parse_layout(layout: str) -> str:
    """ "CHW" or "HWC", from either with any leading axes."""
    if not isinstance(layout, str) or layout[-3:] not in ("CHW", "HWC") or layout[:-3].strip("NFT"):
        raise ValueError(f"unknown layout {layout!r}; use 'CHW' or 'HWC'")
    return layout[-3:]


def _is_ours(module: Any) -> bool:
    return str(module).startswith(f"{__package__}.")


class _IncludesTorchTwin(type):
    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], torch: bool | None = None) -> Any:
        """With torch imported, users' subclasses derive from the `Tensor` twins, as code for torchvision needs."""
        ours = [base for base in bases if isinstance(base, mcs)]
        is_direct = not _is_ours(namespace.get("__module__")) and all(_is_ours(base.__module__) for base in ours)
        if is_direct and ("torch" in sys.modules if torch is None else torch):
            bases = tuple(torch_class(base.__name__) if base in ours else base for base in bases)
            return types.new_class(name, bases, exec_body=lambda body: body.update(namespace))
        return super().__new__(mcs, name, bases, namespace)

    @lru_cache(maxsize=1024)  # noqa: B019  A twin's subclass cannot exist before the twin is loaded.
    def __subclasscheck__(cls, subclass: type) -> bool:
        twins = loaded_torch_classes(cls.__name__) if _is_ours(cls.__module__) else ()
        return super().__subclasscheck__(subclass) or issubclass(subclass, twins)

    def __instancecheck__(cls, instance: object) -> bool:
        # Inside a chain, an image that is not yet computed answers for the type that it will have.
        stands_for = getattr(instance, "stands_for", None) if hasattr(type(instance), "stands_for") else None
        return issubclass(stands_for or type(instance), cls)


class TVTensor(metaclass=_IncludesTorchTwin):
    """The base class of the types that tell transforms what an array means.

    If torch is imported, a subclass of yours is a `Tensor`, as in torchvision. `class Mine(TVTensor, torch=False)` is
    always a light wrapper around any array.

    Args:
        data: the array. A wrapper keeps it as `.data`.
        *args: for the use of subclasses.
        **kwargs: for the use of subclasses.
    """

    data: Any

    def __new__(cls, data: Any, *args: Any, **kwargs: Any) -> Any:
        wrapper = object.__new__(cls)
        wrapper.data = data
        return wrapper

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, as a tuple."""
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        """The array's number of axes."""
        return len(self.data.shape)

    @property
    def dtype(self) -> Any:
        """The array's dtype, in its framework's terms."""
        return self.data.dtype

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        framework = framework_of(self.data)
        assert framework is not None
        return np.array(framework.download(self.data), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __repr__(self) -> str:
        metadata = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name != "data")
        return f"{type(self).__name__}({self.data!r}{metadata})"


class _Pixels(TVTensor):
    layout: str
    _fewest_dimensions: ClassVar[int]

    def __new__(
        cls,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool | None = None,
        layout: str | None = None,
    ) -> Any:
        layout = None if layout is None else parse_layout(layout)
        if isinstance(data, _Pixels) and isinstance(vars(data).get("layout"), str):
            data, layout = data.data, layout or data.layout
        if framework_of(data) is None:
            data, layout = from_python(data, layout)
        if len(data.shape) < cls._fewest_dimensions:
            raise ValueError(
                f"{cls.__name__} needs at least {cls._fewest_dimensions} dimensions, got shape {tuple(data.shape)}"
            )
        if framework_of(data).name == "torch":  # type: ignore[union-attr]
            name = "Video" if issubclass(cls, Video) else "Image"
            tensor = as_torch(data, dtype, device, requires_grad)
            tensor = tensor[None] if tensor.ndim == 2 else tensor.movedim(-1, -3) if layout == "HWC" else tensor
            return tensor.as_subclass(torch_class(name))
        if requires_grad:
            raise ValueError("requires_grad applies only to torch data")
        wrapper = super().__new__(cls, cast_and_move(data, dtype, device))
        wrapper.layout = layout or "HWC"
        return wrapper


class Image(_Pixels):
    """Marks an array as an image, or as a stack of images that all get the same random parameters.

    Args:
        data: an array of any framework, a PIL image, or nested lists.
        dtype: the dtype to convert the data to. By default it keeps its own.
        device: the device to move the data to. By default it stays where it is.
        requires_grad: for torch data, whether autograd tracks it.
        layout: "HWC" or "CHW". The default is CHW for torch and HWC for the others. torch data that is given as HWC is
            viewed as CHW, without a copy.

    Examples:
        >>> import numpy as np
        >>> from gpuvision import tv_tensors
        >>> from gpuvision.transforms import v2
        >>> bands = tv_tensors.Image(np.zeros((13, 64, 64), np.uint16), layout="CHW")
        >>> v2.Resize(32)(bands).shape
        (13, 32, 32)
    """

    _fewest_dimensions = 2


class Video(_Pixels):
    """Marks an array as a video, with its frames along the fourth axis from the end. All frames are transformed alike.

    Args:
        data: an array of any framework, or nested lists.
        dtype: the dtype to convert the data to. By default it keeps its own.
        device: the device to move the data to. By default it stays where it is.
        requires_grad: for torch data, whether autograd tracks it.
        layout: "HWC" or "CHW". The default is CHW for torch and HWC for the others. torch data that is given as HWC is
            viewed as CHW, without a copy.
    """

    _fewest_dimensions = 4


def with_metadata(array: Any, cls: type, metadata: dict[str, Any]) -> Any:
    """`array` as an instance of `cls`, with nothing checked."""
    if hasattr(cls, "as_subclass"):
        wrapper = array.as_subclass(cls)
        if "format" in metadata and issubclass(cls, torchvision_base()):
            theirs, format = sys.modules[_TORCH_MODULES[0]].BoundingBoxFormat, metadata["format"]
            metadata = {**metadata, "format": getattr(theirs, format.name, format)}  # Old ones have no rotated formats.
    else:
        wrapper = object.__new__(cls)
        metadata = {**metadata, "data": array}
    vars(wrapper).update(metadata)
    return wrapper


def set_return_type(return_type: str) -> Any:
    """Choose what torch's operations on tv_tensors return. This sets torchvision's own switch.

    Args:
        return_type: "Tensor", which is the default, or "TVTensor".
    """
    try:
        return importlib.import_module(_TORCH_MODULES[0]).set_return_type(return_type)
    except ImportError:
        raise RuntimeError("set_return_type needs torchvision; without it, use tv_tensors.wrap on results") from None


def torchvision_base() -> Any:
    return getattr(sys.modules.get(_TORCH_MODULES[0]), "TVTensor", ())


def from_python(data: Any, layout: str | None) -> tuple[Any, str | None]:
    if hasattr(data, "getbands"):
        from .._decode._pil_images import pixels_of

        data, layout = pixels_of(data).copy(), "HWC"
    elif np.asarray(data).dtype == object or isinstance(data, str | bytes):
        raise TypeError(f"expected an array, a PIL image or nested lists of numbers, got {type(data).__name__}")
    torch = sys.modules.get("torch")
    return np.asarray(data) if torch is None else torch.as_tensor(data), layout


def as_torch(data: Any, dtype: Any, device: Any, requires_grad: bool | None) -> Any:
    torch = sys.modules["torch"]
    dtype = None if dtype is None else getattr(torch, as_dtype(dtype).name)
    device = device.replace("gpu", "cuda") if isinstance(device, str) else device
    tensor = torch.as_tensor(data, dtype=dtype, device=device)
    return tensor if requires_grad is None else tensor.requires_grad_(requires_grad)


def cast_and_move(data: Any, dtype: Any, device: Any) -> Any:
    framework, request = framework_of(data), parse_device(device)
    assert framework is not None
    if dtype is not None and as_dtype(data.dtype) != as_dtype(dtype):
        tensorflow = sys.modules["tensorflow"] if framework.name == "tensorflow" else None
        data = tensorflow.cast(data, as_dtype(dtype).name) if tensorflow else data.astype(as_dtype(dtype))
    if request is None:
        return data
    target = resolve_device(request, framework.device_of(data))
    return place(data, framework_on(target, framework), target)
