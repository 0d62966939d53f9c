"""Random chains of functionals, to run fused and one by one."""

import numpy as np

from gpuvision import tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from .support import noise

FILTERS = ["nearest", "nearest-exact", "bilinear", "bicubic", "box"]


DTYPES = ["uint8", "uint8", "uint16", "float16", "bfloat16", "float32", "float32", "int32", "float64"]


class Steps(v2.Transform):
    fusable = True

    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def transform(self, inpt, params):
        for function, *arguments in self.steps:
            inpt = function(inpt, *arguments)
        return inpt


def with_seed(image, transform, seed):
    """A random transform as a step that draws the same each time."""
    return transform.random_map(image, np.random.default_rng(seed))


def random_augmentation(draw, image):
    channels, height, width = F.get_dimensions(image)
    top, left, name = draw.randrange(height), draw.randrange(width), image.dtype.name
    rows, columns = draw.randint(1, height - top), draw.randint(1, width - left)
    sampling = draw.choice(["nearest", "bilinear", "bicubic"])
    steps = [
        (F.gaussian_blur, [draw.choice([1, 3, 9]), draw.choice([3, 75])], [draw.uniform(0.1, 3), draw.uniform(0.1, 9)]),
        (F.rotate, draw.choice([90, draw.uniform(-180, 180)]), sampling, draw.random() < 0.5, None, 1),
        (
            F.affine,
            draw.uniform(-9, 9),
            [draw.uniform(-9, 9), 2],
            draw.uniform(0.3, 4),
            draw.uniform(-30, 30),
            sampling,
        ),
        (F.erase, top, left, rows, columns, draw.choice([1, tv_tensors.Image(noise(rows, columns, channels))])),
        (F.grid_mask, draw.randint(2, 9), 0.5, draw.uniform(-1, 1)),
        (F.permute_channels, draw.sample(range(channels), channels)),
        (with_seed, v2.RandomPerspective(p=1), draw.randrange(99)),
        (with_seed, v2.ElasticTransform(9, [1, draw.choice([1, 2])], sampling), draw.randrange(99)),
        (with_seed, v2.RandomErasing(1, value="random"), draw.randrange(99)),
        draw.choice([(F.equalize,), (F.invert,), (F.posterize, 3), (F.solarize, 0.5), (F.adjust_gamma, 0.7, 1.1)]),
    ]
    if name == "uint8" or "float" in name:
        steps.append((with_seed, v2.GaussianNoise(clip=draw.random() < 0.5), draw.randrange(99)))
    if channels in (1, 3):
        steps += [(function, draw.uniform(0, 2)) for function in (F.adjust_contrast, F.adjust_sharpness)]
        steps += [(F.autocontrast,), (F.rgb_to_grayscale, draw.choice([1, 3]))]
        steps += [(with_seed, t, draw.randrange(99)) for t in (v2.ColorJitter(0.5, 0.5, 0.5, 0.5), v2.AugMix())]
    return draw.choice(steps)


def random_step(draw, image):
    channels, height, width = F.get_dimensions(image)
    if draw.random() < 0.4:
        return random_augmentation(draw, image)
    kind = draw.choice(["crop", "crop", "flip", "pad", "resize", "resize", "dtype", "normalize"])
    if kind == "crop":
        top, left = draw.randint(-3, height - 1), draw.randint(-3, width - 1)
        return F.crop, top, left, draw.randint(1, height - top + 2), draw.randint(1, width - left + 2)
    if kind == "pad":
        mode = draw.choice(["constant", "constant", "edge", "reflect", "symmetric"])
        most = min(height, width) - 1 if mode in ("reflect", "symmetric") else 20
        fill = [draw.randrange(100) for _ in range(channels)] if mode == "constant" else None
        return F.pad, [draw.randint(0, most) for _ in range(4)], fill, mode
    if kind == "resize":
        mode = draw.choice(FILTERS)
        return F.resize, (draw.randint(1, 70), draw.randint(1, 70)), mode, None, mode == "box" or draw.random() < 0.6
    if kind == "dtype":
        dtype = draw.choice(DTYPES)
        return F.to_dtype, dtype, dtype != "int32" and draw.random() < 0.7
    if kind == "normalize" and "float" in image.dtype.name:
        return F.normalize, [draw.random() for _ in range(channels)], [draw.uniform(0.5, 2)]
    return (draw.choice([F.horizontal_flip, F.vertical_flip]),)


def one_by_one(draw, image):
    steps = []
    for _ in range(draw.randint(2, 8)):
        steps.append(random_step(draw, image))
        image = Steps(steps[-1:])(image)
    return steps, image
