"""What must work on every supported release of torch, torchvision and JAX. `make test-oldest` runs it on the oldest."""

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import ops, recipes, tv_tensors
from gpuvision.interop import _versions
from gpuvision.transforms import v2

from ..support import ROOT, jpeg, noise, require, run_python, train_chain

torch, torchvision = require("torch"), require("torchvision")
require("torchvision.transforms.v2")
ENDS = np.float32([[2, 3, 20, 25], [3, 3, 21, 25], [10, 1, 30, 9]])
ROIS, SCORES, MAPS = np.c_[np.zeros(3, "f4"), ENDS], np.float32([0.5, 0.9, 0.1]), noise(1, 4, 32, 32, dtype="float32")


@pytest.mark.parametrize("compiles", [False, True])
def test_torch_ops(compiles):
    def head(module, maps, offset, weight, rois, scores):
        kept = module.nms(rois[:, 1:], scores, 0.5)
        return kept, module.roi_align(module.deform_conv2d(maps, offset, weight), rois, 2).square().sum()

    arrays = MAPS, noise(1, 2, 32, 32, dtype="float32"), noise(4, 4, 1, 1, dtype="float32")
    given, rest = (
        [torch.tensor(array, requires_grad=True) for array in arrays],
        (torch.tensor(ROIS), torch.tensor(SCORES)),
    )
    ours = torch.compile(head, backend="aot_eager") if compiles else head
    results = [ours(ops, *given, *rest), head(torchvision.ops, *given, *rest)]
    torch.testing.assert_close(
        *([*each, *torch.autograd.grad(each[1], given)] for each in results), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("count", [1, 16])
def test_torchvisions_own_boxes(count):
    def sample(boxes):
        return torch.tensor(noise(3, 32, 32)), {"boxes": boxes, "labels": torch.arange(3)}

    theirs = torchvision.tv_tensors.BoundingBoxes(ENDS, format="XYXY", canvas_size=(32, 32))
    image, target = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(20)])(sample(theirs))
    their_steps = torchvision.transforms.v2
    expected = their_steps.CenterCrop(20)(their_steps.RandomHorizontalFlip(1)(sample(theirs)))
    assert type(target["boxes"]) is type(theirs) and target["boxes"].canvas_size == (20, 20)
    torch.testing.assert_close((image, target), expected)

    ours = tv_tensors.BoundingBoxes(torch.tensor(ENDS), format="XYXY", canvas_size=(32, 32))
    batches = [
        recipes.ssd(16).batch([sample(b)] * count, seed=0, collate="list") for b in (ours, theirs, theirs.clone())
    ]
    torch.testing.assert_close(batches[0], batches[1])
    torch.testing.assert_close(batches[0], batches[2])


def test_targets_that_old_torchvision_lacks():
    points = tv_tensors.KeyPoints(torch.tensor([[1.0, 2.0]]), canvas_size=(9, 9))
    turned = tv_tensors.BoundingBoxes(torch.tensor([[4.0, 4, 2, 2, 30]]), format="CXCYWHR", canvas_size=(9, 9))
    loose = tv_tensors.BoundingBoxes(torch.tensor(ENDS), format="XYXY", canvas_size=(9, 9), clamping_mode=None)
    _, points, turned, loose = v2.Pad(1)(torch.zeros(3, 9, 9), points, turned, tv_tensors.wrap(loose + 0, like=loose))
    assert isinstance(points, tv_tensors.KeyPoints) and points.tolist() == [[2, 3]]
    assert turned.format == tv_tensors.BoundingBoxFormat.CXCYWHR and turned[0, :2].tolist() == [5, 5]
    assert loose.tolist() == (ENDS + 1).tolist()


def test_a_converted_chain_through_the_loader():
    theirs, source = train_chain(16, torchvision.transforms.v2, torch.float32), [(jpeg(30, 40, k), k) for k in range(4)]
    batches = [next(iter(gv.data.Loader(source, chain, 4, to="torch"))) for chain in (theirs, train_chain(16))]
    torch.testing.assert_close(*batches)


def test_jax_ops():
    jax, maps = require("jax"), torch.tensor(MAPS, requires_grad=True)
    gradient = jax.jit(jax.grad(lambda x: ops.roi_align(x, ROIS, 2).sum()))(MAPS)
    torchvision.ops.roi_align(maps, torch.tensor(ROIS), 2).sum().backward()
    np.testing.assert_allclose(gradient, maps.grad, atol=1e-5)
    assert jax.jit(lambda boxes: ops.nms_padded(boxes, SCORES, 0.5, 3)[0])(ENDS).tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    ("module", "version", "call"),
    [
        ("torch", "2.3.1+cu121", "gv.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)"),
        ("torchvision", "0.18.1", "gv.tv_tensors.Image(__import__('torch').ones(3, 4, 4))"),
        ("jax", "0.6.0", "gv.ops.nms(jax.numpy.ones((1, 4)), jax.numpy.ones(1), 0.5)"),
    ],
)
def test_an_older_release_gets_one_clear_error(module, version, call):
    require(module)
    code = f"import {module}; {module}.__version__ = {version!r}; import gpuvision as gv; {call}"
    message = f"RuntimeError: gpuvision needs {module} {_versions.OLDEST[module]} or later, but this is {version}"
    assert message in run_python(code, check=False).stderr


def test_the_oldest_releases_are_stated_and_tested():
    for name, version in _versions.OLDEST.items():
        assert f'"{name}=={version}' in (ROOT / "Makefile").read_text()
        assert f"{name} {version}" in (ROOT / "README.md").read_text().lower()
