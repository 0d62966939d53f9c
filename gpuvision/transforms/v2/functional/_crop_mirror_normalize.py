"""DALI's crop_mirror_normalize, as steps that fold into one stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._base._devices import merge_devices
from ...._base._finite import finite_arguments
from ...._base._random import rng
from ...._plan._program import instruction, quantize
from ...._plan._steps import Pointwise
from ...._record._group import Group
from ...._record._host_targets import size_of
from ...._record._pending import Pending, lift
from ...._record._regroup import for_each_value
from ...._record._rules import always, as_float, ever, pick, rule, smaller
from ...._run._call import Call
from ...._run._collate import start_collating
from ...._run._compute import final_result, stack_now
from ...._run._failures import Failures
from ...._run._splitting import for_each_group
from ....interop._dtypes import as_dtype
from ....interop._eager import eager
from ....raw_kernels._table import Op
from ....tv_tensors._wrappers import parse_layout
from ._arguments import check_per_channel, numbers_in, parse_fill, parse_size
from ._geometry import crop as crop_to
from ._geometry import horizontal_flip, record_crop

_POLICIES, _ROUNDINGS = ("error", "pad", "trim_to_shape"), ("round", "truncate")


@dataclass
class Settings:
    """The arguments that all samples share, checked."""

    crop: Any
    mean: Any
    std: Any
    output_layout: str
    dtype: Any
    input_layout: str | None
    scale: float
    shift: float
    pad_output: bool
    out_of_bounds_policy: str
    fill_values: Any
    rounding: str

    def __post_init__(self) -> None:
        self.crop = None if self.crop is None else parse_size(self.crop, "crop")
        self.mean, self.std = numbers_in(self.mean, "mean"), numbers_in(self.std, "std")
        self.fill_values, self.dtype = numbers_in(self.fill_values, "fill_values"), as_dtype(self.dtype)
        self.output_layout = parse_layout(self.output_layout)
        self.input_layout = None if self.input_layout is None else parse_layout(self.input_layout)
        if not all(self.std):
            raise ValueError(f"std must not contain zero, got {self.std}")
        for name, choices in (("out_of_bounds_policy", _POLICIES), ("rounding", _ROUNDINGS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"unknown {name} {getattr(self, name)!r}; use one of {choices}")
        self._program = instruction(Op.SUBTRACT, *self.mean) + instruction(Op.DIVIDE, *self.std)
        self._program += instruction(Op.MULTIPLY, self.scale) if self.scale != 1 else b""
        self._program += instruction(Op.SUBTRACT, -self.shift) if self.shift else b""
        self._program += quantize(self.dtype, Op.ROUND)

    def record(self, image: Pending, mirror: Any, position_y: float, position_x: float) -> Pending:
        if image.form.rank < 2 or ever(image.height * image.width == 0):
            raise ValueError(f"expected an image, got shape {image.shape}")
        channels, program = image.channels, self._program
        check_per_channel(self.mean, channels, "mean")
        check_per_channel(self.std, channels, "std")
        fill = self.fill_values
        if self.pad_output and channels & (channels - 1):
            added = (1 << channels.bit_length()) - channels
            fill = fill + (0,) * added if len(fill) == channels else fill
            program += instruction(Op.ADD_CHANNELS, integers=[channels + added])
            if self.out_of_bounds_policy == "pad":  # Then the added channels are padding like any other.
                held = parse_fill(fill, channels + added, self.dtype)[-added:]
                program += instruction(Op.SUBTRACT, *[0] * channels, *(-value for value in held))
            channels += added
        # Normalizing comes first because the fill is a value of the output. Only what the crop keeps is computed.
        image = image.as_array().mapped(Pointwise("normalize", program, self.dtype, channels), channels, self.dtype)

        if self.crop is not None:
            top, height = self._extent(size_of(image), image.height, self.crop[0], position_y)
            left, width = self._extent(size_of(image), image.width, self.crop[1], position_x)
            image = record_crop(image, top, left, height, width, fill)
        image = for_each_value(mirror, _mirrored, image)
        form = image.form
        keeps_wrapper = form.framework.name != "torch" or self.output_layout == "CHW"
        changes = {"layout": self.output_layout, "rank": 3, "channels_last": False, "layout_is_chosen": True}
        return image.but(form=form._replace(wrapper=form.wrapper if keeps_wrapper else None, **changes))

    def move(self, target: Any, mirror: Any, position_y: float, position_x: float) -> Any:
        """A mask, boxes or keypoints, as `record` moves their image."""
        if self.crop is not None:
            size = size_of(target)
            (top, height), (left, width) = map(self._extent, [size] * 2, size, self.crop, (position_y, position_x))
            target = crop_to(target, top, left, height, width)
        return for_each_value(mirror, _mirrored, target)

    def _extent(self, image_size: tuple[int, int], size: int, wanted: int, position: float) -> tuple[int, int]:
        if not always((position >= 0) & (position <= 1)):
            raise ValueError(f"crop_pos_x and crop_pos_y must be between 0 and 1, got {position}")
        if self.out_of_bounds_policy == "error" and ever(wanted > size):
            raise ValueError(
                f"crop {self.crop} is larger than the {image_size[0]}x{image_size[1]} image; "
                "resize first, or pass out_of_bounds_policy='pad' or 'trim_to_shape'"
            )
        if self.out_of_bounds_policy == "trim_to_shape":
            wanted = smaller(wanted, size)
        return _anchor(as_float(position), size - wanted, self.rounding == "round"), wanted


@rule
def _anchor(position: float, margin: int, rounds: bool) -> int:
    anchor = np.float64(np.float32(position)) * margin  # DALI holds positions as float32.
    return int(anchor + math.copysign(0.5, anchor) if rounds else anchor)


def _mirrored(mirror: Any, leaf: Any) -> Any:
    return horizontal_flip(leaf) if mirror else leaf


class PerSample:
    """`mirror` and the crop's position, each one value for all samples or one for each."""

    def __init__(self, mirror: Any, crop_pos_y: Any, crop_pos_x: Any) -> None:
        given = {"mirror": mirror, "crop_pos_y": crop_pos_y, "crop_pos_x": crop_pos_x}
        self.values = {name: numbers_in(value, name) if _is_list(value) else value for name, value in given.items()}
        self.varies = any(isinstance(value, tuple) for value in self.values.values())

    def of(self, index: Any, count: int) -> list[Any]:
        for name, value in self.values.items():
            if isinstance(value, tuple) and len(value) != count:
                raise ValueError(f"{name} has {len(value)} values for {count} samples; give one, or one for each")
        return [pick(value, index) if isinstance(value, tuple) else value for value in self.values.values()]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


