"""Noise, erasing, grids, JPEG, mixing, several views and linear maps."""

import statistics

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.interop import convert
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, STD, assert_close, jpeg, noise, picture, require, torchvision_says

FRAMEWORKS = ["numpy", "torch", "jax", "tensorflow"]


def test_noise_is_normal_and_independent():
    (z,) = v2.GaussianNoise(3, 2, clip=False).batch([np.zeros((4, 250, 250, 4), np.float32)], seed=0)
    z = (z.astype(float) - 3) / 2
    chances = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 0.9999])
    below = [(z < statistics.NormalDist().inv_cdf(chance)).mean() for chance in chances]
    assert (abs(below - chances) < 4 * np.sqrt(chances * (1 - chances) / z.size)).all()
    for axis in range(4):
        assert abs((z * np.roll(z, 1, axis)).mean()) < 5e-3 and abs((z**2 * np.roll(z**2, 1, axis)).mean() - 1) < 0.02


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_noise_is_the_same_on_every_device(backend, dtype):
    images, noisy = [noise(2, 21, 34, 3, dtype=dtype)] * 2, v2.GaussianNoise()
    result = backend.get(noisy.batch(images, seed=5, device=backend.device))
    assert_close(result, noisy.batch(images, seed=5, device="cpu"))
    assert (result[0] != result[1]).mean() > 0.8


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_noise_is_distributed_as_torchvisions(dtype, clip):
    image = F.to_dtype(np.full((400, 400, 1), 240, np.uint8), dtype, scale=True)
    gv.manual_seed(0), require("torch").manual_seed(0)
    ours, theirs = (
        F.gaussian_noise(image, 0.02, 0.05, clip),
        torchvision_says("gaussian_noise", image, 0.02, 0.05, clip),
    )
    for level in np.quantile(theirs, np.linspace(0, 1, 41)):
        assert abs((ours <= level).mean() - (theirs <= level).mean()) < 0.008


def test_the_entries_of_a_stack_keep_their_noise():
    stack, split = np.zeros((3, 8, 8, 1), np.float32), v2.Compose([v2.CenterCrop(8)], batch_size=3)
    noisy = v2.GaussianNoise(0.5)
    assert_close(v2.Compose([noisy, split]).batch([stack], seed=1), noisy.batch([stack], seed=1))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_erase(backend, dtype):
    image, patch = noise(2, 20, 30, 3, dtype=dtype), noise(2, 5, 7, 3, dtype=dtype, seed=1)
    for value in (9, [1, 2, 3], patch[0], patch, patch[0, :1, :1], patch[0, :, :1, :1], patch[0].astype(float)):
        expected = image.copy()
        expected[:, 3:8, 23:] = value
        for given in (value, backend.put(value)) if isinstance(value, np.ndarray) else (value,):
            assert_close(backend.run(F.erase, image, 3, 23, 5, 70, given), expected)


def test_erase_on_tensors_is_torchvisions_and_can_be_in_place():
    torch, theirs = require("torch"), require("torchvision.transforms.v2.functional")
    for value in (torch.randn(3, 4, 5), torch.tensor([1.0, 2, 3])[:, None, None], torch.tensor(0.5)):
        image = torch.rand(3, 9, 9)
        expected = theirs.erase(image, 1, 2, 4, 5, value)
        assert torch.equal(F.erase(image, 1, 2, 4, 5, value), expected) and not torch.equal(image, expected)
        assert F.erase(image, 1, 2, 4, 5, value, inplace=True) is image and torch.equal(image, expected)


def test_random_erasing_with_noise(backend):
    erasing = v2.RandomErasing(1, (0.5, 0.5), (1, 1), "random")
    (result,) = backend.get(erasing.batch([np.full((2, 60, 60, 3), 9, np.float32)], seed=0, device=backend.device))
    erased = result[0][result[0] != 9]
    assert erased.size == 42 * 42 * 3 and abs(erased.mean()) < 0.05 and abs(erased.std() - 1) < 0.05
    assert_close(result[0], result[1])


