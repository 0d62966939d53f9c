"""A torchvision user changes the import and nothing else."""

import copy
import inspect
import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, STD, assert_close, encode, jpeg, noise, picture, require, run_python, train_chain

torch, torchvision = require("torch"), require("torchvision")
theirs, their_F = require("torchvision.transforms.v2"), require("torchvision.transforms.v2.functional")
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def same(actual, expected, tolerance=0):
    assert type(actual) is type(expected)
    assert_close(np.asarray(actual), np.asarray(expected), tolerance)


def test_io_has_torchvisions_signatures():
    ours, reference = io, torchvision.io

    def plain(default):
        return str(getattr(default, "value", default)).removeprefix("torch.").replace("[", "(").replace("]", ")")

    shared = [name for name in ours.__all__ if callable(getattr(reference, name, None)) and not name.endswith("Mode")]
    assert len(shared) >= 4
    for name in shared:
        a, b = (inspect.signature(getattr(m, name)).parameters.values() for m in (ours, reference))
        assert [(p.name, plain(p.default)) for p in a if p.kind != p.KEYWORD_ONLY or p.name in {q.name for q in b}] == [
            (p.name, plain(p.default)) for p in b
        ], name


def test_functionals_take_their_first_argument_by_name():
    assert F.resize(inpt=noise(4, 4, 3), size=2).shape == (2, 2, 3)
    assert F.to_pil_image(pic=noise(4, 4, 3)).size == (4, 4)


@pytest.mark.parametrize("name", ["ToImage", "PILToTensor", "ToTensor"])
@pytest.mark.parametrize("kind", ["RGB", "L", "RGBA", "P", "1", "F", "I", "array", "flat", "floats", "tensor"])
def test_ways_into_torch(name, kind):
    arrays = {"array": noise(5, 7, 3), "flat": noise(5, 7), "floats": noise(5, 7, 3, dtype="float32")}
    given = torch.ones(3, 5, 7) if kind == "tensor" else arrays[kind] if kind in arrays else picture(5, 7).convert(kind)
    actual, expected = getattr(v2, name)()(given), getattr(theirs, name)()(given)
    assert type(actual) is type(expected) and actual.dtype == expected.dtype
    assert np.array_equal(np.asarray(actual).astype(float), np.asarray(expected).astype(float))


@pytest.mark.parametrize(
    ("channels", "dtype", "mode"),
    [
        (1, "uint8", None),
        (2, "uint8", None),
        (3, "float32", None),
        (3, "uint8", "HSV"),
        (4, "uint8", None),
        (1, "float32", "F"),
        (1, "int32", None),
    ],
)
def test_to_pil_image(channels, dtype, mode):
    array = noise(5, 7, channels, dtype=dtype)
    for given in (array, torch.from_numpy(array).permute(2, 0, 1)):
        actual, expected = v2.ToPILImage(mode)(given), theirs.ToPILImage(mode)(given)
        assert actual.mode == expected.mode
        same(actual, expected)


def test_to_pil_image_comes_back_from_the_gpu(machine):
    same(F.to_pil_image(gv.interop.convert(noise(5, 7, 3), "cupy")), PIL.Image.fromarray(noise(5, 7, 3)))


def test_tv_tensors_are_torchvisions_own():
    image = tv_tensors.Image(torch.ones(5, 7))
    assert (
        type(image) is torchvision.tv_tensors.Image and image.shape == (1, 5, 7) and isinstance(image, tv_tensors.Image)
    )
    assert (
        type(F.resize(image, 3))
        is type(tv_tensors.wrap(image + 1, like=image))
        is type(tv_tensors.Image([[1]]))
        is type(image)
    )
    assert tv_tensors.Image(torch.ones(5, 7, 3), layout="HWC", dtype="uint8").shape == (3, 5, 7)
    assert type(v2.ToPureTensor()({"a": image})["a"]) is torch.Tensor and not isinstance(image, tv_tensors.Video)
    wrapper = pickle.loads(pickle.dumps(tv_tensors.Image(noise(3, 5, 7), layout="CHW")))
    assert (wrapper.layout, wrapper.shape, copy.deepcopy(wrapper)[0].shape) == ("CHW", (3, 5, 7), (5, 7))
    assert_close(np.from_dlpack(wrapper), np.asarray(wrapper))


