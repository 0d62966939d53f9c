"""torchvision's ways into torch and back to PIL. They change only the form of the result, so chains stay fused."""

import sys
from typing import Any

import numpy as np

from ...._plan._program import instruction, quantize
from ...._plan._steps import Pointwise
from ...._record._pending import Form, Pending, lift
from ...._record._tracked import TrackedSource
from ....interop._dtypes import BOOL, FLOAT32, FLOATS, UINT8, UINT16, as_dtype
from ....interop._framework import framework_named
from ....raw_kernels._table import Op
from ....tv_tensors import Image
from ....tv_tensors._wrappers import torch_class
from ._dispatch import functional
from ._values import record_to_dtype

_GRAY_MODES = {UINT8: "L", UINT16: "I;16", np.dtype(np.int16): "I;16", np.dtype(np.int32): "I", FLOAT32: "F"}
_COLOUR_MODES = {2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_BY_255 = instruction(Op.DIVIDE, 255)


def _plain_form(to: str) -> Form:
    framework = framework_named(to)
    return Form(framework, framework.layout)


def to_image(inpt: Any, *, to: str = "torch", device: Any = None) -> Any:
    """Convert any image to a `tv_tensors.Image`, with the same values.

    Args:
        inpt: an image, a stack of images or a video.
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if to == "torch" and device is None and isinstance(inpt, getattr(sys.modules.get("torch"), "Tensor", ())):
        return Image(inpt)
    return _to_image(inpt, to, device=device)


@functional
def _to_image(inpt: Any, to: str, *, device: Any = None) -> Any:
    framework, wrapper = framework_named(to), torch_class("Image") if to == "torch" else Image
    if inpt.form.wrapper is wrapper and inpt.form.framework is framework and inpt.form.layout == framework.layout:
        return inpt
    channels_last = inpt.form.channels_last and to == "torch"
    return inpt.but(form=Form(framework, framework.layout, 3, wrapper, explicit=True, channels_last=channels_last))


def pil_to_tensor(pic: Any, *, to: str = "torch", device: Any = None) -> Any:
    """Convert a PIL image or a file to a plain array, with the same values.

    Args:
        pic: a PIL image or an `EncodedImage`.
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return _pil_to_tensor(pic, to, device=device)


@functional
def _pil_to_tensor(inpt: Any, to: str, *, device: Any = None) -> Any:
    if not is_picture(inpt):
        raise TypeError(f"pil_to_tensor needs a PIL or encoded image, got {inpt.stands_for.__name__}; use to_image")
    return inpt.but(form=_plain_form(to))


def is_picture(image: Pending) -> bool:
    """Whether it came from PIL or a file, and has not been made an array of the caller's since."""
    return image.form.pil_mode is not None or (image.form.explicit and image.form.wrapper is None)


@functional
def to_tensor(inpt: Any, *, to: str = "torch", device: Any = None) -> Any:
    """Convert an image to a plain array. uint8 values become floats from 0 to 1.

    Args:
        inpt: a PIL image, an `EncodedImage` or an HWC array.
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if inpt.form.framework.name == "torch":
        raise TypeError("to_tensor got a torch tensor already; use to_dtype(x, 'float32', scale=True) to scale it")
    form = _plain_form(to)
    is_bilevel = inpt.form.pil_mode == "1"
    image = inpt.but(form=form)
    if image.dtype != UINT8 and not is_bilevel:
        return image
    dtype = as_dtype(sys.modules["torch"].get_default_dtype()) if to == "torch" else FLOAT32
    if is_bilevel:
        return record_to_dtype(image, dtype, scale=False)
    # A division, where to_dtype multiplies by 1 / 255: they differ in the last bit.
    step = Pointwise(f"scale to {dtype}", _BY_255 + quantize(dtype), dtype, image.channels)
    return image.mapped(step, image.channels, dtype)


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """Convert one image to a PIL image, on the host. Floats from 0 to 1 become uint8, unless `mode` is "F".

    Args:
        pic: the image.
        mode: the PIL mode. By default it follows from the channels and the dtype.
    """
    return _to_pil_image(pic, mode)


@functional
def _to_pil_image(inpt: Any, mode: str | None) -> Any:
    import PIL.Image  # noqa: F401  Pending.stands_for looks it up.

    if inpt.source.lead or inpt.channels > 4:
        raise ValueError(f"a PIL image is one image of at most 4 channels, got shape {inpt.shape}")
    image = inpt
    if type(image.source) is TrackedSource:  # Nobody expects a gradient through a PIL image.
        image = image.but(source=lift(image.source.array.detach()).source)
    if image.dtype in FLOATS and mode != "F":
        program = instruction(Op.MULTIPLY, 255) + quantize(image.dtype) + quantize(UINT8)
        image = image.mapped(Pointwise("scale to uint8", program, UINT8, image.channels), image.channels, UINT8)
    if image.channels == 1:
        modes: tuple[str | None, ...] = ("1" if image.dtype == BOOL else _GRAY_MODES.get(image.dtype),)
    else:
        modes = _COLOUR_MODES[image.channels] if image.dtype == UINT8 else (None,)
    if modes[0] is None:
        raise TypeError(f"PIL has no mode for {image.channels} channels of {image.dtype}; convert to uint8 first")
    if mode is not None and mode not in modes:
        raise ValueError(f"mode {mode!r} does not suit {image.channels} channels of {image.dtype}; use one of {modes}")
    return image.but(form=Form(pil_mode=mode or modes[0], explicit=True, on_host=True))
