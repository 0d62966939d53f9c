"""`from_timm` against timm itself: pixels where they are determined, and distributions where they are drawn."""

import random

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision.transforms import v2

from ..support import assert_close, assert_same_bits, jpeg, picture, require

timm, torch, policies = map(require, ["timm", "torch", "timm.data.auto_augment"])
create_transform = timm.data.create_transform

TRAINING = [
    {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel", "interpolation": "bicubic"},
    {"auto_augment": "rand-m7-n3-mstd101-p0.9", "interpolation": "random", "re_prob": 0.5, "re_count": 3},
    {"auto_augment": "rand-m8-tweights", "re_prob": 0.5, "re_mode": "rand"},
    {"auto_augment": "3a", "color_jitter": 0.3},
    {"auto_augment": "originalr-mstd0.5"},
    {"color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.3, "vflip": 0.5},
]


@pytest.mark.parametrize("size", [(3, 48, 48), (3, 40, 57)])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_evaluation(backend, mode, size, monkeypatch):
    resize = PIL.Image.Image.resize  # Pillow 13 sometimes takes the height first, and rounds otherwise.
    monkeypatch.setattr(
        PIL.Image.Image, "resize", lambda x, to, how: resize(resize(x, (to[0], x.height), how), to, how)
    )
    config = {"input_size": size, "crop_mode": mode, "crop_pct": 0.9, "interpolation": "bicubic"}
    theirs = create_transform(**config, crop_border_pixels=2)
    images = [picture(h, w, h) for h, w in [(97, 131), (130, 75), (64, 64), (45, 151), (83, 90), (31, 33)] * 2]
    for chain in (v2.from_timm(theirs), v2.from_timm(config, crop_border_pixels=2)):
        batch = backend.get(chain.batch([backend.put(np.asarray(image)) for image in images], layout="CHW"))
        assert_close(batch, np.stack([theirs(image).numpy() for image in images]), 1e-5)


def test_a_model_and_its_configs_give_one_chain():
    model = timm.create_model("test_resnet")
    config = timm.data.resolve_model_data_config(model)
    sources = [model, model.pretrained_cfg, {"pretrained_cfg": model.pretrained_cfg}, config]
    expected = v2.from_timm(create_transform(**config)).to_config()
    assert all(v2.from_timm(source).to_config() == expected for source in sources)


@pytest.mark.parametrize("resample", [2, 3])
@pytest.mark.parametrize("name", sorted(policies.NAME_TO_OP))
def test_each_op_gives_one_of_timms_results(backend, name, resample, monkeypatch):
    image = picture(47, 61)
    for magnitude in (0, 3, 9, 10):
        hparams = {"img_mean": (124, 116, 104), "interpolation": resample, "translate_const": 17}
        op, expected = policies.AugmentOp(name, 1.0, magnitude, hparams), []
        for coin in (0.0, 1.0):
            monkeypatch.setattr(random, "random", lambda coin=coin: coin)
            expected.append(np.asarray(op(image)).astype(int))
        batch = backend.get(v2.from_timm(op).batch([backend.put(np.asarray(image))] * 12, seed=1))
        if name == "GaussianBlurRand":  # Its radius is drawn, up to a fifth of the magnitude.
            most = np.abs(np.asarray(policies.gaussian_blur(image, max(magnitude / 5, 0.1))).astype(int) - image)
            assert (np.abs(batch.astype(int) - image).mean((1, 2, 3)) <= most.mean() + 0.5).all()
        elif name == "GaussianBlur":  # Pillow approximates the curve with boxes, and repeats the edge.
            assert np.abs(batch - expected[0])[:, 6:-6, 6:-6].mean() < 1
        else:
            distances = np.array([np.abs(batch - each).max((1, 2, 3)) for each in expected])
            bound = 0 if name.startswith(("Solarize", "Posterize", "Invert", "Equalize")) else 2 if "Co" in name else 1
            assert distances.min(0).max() <= bound and distances.min(1).max() <= bound, (magnitude, distances)


@pytest.mark.parametrize("options", TRAINING)
def test_training_is_fused_and_the_same_alone_as_in_a_batch(backend, options):
    chain = v2.from_timm({"input_size": 32}, is_training=True, **options)
    images = [np.asarray(picture(40 + k, 70 - k, k)) for k in range(24)]
    batch = backend.get(chain.batch(list(map(backend.put, images)), seed=5))
    for k, image in enumerate(images):
        assert_same_bits(batch[k], chain.batch([image], seed=5, indices=[k])[0])
    assert "real arrays" not in chain.explain(images[0])
    assert_same_bits(v2.from_config(chain.to_config()).batch(images, seed=5), batch)


@pytest.mark.parametrize("options", TRAINING)
def test_training_has_timms_distribution(options):
    theirs, image, count = create_transform(24, is_training=True, **options), picture(40, 56), 1500
    image = image.point(lambda value: value * 2 // 3 + 30)
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    expected = np.stack([theirs(image).numpy() for _ in range(count)])
    found = v2.from_timm(theirs).batch([np.asarray(image)] * count, seed=0, layout="CHW")
    statistics = [
        lambda x: x.mean((1, 2, 3)),
        lambda x: x.std((1, 2, 3)),
        lambda x: np.abs(np.diff(x)).mean((1, 2, 3)),
        lambda x: np.abs(x[:, 0] - x[:, 1]).mean((1, 2)),
        lambda x: (np.abs(x) < 0.02).mean((1, 2, 3)),
    ]
    for statistic in statistics:
        ours, timms = np.sort(statistic(found)), np.sort(statistic(expected))
        gap = np.abs(np.searchsorted(ours, timms, "right") - np.searchsorted(timms, timms, "right")).max() / count
        assert gap < 0.08  # Kolmogorov and Smirnov's, which one distribution passes at a rate of 1e-4


@pytest.mark.parametrize("policy", ["rand-m9-mstd0.5-inc1", "augmix-m3"])
def test_a_loader_takes_timms_transform_beside_labels(policy):
    theirs = create_transform(32, is_training=True, auto_augment=policy, re_prob=0.5)
    samples = [(io.EncodedImage(jpeg(50, 60, k)), k) for k in range(4)]
    ((images, labels),) = gv.data.Loader(samples, theirs, 4)
    assert images.shape == (4, 3, 32, 32) and images.dtype == torch.float32 and labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"is_training": True, "auto_augment": "augmix-m3"}, "AugMixAugment"),
        ({"is_training": True, "train_crop_mode": "rkrc"}, "rkrc"),
        ({"naflex": True}, "ResizeToSequence"),
        ({"interpolation": "nearest"}, "nearest"),
        ({"crop_percent": 1}, "crop_percent"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        v2.from_timm({"input_size": 32}, **options)
