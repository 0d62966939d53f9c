"""Converting transform objects that were built with torchvision."""

import inspect
from typing import Any

from ..transforms import v2
from ..transforms.v2._container import Compose
from ..transforms.v2._conversion import PILToTensor, ToPureTensor
from ..transforms.v2._geometry import CenterCrop, Resize
from ..transforms.v2._on_images import OnImages
from ..transforms.v2._transform import Transform
from ..transforms.v2._values import Normalize, ToDtype
from ._timm_steps import NoEquivalent, convert_timm_step, is_timms

_PRESETS = "torchvision.transforms._presets"


def from_torchvision(transform: Any) -> Transform:
    """Convert a torchvision transform to gpuvision's equivalent.

    timm's steps are converted too. A step that has no equivalent, such as your own subclass, is kept as it is and runs
    unfused.

    Args:
        transform: a v1 or v2 transform, or a preset such as `weights.transforms()`.
    """
    converted = _convert(transform)
    return converted if isinstance(converted, Transform) else Compose([converted])


def _convert(step: Any) -> Any:
    cls = type(step)
    if cls.__module__ == _PRESETS:
        return _convert_preset(step)
    if is_timms(step):
        try:
            return convert_timm_step(step)
        except NoEquivalent:
            return OnImages(step, pil=cls.__name__ != "Patchify")
    if cls.__module__.startswith("torch.nn.") and cls.__name__ == "Sequential" and len(step):
        return Compose([_convert(inner) for inner in step])
    ours = getattr(v2, cls.__name__, None)
    if not cls.__module__.startswith("torchvision.transforms.") or not isinstance(ours, type):
        return step
    if cls.__name__ == "Lambda":  # v1's takes the whole sample, and both run as well as ours would.
        return step
    if cls.__name__ in ("MixUp", "CutMix"):
        getter = step._labels_getter
        getter = "default" if getter.__module__.startswith("torchvision.") else getter
        return ours(alpha=step.alpha, num_classes=step.num_classes, labels_getter=getter)
    parameters = inspect.signature(ours).parameters.values()
    names = {"sampler_options": "options"}
    arguments = {
        p.name: getattr(step, names.get(p.name, p.name)) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD
    }
    if "transforms" in arguments:
        if not len(arguments["transforms"]):
            return step
        arguments["transforms"] = [_convert(inner) for inner in arguments["transforms"]]
    if cls.__name__ == "RandomCrop" and ".v2." in cls.__module__ and step.padding:
        left, right, top, bottom = step.padding  # It keeps them in another order than it takes them.
        arguments["padding"] = [left, top, right, bottom]
    if cls.__name__ == "RandomErasing" and step.value is None:
        arguments["value"] = "random"
    return ours(**arguments)


def _convert_preset(preset: Any) -> Any:
    name = type(preset).__name__
    if name not in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
        return preset
    steps: list[Transform] = []
    if getattr(preset, "resize_size", None):
        steps.append(Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias))
    if hasattr(preset, "crop_size"):
        steps.append(CenterCrop(preset.crop_size))
    steps += [PILToTensor(), ToDtype("float32", scale=True)]
    if hasattr(preset, "mean"):
        steps.append(Normalize(preset.mean, preset.std))
    return Compose([*steps, ToPureTensor()])
