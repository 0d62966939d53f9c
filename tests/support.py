"""What the tests share: oracles, back ends and made-up pictures."""

import contextlib
import importlib
import io
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision.transforms import v2

ROOT = Path(__file__).parents[1]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
MODULES = [
    "data",
    "data.ray",
    "interop",
    "io",
    "ops",
    "recipes",
    "transforms.v2",
    "transforms.v2.functional",
    "tv_tensors",
    "cli",
]


def require(module):
    """An oracle. On CI its absence is a failure, so that a skip cannot pass for a success."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


@contextlib.contextmanager
def skipped_without_hub():
    """Skip the test if the block fails because Hugging Face cannot be reached."""
    try:
        yield
    except Exception as error:
        cause, unreachable = error, require("huggingface_hub").errors.LocalEntryNotFoundError | ConnectionError
        while cause is not None and not isinstance(cause, unreachable):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {cause}")


def photos(folder):
    root = os.environ.get("GPUVISION_TEST_DATA")
    if not root:
        pytest.skip("GPUVISION_TEST_DATA is not set")
    paths = sorted(p for p in Path(root, folder).iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    assert paths
    return paths


class Backend:
    def __init__(self, name, machine=None):
        self.name, self.machine = name, machine
        self.device = "cpu" if name == "cpu" else "gpu"

    def put(self, array):
        return array if self.device == "cpu" else gv.interop.convert(array, "cupy")

    def get(self, array):
        assert isinstance(array, np.ndarray) == (self.device == "cpu")
        return gv.interop.convert(array, "numpy")

    def run(self, function, array, *args, **kwargs):
        """`function` of an HWC array with any number of channels."""
        return self.get(function(gv.tv_tensors.Image(self.put(array)), *args, **kwargs).data)

    def decode(self, data, **options):
        """What chains on this back end start from: on a real GPU that is nvJPEG's pixels, not Pillow's."""
        return self.get(gv.io.decode(data, device=self.device, **options))


def noise(*shape, dtype="uint8", seed=0):
    generator, dtype = np.random.default_rng(seed), gv.interop._dtypes.as_dtype(dtype)
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = generator.random(shape)
    return values > 0.5 if dtype.kind == "b" else values.astype(dtype)


def picture(height, width, seed=0):
    """Smooth colour with some grain, as a PIL image."""
    coarse = PIL.Image.fromarray(noise(height // 6 + 2, width // 6 + 2, 3, seed=seed)).resize((width, height), 3)
    return PIL.Image.fromarray(np.asarray(coarse) // 8 * 7 + noise(height, width, 3, seed=seed) // 8)


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def jpeg(height, width, seed=0, **options):
    return encode(picture(height, width, seed), **options)


def pillow_pixels(data, mode="RGB"):
    return np.atleast_3d(np.asarray(PIL.Image.open(io.BytesIO(data)).convert(mode)))


def pillow_resize(array, height, width, resample):
    """Two one-axis calls, since Pillow may choose the other order when given both."""
    planes = [PIL.Image.fromarray(plane) for plane in np.moveaxis(array, -1, 0)]
    return np.dstack([p.resize((width, p.height), resample).resize((width, height), resample) for p in planes])


def torchvision_mode(name):
    """A machine with a GPU may have an older torchvision, which takes no names."""
    return require("torchvision.transforms").InterpolationMode(name)


def torchvision_says(function, array, *args, **kwargs):
    """A torchvision functional, by name, or a transform, applied to an HWC array."""
    torch = require("torch")
    if isinstance(function, str):
        function = getattr(require("torchvision.transforms.v2.functional"), function)
    if function is require("torchvision.transforms.v2.functional").resize and args[1:] and isinstance(args[1], str):
        args = args[0], torchvision_mode(args[1]), *args[2:]
    result = function(torch.from_numpy(array.copy()).movedim(-1, -3).contiguous(), *args, **kwargs)
    return result.movedim(-3, -1).numpy()


def assert_close(actual, expected, tolerance=0):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if tolerance == 0:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)


def assert_same_bits(actual, expected):
    assert_close(actual.view(f"u{actual.itemsize}"), expected.view(f"u{expected.itemsize}"))


def train_chain(size=224, module=v2, dtype="float32"):
    steps = [module.RandomResizedCrop(size), module.RandomHorizontalFlip()]
    return module.Compose([*steps, module.ToDtype(dtype, scale=True), module.Normalize(MEAN, STD)])


def eval_chain(size=224, module=v2, dtype="float32"):
    steps = [module.Resize(size * 8 // 7), module.CenterCrop(size)]
    return module.Compose([*steps, module.ToDtype(dtype, scale=True), module.Normalize(MEAN, STD)])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_python(code, *, check=True, **environment):
    """Run `code` in a new interpreter."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stderr + result.stdout
    return result
