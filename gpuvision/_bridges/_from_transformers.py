"""Converting Hugging Face's image processors, or their saved settings."""

import re
from collections.abc import Mapping
from typing import Any

from ..transforms.v2._colour import RGB
from ..transforms.v2._container import Compose
from ..transforms.v2._geometry import Resize
from ..transforms.v2._transform import Transform
from ..transforms.v2._values import Normalize, ToDtype
from ..transforms.v2.functional._arguments import numbers_in, parse_interpolation
from ._fitting import FitSize, MiddleCrop, PadBatch, PadTo, PadToMultiple, ReduceLabels

Settings = dict[str, Any]

_HALVES = {"image_mean": (0.5,) * 3, "image_std": (0.5,) * 3}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROP, _PAD = {"do_center_crop": False, "crop_size": None}, {"do_pad": False, "pad_size": None}
_ALL = {"do_resize": True, "resample": "bicubic", "do_convert_rgb": False, **_HALVES}
_ALL |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_VIT = {**_ALL, **_CROP, **_PAD, "size": (224, 224)}
_CLIP = {**_VIT, **_OPENAI, "size": 224, "do_center_crop": True, "crop_size": 224, "do_convert_rgb": True}
_DENSE = {**_ALL, **_IMAGENET, "resample": "bilinear"}
_DPT = {"do_pad": False, "size_divisor": None, "keep_aspect_ratio": False, "ensure_multiple_of": 1}

# For each family, all the settings that it follows, with their defaults.
_FAMILIES: dict[str, Settings] = {
    "vit": {**_VIT, "resample": "bilinear"},
    "deit": {**_VIT, "size": (256, 256), "do_center_crop": True, "crop_size": 224},
    "beit": {**_ALL, **_CROP, "size": (224, 224), "crop_size": 224, "do_reduce_labels": False},
    "convnext": {**_ALL, **_CROP, "size": 384, "crop_pct": 0.875},
    "bit": _CLIP,
    "clip": _CLIP,
    "siglip": {**_VIT, "do_convert_rgb": True},
    "segformer": {**_DENSE, "size": (512, 512), "do_reduce_labels": False},
    "dpt": {**_ALL, **_CROP, **_DPT, "size": (384, 384), "do_reduce_labels": False},
    "detr": {**_DENSE, **_PAD, "size": 800, "max_size": 1333, "do_pad": True},
    "rtdetr": {**_DENSE, **_PAD, "size": (640, 640), "do_normalize": False},
    "sam": {
        **_DENSE,
        **_CROP,
        "size": {"longest_edge": 1024},
        "do_convert_rgb": True,
        "do_pad": True,
        "pad_size": 1024,
    },
}
_MODELS = {"resnet": "convnext", "dinov2": "bit"}
_SQUARE_BY_DEFAULT = ("vit", "deit", "beit", "segformer", "dpt")
_MASKS_TOO = ("beit", "segformer", "dpt", "detr", "rtdetr", "sam")
_CLASS_NAME = re.compile(r"(\w+?)(ImageProcessor|FeatureExtractor)(Fast|Pil)?")
_OLD_NAMES = {"reduce_labels": "do_reduce_labels", "pad_and_return_pixel_mask": "do_pad"}
# These say what a processor is, or how it takes and returns its data. They change no pixel of the image.
_ASIDE = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class", "_valid_processor_keys"),
    *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping", "model_input_names"),
    *("format", "do_convert_annotations", "return_segmentation_masks", "mask_size", "mask_pad_size"),
    "default_to_square",
}
# A setting that a family does not follow is harmless while its switch is off.
_SWITCHES = {"crop_size": "do_center_crop", "pad_size": "do_pad", "size_divisor": "do_pad"}


def from_transformers(processor: Any, *, model_type: str | None = None) -> Compose:
    """The preprocessing of a Hugging Face model, as a fused pipeline for any device and framework.

    It knows the processors of ViT, DeiT, BEiT, ConvNeXt, ResNet, BiT, DINOv2, CLIP, SigLIP, SegFormer, DPT, DETR,
    RT-DETR and SAM. Any other processor, or a setting that it does not know, raises `ValueError`.

    Args:
        processor: an image processor, a processor that holds one, or the dict in a `preprocessor_config.json`.
        model_type: the model's family, such as "vit", for an old file that does not name its processor.
    """
    processor = getattr(processor, "image_processor", processor)
    if isinstance(processor, Mapping):
        given = {_OLD_NAMES.get(key, key): value for key, value in processor.get("image_processor", processor).items()}
        name, uses_pillow = given.get("image_processor_type") or given.get("feature_extractor_type"), False
        if "auto_map" in given:
            raise ValueError(f"{name} runs code from its model's repository, which gpuvision cannot follow")
    elif hasattr(processor, "to_dict"):
        given = {key: value for key, value in processor.to_dict().items() if key not in _OLD_NAMES}
        cls = type(processor)
        name = cls.__name__ if cls.__module__.startswith("transformers.") else f"{cls.__module__}.{cls.__name__}"
        uses_pillow = not {"TorchvisionBackend", "BaseImageProcessorFast"} & {base.__name__ for base in cls.__mro__}
    else:
        raise TypeError(
            f"expected an image processor, or the dict that json.load makes of its preprocessor_config.json; "
            f"got {type(processor).__name__}"
        )
    family = _family_of(name, model_type)
    return Compose(_steps(family, _settings_of(family, given), uses_pillow))