@pytest.mark.parametrize(
    "arguments", [(10, 0.5, 0, 0, 0), (17, 0.37, 0.4, 3.3, -5.2), (9, 0.6, -2, 0.5, 70.25), (8, 1, 1, 0, 0)]
)
def test_grid_mask_is_dalis(backend, arguments):
    dali, image = require("nvidia.dali"), noise(50, 70, 3) | 1
    names = ("tile", "ratio", "angle", "shift_x", "shift_y")

    def with_dali(nudge):
        options = dict(zip(names, (*arguments[:3], arguments[3] + nudge, arguments[4] + nudge), strict=True))
        graph = lambda: dali.fn.grid_mask(dali.fn.external_source(lambda: [image], layout="HWC"), **options)  # noqa: E731
        return np.array(dali.pipeline_def(graph, batch_size=1, num_threads=1, device_id=None)().run()[0][0])

    result, (one, other) = backend.run(F.grid_mask, image, *arguments), map(with_dali, (-2e-3, 2e-3))
    assert ((result == one) | (result == other)).all()  # They differ only where a pixel is on a square's very edge.
    assert_close(backend.run(v2.GridMask(*arguments), image), result)
    if not arguments[2]:
        assert_close(result, one)


@pytest.mark.parametrize("quality", [1, 50, 100])
def test_jpeg_is_torchvisions(backend, quality):
    photo = np.asarray(picture(45, 70))
    for image in (photo, photo[..., :1], np.stack([photo, photo[::-1]]), photo[:1, :1]):
        assert_close(backend.run(F.jpeg, image, quality), torchvision_says("jpeg", image, quality))


def test_jpeg_in_a_chain(backend):
    files = [jpeg(60, 80, seed) for seed in range(3)]
    chain = v2.Compose([v2.Resize(40), v2.JPEG(30), v2.CenterCrop(17)])
    results = backend.get(chain.batch([io.EncodedImage(data) for data in files], device=backend.device))
    for data, result in zip(files, results, strict=True):
        assert_close(result, F.center_crop(torchvision_says("jpeg", F.resize(backend.decode(data), 40), 30), 17))
    image = picture(20, 30)
    assert_close(
        np.asarray(F.jpeg(image, 30)), np.asarray(require("torchvision.transforms.v2.functional").jpeg(image, 30))
    )


def with_draw(transform, params):
    transform.make_params = lambda flat_inputs: params
    return transform


DRAWS = {"MixUp": {"lam": 0.3}, "CutMix": {"box": (2, 1, 9, 5), "lam_adjusted": 0.8}}


def mixed_by_torchvision(name, images, labels):
    torch, theirs = require("torch"), require("torchvision.transforms.v2")
    mix = with_draw(getattr(theirs, name)(num_classes=4), DRAWS[name])
    images, labels = mix(torch.from_numpy(images).movedim(-1, 1), torch.from_numpy(labels))
    return images.movedim(1, -1).numpy(), labels.numpy()


@pytest.mark.parametrize(
    "labels", [np.array([0, 3, 3, 1, 2]), noise(5, 4, dtype="float32")], ids=["classes", "weights"]
)
@pytest.mark.parametrize("name", DRAWS)
def test_mixing_is_torchvisions(backend, name, labels):
    images = noise(5, 8, 11, 3, dtype="float32")
    results = with_draw(getattr(v2, name)(num_classes=4), DRAWS[name])(backend.put(images), backend.put(labels))
    for result, expected in zip(results, mixed_by_torchvision(name, images, labels), strict=True):
        assert_close(backend.get(result), expected)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", DRAWS)
def test_mixing_each_frameworks_batches(name, framework):
    require(framework)
    images, labels = noise(5, 8, 11, 3, dtype="float32"), np.array([0, 3, 3, 1, 2])
    batch = v2.Identity().batch([{"image": x, "label": y} for x, y in zip(images, labels, strict=True)], to=framework)
    mix = with_draw(getattr(v2, name)(num_classes=4, label_smoothing=0.1), DRAWS[name])
    result = v2.Compose([v2.RandomChoice([mix]), v2.RandomVerticalFlip(1)])(batch)
    assert type(result["image"]) is type(batch["image"]) and type(result["label"]) is type(batch["label"])
    expected_images, expected_labels = mixed_by_torchvision(name, images, labels)
    pixels = convert(result["image"], "numpy")
    assert_close(np.moveaxis(pixels, 1, -1) if framework == "torch" else pixels, expected_images[:, ::-1])
    assert_close(convert(result["label"], "numpy"), expected_labels * 0.9 + 0.025, 1e-6)


def test_mixing_videos():
    clips = tv_tensors.Video(noise(3, 2, 8, 11, 3))
    result, _ = with_draw(v2.CutMix(num_classes=3), DRAWS["CutMix"])(clips, np.arange(3))
    assert isinstance(result, tv_tensors.Video)
    assert_close(result[..., 1:5, 2:9, :], np.roll(clips.data, 1, 0)[..., 1:5, 2:9, :])


