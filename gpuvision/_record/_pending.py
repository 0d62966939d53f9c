"""An image inside a call: a source, the steps recorded so far, and the form in which it will be handed back."""

from __future__ import annotations

import math
import sys
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._decode._encoded import EncodedImage
from .._decode._files import File
from .._plan._sources import ArraySource, Blank, CachedSource, FileSource, PilSource, Source, SourceColumn
from .._plan._steps import Pad, Pattern
from .._plan._tape import Step
from ..interop._framework import Framework, framework_named, framework_of
from ..interop._gpu import HOST
from ..raw_kernels._table import Border
from ..tv_tensors import Image, Mask, TVTensor, Video
from ..tv_tensors._targets import unread_file
from ..tv_tensors._wrappers import loaded_torch_classes
from ._extents import check_pixels
from ._tracked import TrackedSource

NUMPY = framework_named("numpy")


class Form(NamedTuple):
    """The kind of object that an image came as, and so will be handed back as."""

    framework: Framework = NUMPY
    layout: str = "HWC"
    rank: int = 3  # without leading dimensions; 2 is an image with no channel axis
    wrapper: Any = None  # a tv_tensors class
    pil_mode: str | None = None
    pil_like: Any = None  # the image whose palette and metadata carry over
    explicit: bool = False  # whether its type says that it is an image; a plain array's does not
    channels_last: bool = False  # CHW to look at, HWC in memory
    layout_is_chosen: bool = False  # whether a transform chose the layout, which `batch` then keeps
    on_host: bool = False  # whether it is handed back on the host even if it is computed on a GPU
    is_mask: bool = False  # then it has rank 2, and each plane is a frame


_DECODED = Form(explicit=True)


class Pending:
    """An image that is not computed yet: a source, the steps recorded on it, and the size and dtype that they give.

    It is immutable, so a transform may use one input twice. In a group it stands for one image of each row, and its
    sizes and its steps' numbers may be columns.
    """

    __slots__ = ("channels", "device", "dtype", "form", "height", "source", "steps", "width")

    def __init__(
        self,
        source: Source,
        steps: tuple[Step, ...],
        height: int,
        width: int,
        channels: int,
        dtype: np.dtype,
        form: Form,
        device: object = None,
    ) -> None:
        self.source = source
        self.steps = steps
        self.height = height
        self.width = width
        self.channels = channels
        self.dtype = dtype
        self.form = form
        self.device = device

    @staticmethod
    def of(source: Source, form: Form) -> Pending:
        return Pending(source, (), source.height, source.width, source.channels, source.dtype, form)

    @staticmethod
    def of_file(file: File) -> Pending:
        return Pending.of(FileSource(file), _DECODED)

    @staticmethod
    def of_files(sources: SourceColumn) -> Pending:
        return Pending.of(sources, _DECODED)

    @staticmethod
    def decoded(array: Any, path: str | None = None) -> Pending:
        """The HWC pixels of a file, which go wherever the file would."""
        if isinstance(array, np.ndarray):
            return Pending.of(CachedSource(array, path), _DECODED)
        return lift(array, "HWC").but(form=_DECODED)

    def moved(self, step: Step, height: int, width: int) -> Pending:
        """After a step that changes the geometry. Every such result passes here, so here its size is checked."""
        if height is not self.height or width is not self.width:
            check_pixels(height, width)
        steps = (*self.steps, step)
        return Pending(self.source, steps, height, width, self.channels, self.dtype, self.form, self.device)

    def mapped(self, step: Step, channels: int, dtype: np.dtype) -> Pending:
        """After a step that changes the values."""
        steps = (*self.steps, step)
        return Pending(self.source, steps, self.height, self.width, channels, dtype, self.form, self.device)

    def but(self, **changes: Any) -> Pending:
        """A copy with these attributes changed."""
        image = Pending(
            self.source, self.steps, self.height, self.width, self.channels, self.dtype, self.form, self.device
        )
        for name, value in changes.items():
            setattr(image, name, value)
        return image

    @staticmethod
    def canvas(height: int, width: int, channels: int, dtype: np.dtype, fill: tuple[float, ...] = (0,)) -> Pending:
        """A flat image that takes no memory."""
        check_pixels(height, width)
        step = Pad(0, 0, height, width, int(Border.CONSTANT), fill, channels, dtype)
        return Pending(Blank(channels, dtype), (step,), height, width, channels, dtype, _DECODED)

    def as_array(self) -> Pending:
        """The same image, to be handed back as an array even if it came from PIL."""
        return self.but(form=_DECODED) if self.form.pil_mode else self

    def entries(self) -> list[Pending]:
        """The images along the first leading dimension."""
        source = self.source
        assert isinstance(source, ArraySource)
        entries = [self.but(source=source.pick(index)) for index in range(source.lead[0])]
        for k, step in enumerate(self.steps):
            if isinstance(step, Pattern) and step.first_frame is not None:  # Each keeps the noise that it had.
                for index, entry in enumerate(entries):
                    moved = step._replace(first_frame=step.first_frame + index * math.prod(source.lead[1:]))
                    entry.steps = (*entry.steps[:k], moved, *entry.steps[k + 1 :])
        return entries

    @property
    def shape(self) -> tuple[int, ...]:
        height, width, channels, form = self.height, self.width, self.channels, self.form
        if form.rank < 3 and channels == 1:
            return self.source.lead + (height, width)[2 - form.rank :]
        return self.source.lead + ((channels, height, width) if form.layout == "CHW" else (height, width, channels))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stands_for(self) -> type:
        """The type that it counts as, in `isinstance` and in arguments keyed by type."""
        form = self.form
        if form.wrapper is not None:
            return form.wrapper
        if form.pil_mode is not None:
            return sys.modules["PIL.Image"].Image
        if form.explicit:
            return Image
        return sys.modules["torch"].Tensor if form.framework.name == "torch" else np.ndarray

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(_NOT_COMPUTED)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(_NOT_COMPUTED)

    def __dir__(self) -> list[str]:
        """What a fusable transform may rely on."""
        return ["dtype", "ndim", "shape"]

    def __repr__(self) -> str:
        return f"<pending image {self.shape} {self.dtype}>"


