"""Our names, signatures and argument checks against the installed torchvision's, and ways to extend the library."""

import enum
import inspect
import pickle

import numpy as np
import pytest

from gpuvision import tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, noise, picture, require
from ..transform_examples import examples, first, seeded

torch, theirs = require("torch"), require("torchvision.transforms.v2")


def public(module):
    return [name for name, value in vars(module).items() if not name.startswith("_") and not inspect.ismodule(value)]


def plain(default):
    """Enums by value and dtypes by name, since ours are not torchvision's objects."""
    if isinstance(default, torch.dtype | np.dtype):
        return str(default).removeprefix("torch.")
    return default.value if isinstance(default, enum.Enum) else tuple(default) if isinstance(default, list) else default


def parameters(function):
    return [(p.name, p.kind, plain(p.default)) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(
    ("ours", "reference", "name"),
    [
        pytest.param(ours, reference, name, id=f"{prefix}.{name}")
        for prefix, ours, reference in (("v2", v2, theirs), ("F", F, theirs.functional))
        for name in public(reference)
    ],
)
def test_names_and_signatures(ours, reference, name):
    assert name in ours.__all__
    ours, reference = getattr(ours, name), getattr(reference, name)
    if isinstance(reference, enum.EnumType):
        assert {member.name: member.value for member in ours} == {member.name: member.value for member in reference}
        return
    expected = parameters(reference.__init__)[1:] if isinstance(reference, type) else parameters(reference)
    found = parameters(ours)
    assert found[: len(expected)] == expected
    assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in found[len(expected) :])
    if hasattr(reference, "get_params"):
        assert parameters(ours.get_params) == parameters(reference.get_params)


@pytest.mark.parametrize("name", examples(v2))
def test_every_kind_of_input_gets_the_same_pixels(backend, name):
    transform, image = pickle.loads(pickle.dumps(examples(v2)[name])), picture(24, 31)
    assert repr(transform).startswith(name)
    pixels = np.asarray(image)
    expected = first(seeded(transform, pixels))
    assert_close(backend.get(first(seeded(transform, backend.put(pixels)))), expected)
    tensor, label = seeded(transform, torch.from_numpy(pixels.copy()).movedim(-1, 0), torch.tensor(3))
    assert_close(first(tensor).movedim(0, -1).numpy(), expected)
    assert label == 3 and first(tensor).shape == first(examples(theirs)[name](F.pil_to_tensor(image))).shape
    assert_close(np.asarray(first(seeded(transform, image))), expected)
    if "Crop" not in name:
        for tiny in (noise(1, 1, 3), noise(1, 1, 1), noise(7, 5)):
            assert_close(backend.get(seeded(transform, backend.put(tiny))), seeded(transform, tiny))


@pytest.mark.parametrize("module", [theirs, require("torchvision.transforms")], ids=["v2", "v1"])
def test_from_torchvision_knows_them_all(module):
    image = noise(24, 31, 3)
    for name, original in examples(module).items():
        converted = v2.from_torchvision(original)
        assert type(converted).__name__ == name
        assert_close(first(seeded(converted, image)), first(seeded(examples(v2)[name], image)))
    assert v2.from_torchvision(theirs.CutMix(alpha=3, num_classes=7)).num_classes == 7


BAD_ARGUMENTS = """
    ColorJitter(-1); ColorJitter("a"); ColorJitter((1, 2, 3)); ColorJitter(hue=0.6); ColorJitter(contrast=(2, 1))
    RandomGrayscale(2); GaussianBlur(4); GaussianBlur((3, 3, 3)); GaussianBlur(3, 0); GaussianBlur(3, (2, 1))
    GaussianBlur(3, {}); GaussianBlur(3, (1, 2, 3)); RandomErasing(value={}); RandomErasing(value="x")
    RandomErasing(scale=1); RandomErasing(ratio=1); RandomErasing(scale=(0, 2)); JPEG(0); JPEG((9, 5)); JPEG(True)
    JPEG((1, 2, 3)); JPEG(7.5); JPEG((1.5, 7)); RandomRotation(-1); RandomRotation((1,)); RandomRotation(1, center=3)
    RandomRotation(1, fill="x"); RandomAffine(1, 1); RandomAffine(1, (2, 0)); RandomAffine(1, scale=(0, 1))
    RandomAffine(1, shear=(1, 2, 3)); RandomAffine(1, shear=-1); RandomPerspective(2); ElasticTransform({})
    ElasticTransform((1, 2, 3)); ElasticTransform(1, ("a", "b")); FiveCrop((1, 2, 3)); TenCrop((1, 2, 3))
    RandomZoomOut(side_range=3); RandomZoomOut(side_range=(0.5, 2)); RandomZoomOut("x"); RandomApply(abs)
    RandomApply([]); RandomApply([abs], 2); RandomChoice([abs], [1, 2]); RandomOrder(abs); AutoAugment(3)
    RandAugment(-1); RandAugment(1.5); AugMix(11); MixUp(alpha=0); CutMix(labels_getter="x")
    LinearTransformation(ones(2, 3), ones(2)); LinearTransformation(ones(2, 2), ones(3))
    LinearTransformation(ones(2, 2), ones(2).double())
"""