def test_without_torchvision():
    run_python("""
        import sys, torch
        sys.modules["torchvision"] = None
        import gpuvision as gv
        from tests.support import picture, v2
        image = v2.Compose([v2.ToImage(), v2.Resize(4)])(picture(8, 8))
        assert isinstance(image, torch.Tensor) and isinstance(image.clone(), gv.tv_tensors.Image)
        assert type(image + 1) is torch.Tensor and torch.utils.data.default_collate([image] * 2).shape == (2, 3, 4, 4)
    """)


@pytest.mark.filterwarnings("ignore::gpuvision.GuessWarning")
def test_only_the_first_plain_tensor_is_an_image():
    for sample in [
        (torch.rand(3, 4, 4), torch.rand(3, 4, 4)),
        (torch.rand(3, 4, 4), picture(4, 4)),
        (picture(4, 4),) * 2,
    ]:
        ours, reference = (m.Compose([m.PILToTensor(), m.RandomHorizontalFlip(1)]) for m in (v2, theirs))
        if isinstance(sample[0], PIL.Image.Image) or isinstance(sample[1], torch.Tensor):
            for actual, expected in zip(ours(*sample), reference(*sample), strict=True):
                same(actual, expected)
        for actual, expected in zip(
            v2.RandomVerticalFlip(1)(sample), theirs.RandomVerticalFlip(1)(sample), strict=True
        ):
            same(actual, expected)
    same(v2.ToDtype(torch.float32)(torch.tensor([1, 2])), torch.tensor([1.0, 2.0]))


def test_channels_last_stays():
    stack = torch.rand(2, 3, 20, 30)
    last = stack.contiguous(memory_format=torch.channels_last)
    for call in (v2.Resize(9), v2.Normalize(MEAN, STD), v2.Resize(9).batch):
        assert call(last).is_contiguous(memory_format=torch.channels_last) and call(stack).is_contiguous()
        same(call(last), call(stack))


def test_inplace_is_seen_by_autograd():
    image, weight = torch.rand(3, 4, 4), torch.ones(1, requires_grad=True)
    loss = (image * weight).sum()
    assert F.normalize(image, MEAN, STD, inplace=True) is image
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize(
    "data",
    [jpeg(9, 14), encode(picture(9, 14).convert("L")), encode(picture(9, 14).convert("RGBA"), "PNG")],
    ids=["colour", "gray", "png"],
)
def test_readers(data, tmp_path):
    path = tmp_path / "image"
    path.write_bytes(data)
    raw = io.read_file(path)
    same(raw, torchvision.io.read_file(path))
    for mode in ("UNCHANGED", "RGB"):
        expected = torchvision.io.decode_image(raw, mode)
        for actual in (io.decode_image(raw, mode), io.read_image(str(path), torchvision.io.ImageReadMode[mode])):
            same(actual, expected)
    if data.startswith(b"\xff"):
        same(io.decode_jpeg([raw, raw], device=torch.device("cpu"))[1], torchvision.io.decode_jpeg(raw))
    else:
        with pytest.raises(RuntimeError, match="PNG, not JPEG"):
            io.decode_jpeg(raw)


def test_the_v1_names_and_what_we_do_not_have():
    from gpuvision.transforms import functional

    assert gv.transforms.Resize is v2.Resize and functional.resize is F.resize
    for name in ("datasets", "models", "utils"):
        for statement in (f"from gpuvision import {name}", f"import gpuvision.{name}", f"gv.{name}"):
            with pytest.raises((ImportError, AttributeError), match=f"from torchvision import {name}"):
                exec(statement)


def classic(module):
    return module.Compose([module.Resize(32), module.CenterCrop(24), module.ToTensor(), module.Normalize(MEAN, STD)])


