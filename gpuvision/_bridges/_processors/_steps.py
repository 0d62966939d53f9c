"""A family's rules as a list of transforms."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...transforms.v2._colour import RGB
from ...transforms.v2._geometry import Resize
from ...transforms.v2._transform import Transform
from ...transforms.v2._values import Normalize, ToDtype
from ...transforms.v2.functional._arguments import numbers_in
from .._fitting import FitSize, MiddleCrop, PadBatch, PadTo, PadToMultiple, ReduceLabels
from ._families import FAMILIES, Settings
from ._sizes import SIZE_RULES, sides_named
from ._transforms import ModelInputs, PaletteToRGB, ProcessorRule, RGBOnWhite

_MASKS_TOO = ("beit", "segformer", "detr", "rtdetr")  # Their processors take the pixel under each output's centre.


class _Processor(NamedTuple):
    family: str
    settings: Settings
    uses_pillow: bool

    @property
    def rounding(self) -> str:
        return "down" if self.uses_pillow else "toward_zero"

    def sides(self, name: str) -> Any:
        return tuple(sides_named(self.settings[name], "height", "width"))


def steps_of(family: str, settings: Settings, uses_pillow: bool, gives_mapping: bool, blends: bool) -> list[Transform]:
    """If it `gives_mapping`, its batches are as the processor's results, and else arrays. It `blends` onto white."""
    if settings["resample"] == "nearest":
        if uses_pillow and settings["do_resize"]:
            raise ValueError(
                "gpuvision does not follow resample=NEAREST of a Pillow processor; load the default processor"
            )
        settings = settings | {"resample": "nearest-exact"}
    processor, (rules, _, outputs, layout, _) = _Processor(family, settings, uses_pillow), FAMILIES[family]
    steps: list[Transform] = [(RGBOnWhite() if blends else RGB()) if settings["do_convert_rgb"] else PaletteToRGB()]
    if settings.get("do_reduce_labels"):
        if settings.get("ignore_index") not in (None, 255):
            raise ValueError("gpuvision follows do_reduce_labels only with ignore_index=255")
        steps.append(ReduceLabels())
    if gives_mapping and layout == "joined" and "original_sizes" in outputs.values():
        steps.append(ProcessorRule("noted_size", {}))
    for rule in rules.split():
        if settings["do_resize"] or not (rule in SIZE_RULES or rule.endswith("resize")):
            steps += _COMMON_STEPS[rule](processor) if rule in _COMMON_STEPS else [ProcessorRule(rule, settings)]
    size = processor.sides("pad_size") if settings["pads_batch"] and settings["pad_size"] else None
    if gives_mapping:  # Where nothing reports the size before the padding, a single image can have it too.
        return [*steps, *([PadTo(size)] if size and not outputs else []), ModelInputs(family, settings)]
    if settings["pads_batch"]:
        steps.append(PadBatch(size) if size is None or "pixel_mask" in outputs else PadTo(size))
    return steps


def _unknown_size(processor: _Processor) -> ValueError:
    size = processor.settings["size"]
    return ValueError(f"gpuvision does not know what size={size} means to a {processor.family} processor")


def _resize(processor: _Processor) -> list[Transform]:
    interpolation = processor.settings["resample"]
    sides: int | tuple[int, int]
    match processor.settings["size"]:
        case {"height": rows, "width": columns, **rest} if not rest:
            rule, sides = "exactly", (rows, columns)
        case {"shortest_edge": side, **rest} if not rest:
            rule, sides = "shorter", side
        case {"shortest_edge": side, "longest_edge": longest, **rest} if not rest:
            return [FitSize("shorter_unless_too_long", (side, longest), interpolation)]
        case {"max_height": rows, "max_width": columns, **rest} if not rest:
            return [FitSize("within_floored", (rows, columns), interpolation)]
        case _:
            raise _unknown_size(processor)
    return [FitSize(rule, sides, interpolation) if processor.family in _MASKS_TOO else Resize(sides, interpolation)]


def _convnext_resize(processor: _Processor) -> list[Transform]:
    settings = processor.settings
    (side,) = sides_named(settings["size"], "shortest_edge")
    if side >= 384:
        return [Resize((side, side), settings["resample"])]
    enlarged = int(side / (settings["crop_pct"] or FAMILIES["convnext"].defaults["crop_pct"]))
    return [Resize(enlarged, settings["resample"]), MiddleCrop(side, processor.rounding)]


def _dpt_resize(processor: _Processor) -> list[Transform]:
    settings = processor.settings
    rule = "least_scaled_to_multiple" if settings["keep_aspect_ratio"] else "to_multiple"
    return [FitSize(rule, processor.sides("size"), settings["resample"], settings["ensure_multiple_of"])]


def _sam_resize(processor: _Processor) -> list[Transform]:
    (side,) = sides_named(processor.settings["size"], "longest_edge")
    return [FitSize("within_half_up", side, processor.settings["resample"])]


def _crop(processor: _Processor) -> list[Transform]:
    return (
        [MiddleCrop(processor.sides("crop_size"), processor.rounding)] if processor.settings["do_center_crop"] else []
    )


def _values(settings: Settings, normalizes: bool) -> list[Transform]:
    if not (settings["do_rescale"] or normalizes):
        return []
    white = 1 / settings["rescale_factor"] if settings["do_rescale"] else 1
    mean, std = (settings["image_mean"], settings["image_std"]) if normalizes else (0, 1)
    mean, std = ([float(number * white) for number in numbers_in(each, "mean and std")] for each in (mean, std))
    return [ToDtype("float32"), Normalize(mean, std)]


def _pad_to_multiple(processor: _Processor) -> list[Transform]:
    return [PadToMultiple(processor.settings["size_divisor"] or 1)] if processor.settings["do_pad"] else []


# The rules that are made of ordinary transforms.
_COMMON_STEPS: dict[str, Callable[[_Processor], list[Transform]]] = {
    "resize": _resize,
    "convnext_resize": _convnext_resize,
    "dpt_resize": _dpt_resize,
    "sam_resize": _sam_resize,
    "crop": _crop,
    "normalize": lambda processor: _values(processor.settings, processor.settings["do_normalize"]),
    "rescale": lambda processor: _values(processor.settings, False),
    "float_if_rescaled": lambda processor: [ToDtype("float32")] if processor.settings["do_rescale"] else [],
    "pad_to_multiple": _pad_to_multiple,
}
