"""The kernels for uint8 RGB give the bits of the general ones, and of Pillow."""

import random

import numpy as np
import PIL.Image
import pytest

from gpuvision import io, recipes, tv_tensors
from gpuvision.interop import convert
from gpuvision.interop._gpu import Gpu, Queue
from gpuvision.raw_kernels._kernel import Kernel, launch_in_order
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, STD, assert_close, assert_same_bits, jpeg, noise, pillow_resize


def lying_anyhow(draw, backend, height, width):
    """The pixels on the back end in one of the ways that they may lie in memory, and the same on the host."""
    kind, offset = draw.choice(["packed", "packed", "words", "planes", "turned"]), draw.randrange(4)
    shape = {"words": (height, width, 4), "planes": (3, height, width), "turned": (width, height, 4)}
    shape, steps = shape.get(kind, (height, width, 3)), [slice(None, None, draw.choice([1, 1, -1])) for _ in range(2)]
    flat = noise(int(np.prod(shape)) + offset, seed=draw.randrange(99))

    def view(array):
        array = array[offset:].reshape(shape)
        array = array.transpose(*{"planes": (1, 2, 0), "turned": (1, 0, 2)}.get(kind, (0, 1, 2)))
        return tv_tensors.Image(array[steps[0], steps[1], :3])

    return view(backend.put(flat)), view(flat)


def tail(draw):
    curves = [v2.RandomSolarize(100, 1), v2.RandomInvert(1), v2.RandomPosterize(3, 1), v2.ColorJitter(0.9)]
    dtype = draw.choice(["uint8", "float32", "float16", "bfloat16"])
    steps = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), *draw.sample(curves, draw.randrange(3))]
    return [*steps, v2.ToDtype(dtype, scale=True), *[v2.Normalize(MEAN, STD)] * (dtype != "uint8")]


@pytest.mark.parametrize("kernel", ["crop_rgb", "resize_rgb"])
@pytest.mark.parametrize("seed", range(12))
def test_any_layout_size_and_type(backend, kernel, seed):
    draw = random.Random(seed)
    sizes = [[draw.choice([9, 10, draw.randint(9, 140)]) for _ in range(2)] for _ in range(12)]
    images, on_host = zip(*(lying_anyhow(draw, backend, *size) for size in sizes), strict=True)
    mode, size = draw.choice(["bilinear", "bicubic", "box"]), [draw.choice([1, 3, 31, 33, 70]) for _ in range(2)]
    resize = v2.RandomResizedCrop(size, interpolation=mode, antialias=mode == "box" or draw.random() < 0.7)
    geometry = [resize, v2.RandomCrop([-(-side * 7 // 8) for side in size])]
    geometry = geometry if kernel == "resize_rgb" else [v2.RandomCrop([draw.randint(1, 9), draw.randint(4, 9)])]
    chain = v2.Compose([v2.RandomHorizontalFlip(0.3), *geometry, *tail(draw)])
    options = {"seed": seed, "layout": draw.choice(["CHW", "HWC"])}
    assert_same_bits(backend.get(chain.batch(images, **options).data), chain.batch(on_host, **options).data)
    assert backend.machine is None or set(backend.machine.launches) - {"weigh", "crop_rgb"} <= {kernel}


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("given", "made"), [((700, 9), (5, 40)), ((9, 900), (70, 3)), ((1, 1), (60, 70)), ((400, 37), (37, 37))]
)
def test_any_scale_is_pillows(backend, mode, given, made):
    image = noise(*given, 3)
    assert_close(
        backend.run(F.resize, image, made, mode), pillow_resize(image, *made, PIL.Image.Resampling[mode.upper()])
    )
    assert backend.machine is None or backend.machine.launches == ["weigh", "resize_rgb"]


@pytest.mark.parametrize("count", [1, 150])
def test_colour_ops_follow_the_resize_in_its_launch(machine, count):
    """Rows with and without a table share the launch. The larger batch has tall tiles."""
    colour = [v2.RandomApply([v2.ColorJitter(saturation=0.5, hue=0.3)], 0.9), v2.RandomGrayscale(0.3)]
    chain = v2.Compose([v2.RandomResizedCrop((120, 33), interpolation="bicubic"), *colour, *tail(random.Random(count))])
    images = [noise(20 + 37 * k % 400, 50, 3, seed=k) for k in range(count)]
    assert_same_bits(chain.batch(images, seed=1, device="gpu").get(), chain.batch(images, seed=1))
    assert machine.launches == ["weigh", "resize_rgb"]


def test_one_large_photo_is_spread_over_many_blocks(machine, monkeypatch):
    grids, launch = [], Queue.launch

    def watched(self, function, blocks, *arguments):
        grids.append(blocks)
        launch(self, function, blocks, *arguments)

    monkeypatch.setattr(Queue, "launch", watched)
    image = noise(1200, 1600, 3)
    expected = pillow_resize(image, 224, 224, PIL.Image.Resampling.BILINEAR)
    assert_close(F.resize(image, (224, 224), device="gpu").get(), expected)
    assert grids[-1] >= 132  # the multiprocessors of an H100


def test_kernels_that_share_their_arguments_take_only_pointers(machine):
    queue = Gpu.get(0).current_queue()
    for parameter, argument in [("int* data", queue.empty((4,), np.int32)), ("int data", queue.allocate(16))]:
        kernel = Kernel("toy", f'extern "C" __global__ void toy({parameter}) {{}}')
        with pytest.raises(TypeError, match="pointers"):
            launch_in_order(queue, [(kernel, 1)], {"data": argument})
    assert machine.launches == []


def test_gamma_is_in_the_table(machine):
    class Gamma(v2.Transform):
        fusable = True

        def transform(self, image, params):
            return F.adjust_gamma(F.resize(image, (20, 20)), 0.6)

    images = [noise(30, 40, 3)]
    assert_same_bits(Gamma().batch(images, device="gpu").get(), Gamma().batch(images))
    assert machine.launches == ["weigh", "resize_rgb"]


@pytest.mark.parametrize(
    ("chain", "kernel"),
    [
        (recipes.imagenet_train(16), "resize_rgb"),
        (v2.CropMirrorNormalize(8, 120, 58, 0.5), "crop_rgb"),
        (v2.Compose([v2.Resize(8), v2.Grayscale()]), "resize_rgb"),
        (v2.Compose([v2.Resize(8), v2.Pad(1)]), "resample"),
        (v2.Pad(2), "gather"),
    ],
)
def test_explain_names_the_kernel_that_runs(machine, chain, kernel):
    sample = io.EncodedImage(jpeg(30, 40))
    assert f"stage 1 ({kernel})" in chain.explain(sample)
    chain.batch([sample])
    assert machine.launches[-1] == kernel


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8", "int64"])
def test_in_place_ops_do_not_read_through_the_constant_cache(machine, dtype):
    """The emulator fails a launch that overwrites what it read by `__ldg`."""
    pixels = noise(9, 11, 3).astype(dtype)
    image = convert(pixels, "cupy")
    for each in (image, pixels):
        assert F.erase(each, 0, 0, 8, 11, 7, inplace=True) is each
        assert dtype not in ("float32", "float16") or F.normalize(each, MEAN, STD, inplace=True) is each
    assert_same_bits(image.get(), pixels)
