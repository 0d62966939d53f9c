"""torchvision's ways into torch and back to PIL. Inside a chain they do not break fusion."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._record._batch import Batch
from ..._record._host_targets import ON_HOST, restore
from ..._record._pending import Kind, Pending, is_tensor_subclass, kind_of, plain_array, role_of
from ..._record._sample import Sample
from ..._run._call import Call
from ...interop._framework import check_framework_name, framework_named
from ...tv_tensors._wrappers import torch_class
from . import functional as F
from ._transform import Transform, takes_columns
from .functional._conversion import is_picture


class _Conversion(Transform):
    fusable = True

    def __init__(self, *, to: str = "torch", device: Any = None) -> None:
        super().__init__(device=device)
        check_framework_name(to)
        self.to = to

    def _draw_and_apply(self, sample: Sample, transform: Callable[[Any, Any], Any]) -> None:
        super()._draw_and_apply(sample, transform)
        for i in sample.targets:
            mask = sample.leaves[i]
            if type(mask) is Pending and mask.form.explicit:  # A mask's file goes into the framework with its image.
                wrapper = torch_class("Mask") if self.to == "torch" else mask.form.wrapper
                form = mask.form._replace(framework=framework_named(self.to), wrapper=wrapper, explicit=False)
                sample.leaves[i] = mask.but(form=form)
        sample.drop_extra_images()


class ToImage(_Conversion):
    """Convert each image to a `tv_tensors.Image`, with the same values.

    Args:
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        stays = role_of(inpt) is Kind.TARGET or (type(inpt) is Pending and _is_typed(inpt, self.to))
        return inpt if stays else F.to_image(inpt, to=self.to)


class PILToTensor(_Conversion):
    """Convert each PIL image or file to a plain array, with the same values.

    Args:
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        applies = is_picture(inpt) if type(inpt) is Pending else hasattr(inpt, "getbands")
        return F.pil_to_tensor(inpt, to=self.to) if applies else inpt


class ToTensor(_Conversion):
    """Convert each PIL image, file or HWC array to a plain array. uint8 values become floats from 0 to 1.

    Args:
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_torch = inpt.form.framework.name == "torch" if type(inpt) is Pending else hasattr(inpt, "as_subclass")
        return inpt if is_torch or role_of(inpt) is Kind.TARGET else F.to_tensor(inpt, to=self.to)


class ToPILImage(Transform):
    """Convert each image to a PIL image. Floats from 0 to 1 become uint8, unless `mode` is "F".

    Args:
        mode: the PIL mode. By default it follows from the channels and the dtype.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True
    _takes_columns = False

    def __init__(self, mode: str | None = None, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.mode = mode

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_pil = inpt.form.pil_mode is not None if type(inpt) is Pending else hasattr(inpt, "getbands")
        return inpt if is_pil or role_of(inpt) is Kind.TARGET else F.to_pil_image(inpt, self.mode)


class ToPureTensor(Transform):
    """Replace every tv_tensor by the plain array that it holds.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if type(inpt) in ON_HOST and inpt.owners is not None:
            return inpt.bare(inpt.data)
        if type(inpt) is not Pending:
            return plain_array(restore(inpt) if type(inpt) in ON_HOST else inpt)
        form = inpt.form
        if form.wrapper is None:
            return inpt
        # A bare array would be taken in its framework's layout, so remember the one that was stated.
        chosen = not (form.is_mask or is_tensor_subclass(form.wrapper)) and form.layout != form.framework.layout
        return inpt.but(form=form._replace(wrapper=None, explicit=False, layout_is_chosen=chosen))

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        for sample in samples:
            if sample.error is None:
                self._unwrap(sample)

    def _record_batch(self, batch: Batch, call: Call) -> None:
        is_ready = batch.was_lifted and batch.samples is None  # Else unwrapping may change which leaves are images.
        if not (is_ready and takes_columns(self) and batch.attempt(self._record_columns)):
            self._record(batch.apart(), call)

    def _record_columns(self, batch: Batch) -> None:
        self._unwrap(batch)

    def _unwrap(self, sample: Sample) -> None:
        sample.leaves = [
            leaf if kind_of(leaf) in (Kind.ARRAY, Kind.OTHER) else self.transform(leaf, {}) for leaf in sample.leaves
        ]
        sample.targets = ()
        sample.drop_extra_images()


def _is_typed(image: Pending, to: str) -> bool:
    return image.form.wrapper is not None and image.form.framework.name == to