_NOT_COMPUTED = (
    "this image's pixels are not computed yet; a transform with fusable = True may only pass it to gpuvision's "
    "functionals, so remove that line to get real arrays"
)


class Kind(Enum):
    IMAGE = "an image by its type"
    ARRAY = "an array, which may be the image"
    TARGET = "a tv_tensor that is not an image"
    OTHER = "anything else"

    __hash__ = object.__hash__  # Enum's own is written in Python.


_ARRAY = Kind.ARRAY
_kinds: dict[type, Kind] = {}
_with_kernels: set[type] = set()


def kind_of(leaf: Any) -> Kind:
    """What a leaf is, by its type alone."""
    try:
        return _kinds[type(leaf)]
    except KeyError:
        return _kinds.setdefault(type(leaf), _classify(leaf))


def treat_as_target(cls: type) -> None:
    """A type with kernels of its own must reach them as it is, even if it is a kind of image."""
    _with_kernels.add(cls)
    _kinds.clear()


def _classify(leaf: Any) -> Kind:
    if has_kernels(leaf):
        return Kind.TARGET
    if isinstance(leaf, Pending | EncodedImage | Image | Video) or is_pil(leaf):
        return Kind.IMAGE
    if isinstance(leaf, TVTensor):
        return Kind.TARGET
    return Kind.OTHER if framework_of(leaf) is None else Kind.ARRAY


