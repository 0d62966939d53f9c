"""Converting timm's transforms, models and data configs."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from ..transforms.v2._container import Compose
from ..transforms.v2._conversion import PILToTensor, ToTensor
from ..transforms.v2._misc import Identity
from ..transforms.v2._transform import Transform
from ..transforms.v2._values import ToDtype
from ._from_torchvision import from_torchvision
from ._timm_steps import NoEquivalent, convert_timm_step, is_timms


def from_timm(source: Any, **options: Any) -> Compose:
    """The preprocessing or augmentation of a timm model, as a fused pipeline for any device and framework.

    A step that has no equivalent here, such as timm's AugMix, raises `ValueError`. It needs timm to be installed.

    Args:
        source: a transform that timm made, a model, a model's `pretrained_cfg`, or a data config.
        **options: with a model or a config, more arguments for `timm.data.create_transform`, such as
            `is_training=True` and `auto_augment="rand-m9-mstd0.5-inc1"`.
    """
    if isinstance(source, Mapping) or hasattr(source, "pretrained_cfg"):
        source = _created(source, options)
    elif not callable(source) or hasattr(source, "forward_features"):
        raise TypeError(f"expected timm's transform, a model with a pretrained_cfg, or a data config; got {source!r}")
    elif options:
        raise TypeError(f"a transform is already made, so it takes no {', '.join(options)}; give a model or a config")
    return Compose(_converted(source) or [Identity()])


def _created(source: Any, options: dict[str, Any]) -> Any:
    try:
        data = importlib.import_module("timm.data")
    except ImportError:
        raise ImportError("from_timm needs timm to read a model or a config; run `pip install timm`") from None
    config = source.get("pretrained_cfg", source) if isinstance(source, Mapping) else source.pretrained_cfg
    if config is not source or "classifier" in config:
        config = data.resolve_data_config(pretrained_cfg=config)
    arguments = {**config, **options}
    if unknown := arguments.keys() - inspect.signature(data.create_transform).parameters.keys():
        raise ValueError(f"timm's create_transform has no setting {', '.join(sorted(unknown))}")
    if arguments.get("separate") or arguments.get("tf_preprocessing"):
        raise NoEquivalent("separate=True or tf_preprocessing=True")
    return data.create_transform(**arguments)


def _converted(step: Any) -> list[Transform]:
    if type(step).__name__ == "Compose":
        return [ours for inner in step.transforms for ours in _converted(inner)]
    if is_timms(step):
        ours = convert_timm_step(step)
    elif getattr(getattr(step, "interpolation", None), "value", None) == "nearest" and hasattr(step, "max_size"):
        raise NoEquivalent("nearest resizing")
    else:
        _check_is_ours(ours := from_torchvision(step))
    if type(ours) is Compose:
        return _converted(ours)
    # timm's steps into torch only change the type here, so that the result can go to any framework.
    return [] if type(ours) is PILToTensor else [ToDtype("float32", scale=True) if type(ours) is ToTensor else ours]


def _check_is_ours(step: Any) -> None:
    if not isinstance(step, Transform):
        raise NoEquivalent(getattr(step, "__name__", type(step).__name__))
    for inner in getattr(step, "transforms", ()):
        _check_is_ours(inner)
