"""One sample for any framework, configs, and export through torchvision."""

import inspect
import json
import pickle
import sys

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.interop import convert
from gpuvision.transforms import v2

from ..support import ROOT, assert_close, assert_same_bits, eval_chain, jpeg, noise, require, run_python, train_chain
from ..transform_examples import examples, first, seeded

torch, theirs = require("torch"), require("torchvision.transforms.v2")


@pytest.mark.parametrize("layout", [None, "CHW", "HWC"])
@pytest.mark.parametrize("to", ["numpy", "torch", "jax", "tensorflow"])
def test_one_sample_goes_to_any_framework(to, layout):
    require(to)
    chain, image = train_chain(16), io.EncodedImage(jpeg(30, 40))
    expected = seeded(chain, image)
    gv.manual_seed(3)
    result, label = chain(image, 7, to=to, layout=layout, device="cpu")
    assert type(result) is type(convert(expected, to)) and label == 7
    is_chw = layout == "CHW" or (layout is None and to == "torch")
    assert_close(convert(result, "numpy"), np.moveaxis(expected, -1, 0) if is_chw else expected)


def test_one_sample_on_a_device(backend):
    boxes = tv_tensors.BoundingBoxes(np.array([[2.0, 4, 10, 12]], "f4"), format="XYXY", canvas_size=(20, 20))
    result = v2.Resize(10)({"image": noise(20, 20, 3), "boxes": boxes, "id": "a"}, layout="CHW", device=backend.device)
    assert backend.get(result["image"]).shape == (3, 10, 10) and result["id"] == "a"
    assert convert(result["boxes"].data, "numpy").tolist() == [[1, 2, 5, 6]]


def others():
    by_type = {tv_tensors.Mask: 255, "others": (1, 2, 3)}
    return [
        v2.ClampBoundingBoxes("hard"), v2.ClampKeyPoints(), v2.ConvertImageDtype(torch.float16),
        v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYWH), v2.CutMix(num_classes=3, label_smoothing=0.1),
        v2.MixUp(alpha=0.3, labels_getter=None), v2.LinearTransformation(torch.eye(3), torch.ones(3)), v2.Mosaic(8),
        v2.MultiView([v2.RandomCrop(4)] * 2), v2.Normalize(np.float32([0.1]), [0.3]), v2.NormalizeBoundingBoxes("XYWH"),
        v2.OnImages(v2.Pad(1), pil=True), v2.PILToTensor(to="numpy"), v2.RandomIoUCrop(sampler_options=[0.5]),
        v2.SanitizeBoundingBoxes(2), v2.SanitizeKeyPoints(), v2.SetClampingMode(None), v2.ToImage(), v2.ToTensor(),
        v2.ToDtype({tv_tensors.Image: np.float32, torch.Tensor: "int16", "others": None}), v2.ToPILImage("RGB"),
        v2.ToPureTensor(), v2.UniformTemporalSubsample(2), v2.RandomHorizontalFlip(flip_index=[1, 0]),
        v2.Compose([v2.Resize(4, theirs.InterpolationMode.BICUBIC, 9), v2.Pad(1, -np.inf)], batch_size=2, device="cpu"),
        v2.RandomMosaic(8, p=0.3), v2.DetectionMixUp(v2.Mosaic(8), 2, 0.5), v2.On(["a", 1], v2.Pad(1)),
        v2.CoverCrop([(4, 8), (8, 4)], True), v2.PairedRandomCrop(4, 2),
        v2.ResizeToBudget(900, 100, 7), v2.Tiles((8, 9), grids=[(1, 2)], fit="pad"), v2.Patches(4, frames=2),
        # These last six take a bare image.
        v2.CropMirrorNormalize(8, [1, 2, 3], 2, "random", crop_pos_x="random"), v2.FixedSizeCrop(40, by_type),
        v2.GridMask((4, 9)), v2.Letterbox(16, stride=4), v2.Lambda(v2.register_transform(halve), np.ndarray),
        v2.RandomVerticalFlip(1),
    ]  # fmt: skip


def halve(array):
    return array // 2


def through_json(transform):
    return v2.from_config(json.loads(json.dumps(transform.to_config(), allow_nan=False)))


def test_every_transform_survives_json():
    transforms = [*examples(v2).values(), *others()]
    classes = {
        each for each in map(vars(v2).get, v2.__all__) if isinstance(each, type) and issubclass(each, v2.Transform)
    }
    assert set(map(type, transforms)) == classes - {v2.Transform}
    for transform in transforms:
        again = through_json(transform)
        assert type(again) is type(transform) and again.to_config() == transform.to_config()
    image = noise(24, 31, 3)
    for transform in [*examples(v2).values(), *others()[-6:]]:
        assert_close(first(seeded(through_json(transform), image)), first(seeded(transform, image)))