def test_bad_mixing():
    images, mix = noise(3, 4, 4, 3, dtype="float32"), v2.MixUp(num_classes=3)
    for call, error, words in [
        (lambda: mix(images, np.array([0, 1, 3])), ValueError, "from 0 to 2"),
        (lambda: mix(images, np.array([0, 1])), ValueError, "a batch of 2 images"),
        (lambda: mix(images, [0, 1, 2]), ValueError, "found no labels"),
        (lambda: mix(noise(3, 4, 4, 3), np.arange(3)), RuntimeError, "ToDtype"),
        (lambda: v2.CutMix()(images, np.arange(3)), ValueError, "so pass num_classes"),
        (lambda: mix.batch([(images[0], 0)]), ValueError, "on the result of batch"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize(("name", "arguments"), [("five_crop", ([5, 8],)), ("ten_crop", (6,)), ("ten_crop", (6, True))])
def test_five_and_ten_crops(backend, name, arguments):
    image, torch = noise(13, 20, 3), require("torch")
    expected = getattr(require("torchvision.transforms.v2.functional"), name)(
        torch.from_numpy(image).movedim(-1, 0), *arguments
    )
    results = getattr(F, name)(backend.put(image), *arguments)
    assert type(results) is tuple
    for result, wanted in zip(results, expected, strict=True):
        assert_close(backend.get(result), wanted.movedim(0, -1).numpy())


def test_views_come_from_one_decode_of_the_union_of_their_windows(machine):
    class Crop(v2.Transform):
        fusable = True

        def __init__(self, *box):
            super().__init__()
            self.box = box

        def transform(self, inpt, params):
            return F.crop(inpt, *self.box)

    io.configure_decoder(decoder="nvimgcodec")  # Its double notes each window, and it launches nothing of ours.
    data = jpeg(200, 300)
    views = v2.MultiView([Crop(10, 20, 30, 30), v2.Compose([Crop(50, 60, 40, 40), v2.Resize(8)])])
    (first, second), labels = views.batch([(io.EncodedImage(data), 7)] * 2)
    assert [size[:2] for size in machine.decodes[0]] == [(84, 84)] * 2 and len(machine.decodes) == 1
    assert machine.launches == ["weigh", "resize_rgb"]
    assert_close(first.get()[1], io.decode(data)[10:40, 20:50])
    assert second.shape == (2, 8, 8, 3) and labels.get().tolist() == [7, 7]


@pytest.mark.parametrize("cut", [v2.Identity(), v2.Lambda(lambda x: x), lambda views: views])
def test_later_steps_reach_every_view(cut):
    image, finish = picture(30, 40), v2.Compose([v2.ToTensor(), v2.Normalize(MEAN, STD)])
    chain = v2.Compose([v2.MultiView([v2.CenterCrop(9), v2.FiveCrop(9)]), v2.ToTensor(), cut, v2.Normalize(MEAN, STD)])
    (middle, five), label = chain((image, "cat"))
    assert label == "cat" and len(five) == 5
    for view in (middle, five[4]):
        assert_close(view.numpy(), finish(F.center_crop(image, 9)).numpy())


def test_views_have_their_own_draws_and_a_bad_sample_is_skipped():
    samples = [io.EncodedImage(jpeg(*size)) for size in ((40, 40), (9, 9), (50, 40))]
    views = v2.MultiView([v2.RandomResizedCrop(8), v2.RandomResizedCrop(8), v2.RandomCrop(20)])
    (first, second, third), errors = views.batch(samples, seed=0, on_error="skip")
    assert [error.index for error in errors] == [1] and third.shape == (2, 20, 20, 3) and (first != second).any()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_linear_transformation(framework):
    torch, theirs = require("torch"), require("torchvision.transforms.v2")
    matrix, mean = torch.rand(36, 36), torch.rand(36)
    require(framework)
    for images in (noise(2, 3, 4, 3, dtype="float32"), noise(3, 4, 3) // 64):
        expected = theirs.LinearTransformation(matrix, mean)(torch.from_numpy(images)).numpy()
        result = v2.LinearTransformation(matrix, mean)(given := convert(images, framework))
        assert type(result) is type(given)
        assert_close(convert(result, "numpy"), expected, 1e-4)
    with pytest.raises(ValueError, match="for 36 values"):
        v2.LinearTransformation(matrix, mean)(convert(noise(3, 3, 3), framework))
