"""A tensor whose gradient is wanted goes through torchvision's functionals, with our random parameters."""

import sys

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, STD, jpeg, noise, require, train_chain
from ..transform_examples import examples, first, seeded

torch, their_F = require("torch"), require("torchvision.transforms.v2.functional")
X = torch.from_numpy(noise(3, 24, 31, dtype="float32"))
NO_GRADIENT = {"AugMix", "JPEG"}
IN_FLOAT32 = {"ToDtype", "LinearTransformation", "ColorJitter", "RandomPhotometricDistort"}  # even for float64
OTHERS = {
    "Normalize": v2.Normalize(MEAN, STD, inplace=True),
    "ToDtype": v2.Compose([v2.ToImage(), v2.ToDtype("float64"), v2.ToDtype("float32"), v2.ToPureTensor()]),
    "erase with a number": v2.RandomErasing(1, value=0.5),
    "erase with a colour": v2.RandomErasing(1, value=(0.1, 0.2, 0.3)),
    "RandomSolarize": v2.RandomSolarize(0.5, 1),
    "rotation with a fill": v2.RandomRotation(30, "bilinear", expand=True, fill=0.5),
    "affine with a fill": v2.RandomAffine(30, interpolation="bilinear", fill=0.5),
    "Letterbox": v2.Letterbox(16, fill=0.5),
    "FixedSizeCrop": v2.FixedSizeCrop((20, 40)),
    "OnImages": v2.OnImages(v2.Compose([v2.Resize(9, "bicubic"), v2.Lambda(torch.sin), v2.CenterCrop(5)])),
    "LinearTransformation": v2.Compose([v2.Resize((2, 2)), v2.LinearTransformation(torch.eye(12), torch.ones(12))]),
}


def tracked(tensor=X):
    return tensor.clone().requires_grad_()


@pytest.mark.parametrize("name", sorted((examples(v2) | OTHERS).keys() - NO_GRADIENT - {"GaussianNoise"}))
def test_a_transform_draws_and_gives_what_it_does_without_a_gradient(name):
    transform = (examples(v2) | OTHERS)[name]
    given = tracked()
    result, expected = first(seeded(transform, given)), first(seeded(transform, X.clone()))
    assert type(result) is type(expected) and torch.allclose(result, expected, atol=1e-4) and torch.equal(given, X)
    if name in ("RandomEqualize", "RandAugment"):  # With this seed it equalizes too, which goes through uint8.
        return
    # Along a small step, the gradient predicts the change.
    given, step = tracked(X.double() * 0.8 + 0.1), torch.from_numpy(noise(*X.shape, dtype="float64", seed=1))
    step *= 1e-4 if name in IN_FLOAT32 else 1e-8
    before, after = (first(seeded(transform, x)).double().square().sum() for x in (given, given + step))
    predicted = (torch.autograd.grad(before, given)[0] * step).sum().item()
    assert predicted == pytest.approx((after - before).item(), rel=1e-2, abs=1e-12)


def test_a_model_that_preprocesses_in_forward_trains_as_with_torchvision():
    def gradient(functional, run=lambda model: model):
        weight = torch.full((3, 1, 1), 0.5, requires_grad=True)
        model = run(lambda x: functional.normalize(functional.resize(x * weight, [8, 8]), MEAN, STD).square().sum())
        return torch.autograd.grad(model(X[None]), weight)[0]

    expected = gradient(their_F)
    assert torch.equal(gradient(F), expected)
    assert torch.equal(gradient(F, lambda model: torch.compile(model, backend="eager")), expected)


