"""What programs written for torchvision lean on, beside the transforms themselves."""

import importlib
import io as stdio

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, ops, tv_tensors
from gpuvision.interop import convert
from gpuvision.transforms import v2

from ..support import assert_close, noise, picture, require, run_python

torch, torchvision, heif = map(require, ["torch", "torchvision", "pillow_heif"])


@pytest.mark.parametrize("to", ["torch", "numpy"])
@pytest.mark.parametrize("labels", [np.array([4, 5]), np.eye(2, 7, dtype="f4")], ids=["classes", "one-hot"])
def test_boxes_and_labels_with_no_image(labels, to):
    data = convert(np.array([[1.0, 1, 1, 1], [2, 3, 8, 9]], "f4"), to)
    sample = {
        "boxes": tv_tensors.BoundingBoxes(data, format="XYXY", canvas_size=(20, 30)),
        "labels": convert(labels, to),
    }
    chain = v2.Compose([v2.SanitizeBoundingBoxes(), v2.ConvertBoundingBoxFormat("XYWH")])
    for result in (chain(sample), {key: each[-1] for key, each in chain.batch([sample] * 13, collate="list").items()}):
        assert np.asarray(result["boxes"]).tolist() == [[2, 3, 6, 6]]
        assert_close(np.asarray(result["labels"]), labels[1:])