def test_a_classic_chain_gives_torchvisions_bits_in_one_stage():
    image = picture(60, 80)
    same(classic(v2)(image), classic(torchvision.transforms)(image))
    assert classic(v2).explain(image).count("stage") == 1


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
@pytest.mark.parametrize("seeder", ["torch", "gv"])
def test_dataloader_workers_are_reproducible_and_never_repeat(method, persistent, seeder):
    code = f"""
        import hashlib, torch, gpuvision as gv
        from tests.worker_dataset import Photos
        {seeder}.manual_seed(0)
        Photos()[0]
        loader = torch.utils.data.DataLoader(
            Photos(), 2, num_workers=2, multiprocessing_context={method!r}, persistent_workers={persistent}
        )
        batches = [batch for epoch in range(2) for batch in loader]
        seen = [image.numpy().tobytes() for images, _ in batches for image in images]
        assert len(set(seen)) == 16 and all(threads.tolist() == [1, 1] for _, threads in batches)
        print(hashlib.sha256(b"".join(seen)).hexdigest())
    """
    first = run_python(code).stdout
    if (method, seeder) != ("spawn", "gv"):  # Spawned workers inherit nothing, so there torch's seed decides.
        assert first == run_python(code).stdout


def test_each_librarys_transforms_work_in_the_others_compose():
    tensor = torch.from_numpy(noise(3, 20, 30))
    expected = their_F.hflip(their_F.invert(their_F.center_crop(tensor, 9)))
    steps = [v2.CenterCrop(9), theirs.RandomInvert(1), v2.RandomHorizontalFlip(1)]
    same(theirs.Compose(steps)(tensor), expected)
    same(v2.Compose(steps)(tensor), expected)
    array = tensor.permute(1, 2, 0).numpy()
    same(v2.Compose(steps)(array), expected.permute(1, 2, 0).numpy())
    file = io.EncodedImage(encode(PIL.Image.fromarray(array), "PNG"))
    same(v2.Compose(steps).batch([(file, torch.tensor(1))], to="torch", device="cpu")[0][0], expected)
    same(v2.Compose([theirs.ToTensor()])(array), tensor / 255)


def test_transform_module():
    module = gv.interop.torch.TransformModule(v2.Compose([v2.Resize((8, 8)), v2.Normalize(MEAN, STD)]))
    model, stack, graphs = (
        torch.nn.Sequential(torch.nn.ReLU(), module, torch.nn.Conv2d(3, 2, 1)),
        torch.rand(2, 3, 20, 20),
        [],
    )

    class Whole(torch.nn.Module):
        def forward(self, x):
            return model[2](model[1](x * 1))

    compiled = torch.compile(Whole(), backend=lambda graph, inputs: graphs.append(graph) or graph)
    assert torch.equal(compiled(stack), model(stack)) and len(graphs) == 2
    assert torch.equal(torch.compile(model, backend="eager")(stack), pickle.loads(pickle.dumps(model))(stack))
    assert list(module.state_dict()) == []


@pytest.mark.parametrize("module", [theirs, torchvision.transforms], ids=["v2", "v1"])
def test_from_torchvision(module):
    unknown = module.Lambda(lambda x: x * 2)
    steps = [module.Resize(20, module.InterpolationMode.BICUBIC, 25), module.RandomCrop((25, 29), (1, 2, 3, 4), fill=9)]
    steps += [
        module.Pad(2, padding_mode="edge"),
        module.RandomVerticalFlip(1),
        module.ToTensor(),
        module.Normalize(MEAN, STD),
    ]
    original = module.Compose([*steps, module.ConvertImageDtype(torch.float16), unknown])
    converted = v2.from_torchvision(original)
    assert all(isinstance(step, v2.Transform) for step in converted.transforms[:-1])
    same(converted(picture(60, 80)), original(picture(60, 80)))

    class Mine(module.Resize):
        pass

    assert type(v2.from_torchvision(Mine(3)).transforms[0]) is Mine


def test_from_torchvision_presets():
    models, image = torchvision.models, picture(300, 350)
    weights = [models.ResNet50_Weights, models.EfficientNet_B0_Weights, models.segmentation.FCN_ResNet50_Weights]
    for preset in (w.DEFAULT.transforms() for w in [*weights, models.detection.FasterRCNN_ResNet50_FPN_Weights]):
        converted = v2.from_torchvision(preset)
        same(converted(image), preset(image), 1e-6)
        same(converted.batch([io.EncodedImage(encode(image, "PNG"))], device="cpu")[0], preset(image), 1e-6)
        assert converted.explain(image).count("stage") == 1
    assert type(train_chain(8, dtype=torch.float32)(F.to_image(image))) is torchvision.tv_tensors.Image
