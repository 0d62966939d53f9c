"""Draws the pictures of docs/gallery.md: python -m tools.gallery [FOLDER]"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import gpuvision as gv
from gpuvision import tv_tensors
from gpuvision.cli._overlay import with_targets
from gpuvision.cli._sheet import Cell, draw_sheet
from gpuvision.transforms import v2

HEIGHT, WIDTH, COLUMNS = 150, 200, 4
_FINER = 4  # The scene is drawn larger and then shrunk, for smooth edges.
_GRAY = {tv_tensors.Mask: 0, "others": 128}
_HOUSE = [(30, 125), (30, 80), (22, 80), (60, 48), (98, 80), (90, 80), (90, 125)]
_TREE = [(146, 130), (146, 112), (125, 112), (151, 52), (177, 112), (156, 112), (156, 130)]


def scene(hue: float = 0.0) -> tuple[Any, dict[str, Any]]:
    """A house and a tree, each with a box, a mask and a keypoint at its top."""
    sky = np.linspace((60, 120, 200), (215, 220, 225), HEIGHT * _FINER).astype(np.uint8)
    picture = Image.fromarray(sky[:, None].repeat(WIDTH * _FINER, 1))
    pen = ImageDraw.Draw(picture)
    for draw, points, colour in [
        (pen.ellipse, [(160, 12), (186, 38)], (240, 205, 70)),
        (pen.ellipse, [(-60, 105), (280, 230)], (105, 160, 75)),
        (pen.polygon, _HOUSE, (225, 205, 165)),
        (pen.polygon, _HOUSE[2:5], (180, 65, 50)),
        (pen.rectangle, [(38, 95), (54, 125)], (95, 60, 40)),
        (pen.rectangle, [(64, 92), (82, 108)], (70, 105, 150)),
        (pen.polygon, _TREE, (95, 60, 40)),
        (pen.polygon, _TREE[2:5], (35, 100, 60)),
    ]:
        draw([(x * _FINER, y * _FINER) for x, y in points], colour)
    masks = [Image.new("L", (WIDTH, HEIGHT)) for _ in range(2)]
    for mask, outline in zip(masks, (_HOUSE, _TREE), strict=True):
        ImageDraw.Draw(mask).polygon(outline, 1)
    boxes, size = np.array([mask.getbbox() for mask in masks], np.float32), (HEIGHT, WIDTH)
    return v2.functional.adjust_hue(np.asarray(picture.reduce(_FINER)), hue), {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        "masks": tv_tensors.Mask(np.array(masks)),
        "tops": tv_tensors.KeyPoints(np.array([[_HOUSE[3]], [_TREE[3]]], np.float32), canvas_size=size),
    }


WITH_TARGETS: dict[str, list[v2.Transform]] = {
    "crops": [
        *(v2.CenterCrop(110), v2.RandomCrop(110), v2.RandomResizedCrop(150, (0.3, 0.5)), v2.FixedSizeCrop(170)),
        *(v2.RandomIoUCrop(sampler_options=[0.3]), v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)),
    ],
    "sizes": [
        *(v2.Resize((150, 120)), v2.RandomResize(70, 120), v2.RandomShortestSize([90, 120]), v2.Pad(10, _GRAY)),
        *(v2.ScaleJitter((200, 200), (0.4, 0.8)), v2.Letterbox(200), v2.RandomZoomOut(_GRAY, (1.5, 2), 1)),
    ],
    "warps": [
        v2.RandomRotation((15, 25), "bilinear"),
        v2.RandomAffine(10, (0.1, 0.1), (0.7, 0.9), 20, "bilinear"),
        v2.RandomPerspective(0.6, 1),
        v2.ElasticTransform(120.0),
    ],
}
IMAGE_ONLY: dict[str, list[v2.Transform]] = {
    "colours": [
        *(v2.ColorJitter(0.5, 0.5, 0.5, 0.2), v2.RandomPhotometricDistort(p=1), v2.Grayscale(3), v2.RandomInvert(1)),
        *(v2.RandomChannelPermutation(), v2.RandomPosterize(2, 1), v2.RandomSolarize(160, 1), v2.RandomEqualize(1)),
        v2.RandomAutocontrast(1),
    ],
    "detail": [
        *(v2.GaussianBlur(13, 3), v2.RandomAdjustSharpness(9, 1), v2.GaussianNoise(), v2.JPEG(4)),
        *(v2.RandomErasing(1, (0.1, 0.2)), v2.GridMask(40, 0.4, 0.3)),
    ],
    "policies": [v2.AutoAugment("svhn"), v2.RandAugment(magnitude=15), v2.TrivialAugmentWide(), v2.AugMix(8)],
}


def _cell(label: str, sample: Any) -> Cell:
    image = sample[0] if isinstance(sample, tuple) else sample
    return Cell(with_targets(Image.fromarray(image), sample), label)


def _each(transforms: list[Any], sample: Any) -> list[Cell]:
    return [_cell("original", sample), *(_cell(type(each).__name__, each(sample)) for each in transforms)]


def _several_images() -> list[Cell]:
    image, other = scene()[0], v2.functional.horizontal_flip(scene(0.4)[0])
    pair, cells = (np.stack([image, other]).astype(np.float32), np.arange(2)), [_cell("original", image)]
    for mixing in (v2.MixUp(alpha=20, num_classes=2), v2.CutMix(alpha=20, num_classes=2)):
        cells.append(_cell(type(mixing).__name__, mixing(*pair)[0][0].astype(np.uint8)))
    cells.append(_cell("Mosaic", v2.Mosaic(110)([scene(k / 6) for k in range(4)])))
    for transform in (v2.FiveCrop(70), v2.MultiView([v2.RandomResizedCrop(70)] * 3)):
        views = [v2.functional.pad(view, 2) for view in transform(image)]
        cells.append(_cell(type(transform).__name__, np.hstack(views)))
    return cells


def main(folder: Path) -> None:
    gv.manual_seed(2)
    families = {name: _each(transforms, scene()) for name, transforms in WITH_TARGETS.items()}
    families |= {name: _each(transforms, scene()[0]) for name, transforms in IMAGE_ONLY.items()}
    families["mixing"] = _several_images()
    folder.mkdir(parents=True, exist_ok=True)
    for name, cells in families.items():
        rows = [cells[k : k + COLUMNS] for k in range(0, len(cells), COLUMNS)]
        draw_sheet(name.capitalize(), rows).save(folder / f"{name}.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs/gallery")
