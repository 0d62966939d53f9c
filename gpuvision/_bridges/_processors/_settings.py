"""Reading a processor's family and settings, from the processor or from its saved JSON."""

import re
from collections.abc import Mapping
from typing import Any

import PIL.Image

from ...transforms.v2.functional._arguments import parse_interpolation
from ._families import ARRAY_FAMILIES, FAMILIES, MODELS, Settings

_CLASS_NAME = re.compile(r"(\w+?)(ImageProcessor|FeatureExtractor)(Fast|Pil)?")
_OLD_NAMES = {"reduce_labels": "do_reduce_labels", "pad_and_return_pixel_mask": "do_pad"}
_OLD_NAMES |= {"norm_mean": "image_mean", "norm_std": "image_std"}
# These say what a processor is, how it takes and returns its data, or what its model is like. They change no pixel.
_ASIDE = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class", "_valid_processor_keys"),
    *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping", "model_input_names"),
    *("format", "do_convert_annotations", "return_segmentation_masks", "mask_size", "mask_pad_size", "_max_size"),
    *("image_seq_length", "video_sampling", "aspect_ratio_setting", "do_resize_video", "_downsample_factor"),
    *("background_color", "split_resolutions"),  # The first is made from the mean; the second needs `split_image`.
}
# A setting that a family does not follow is harmless while its switch is off.
_SWITCHES = {"crop_size": "do_center_crop", "pad_size": "do_pad", "size_divisor": "do_pad"}
# For these, as for a switch, null means "none". A processor cannot run with any other null, so that gets its default.
_MAY_BE_NULL = ("pad_size", "size_divisor", "resize_short", "crop_pct")


def described(processor: Any, model_type: str | None) -> tuple[str, Settings, bool]:
    """Its family, the settings that it states, and whether it is built on Pillow."""
    processor = getattr(processor, "image_processor", processor)
    if isinstance(processor, Mapping):
        given = {_OLD_NAMES.get(key, key): value for key, value in processor.get("image_processor", processor).items()}
        name, uses_pillow = given.get("image_processor_type") or given.get("feature_extractor_type"), False
        if "auto_map" in given:
            raise ValueError(f"{name} runs code from its model's repository, which gpuvision cannot follow")
    elif hasattr(processor, "to_dict"):
        given = {key: value for key, value in processor.to_dict().items() if key not in _OLD_NAMES}
        given["return_row_col_info"] = getattr(processor, "return_row_col_info", None)  # `to_dict` leaves it out.
        cls = getattr(processor, "_unfused", type(processor))
        name = cls.__name__ if cls.__module__.startswith("transformers.") else f"{cls.__module__}.{cls.__name__}"
        uses_pillow = not {"TorchvisionBackend", "BaseImageProcessorFast"} & {base.__name__ for base in cls.__mro__}
    else:
        raise TypeError(
            f"expected an image processor, or the dict that json.load makes of its preprocessor_config.json; "
            f"got {type(processor).__name__}"
        )
    family = _family_of(name, model_type)
    if uses_pillow and family not in ARRAY_FAMILIES:
        raise ValueError(
            f"gpuvision does not follow {name}, which is built on Pillow. Load the processor that is built on "
            "torchvision, or pass processor.to_dict() to get what that one gives"
        )
    return family, given, uses_pillow


def blends_on_white(processor: Any) -> bool:
    """Whether its `do_convert_rgb` does. Older releases of transformers drop transparency; JSON means the newer."""
    process = getattr(getattr(processor, "image_processor", processor), "process_image", None)
    return process is None or bool(process(PIL.Image.new("RGBA", (5, 5)), do_convert_rgb=True).any())


def _family_of(name: str | None, model_type: str | None) -> str:
    if name is None and model_type is None:
        raise ValueError("these settings do not name their processor; pass model_type=, such as 'vit' or 'qwen2_vl'")
    match = _CLASS_NAME.fullmatch(name or "")
    family = (match[1] if match else name or model_type or "").lower().replace("_", "")
    family = MODELS.get(family, family)
    if family not in FAMILIES:
        known = ", ".join(sorted([*FAMILIES, *MODELS]))
        raise ValueError(f"gpuvision does not know the processor {name or model_type}; it knows those of {known}")
    return family


def settings_of(family: str, given: Settings) -> Settings:
    """All that the family's rules read, as plain data. Sizes are dicts, and `resample` is one of our names."""
    defaults, fixed = FAMILIES[family].defaults, FAMILIES[family].fixed
    settings = {"pad_size": None, "antialias": True, **defaults}
    for key, value in given.items():
        is_switch = isinstance(defaults.get(key), bool)
        is_off = value is None or value is False or (key in _SWITCHES and not given.get(_SWITCHES[key]))
        if is_switch and isinstance(value, str):
            raise ValueError(f"{key} must be true or false, got {value!r}")
        if key in defaults and (value is not None or is_switch or key in _MAY_BE_NULL):
            settings[key] = bool(value) if is_switch else _plain(value)
        elif not (is_off or key in _ASIDE):
            raise ValueError(f"gpuvision does not know the setting {key}={value!r} of a {family} processor")
    if family == "donut" and isinstance(settings["size"], list):  # Its old files have the width first.
        settings["size"].reverse()
    settings["size"] = _size_dict(settings)
    for key in settings.keys() & {"crop_size", "pad_size"}:
        settings[key] = settings[key] and _sides(settings[key])
    settings["resample"] = parse_interpolation(settings["resample"]).value
    return {"pads_batch": settings.get("do_pad", False)} | _plain(settings) | fixed


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping) or type(value).__name__ == "SizeDict":
        return {key: _plain(each) for key, each in sorted(dict(value).items())}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _sides(size: Any) -> dict[str, int]:
    if not isinstance(size, dict):
        size = dict(zip(("height", "width"), (size, size) if isinstance(size, int) else size, strict=True))
    return {key: value for key, value in size.items() if value is not None}


def _size_dict(settings: Settings) -> dict[str, int]:
    """It takes the older ways of stating a size out of the settings."""
    size, longest = settings["size"], settings.pop("max_size", None)
    if not settings.pop("default_to_square") and isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": longest}
    size = _sides(size)
    for old, new in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        if (pixels := settings.pop(old, None)) is not None:
            size = {key: value for key, value in size.items() if key != old} | {new: pixels}
    return size
