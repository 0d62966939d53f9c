"""What the commands share."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from .. import recipes
from .._base._folders import find_files
from ..data import Coco
from ..transforms import v2

_RECIPES = ("imagenet_train", "imagenet_eval", "imagenet_modern", "big_vision_vit", "simclr", "dino", "clip")
_DETECTION_RECIPES = ("ssd", "large_scale_jitter", "detr_multiscale", "yolo", "efficientdet")
ALL_RECIPES = (*_RECIPES, "yolo_eval", "segmentation", *_DETECTION_RECIPES)


def load_recipe(name: str, has_annotations: bool = False) -> v2.Transform:
    module, is_theirs, attribute = name.rpartition(":")
    if not is_theirs:
        if (name := name.replace("-", "_")) not in ALL_RECIPES:
            raise ValueError(
                f"unknown recipe {name!r}; use one of {', '.join(ALL_RECIPES)}, or module:attr for your own"
            )
        if name not in _DETECTION_RECIPES:
            return getattr(recipes, name)()
        if not has_annotations:
            raise ValueError(f"{name} needs boxes; give --annotations, such as a COCO file")
        return getattr(recipes, name)(labels_getter=Coco.per_object)
    sys.path.insert(0, os.getcwd())  # A script's path lacks it.
    try:
        found = getattr(importlib.import_module(module.removesuffix(".py").replace("/", ".")), attribute)
        found = found() if isinstance(found, type) or type(found).__name__ == "function" else found
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"cannot get a transform from {name!r}: {error}") from error
    finally:
        sys.path.remove(os.getcwd())
    if not callable(found):
        raise ValueError(f"{name!r} is a {type(found).__name__}; name a transform, or a function that makes one")
    return v2.from_torchvision(found)


def pictures_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise ValueError(f"{str(folder)!r} is not a folder")
    if not (paths := find_files(str(folder))):
        raise ValueError(f"found no pictures in {str(folder)!r}")
    return paths


def count(text: str, most: int = 10**9) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"must be a number from 1 to {most}, got {text!r}")
    return int(text)


def printable(text: str) -> str:
    """With control characters escaped, so that a file's name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