@eager
@finite_arguments
def crop_mirror_normalize(
    images: Any,
    *,
    crop: int | Sequence[int] | None = None,
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    mirror: bool | Sequence[bool] = False,
    output_layout: str = "CHW",
    dtype: Any = "float32",
    crop_pos_x: float | Sequence[float] = 0.5,
    crop_pos_y: float | Sequence[float] = 0.5,
    input_layout: str | None = None,
    scale: float = 1,
    shift: float = 0,
    pad_output: bool = False,
    out_of_bounds_policy: str = "error",
    fill_values: float | Sequence[float] = 0,
    rounding: str = "round",
    collate: str | None = None,
    device: Any = None,
) -> Any:
    """Crop, mirror, normalize, transpose and cast in one kernel, as DALI's operator does.

    The result is `(x - mean) / std * scale + shift`.

    Args:
        images: one image, a stacked batch, or a list of images of any sizes.
        crop: the (height, width) to cut out, one number for a square, or None to keep the whole image.
        mean: the value to subtract from each channel, on the input's own scale, so 0 to 255 for uint8.
        std: the value to divide each channel by, on the same scale.
        mirror: whether to flip horizontally: one bool, or one for each image.
        output_layout: "CHW" or "HWC".
        dtype: the result's dtype, as a string or any framework's dtype.
        crop_pos_x: the crop's place, from 0 at the left to 1 at the right: one number, or one for each image.
        crop_pos_y: the same, from the top to the bottom.
        input_layout: "CHW" or "HWC" for plain arrays, if they are not in their framework's usual layout.
        scale: a factor that is applied after normalizing.
        shift: a number that is added last.
        pad_output: add channels up to a power of two. They are zero, or `fill_values` if the policy is "pad".
        out_of_bounds_policy: what to do if the crop is larger than the image: "error", "trim_to_shape" or "pad".
        fill_values: what the policy "pad" pads with, as values of the output.
        rounding: how the crop's corner becomes a whole pixel: "round" (halves away from zero) or "truncate".
        collate: for a list, "stack" or "list". By default the results are stacked if they have one shape.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    settings = Settings(
        *(crop, mean, std, output_layout, dtype, input_layout, scale, shift),
        *(pad_output, out_of_bounds_policy, fill_values, rounding),
    )
    if collate not in (None, "stack", "list"):
        raise ValueError(f"collate must be 'stack', 'list' or None, got {collate!r}")
    each, call = PerSample(mirror, crop_pos_y, crop_pos_x), Call(device)

    def record(image: Pending, index: int, count: int) -> Pending:
        return settings.record(image, *each.of(index, count))

    if isinstance(images, list | tuple):
        if not images:
            raise ValueError("the list of images is empty")

        def record_row(single: Group) -> None:
            image = lift(single.leaves[0], settings.input_layout)
            single.leaves[0], single.images = record(image, single.rows.item(), len(images)), [0]

        rows, call.failures = np.arange(len(images)), Failures(range(len(images)))
        singles = [Group([image], None, rng(), row) for image, row in zip(images, rows[:, None], strict=True)]
        shapes = {single.leaves[0].shape for single in for_each_group(record_row, singles, call)}
        call.collate = collate or ("stack" if len(shapes) == 1 else "list")
        return start_collating(singles, call).finish().batch

    image = lift(images, settings.input_layout)
    if device is not None:
        image = image.but(device=merge_devices(image.device, device))
    if each.varies and image.source.lead and image.source.lead[0]:
        entries = image.entries()
        result = stack_now([record(entry, i, len(entries)) for i, entry in enumerate(entries)], call)
    else:
        result = record(image, 0, 1)
    return result if type(images) is Pending else final_result(result, call)
