"""torchvision's ways into torch and back to PIL. Inside a chain they do not break fusion."""

from typing import Any

from ..._record._columns import as_plain_arrays, kinds_of, map_rows
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, from_host
from ..._record._pending import Kind, Pending, is_tensor_subclass, kind_of, plain_array, role_of
from ..._run._call import Call
from ..._run._splitting import for_each_group
from ...interop._framework import check_framework_name, framework_named
from ...tv_tensors._wrappers import torch_class
from . import functional as F
from ._transform import Transform
from .functional._conversion import is_picture

_PLAIN = {Kind.ARRAY, Kind.OTHER}


class _Conversion(Transform):
    fusable = True

    def __init__(self, *, to: str = "torch", device: Any = None) -> None:
        super().__init__(device=device)
        check_framework_name(to)
        self.to = to

    def _apply(self, group: Group) -> None:
        super()._apply(group)
        for i in group.targets:
            mask = group.leaves[i]
            if type(mask) is Pending and mask.form.explicit:  # A mask's file goes into the framework with its image.
                wrapper = torch_class("Mask") if self.to == "torch" else mask.form.wrapper
                form = mask.form._replace(framework=framework_named(self.to), wrapper=wrapper, explicit=False)
                group.leaves[i] = mask.but(form=form)
        group.drop_extra_images()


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
    _takes_groups = False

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
            return as_plain_arrays(inpt, inpt.data)
        if type(inpt) is not Pending:
            return plain_array(from_host(inpt) if type(inpt) in ON_HOST else inpt)
        form = inpt.form
        if form.wrapper is None:
            return inpt
        # A bare array would be taken in its framework's layout, so remember the one that was stated.
        chosen = not (form.is_mask or is_tensor_subclass(form.wrapper)) and form.layout != form.framework.layout
        return inpt.but(form=form._replace(wrapper=None, explicit=False, layout_is_chosen=chosen))

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return for_each_group(self._unwrap, groups, call)

    def _unwrap(self, group: Group) -> None:
        for i, column in enumerate(group.leaves):
            if not kinds_of(column) <= _PLAIN:
                group.leaves[i] = map_rows(
                    lambda leaf: leaf if kind_of(leaf) in _PLAIN else self.transform(leaf, {}), column
                )
        group.targets = ()
        group.drop_extra_images()


def _is_typed(image: Pending, to: str) -> bool:
    return image.form.wrapper is not None and image.form.framework.name == to