@pytest.mark.parametrize(
    "name", sorted(set(filter(str.islower, recipes.__all__)) - {"normalize_flip", "random_crop_resize"})
)
def test_every_recipe_survives_json(name):
    recipe = getattr(recipes, name)
    chain = recipe(**{"modern_mixing": {"num_classes": 3}, "efficientdet": {"grid_mask": True}}.get(name, {}))
    image, boxes = noise(60, 80, 3), np.array([[5.0, 5, 70, 50]], "f4")
    target = {"boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(60, 80)), "labels": np.array([1])}
    sample = (image, target) if "labels_getter" in inspect.signature(recipe).parameters else image
    sample = {"yolo": [sample] * 4, "modern_mixing": (noise(2, 8, 8, 3, dtype="float32"), np.array([0, 2]))}.get(
        name, sample
    )
    found, expected = (gv._record._sample.flatten(seeded(each, sample))[0] for each in (through_json(chain), chain))
    for ours, original in zip(found, expected, strict=True):
        assert_close(np.asarray(ours), np.asarray(original))


def test_a_config_of_version_1_keeps_its_meaning():
    """The file stands for what users have saved. Never write it again."""
    for config in json.loads((ROOT / "tests/released/configs_v1.json").read_text()):
        v2.register_transform(halve)
        assert v2.from_config(config).to_config()["transform"] == config["transform"]


def test_a_config_travels_beside_weights_and_into_a_new_process(tmp_path):
    torch.save(
        {"weights": torch.ones(1), "preprocessing": recipes.detr_multiscale().to_config()}, tmp_path / "model.pt"
    )
    (tmp_path / "config.json").write_text(json.dumps(torch.load(tmp_path / "model.pt")["preprocessing"]))
    run_python(f"""
        import json, sys
        from gpuvision.transforms import v2
        assert "RandomSizeCrop" in repr(v2.from_config(json.load(open({str(tmp_path / "config.json")!r}))))
        assert "torch" not in sys.modules
    """)


def test_a_config_follows_changed_attributes_and_old_pickles():
    flip = v2.RandomVerticalFlip()
    flip.p = 1
    assert through_json(pickle.loads(pickle.dumps(flip))).p == 1


class Shift(v2.Transform):
    def __init__(self, amount):
        super().__init__()
        self.amount = amount

    def transform(self, inpt, params):
        return inpt + self.amount


def test_users_steps_must_be_registered():
    chain = v2.Compose([Shift(2)])
    with pytest.raises(TypeError, match=r"register_transform\(Shift\)"):
        chain.to_config()
    with pytest.raises(TypeError, match=r"lambd of Lambda.*register"):
        v2.Lambda(lambda x: x).to_config()
    v2.register_transform(Shift)
    assert through_json(chain)(np.zeros((2, 2), "u1")).tolist() == [[2, 2], [2, 2]]
    with pytest.raises(ValueError, match="already registered"):
        v2.register_transform(halve, "Shift")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"type": "this.Thing", "arguments": {}}, "not one of gpuvision's"),
        ({"type": "from_timm", "arguments": {}}, "not one of gpuvision's"),
        ({"custom": "this.d", "arguments": {}}, "not registered"),
        ({"type": "Lambda", "arguments": {"lambd": {"function": "print"}, "types": []}}, "not registered"),
        ({"type": "Lambda", "arguments": {"lambd": {"class": "this"}, "types": []}}, "damaged"),
        ({"type": "Resize", "arguments": {"side": 3}}, "Resize has a wrong argument.*side"),
        (json.loads("[" * 99 + "]" * 99), "nested"),
        (3, "no transform"),
    ],
)
def test_a_config_names_only_what_is_known(saved, message):
    with pytest.raises(ValueError, match=message):
        v2.from_config({"format": "gpuvision.transform", "version": 1, "transform": saved})
    assert "this" not in sys.modules


def test_other_files_and_later_versions_are_refused():
    with pytest.raises(ValueError, match="from_transformers"):
        v2.from_config({"image_processor_type": "ViTImageProcessor"})
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        v2.from_config(v2.RGB().to_config() | {"version": 2})


@pytest.mark.parametrize("name", examples(theirs))
def test_to_torchvision_builds_what_its_own_class_does(name):
    image = torch.from_numpy(noise(3, 24, 31))
    results = [
        torch.manual_seed(0) and first(t(image)) for t in (examples(v2)[name].to_torchvision(), examples(theirs)[name])
    ]
    assert torch.equal(*results)


@pytest.mark.filterwarnings("ignore")
def test_to_torchvision_converts_the_others_or_names_the_step():
    refused = []
    for transform in others():
        try:
            assert type(transform.to_torchvision()) is getattr(theirs, type(transform).__name__)
        except ValueError as error:
            assert type(transform).__name__ in str(error)
            refused.append(type(transform).__name__)
    with_our_arguments = ["CutMix", "PILToTensor", "RandomHorizontalFlip", "Compose"]
    assert [name for name in refused if hasattr(theirs, name)] == with_our_arguments


@pytest.mark.filterwarnings("ignore")
def test_tracing_raises_and_torchvisions_equivalent_traces():
    from gpuvision.interop.torch import TransformModule

    chain = v2.Compose([v2.Resize((16, 16)), *eval_chain().transforms[2:]])
    image, other = torch.from_numpy(noise(2, 3, 24, 31))
    for traced in (TransformModule(chain), lambda x: v2.functional.hflip(x)):
        with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot"):
            torch.jit.trace(traced, image)
    assert_close(
        torch.jit.trace(chain.to_torchvision(), image)(other).numpy(), chain(other).numpy(), 1.01 / 255 / 0.224
    )
    assert_same_bits(chain(image).numpy(), TransformModule(chain)(image).numpy())
