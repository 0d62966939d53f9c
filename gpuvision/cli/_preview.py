"""`gpuvision preview`: a contact sheet of what a chain does to a folder's pictures."""

import argparse
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .. import io
from .._record._pending import Form, Kind, is_pil, kind_of, lift
from .._record._sample import flatten
from .._run._call import Call
from .._run._compute import final_result
from ..data import Coco, Voc, Yolo
from ..data._sources._yolo_config import YoloConfig
from ..transforms import v2
from ..transforms.v2 import functional as F
from ..transforms.v2._joining import samples_needed
from ._arguments import ALL_RECIPES, count, load_recipe, pictures_in, printable
from ._overlay import with_targets
from ._sheet import Cell, draw_sheet


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "preview",
        help="show what a pipeline does to your images",
        description="Write a picture that shows some of your images, each beside several random results of a pipeline.",
    )
    parser.add_argument("folder", type=Path, help="a folder of images; its subfolders are searched too")
    parser.add_argument(
        "--recipe",
        metavar="NAME|module:attr",
        help=f"the pipeline: one of {', '.join(ALL_RECIPES)}; or module:attr, which names your own transform or a "
        "function that makes one "
        "(default: imagenet_train, or ssd with --annotations)",
    )
    parser.add_argument(
        "--annotations",
        type=Path,
        metavar="PATH",
        help="a COCO file, a YOLO data set's YAML file, or a folder of Pascal VOC's XML files; its objects are drawn",
    )
    parser.add_argument(
        "--output", "-o", type=Path, default=Path("preview.jpg"), help="the picture to write (default: %(default)s)"
    )
    parser.add_argument(
        "--images",
        type=partial(count, most=64),
        default=6,
        help="the number of images to show, one in each row (default: %(default)s)",
    )
    parser.add_argument(
        "--draws",
        type=partial(count, most=64),
        help="the number of random results for each image (default: enough to fill about 6 columns)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random parameters (default: 0)")
    parser.add_argument("--device", help="cpu or gpu (default: the GPU, if one is usable)")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    options.recipe = options.recipe or ("ssd" if options.annotations else "imagenet_train")
    chain = load_recipe(options.recipe, options.annotations is not None)
    samples = _annotated(options) if options.annotations else list(map(io.EncodedImage, pictures_in(options.folder)))
    if options.output.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp"):
        raise ValueError(f"--output must end in .jpg, .png or .webp, got {str(options.output)!r}")
    rows = list(_rows(_in_pixels(chain), samples, options))
    if not rows:
        raise ValueError(f"no picture in {str(options.folder)!r} could be transformed by {options.recipe}")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw_sheet(f"{options.recipe}, seed {options.seed}", rows).save(options.output, quality=92)
    print(f"wrote {options.output}")
    return 0


def _annotated(options: argparse.Namespace) -> Coco | Voc | Yolo:
    """With keypoints, and with COCO's masks, where the annotations have them."""
    keys = ["boxes", "labels"]
    if options.annotations.is_dir():
        return Voc(options.folder, options.annotations, keys)
    if options.annotations.suffix.lower() in (".yaml", ".yml"):
        config = YoloConfig(str(options.annotations))
        keys += ["keypoints", "visibility"] if config.keypoint_shape() else []
        return Yolo(options.annotations, next(iter(config.splits()), "train"), keys)
    text = options.annotations.read_bytes()
    if re.search(rb'"keypoints"\s*:\s*\[\s*[\d-]', text):
        keys += ["keypoints", "visibility"]
    if re.search(rb'"segmentation"\s*:\s*(\{|\[\s*[^]\s])', text):
        if importlib.util.find_spec("pycocotools"):
            keys.append("masks")
        else:
            print("drawing no masks, since pycocotools is not installed", file=sys.stderr)
    return Coco(options.folder, options.annotations, keys)


def _in_pixels(chain: Any) -> Any:
    """Without a last step that makes boxes bare shares of the image."""
    if isinstance(chain, v2.Compose) and isinstance(chain.transforms[-1], v2.NormalizeBoundingBoxes):
        return v2.Compose([*chain.transforms[:-1], v2.Identity()], device=chain._device, engine=chain._engine)
    return chain


def _rows(chain: v2.Transform, samples: Any, options: argparse.Namespace) -> Iterator[list[Cell]]:
    """Files that fail are reported, and the next ones take their places."""
    stride, made = max(len(samples) // options.images, 1), 0
    for index in sorted(range(len(samples)), key=lambda i: i % stride)[: 10 * options.images]:
        try:
            row = _row(chain, samples, index, options)
        except (ValueError, TypeError, OSError) as error:
            print(printable(f"skipping a picture: {error}"), file=sys.stderr)
            continue
        yield row
        if (made := made + 1) == options.images:
            return


def _row(chain: v2.Transform, samples: Any, index: int, options: argparse.Namespace) -> list[Cell]:
    sample, statistics, epoch = samples[index], _last_normalization(chain), 0
    image = flatten(sample)[0][0]
    row = [Cell(with_targets(Image.fromarray(io.decode(image)), sample), os.path.relpath(image.path, options.folder))]
    if (needed := samples_needed(chain)) > 1:
        sample = [samples[(index + k) % len(samples)] for k in range(needed)]
    while epoch < options.draws if options.draws else len(row) <= 6:
        draw = {"seed": options.seed, "epoch": epoch, "indices": [index], "device": options.device}
        batch, epoch = chain.batch([sample], collate="list", **draw), epoch + 1
        result = tuple(column[0] for column in batch) if isinstance(batch, tuple) else batch
        views = [leaf for leaf in flatten(result[:1] if options.annotations else result)[0] if _is_image(leaf)]
        if not views:
            raise ValueError(f"the pipeline gave no image for {image.path!r}")
        for k, view in enumerate(views, 1):
            picture = _viewable(view, statistics)
            if len(views) == 1:
                row.append(Cell(with_targets(picture, result), f"draw {epoch}"))
            else:
                row.append(Cell(picture, f"draw {epoch}, view {k}"))
    return row


def _is_image(leaf: Any) -> bool:
    return kind_of(leaf) in (Kind.IMAGE, Kind.ARRAY) and (is_pil(leaf) or len(leaf.shape) >= 3)


def _last_normalization(step: Any) -> tuple[Any, Any] | None:
    """The mean and std that it undoes, on a scale where white is 1."""
    if type(step).__name__ == "Normalize":
        return step.mean, step.std
    if isinstance(step, v2.CropMirrorNormalize):
        settings = step._settings
        std = np.divide(settings.std, 255 * settings.scale)
        return np.divide(settings.mean, 255) - settings.shift * std, std
    return next(filter(None, map(_last_normalization, getattr(step, "transforms", ())[::-1])), None)


def _viewable(batch: Any, statistics: tuple[Any, Any] | None) -> Image.Image:
    is_bare = kind_of(batch) is Kind.ARRAY and not hasattr(batch, "as_subclass")
    image = lift(batch, ("HWC" if batch.shape[-1] <= 4 else "CHW") if is_bare else None)
    is_float = "float" in image.dtype.name
    pixels = final_result(F.to_dtype(image, "float32", scale=True).but(form=Form(on_host=True)), Call())
    pixels = pixels.reshape(-1, *pixels.shape[-3:])[0, ..., : 3 if image.channels >= 3 else 1]
    if statistics is not None and is_float:
        pixels = pixels * np.ravel(statistics[1])[:3] + np.ravel(statistics[0])[:3]
    return Image.fromarray(
        np.broadcast_to((pixels * 255).round().clip(0, 255), (*pixels.shape[:2], 3)).astype(np.uint8)
    )