def is_pil(leaf: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(leaf, pillow.Image)


def lift(leaf: Any, layout: str | None = None) -> Pending:
    """Any image or mask as a `Pending` with no steps. `layout` is for a bare array."""
    cls: Any = type(leaf)
    if cls is EncodedImage or isinstance(leaf, EncodedImage):
        return Pending.of_file(leaf._file())
    if cls is Pending:
        return leaf
    kind = kind_of(leaf)
    if kind is _ARRAY:
        image = _lift_array(leaf, layout, None)
    elif kind is not Kind.IMAGE and isinstance(leaf, Mask):
        if (file := unread_file(leaf)) is not None:
            return _lift_mask_file(file, cls)
        image = _lift_mask(leaf)
    elif kind is not Kind.IMAGE and not isinstance(leaf, Image | Video):
        raise not_an_image(leaf)
    elif is_pil(leaf):
        image = Pending.of(PilSource(leaf), Form(pil_mode=leaf.mode, pil_like=leaf, explicit=True))
    else:
        image = _lift_array(leaf, "CHW", cls) if is_tensor_subclass(cls) else _lift_array(leaf.data, leaf.layout, cls)
    image.source.original, image.source.original_form = leaf, image.form
    return image


@cache
def is_tensor_subclass(wrapper: Any) -> bool:
    return issubclass(wrapper, loaded_torch_classes("TVTensor"))


def plain_array(leaf: Any) -> Any:
    """The array that a tv_tensor holds. Anything else stays as it is."""
    cls: Any = type(leaf)
    if not issubclass(cls, TVTensor):
        return leaf
    return leaf.as_subclass(sys.modules["torch"].Tensor) if is_tensor_subclass(cls) else leaf.data


def _lift_array(array: Any, stated_layout: str | None, wrapper: type | None) -> Pending:
    framework = framework_of(array)
    assert framework is not None
    view = framework.view(array)
    stated_layout = stated_layout or framework.stated_layout(array)
    layout, rank = stated_layout or framework.layout, len(view.shape)
    source = (TrackedSource if view.wants_gradient else ArraySource)(array, view, layout)
    channels = source.channels
    if channels > 4 and stated_layout is None and layout == "HWC":
        raise ValueError(
            f"this array of shape {view.shape} would have {channels} channels, since only torch puts channels first. "
            "State its layout: tv_tensors.Image(x, layout='CHW') or tv_tensors.Image(x, layout='HWC')"
        )
    x_stride, channel_stride = (0, 0) if view.wants_gradient else source.pixels[2:4]
    channels_last = layout == "CHW" and channels > 1 and 0 < channel_stride < x_stride and framework.name == "torch"
    form = _array_form(framework.placing_like(array), layout, rank if rank < 3 else 3, wrapper, channels_last)
    return Pending(source, (), source.height, source.width, channels, view.dtype, form)


def _lift_mask(mask: Any) -> Pending:
    cls: Any = type(mask)
    array = mask if is_tensor_subclass(cls) else mask.data
    framework = framework_of(array)
    assert framework is not None
    view = framework.view(array)
    if len(view.shape) < 2:
        raise ValueError(f"a mask must have shape (..., H, W), got {view.shape}")
    source = (TrackedSource if view.wants_gradient else ArraySource)(array, view, "HW")
    return Pending.of(source, _mask_form(framework.placing_like(array), cls))


def _lift_mask_file(image: EncodedImage, cls: Any) -> Pending:
    from .._decode._masks import mask_file

    source = FileSource(mask_file(image))
    source.device = HOST  # So it goes where its image does.
    return Pending.of(source, _mask_form(NUMPY, cls, is_file=True))


@cache
def _mask_form(framework: Framework, wrapper: Any, is_file: bool = False) -> Form:
    return Form(framework, "CHW", 2, wrapper, explicit=is_file, is_mask=True)


def role_of(leaf: Any) -> Kind:
    """As `kind_of`, but a pending mask is a TARGET, or OTHER once `ToPureTensor` has unwrapped it."""
    if type(leaf) is Pending and leaf.form.is_mask:
        return Kind.OTHER if leaf.form.wrapper is None else Kind.TARGET
    return _kinds.get(type(leaf)) or kind_of(leaf)


def has_kernels(leaf: Any) -> bool:
    """Whether users have registered a kernel for its type."""
    return bool(_with_kernels) and not _with_kernels.isdisjoint(type(leaf).__mro__)


@cache
def _array_form(framework: Framework, layout: str, rank: int, wrapper: Any, channels_last: bool) -> Form:
    return Form(framework, layout, rank, wrapper, explicit=wrapper is not None, channels_last=channels_last)


def not_an_image(leaf: Any) -> TypeError:
    is_file = isinstance(leaf, str | bytes) or hasattr(leaf, "__fspath__")
    fix = "wrap a path or a file's bytes in io.EncodedImage" if is_file else "pass an array, PIL image or EncodedImage"
    return TypeError(f"expected an image, got {type(leaf).__name__}; {fix}")