def _family_of(name: str | None, model_type: str | None) -> str:
    known = ", ".join([*_FAMILIES, *_MODELS])
    if name is None and model_type is None:
        raise ValueError(f"these settings do not name their processor; pass model_type=, which is one of {known}")
    match = _CLASS_NAME.fullmatch(name or "")
    family = (match[1] if match else name or model_type or "").lower().replace("_", "")
    family = _MODELS.get(family, family)
    if family not in _FAMILIES:
        raise ValueError(f"gpuvision does not know the processor {name or model_type}; it knows those of {known}")
    return family


def _settings_of(family: str, given: Settings) -> Settings:
    given = {key: value for key, value in given.items() if value is not None}
    defaults = _FAMILIES[family]
    for key, value in given.items():
        is_off = value is False or (key in _SWITCHES and not given.get(_SWITCHES[key]))
        if key not in defaults and key not in _ASIDE and not is_off:
            raise ValueError(f"gpuvision does not know the setting {key}={value!r} of a {family} processor")
    return {"default_to_square": family in _SQUARE_BY_DEFAULT} | defaults | given


def _height_and_width(size: Any, name: str) -> Any:
    if isinstance(size, Mapping) and size.keys() == {"height", "width"}:
        return size["height"], size["width"]
    if size is None or isinstance(size, Mapping):
        raise ValueError(f"{name} needs a height and a width, got {size!r}")
    return size


def _steps(family: str, settings: Settings, uses_pillow: bool) -> list[Transform]:
    rounding = "down" if uses_pillow else "toward_zero"
    steps: list[Transform] = [RGB()] if settings["do_convert_rgb"] else []
    if settings.get("do_reduce_labels"):
        steps.append(ReduceLabels())
    if settings["do_resize"]:
        steps += _resizing(family, settings, uses_pillow, rounding)
    if "do_center_crop" in _FAMILIES[family] and settings["do_center_crop"]:
        steps.append(MiddleCrop(_height_and_width(settings["crop_size"], "crop_size"), rounding))
    if settings["do_rescale"] or settings["do_normalize"]:
        white = 1 / settings["rescale_factor"] if settings["do_rescale"] else 1
        mean, std = (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
        mean, std = ([float(number * white) for number in numbers_in(each, "mean and std")] for each in (mean, std))
        steps += [ToDtype("float32"), Normalize(mean, std)]
    if settings.get("do_pad") and family == "dpt":
        steps.append(PadToMultiple(settings["size_divisor"] or 1))
    elif settings.get("do_pad"):
        size = settings["pad_size"] and _height_and_width(settings["pad_size"], "pad_size")
        steps.append(PadBatch(size) if size is None or "detr" in family else PadTo(size))
    return steps or [RGB()]


def _size_dict(settings: Settings) -> dict[str, int]:
    size = settings["size"]
    if isinstance(size, int) and not settings["default_to_square"]:
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    elif not isinstance(size, Mapping):
        size = dict(zip(("height", "width"), (size, size) if isinstance(size, int) else size, strict=True))
    return {key: value for key, value in size.items() if value is not None}


def _resizing(family: str, settings: Settings, uses_pillow: bool, rounding: str) -> list[Transform]:
    size, interpolation = _size_dict(settings), parse_interpolation(settings["resample"]).value
    if interpolation == "nearest" and uses_pillow:
        raise ValueError("gpuvision does not follow resample=NEAREST of a Pillow processor; load the default processor")
    interpolation = "nearest-exact" if interpolation == "nearest" else interpolation
    is_plain = family not in ("convnext", "dpt", "sam")
    sides: int | tuple[int, int]
    match size:
        case {"shortest_edge": side, **rest} if family == "convnext" and not rest:
            if side >= 384:
                return [Resize((side, side), interpolation)]
            return [Resize(int(side / settings["crop_pct"]), interpolation), MiddleCrop(side, rounding)]
        case {"height": rows, "width": columns, **rest} if family == "dpt" and not rest:
            rule = "least_scaled_to_multiple" if settings["keep_aspect_ratio"] else "to_multiple"
            return [FitSize(rule, (rows, columns), interpolation, settings["ensure_multiple_of"])]
        case {"longest_edge": side, **rest} if family == "sam" and not rest:
            return [FitSize("within_half_up", side, interpolation)]
        case {"height": rows, "width": columns, **rest} if is_plain and not rest:
            rule, sides = "exactly", (rows, columns)
        case {"shortest_edge": side, **rest} if is_plain and not rest:
            rule, sides = "shorter", side
        case {"shortest_edge": side, "longest_edge": longest, **rest} if is_plain and not rest:
            return [FitSize("shorter_unless_too_long", (side, longest), interpolation)]
        case {"max_height": rows, "max_width": columns, **rest} if is_plain and not rest:
            return [FitSize("within_floored", (rows, columns), interpolation)]
        case _:
            raise ValueError(f"gpuvision does not know what size={size} means to a {family} processor")
    return [FitSize(rule, sides, interpolation) if family in _MASKS_TOO else Resize(sides, interpolation)]