def loss_arguments(name):
    generator = np.random.default_rng(0)
    if name == "sigmoid_focal_loss":
        logits = np.concatenate([generator.normal(0, 3, 20), [0, 0, 90, -90, 90, -90]])
        return logits.astype("f4"), np.concatenate([generator.random(6), np.arange(20) // 2 % 2]).astype("f4")
    corners = generator.uniform(0, 20, (2, 3, 9, 2))
    return tuple(np.concatenate([corners, corners + generator.uniform(1, 15, corners.shape)], -1).astype("f4"))


LOSSES = [name for name in torchvision.ops.__all__ if name.endswith("_loss")]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_gradients_in_every_framework(name, reduction):
    jax, tf = require("jax"), require("tensorflow")
    (given, wanted), loss = loss_arguments(name), getattr(ops, name)

    def in_torch(function):
        tensor = torch.tensor(given, requires_grad=True)
        (value := function(tensor, torch.tensor(wanted), reduction=reduction)).sum().backward()
        return value.detach(), tensor.grad

    def in_jax(x):
        return loss(x, wanted, reduction=reduction)

    with tf.GradientTape() as tape:
        value = tf.function(loss)(variable := tf.Variable(given), tf.constant(wanted), reduction=reduction)
    expected = in_torch(getattr(torchvision.ops, name))
    for results in [
        in_torch(loss),
        (jax.jit(in_jax)(given), jax.grad(lambda x: in_jax(x).sum())(given)),
        (value, tape.gradient(value, variable)),
        (loss(given, wanted, reduction=reduction),),
    ]:
        for ours, theirs in zip(results, expected, strict=False):
            np.testing.assert_allclose(np.asarray(ours), theirs.numpy(), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_on_each_back_end_and_their_bad_input(backend, name):
    (given, wanted), loss = loss_arguments(name), getattr(ops, name)
    assert_close(backend.get(loss(backend.put(given), backend.put(wanted))), loss(given, wanted), 1e-5)
    assert loss(given[:0], wanted[:0], reduction="mean") == 0
    with pytest.raises(ValueError, match="reduction"):
        loss(given, wanted, reduction="average")
    with pytest.raises(ValueError, match="has shape"):
        loss(given, wanted[..., :5, :] if wanted.ndim > 1 else wanted[:5])


def test_torchs_layers_are_torchvisions_own():
    from gpuvision.ops.feature_pyramid_network import LastLevelMaxPool
    from gpuvision.ops.misc import FrozenBatchNorm2d

    assert (ops.MLP, FrozenBatchNorm2d) == (torchvision.ops.MLP, torchvision.ops.FrozenBatchNorm2d)
    assert LastLevelMaxPool is torchvision.ops.feature_pyramid_network.LastLevelMaxPool
    assert not hasattr(ops, "nothing") and not hasattr(ops.misc, "nothing")


def test_a_missing_package_is_named():
    run_python("""
        import sys, pytest
        sys.modules.update(torch=None, torchvision=None, pillow_heif=None)
        import gpuvision as gv
        for name, package in (("MLP", "torchvision"), ("RoIAlign", "torch")):
            assert not hasattr(gv.ops, name)
            with pytest.raises(AttributeError, match=f"pip install {package}`"):
                getattr(gv.ops, name)
        with pytest.raises(gv.DecodeError, match="heic extra"):
            gv.io.decode(bytes([0, 0, 0, 24]) + b"ftypheic" + bytes(99))
    """)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (v2.InterpolationMode, torchvision.transforms.InterpolationMode),
        (io.ImageReadMode, torchvision.io.ImageReadMode),
    ],
)
def test_enums_equal_torchvisions(ours, theirs):
    for mine in ours:
        assert {each: each.name for each in theirs}[mine] == mine.name
        for other in theirs:
            assert (mine == other) == (other == mine) == (not mine != other) == (mine.name == other.name)  # noqa: SIM202
    assert v2.InterpolationMode.BICUBIC == "bicubic" and v2.InterpolationMode("box") is v2.InterpolationMode.BOX


@pytest.mark.parametrize("path", ["transforms.autoaugment", "transforms.transforms", "io.image"])
def test_torchvisions_longer_paths(path):
    ours, theirs = (importlib.import_module(f"{package}.{path}") for package in ("gpuvision", "torchvision"))
    names = getattr(theirs, "__all__", None) or [name for name in torchvision.io.__all__ if name in vars(theirs)]
    assert names and all(hasattr(ours, name) for name in names)


def test_the_helpers_of_reference_scripts():
    from gpuvision.transforms import functional, transforms

    class Frame(v2.Transform):
        def __init__(self, fill):
            super().__init__()
            self.fill = v2._utils._setup_fill_arg(fill)

        def transform(self, inpt, params):
            return v2.functional.pad(inpt, 1, v2._utils._convert_fill_arg(v2._utils._get_fill(self.fill, type(inpt))))

    class Turn(transforms.RandomHorizontalFlip):
        def forward(self, image, target=None):
            return functional.hflip(image), {"was_pil": functional._is_pil_image(image), "p": self.p}

    mask = tv_tensors.Mask(torch.zeros(4, 5, dtype=torch.uint8))
    image, mask = Frame({tv_tensors.Mask: 255, "others": (1, 2, 3)})(picture(4, 5), mask)
    assert image.getpixel((0, 0)) == (1, 2, 3) and mask[0, 0] == 255
    assert Frame(7)(torch.zeros(1, 2, 2))[0, 0, 0] == 7
    assert Turn(1)(image, {})[1] == {"was_pil": True, "p": 1}
    assert functional.pad(functional.crop(torch.zeros(0, 9, 9), 1, 1, 3, 4), [0, 0, 1, 2], 0).shape == (0, 5, 5)
    assert transforms._setup_size(3, error_msg="") == (3, 3)


def heic(image, **options):
    file = stdio.BytesIO()
    (image if hasattr(image, "primary_index") else heif.from_pillow(image)).save(file, **options)
    return file.getvalue()


def test_heic(backend, tmp_path):
    data = heic(picture(70, 90))
    expected = np.asarray(heif.open_heif(stdio.BytesIO(data)))
    assert_close(backend.decode(data, roi=(3, 5, 20, 30)), expected[3:23, 5:35])
    assert_close(io.decode_heic(torch.frombuffer(bytearray(data), dtype=torch.uint8)).movedim(0, -1).numpy(), expected)
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/IMG_1.HEIC").write_bytes(data)
    ((images, _),) = gv.data.Loader(gv.data.ImageFolder(tmp_path), None, 1, device=backend.device)
    assert_close(backend.get(images)[0], expected)
    with pytest.raises(gv.DecodeError, match="cut short"):
        io.decode(data[:-200])
    assert "HEIF" not in PIL.Image.OPEN


def test_heic_is_turned_once_and_keeps_its_depth():
    tags, image = PIL.Image.Exif(), picture(64, 96)
    tags[0x0112] = 6
    pixels = io.decode(heic(image, exif=tags.tobytes(), quality=-1, chroma=444))
    assert_close(pixels, np.rot90(np.asarray(image), -1), 2)
    deep = noise(64, 64, 3, dtype="uint16") >> 6
    data = heic(
        heif.from_bytes("RGB;16", (64, 64), (deep << 6).tobytes()), quality=-1, chroma=444, matrix_coefficients=0
    )
    assert_close(io.decode(data, mode="UNCHANGED"), deep)
    assert_close(io.decode(data), (deep >> 2).astype(np.uint8), 1)
