"""The steps that only processors have."""

from types import SimpleNamespace
from typing import Any

from ..._plan._program import instruction
from ..._plan._steps import Pointwise
from ..._record._background import on_background
from ..._record._group import Group
from ..._record._pending import Kind, Pending, lift, role_of
from ..._run._call import Call
from ..._run._compute import final_result
from ..._run._pieces import PieceTable
from ...interop._dtypes import UINT8
from ...raw_kernels._table import Op
from ...transforms.v2 import functional as F
from ...transforms.v2._pieces import refuse_targets
from ...transforms.v2._transform import Transform
from ...transforms.v2._utils import query_size
from ._families import FAMILIES, Settings
from ._image_rules import CUTTING, MOVING, OF_VALUES, resized
from ._outputs import arranged
from ._sizes import SIZE_RULES

_WHITE = (255, 255, 255)
_NOT_LEVELS = ("P", "PA", "1", "CMYK", "YCbCr", "HSV", "LAB")  # modes whose values are no levels of gray or of RGB

# White, less the share of its distance from white that alpha gives each colour.
_BLEND_ON_WHITE = b"".join(
    [
        instruction(Op.SUBTRACT, *_WHITE, 0),
        instruction(Op.MULTIPLY, -1, -1, -1, 1),
        instruction(Op.PREMULTIPLY),
        instruction(Op.PICK_CHANNELS, integers=(0, 1, 2)),
        instruction(Op.MULTIPLY, -1),
        instruction(Op.SUBTRACT, -255),
    ]
)


def _is_image(leaf: Any) -> bool:
    return type(leaf) is Pending and role_of(leaf) is Kind.IMAGE


class PaletteToRGB(Transform):
    """A PIL image with a palette, or in another colour space, becomes RGB. All other images stay as they are."""

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.grayscale_to_rgb(inpt) if _is_image(inpt) and inpt.form.pil_mode in _NOT_LEVELS else inpt


class RGBOnWhite(Transform):
    """Any image becomes RGB, with white where it was transparent. A file keeps a `background` of its own."""

    fusable = True
    _background = _WHITE

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not _is_image(inpt):
            return inpt
        mode, like = inpt.form.pil_mode, inpt.form.pil_like
        if mode in ("RGBA", "LA", "PA") or (like is not None and like.info.get("transparency") is not None):
            from ..._decode._pil_images import blended

            image = lift(blended(final_result(inpt.but(device=None), Call()), _WHITE))
            image.source.made_from = inpt
            return image.but(device=inpt.device).as_array()
        if mode is None and inpt.channels == 4:
            if inpt.dtype != UINT8:
                raise TypeError(f"transparency is blended only in uint8 images, and this one is of {inpt.dtype}")
            return inpt.mapped(Pointwise("blend on white", _BLEND_ON_WHITE, UINT8, 3), 3, UINT8)
        return F.grayscale_to_rgb(on_background(inpt, _WHITE)).as_array()


class ProcessorRule(Transform):
    """One of the rules in `_sizes.py` and `_image_rules.py`, with a processor's settings."""

    fusable = True

    def __init__(self, rule: str, settings: Settings) -> None:
        super().__init__()
        if not any(rule in rules for rules in (SIZE_RULES, MOVING, OF_VALUES, CUTTING)):
            raise ValueError(f"unknown rule {rule!r}")
        self.rule, self.settings = rule, dict(settings)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if self.rule in CUTTING:
            refuse_targets(flat_inputs)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"images_in_sample": sum(map(_is_image, flat_inputs))}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        settings = SimpleNamespace(**self.settings | params)
        if _is_image(inpt):
            inpt = inpt.as_array()
        if self.rule in SIZE_RULES:
            return resized(inpt, SIZE_RULES[self.rule](*query_size([inpt]), settings), settings)
        if self.rule in MOVING:
            return MOVING[self.rule](inpt, settings)
        return (OF_VALUES.get(self.rule) or CUTTING[self.rule])(inpt, settings) if _is_image(inpt) else inpt


class ModelInputs(Transform):
    """It makes its chain's batches the mapping that the family's processor returns. Channels come first."""

    fusable = True
    _gathers_images = True

    def __init__(self, family: str, settings: Settings) -> None:
        super().__init__()
        if family not in FAMILIES:
            raise ValueError(f"unknown family {family!r}")
        self.family, self.settings = family, dict(settings)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not _is_image(inpt):
            return inpt
        form = inpt.as_array().form._replace(layout="CHW", layout_is_chosen=True, channels_last=False, rank=3)
        return inpt.but(form=form)

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        call.arrange = self._arrange
        return super()._record(groups, call)

    def _arrange(self, table: PieceTable | None) -> dict[str, Any]:
        if table is None:
            return {}
        family, settings = FAMILIES[self.family], SimpleNamespace(**self.settings)
        if not CUTTING.keys().isdisjoint(family.rules.split()):
            table.check_is_cut()
        return arranged(table, family.layout, {"pixel_values": "pixels", **family.outputs}, settings)