def test_function_transforms_and_forward_mode():
    ours, theirs = (lambda x, module=module: module.resize(x, [8, 8]).square().sum() for module in (F, their_F))
    assert torch.equal(torch.func.grad(ours)(X), torch.func.grad(theirs)(X))
    with (forward := torch.autograd.forward_ad).dual_level():
        assert torch.equal(forward.unpack_dual(F.hflip(forward.make_dual(X, X * 2))).tangent, X.flip(-1) * 2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_where_no_gradient_is_wanted_our_own_kernels_run(mode, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.transforms.v2.functional", None)
    given = torch.nn.Parameter(X)
    with mode():
        assert torch.equal(F.grid_mask(given, 8), F.grid_mask(X, 8))
        assert np.array_equal(gv.interop.convert(given, "numpy"), X)
    with pytest.raises(ImportError, match="requires grad, and resize needs torchvision"):
        F.resize(given, 8)


@pytest.mark.parametrize("options", [{}, {"layout": "HWC"}, {"collate": "list"}])
def test_a_batch_keeps_each_samples_gradient_and_geometry(options):
    chain, stack = train_chain(8), torch.stack([X, X.flip(0), 1 - X])
    expected, geometry = chain.batch(stack, seed=0, return_geometry=True, **options)
    for samples in (given := tracked(stack), [stack[0], given[1], stack[2]]):
        batch, found = chain.batch(samples, seed=0, return_geometry=True, **options)
        assert all(torch.allclose(*pair, atol=1e-4) for pair in zip(batch, expected, strict=True))
        assert np.array_equal(found.matrices, geometry.matrices)
        assert torch.autograd.grad(batch[1].sum(), given)[0].flatten(1).any(1).tolist() == [False, True, False]


def test_a_bad_file_beside_a_gradient_is_skipped():
    good, given = jpeg(24, 31), tracked()
    samples = [(io.EncodedImage(data), tv_tensors.Image(given)) for data in (good, good[:-200], good)]
    (_, images), errors = v2.Resize((8, 8)).batch(samples, to="torch", on_error="skip", device="cpu")
    assert images.shape == (2, 3, 8, 8) and images.requires_grad and errors[0].index == 1


def test_targets_of_any_kind():
    def sample(make):
        size = {"canvas_size": (24, 31)}
        return (
            tv_tensors.Video(make(X[None])),
            tv_tensors.Mask(make(X[:2])),
            tv_tensors.Mask(make(X[0])),
            tv_tensors.BoundingBoxes(make(torch.tensor([[2.0, 3, 20, 21]])), format="XYXY", **size),
            tv_tensors.KeyPoints(make(torch.tensor([[5.0, 6]])), **size),
        )

    steps = [v2.RandomResizedCrop(9), v2.RandomHorizontalFlip(1), v2.UniformTemporalSubsample(2)]
    chain = v2.Compose([*steps, v2.ClampBoundingBoxes(), v2.ConvertBoundingBoxFormat("CXCYWH")])
    for result, expected in zip(seeded(chain, sample(tracked)), seeded(chain, sample(torch.clone)), strict=True):
        assert type(result) is type(expected) and result.shape == expected.shape and result.requires_grad
        assert torch.allclose(result, expected, atol=1e-4)
    boxes = tracked(torch.tensor([[2.0, 3, 20, 21]]))
    assert F.convert_bounding_box_format(boxes, "xyxy", "XYWH").requires_grad
    assert F.resize_bounding_boxes(boxes, (24, 31), [48, 62])[0].tolist() == [[4, 6, 40, 42]]


def test_an_argument_may_be_what_is_learned():
    mean, shifts, patch = tracked(torch.tensor(MEAN)), tracked(torch.full((1, 24, 31, 2), 0.01)), tracked(X[:, :2, :2])
    for name, learned, arguments in [
        ("normalize", mean, (mean, STD)),
        ("elastic", shifts, (shifts,)),
        ("erase", patch, (1, 1, 2, 2, patch)),
    ]:
        ours, theirs = (torch.autograd.grad(getattr(m, name)(X, *arguments).sum(), learned)[0] for m in (F, their_F))
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.grid_mask(x, 8),
        lambda x: v2.AugMix()(x),
        lambda x: v2.Compose([v2.CropMirrorNormalize(8), v2.Resize(4)])(x),
        lambda x: F.crop_mirror_normalize([x, x]),
        lambda x: v2.MixUp(num_classes=2)(torch.stack([x, x]), torch.tensor([0, 1])),
        lambda x: v2.CutMix(num_classes=2)(torch.stack([x, x]), torch.tensor([0, 1])),
        lambda x: v2.Mosaic(16)([x] * 4),
        lambda x: v2.Resize(8)(x, to="numpy"),
        lambda x: v2.Identity().batch([x, x[:, :9]], collate=gv.data.Padded()),
        lambda x: F.erase(X.permute(1, 2, 0).numpy(), 0, 0, 24, 31, x),
    ],
)
def test_what_has_no_gradient_says_so(call):
    gv.manual_seed(0)
    with pytest.raises(ValueError, match=r"requires grad.*detach"):
        call(tracked())


def test_a_picture_is_made_of_the_values():
    assert v2.Compose([v2.CenterCrop(8), v2.ToPILImage()])(tracked()) == F.to_pil_image(F.center_crop(X, 8))