@pytest.mark.parametrize("text", [part.strip() for line in BAD_ARGUMENTS.split("\n")[1:-1] for part in line.split(";")])
def test_bad_arguments_raise_torchvisions_types(text):
    with pytest.raises((TypeError, ValueError)) as expected:
        eval(text, {**vars(theirs), "ones": torch.ones})
    with pytest.raises(expected.type):
        eval(text, {**vars(v2), "ones": torch.ones})


@pytest.mark.parametrize(
    "text",
    [
        "Grayscale(2)",
        " RandomPosterize(9)",
        " RandomAdjustSharpness(-1)",
        " GaussianNoise(0, -1)",
        " RandomResize(5, 5)",
        " GridMask(0)",
        "RandAugment(2, 31)",
        " RandomRotation(1, 'box')",
        " RandomPhotometricDistort(p=3)",
        " ScaleJitter(5)",
    ],
)
def test_what_torchvision_finds_only_at_the_call_is_found_when_built(text):
    with pytest.raises((TypeError, ValueError)):
        eval(text, vars(v2))


def test_arguments_by_name():
    image = noise(4, 5, 3)
    for result in (F.invert(inpt=image), F.invert_image(image=image), F.invert_video(video=image[None])[0]):
        assert_close(result, 255 - image)


def test_a_subclass_written_for_torchvision_works_unchanged():
    def define(v2, F, tv_tensors):
        class Darken(v2.Transform):
            _transformed_types = (tv_tensors.Image,)

            def __init__(self, factor):
                super().__init__()
                self.factor = factor

            def check_inputs(self, flat_inputs):
                assert v2.has_any(flat_inputs, tv_tensors.Image) and not v2.has_all(flat_inputs, tv_tensors.Image, dict)

            def make_params(self, flat_inputs):
                return {"factor": self.factor * float(flat_inputs[0].float().mean()) / v2.query_size(flat_inputs)[0]}

            def transform(self, inpt, params):
                return self._call_kernel(F.adjust_brightness, inpt, brightness_factor=params["factor"])

        class EraseBrighter(v2.RandomErasing):
            def make_params(self, flat_inputs):
                params = super().make_params(flat_inputs)
                return {**params, "i": 1, "j": 2, "v": params["v"].add(9)}

        class Counting(v2.Resize):
            def _call_kernel(self, functional, inpt, *args, **kwargs):
                return super()._call_kernel(functional, inpt, *args, **kwargs).flip(-1)

            def forward(self, sample):
                assert self._needs_transform_list([sample["image"], "x"]) == [True, False]
                return super().forward(sample)

        return v2.Compose([Darken(0.1), EraseBrighter(1, (0.25, 0.25), (1, 1), (1, 2, 3)), Counting(20, "nearest")])

    pixels = torch.from_numpy(noise(3, 10, 10))
    sample = {"image": tv_tensors.Image(pixels), "clip": tv_tensors.Video(pixels[None]), "name": "x"}
    result = define(v2, F, tv_tensors)(sample)
    expected = define(theirs, theirs.functional, require("torchvision.tv_tensors"))(sample)
    assert all(torch.equal(result[key], expected[key]) for key in ("image", "clip")) and result["name"] == "x"


@pytest.mark.parametrize("light", [False, True])
def test_every_transform_honours_registered_kernels(light):
    class Log(tv_tensors.TVTensor, torch=not light):
        pass

    leaf, seen, image = Log(np.zeros(2)) if light else torch.zeros(2).as_subclass(Log), [], noise(24, 31, 3)
    transforms = {**examples(v2), "GridMask": v2.GridMask(), "ToDtype": v2.ToDtype("float32")}
    for transform in transforms.values():
        assert transform(image, leaf)[1] is leaf
    for function in {
        getattr(F, name.removesuffix("_image"))
        for name in F.__all__
        if name.endswith("_image") and name[:3] not in ("to_", "get")
    } | {F.grid_mask, F.to_dtype}:
        F.register_kernel(function, Log)(
            lambda leaf, name=function.__name__, **given: seen.append((name, given)) or leaf
        )
    for name, transform in transforms.items():
        seen.clear()
        transform.batch([(image, leaf)] * 4, seed=0, collate="list")
        assert bool(seen) == (name not in ("Identity", "AugMix")), name
    F.resize(leaf, 7)
    assert seen[-1] == ("resize", {"size": 7, "interpolation": "bilinear", "max_size": None, "antialias": True})


def test_kernels_for_kinds_of_image_and_bad_registrations():
    class Normals(tv_tensors.Image, torch=False):
        pass

    @F.register_kernel("hflip", Normals)
    def flip_normals(normals):
        return tv_tensors.wrap(F.horizontal_flip_image(normals) * [-1, 1, 1], like=normals)

    values = noise(4, 6, 3, dtype="float32")
    result, other = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(2)])(Normals(values), values)
    assert type(result) is Normals and other is values
    assert_close(result.data, values[1:3, 3:1:-1] * [-1, 1, 1])

    class Other(tv_tensors.TVTensor):
        pass

    for arguments in (("nothing", Other), (abs, Other), (F.crop, dict), (F.crop, tv_tensors.Image), (F.hflip, Normals)):
        with pytest.raises(ValueError):
            F.register_kernel(*arguments)
    with pytest.raises(TypeError, match="register_kernel"):
        F.hflip(Other([1.0]))
