"""A fused chain gives the bits of its steps run one by one, on every back end, and the back ends agree."""

import random
import tracemalloc

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..random_steps import DTYPES, Steps, one_by_one
from ..support import (
    MEAN,
    STD,
    assert_close,
    assert_same_bits,
    eval_chain,
    jpeg,
    noise,
    photos,
    pillow_resize,
    torchvision_says,
    train_chain,
)


def comparable(array):
    """NaNs, which overflowing float16 can make, differ in sign between processors."""
    return np.where(np.isnan(array.astype(float)), np.zeros_like(array), array)


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_on_arrays(backend, seed):
    draw = random.Random(seed)
    for _ in range(25):
        shape = [
            *draw.choice([(), (), (2,)]),
            draw.randint(1, 90),
            draw.randint(1, 90),
            draw.choice([1, 2, 3, 3, 4, 5]),
        ]
        host = noise(*shape, dtype=draw.choice(DTYPES), seed=seed)
        steps, expected = one_by_one(draw, tv_tensors.Image(backend.put(host)))
        fused = comparable(backend.run(Steps(steps), host))
        assert_same_bits(fused, comparable(backend.get(expected.data)))
        if backend.machine:
            assert_same_bits(fused, comparable(Steps(steps)(tv_tensors.Image(host)).data))


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_through_window_decode(backend, seed):
    draw = random.Random(seed)
    for _ in range(25):
        data = jpeg(draw.randint(1, 120), draw.randint(1, 120), subsampling=draw.randrange(3))
        steps, expected = one_by_one(draw, backend.put(backend.decode(data)))
        result = Steps(steps).batch([io.EncodedImage(data)], device=backend.device)
        assert_same_bits(comparable(backend.get(result)[0]), comparable(backend.get(expected)))


def test_samples_with_different_chains_share_a_batch(backend):
    draw = random.Random(0)
    images = [backend.put(noise(draw.randint(1, 90), draw.randint(1, 90), 3, seed=i)) for i in range(40)]
    chains, expected = zip(*(one_by_one(draw, image) for image in images), strict=True)

    class Each(v2.Transform):
        fusable = True

        def forward(self, sample):
            return Steps(chains[sample[1]])(sample[0])

    for result, wanted in zip(
        Each().batch(list(zip(images, range(40), strict=True)), collate="list"), expected, strict=True
    ):
        assert_same_bits(comparable(backend.get(result)), comparable(backend.get(wanted)))


def test_order_is_kept(backend):
    image, pad, normalize = noise(4, 4, 3, dtype="float32"), v2.Pad(1), v2.Normalize(MEAN, STD)
    assert (backend.run(v2.Compose([normalize, pad]), image)[0] == 0).all()
    assert (backend.run(v2.Compose([pad, normalize]), image)[0] < -1).all()


def test_eval_chain_on_photos_is_pillow_then_torchvision(backend):
    paths = photos("imagenet")[:: 1 if backend.name == "cpu" else 8]
    batch = backend.get(eval_chain().batch([io.EncodedImage(path) for path in paths], device=backend.device))
    for path, result in zip(paths, batch, strict=True):
        pixels = backend.decode(path)
        resized = pillow_resize(pixels, *torchvision_says("resize", pixels, 256).shape[:2], 2)
        scaled = torchvision_says("to_dtype", torchvision_says("center_crop", resized, 224), scale=True)
        assert_close(result, torchvision_says("normalize", scaled, MEAN, STD))


def test_train_chain_on_photos_equals_the_chain_on_whole_decodes(backend):
    paths = photos("imagenet")[:: 1 if backend.name == "cpu" else 8]
    windowed = train_chain().batch([io.EncodedImage(path) for path in paths], seed=3, device=backend.device)
    assert_close(backend.get(windowed), train_chain().batch([backend.decode(path) for path in paths], seed=3))


@pytest.mark.parametrize("chain", [train_chain(56), eval_chain(56)], ids=["train", "eval"])
def test_imagenet_chains_are_one_decode_one_upload_and_one_stage(machine, chain):
    io.configure_decoder(decoder="nvimgcodec")  # Its double notes each window, and it launches nothing of ours.
    sizes = [(64, 80), (150, 99), (56, 56), (33, 200), (90, 90)]  # The first needs no resize in eval.
    chain.batch([io.EncodedImage(jpeg(*size)) for size in sizes], layout="CHW", seed=0)
    assert machine.launches == ["weigh", "resize_rgb"]
    assert (len(machine.uploads), len(machine.decodes), machine.host_waits) == (1, 1, 0)
    assert sum(height * width for height, width, _ in machine.decodes[0]) < sum(h * w for h, w in sizes)


def test_memory_is_the_output_plus_small_scratch():
    files = [io.EncodedImage(jpeg(1200, 1600))] * 8
    gv.set_num_threads(1)
    eval_chain().batch(files, device="cpu")
    tracemalloc.start()
    batch = eval_chain().batch(files, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch.nbytes + 500_000


def test_gpu_memory_is_the_output_plus_the_arena(machine):
    batch = eval_chain(56).batch([io.EncodedImage(jpeg(300, 300))] * 4)
    assert machine.bytes_in_use() < batch.nbytes + 1.3 * 4 * 300 * 300 * 3


def test_explain():
    chain = v2.Compose([v2.CenterCrop(40), v2.Resize(20), v2.Resize(10), np.sqrt, v2.RandomVerticalFlip(1)])
    text = chain.explain(io.EncodedImage(jpeg(100, 200)), device="cpu")
    for part in (
        "back end: cpu",
        "top=30 left=80 height=40 width=40",
        "the builtin decoder",
        "stage 2 (resample)",
        "sqrt",
        "flip",
    ):
        assert part in text


@pytest.mark.parametrize("mode", ["edge", "reflect"])
def test_a_fill_over_another_border_in_one_channel(backend, mode):
    image, steps = noise(9, 7, 1), [(F.pad, 3, None, mode), (F.pad, 2, 68)]
    expected = np.pad(np.pad(image[..., 0], 3, mode), 2, constant_values=68)
    assert_close(backend.run(Steps(steps), image)[..., 0], expected)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_resizing_and_normalizing_into_planes(backend, channels):
    image = tv_tensors.Image(backend.put(noise(channels, 41, 67)), layout="CHW")
    placing = [(F.resize, (30, 50)), (F.crop, 3, 5, 21, 37), (F.vertical_flip,), (F.horizontal_flip,)]
    for count in range(1, 5):
        for tail in ([], [(F.normalize, noise(channels, dtype="float32").tolist(), [0.3])]):
            steps, expected = [*placing[:count], (F.to_dtype, "float32", True), *tail], image
            for step in steps:
                expected = Steps([step])(expected)
            assert_same_bits(backend.get(Steps(steps)(image).data), backend.get(expected.data))
