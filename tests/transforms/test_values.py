import itertools

import numpy as np
import pytest

from gpuvision import tv_tensors
from gpuvision.interop._dtypes import bfloat16
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import MEAN, STD, assert_close, assert_same_bits, noise, require, torchvision_says

SCALED = [
    *itertools.permutations(["uint8", "int16", "float32"], 2),
    *[("uint8", "uint16"), ("uint16", "uint8"), ("uint16", "float32"), ("float32", "uint16"), ("uint8", "int32")],
    *[("uint8", "float16"), ("float16", "float32"), ("float32", "float16"), ("bool", "float32")],
]


@pytest.mark.parametrize(("source", "target"), SCALED)
def test_scaling_is_torchvisions(backend, source, target):
    image = noise(31, 33, 3, dtype=source)
    image = np.abs(image // 2) * 2 if source == "int16" else image
    if (source, target) != ("float32", "uint16"):  # There torchvision turns white black; see the next test.
        image[0, 0] = 1 if source.startswith(("float", "bool")) else np.iinfo(source).max
    expected = torchvision_says("to_dtype", image, getattr(require("torch"), target), scale=True)
    assert_close(backend.run(F.to_dtype, image, target, scale=True), expected)


def test_scaling_is_right_where_torchvision_overflows(backend):
    white = np.full((1, 1, 1), 65535, np.uint16)
    assert backend.run(F.to_dtype, white, "float16", scale=True).item() == 1
    assert backend.run(F.to_dtype, np.ones((1, 1, 1), np.float16), "uint8", scale=True).item() == 255
    assert backend.run(F.to_dtype, np.ones((1, 1, 1), np.float32), "uint16", scale=True).item() == 65535
    floats = np.array([-0.5, 1.5, np.inf, np.nan], np.float32).reshape(1, 4, 1)
    assert backend.run(F.to_dtype, floats, "uint8", scale=True).ravel().tolist() == [0, 255, 255, 0]


@pytest.mark.parametrize("source", ["bool", "uint8", "int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_casting_integers_is_numpys(backend, source):
    image = noise(9, 13, 3, dtype=source)
    for target in ["bool", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float32", "float64"]:
        assert_close(backend.run(F.to_dtype, image, target), image.astype(target))


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_casting_floats_truncates(backend, source):
    image = noise(9, 13, 3, dtype=source) * 250 - 125
    for target in ["bool", "int8", "int32", "int64", "float32", "float64"]:
        assert_close(backend.run(F.to_dtype, image, target), image.astype(target))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_float_and_every_tie_between_two(backend, name):
    dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(dtype)
        wide = values.astype(np.float32)
        usual = ~np.isnan(wide) & ((np.abs(wide) > 1e-37) | (wide == 0))  # A GPU flushes float32 subnormals.
        assert_same_bits(backend.run(F.to_dtype, values[usual].reshape(1, -1, 1), "float32").ravel(), wide[usual])
        ties = (wide[usual][:-1] / 2 + wide[usual][1:] / 2).reshape(1, -1, 1)
        ties = ties[:, np.abs(ties).ravel() > 1e-37]
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ties * 0 + 65520])
        near = np.nan_to_num(near, posinf=np.inf, neginf=-np.inf)
        assert_same_bits(backend.run(F.to_dtype, near, dtype), near.astype(dtype))
    assert np.isnan(backend.run(F.to_dtype, np.full((1, 1, 1), np.nan, np.float32), dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("channels", [1, 3, 9])
def test_normalize_is_torchvisions(backend, dtype, channels):
    image = noise(2, 17, 22, channels, dtype=dtype)
    statistics = [([0.5], [0.25]), (np.linspace(0.1, 0.6, channels).tolist(), np.linspace(0.2, 0.3, channels).tolist())]
    for mean, std in statistics + [(MEAN, STD)] * (channels == 1):
        assert_close(backend.run(F.normalize, image, mean, std), torchvision_says("normalize", image, mean, std))


def test_bfloat16_chain_is_torchvisions(backend):
    torch, theirs = require("torch"), require("torchvision.transforms.v2")
    image = noise(17, 22, 3)
    steps = [theirs.ToDtype(torch.bfloat16, scale=True), theirs.Normalize(MEAN, STD), theirs.ToDtype(torch.float32)]
    result = backend.run(v2.Compose([v2.ToDtype("bfloat16", scale=True), v2.Normalize(MEAN, STD)]), image)
    assert result.dtype.name == "bfloat16"
    assert_close(result.astype(np.float32), torchvision_says(theirs.Compose(steps), image))


def test_inplace(backend):
    host = noise(2, 9, 12, 3, dtype="float32")
    expected, array = torchvision_says("normalize", host, MEAN, STD), backend.put(host.copy())
    view = array[:, :, ::2]
    assert v2.Normalize(MEAN, STD, inplace=True)(view) is view
    assert_close(backend.get(array)[:, :, ::2], expected[:, :, ::2])
    assert_close(backend.get(array)[:, :, 1::2], host[:, :, 1::2])


def test_inplace_leaves_a_read_only_array_alone():
    image = noise(4, 4, 3, dtype="float32")
    image.flags.writeable = False
    assert_close(F.normalize(image, MEAN, STD, inplace=True), F.normalize(noise(4, 4, 3, dtype="float32"), MEAN, STD))
    assert_close(image, noise(4, 4, 3, dtype="float32"))


def test_dtype_by_type():
    convert = v2.ToDtype({tv_tensors.Image: np.float32, "others": None}, scale=True)
    assert convert(tv_tensors.Image(noise(2, 2, 3))).dtype == np.float32
    with pytest.raises(ValueError, match="no entry for ndarray"):
        v2.ToDtype({tv_tensors.Image: "float32"})(noise(2, 2, 3))


def test_bad_input():
    with pytest.raises(TypeError, match="ToDtype"):
        F.normalize(noise(2, 2, 3), MEAN, STD)
    with pytest.raises(ValueError, match="mean has 3 values but the image has 4 channels"):
        F.normalize(noise(2, 2, 4, dtype="float32"), MEAN, STD)
    with pytest.raises(ValueError, match="zero"):
        F.normalize(noise(2, 2, 3, dtype="float32"), MEAN, [1, 0, 1])
    with pytest.raises(ValueError, match="unsupported dtype"):
        v2.ToDtype("complex64")
    with pytest.raises(RuntimeError, match="losing"):
        F.to_dtype(noise(2, 2, 3, dtype="float32"), "int32", scale=True)
