"""Inside torch's compiler, tracers and function transforms, every entry point is right or refuses."""

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, ROOT, STD, jpeg, require, train_chain

torch = require("torch")
X = torch.rand(3, 32, 40, generator=torch.Generator().manual_seed(0))
FILE, CHAIN = jpeg(24, 32), train_chain(8)
BOXES = tv_tensors.BoundingBoxes(torch.tensor([[2.0, 3, 20, 30]]), format="XYXY", canvas_size=(32, 40))
FILES = ROOT / "tests/released/second/files"
SHARD, COCO = gv.data.WebDataset(FILES / "0.tar"), gv.data.Coco(FILES / "photos", FILES / "coco.json")
ENTRY_POINTS = {
    "made inside": lambda x: v2.Resize(16)(x),
    "call": lambda x: CHAIN(x),
    "forward": lambda x: CHAIN.forward(x),
    "batch": lambda x: CHAIN.batch([x, x], seed=1),
    "functional": lambda x: F.resize(x, 16),
    "by type": lambda x: F.resize_image(x, 16) + F.resize_mask(x, 16),
    "hooks": lambda x: (step := CHAIN.transforms[0]).transform(x, step.make_params([x])),
    "get_params": lambda x: v2.ElasticTransform.get_params([9.0, 9.0], [1.0, 1.0], F.get_size(x)),
    "conversion": lambda x: F.pil_to_tensor(F.to_pil_image(x)),
    "boxes": lambda x: F.convert_bounding_box_format(F.hflip(BOXES), new_format="XYWH"),
    "typed": lambda x: CHAIN(tv_tensors.Image(x), tv_tensors.Mask(x[0]))[1],
    "dali": lambda x: F.crop_mirror_normalize(x, crop=8, mean=MEAN, std=STD),
    "recipe": lambda x: recipes.normalize_flip([(x * 99).byte().permute(1, 2, 0)], [BOXES.data / 40])[0][0],
    "codec": lambda x: io.decode_png(io.encode_png((x * 255).byte())),
    "decode": lambda x: io.decode(FILE, to="torch") + io.EncodedImage(FILE).height,
    "random crop": lambda x: io.decode_random_crop([FILE], seed=0, to="torch")[0],
    "loader": lambda x: next(iter(gv.data.Loader([FILE] * 2, CHAIN, 2, seed=0, to="torch", prefetch=0))),
    "convert": lambda x: gv.interop.convert(gv.interop.convert(x, "numpy")[::-1], "torch"),
    "new boxes": lambda x: F.hflip(tv_tensors.BoundingBoxes(x[0, :2, :4] * 9, format="XYWH", canvas_size=(32, 40))),
    "mask file": lambda x: torch.from_numpy(tv_tensors.Mask(io.EncodedImage(FILES / "masks/a/0.png")).data),
    "read_batch": lambda x: CHAIN.batch(SHARD.read_batch([0, 1])[0], to="torch"),
    "annotations": lambda x: torch.from_numpy(COCO[1][1]["boxes"].data),
    "file": lambda x: CHAIN(io.EncodedImage(FILE), to="torch"),
}


@pytest.fixture(autouse=True)
def keep_torchs_argument_checks(monkeypatch):
    """The compiler turns them off for good, and other tests compare our errors with torchvision's."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")  # in the types' constructors
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_an_entry_point_leaves_the_graph(name):
    def model(x):
        return ENTRY_POINTS[name](x.flip(-1)) * 2

    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager")
    for seed in range(2):
        gv.manual_seed(seed)
        expected = model(X + seed / 9)
        gv.manual_seed(seed)
        assert torch.equal(compiled(X + seed / 9), expected)


def test_only_the_callers_own_code_is_compiled():
    functionals = [F.hflip, F.vflip, F.invert, F.autocontrast, F.equalize, F.rgb_to_grayscale, F.grayscale_to_rgb]
    calls, graphs = [*functionals, F.to_dtype, F.invert_image, v2.RandomInvert(), v2.Pad(1)], []

    def model(x):
        return everything(x + 1) * 2

    def everything(x):
        for call in calls:
            x = call(x)
        return x

    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(X)
    assert len(graphs) == 2


def test_what_would_record_only_an_allocation_is_refused():
    fake_mode = require("torch._subclasses.fake_tensor").FakeTensorMode
    make_fx = require("torch.fx.experimental.proxy_tensor").make_fx
    calls = [
        lambda x: F.resize(x, 16),
        lambda x: F.normalize(x, MEAN, STD, inplace=True),
        lambda x: F.hflip(BOXES),
        lambda x: io.decode(FILE, to="torch"),
    ]
    for call in calls:
        for pre_dispatch in (False, True):
            with pytest.raises(RuntimeError, match=r"real tensors.*to_torchvision"):
                make_fx(call, pre_dispatch=pre_dispatch)(X.clone())
        with fake_mode(allow_non_fake_inputs=True), pytest.raises(RuntimeError, match="real tensors"):
            call(X)
    with pytest.raises(RuntimeError, match="to_torchvision"):
        torch.export.export(gv.interop.torch.TransformModule(CHAIN), (X,))
    with require("torch.utils.flop_counter").FlopCounterMode(display=False):
        counted = F.resize(X, 16)
    assert torch.equal(counted, F.resize(X, 16))


def test_function_transforms_take_constants_and_refuse_mapped_tensors():
    small = F.resize(X, 16)
    assert torch.equal(torch.vmap(lambda k: F.resize(X, 16) * k)(torch.ones(2))[1], small)
    assert torch.allclose(torch.func.grad(lambda k: (F.resize(X, 16) * k).sum())(torch.tensor(1.0)), small.sum())
    with pytest.raises(TypeError, match=r"vmap.*batch"):
        torch.vmap(v2.Resize(16))(X[None])


def test_jit_takes_constants_and_refuses_tracers():
    jax = require("jax")
    image = jax.numpy.asarray(X.permute(1, 2, 0).numpy())
    assert np.array_equal(jax.jit(lambda k: F.resize(image, 16) * k)(1.0), F.resize(image, 16))
    boxes = jax.numpy.ones((1, 4))
    for call, given in [
        (CHAIN, image),
        (CHAIN.batch, image[None]),
        (lambda x: F.crop_mirror_normalize(x), image),
        (lambda x: F.convert_bounding_box_format(x, "XYXY", "XYWH"), boxes),
    ]:
        with pytest.raises(TypeError, match="JAX tracer"):
            jax.jit(call)(given)
