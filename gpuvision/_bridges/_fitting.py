"""The ways in which other libraries size, crop and pad images for their pretrained models."""

import operator
from collections.abc import Sequence
from typing import Any

from .._plan._program import instruction
from .._plan._steps import Pointwise
from .._record._extents import centred, keep_aspect
from .._record._group import Group
from .._record._pending import Pending
from .._record._rules import ever, larger, rule
from .._run._call import Call
from .._run._padded import Padded
from ..raw_kernels._table import Op
from ..transforms.v2 import functional as F
from ..transforms.v2._geometry import FillByType, check_fill
from ..transforms.v2._transform import Transform
from ..transforms.v2._utils import for_type_of, query_size
from ..transforms.v2.functional._arguments import parse_size
from ..transforms.v2.functional._resize import Interpolation, filter_for
from ..tv_tensors import Mask

Size = tuple[int, int]


@rule
def _shorter_unless_too_long(height: int, width: int, side: int, longest: int) -> Size:
    shorter, longer, exact = min(height, width), max(height, width), float(side)
    if longer / shorter * side > longest:
        exact = longest * shorter / longer
    if round(exact) != shorter:
        shorter, longer = round(exact), int(exact * longer / shorter)
    return (shorter, longer) if height <= width else (longer, shorter)


@rule
def _within_floored(height: int, width: int, rows: int, columns: int) -> Size:
    factor = min(rows / height, columns / width)
    return int(height * factor), int(width * factor)


@rule
def _within_half_up(height: int, width: int, rows: int, columns: int) -> Size:
    factor = min(rows / height, columns / width)
    return int(height * factor + 0.5), int(width * factor + 0.5)


@rule
def _within(height: int, width: int, rows: int, columns: int) -> Size:
    divisor = max(height / rows, width / columns)
    return round(height / divisor), round(width / divisor)


@rule
def _covering(height: int, width: int, rows: int, columns: int) -> Size:
    divisor = min(height / rows, width / columns)
    return round(height / divisor), round(width / divisor)


@rule
def _nearest_scale(keeps_shape: bool, height: int, width: int, rows: int, columns: int, multiple: int) -> Size:
    down, across = rows / height, columns / width
    if keeps_shape:
        down = across = across if abs(1 - across) < abs(1 - down) else down
    return round(down * height / multiple) * multiple, round(across * width / multiple) * multiple


# Each takes the image's height and width, the two numbers of `size`, and `multiple`.
_SIZE_RULES: dict[str, Any] = {
    "exactly": lambda height, width, rows, columns, _: (rows, columns),
    "shorter": lambda height, width, side, *_: keep_aspect(height, width, side, 0),
    "shorter_unless_too_long": lambda *numbers: _shorter_unless_too_long(*numbers[:4]),
    "within": lambda *numbers: _within(*numbers[:4]),
    "within_floored": lambda *numbers: _within_floored(*numbers[:4]),
    "within_half_up": lambda *numbers: _within_half_up(*numbers[:4]),
    "covering": lambda *numbers: _covering(*numbers[:4]),
    "to_multiple": lambda *numbers: _nearest_scale(False, *numbers),
    "least_scaled_to_multiple": lambda *numbers: _nearest_scale(True, *numbers),
}
# Each gives where a crop starts, from how much larger the image is.
_ROUNDINGS: dict[str, Any] = {
    "even": centred,
    "toward_zero": lambda margin: (margin + (margin < 0)) // 2,
    "down": lambda margin: margin // 2,
}


def _one_of(value: str, name: str, choices: dict[str, Any]) -> str:
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}; use one of {', '.join(choices)}")
    return value


def _positive(multiple: int) -> int:
    if operator.index(multiple) < 1:
        raise ValueError(f"the sides cannot be made a multiple of {multiple}; give a positive number")
    return operator.index(multiple)


class FitSize(Transform):
    """Resize by one of the rules above. Masks take the pixel under each output's centre."""

    fusable = True

    def __init__(
        self, rule: str, size: int | Sequence[int], interpolation: Interpolation = "bilinear", multiple: int = 1
    ) -> None:
        super().__init__()
        filter_for(interpolation, True)
        self.rule, self.size = _one_of(rule, "rule", _SIZE_RULES), parse_size(size)
        self.interpolation, self.multiple = interpolation, _positive(multiple)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"size": _SIZE_RULES[self.rule](*query_size(flat_inputs), *self.size, self.multiple)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        interpolation = "nearest-exact" if isinstance(inpt, Mask) else self.interpolation
        return self._call_kernel(F.resize, inpt, params["size"], interpolation)


class MiddleCrop(Transform):
    """`CenterCrop` with a fill, and a choice of the side that an odd pixel goes to."""

    fusable = True

    def __init__(self, size: int | Sequence[int], rounding: str, fill: FillByType = 0) -> None:
        super().__init__()
        check_fill(fill)
        self.size, self.rounding, self.fill = parse_size(size), _one_of(rounding, "rounding", _ROUNDINGS), fill

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        (height, width), (rows, columns) = query_size([inpt]), self.size
        top, left = map(_ROUNDINGS[self.rounding], (height - rows, width - columns))
        if ever((height < rows) | (width < columns)):
            padding = [larger(amount, 0) for amount in (-left, -top, left + columns - width, top + rows - height)]
            inpt = self._call_kernel(F.pad, inpt, padding, for_type_of(inpt, self.fill, "fill", None))
        return self._call_kernel(F.crop, inpt, larger(top, 0), larger(left, 0), rows, columns)


class PadToMultiple(Transform):
    """Put zeros all round, until both sides are a multiple of `multiple`."""

    fusable = True

    def __init__(self, multiple: int) -> None:
        super().__init__()
        self.multiple = _positive(multiple)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        rows, columns = (-side % self.multiple for side in query_size([inpt]))
        return self._call_kernel(F.pad, inpt, [columns // 2, rows // 2, columns - columns // 2, rows - rows // 2])


class PadTo(Transform):
    """Put zeros below and to the right, up to `size`."""

    fusable = True

    def __init__(self, size: int | Sequence[int] | None) -> None:
        super().__init__()
        self.size = None if size is None else parse_size(size)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if self.size is None:
            return inpt
        (height, width), (rows, columns) = query_size([inpt]), self.size
        if ever((height > rows) | (width > columns)):
            raise ValueError(f"cannot pad {height}x{width} pixels to {rows}x{columns}; raise the processor's pad_size")
        return self._call_kernel(F.pad, inpt, [0, 0, columns - width, rows - height])


class PadBatch(PadTo):
    """It makes its chain's batches `Padded`, so that they come with a mask of their pixels."""

    @property
    def _batch_padding(self) -> Padded:  # type: ignore[override]
        return Padded(self.size)

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return groups if isinstance(call.collate, Padded) else super()._record(groups, call)


class ReduceLabels(Transform):
    """Count a mask's classes from what was 1. The background, 0, becomes 255, and 255 stays."""

    fusable = True
    _transformed_types = (Mask,)

    def transform(self, inpt: Pending, params: dict[str, Any]) -> Any:
        if inpt.dtype != "uint8":
            raise TypeError(f"do_reduce_labels needs masks of uint8, got {inpt.dtype}; cast them first")
        # 255 first joins the background, and then all go down by one, around the circle of 256.
        program = instruction(Op.SOLARIZE, 255, 255) + instruction(Op.SUBTRACT, 1) + instruction(Op.WRAP)
        return inpt.mapped(Pointwise("reduce labels", program, inpt.dtype, 1), 1, inpt.dtype)
