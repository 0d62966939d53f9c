import importlib
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

from examples.photos import Photos
from gpuvision.interop import convert

from ..support import ROOT, assert_close, encode, jpeg, require

FRAMEWORKS = ["torch", "jax", "tensorflow"]


@pytest.mark.parametrize("name", [*FRAMEWORKS, "lightning", "transformers"])
def test_training_lowers_the_loss(name):
    require(name)
    losses = importlib.import_module(f"examples.train_{name}").main(Photos())
    assert losses[-1] < losses[0] / 2


def test_segmentation():
    require("torch")
    from examples.segment import main

    assert main() > 0.95


def test_streaming():
    from examples.stream import main

    uninterrupted, resumed = main()
    assert len(resumed) == 4 and resumed == uninterrupted[2:]


def test_the_three_frameworks_get_identical_pixels():
    photos = Photos()
    for batches in zip(*(require(name) and photos.batches(name, steps=3) for name in FRAMEWORKS), strict=True):
        (chw, labels), *others = [[convert(leaf, "numpy") for leaf in batch] for batch in batches]
        for images, their_labels in others:
            assert_close(images, np.moveaxis(chw, 1, -1))
            assert their_labels.tolist() == labels.tolist()


def test_serving_detection():
    require("torch")
    from examples.serve_detection import detect

    scenes = [
        ((640, 400), [[60, 100, 188, 228], [400, 300, 464, 364]]),
        ((100, 160), [[20, 90, 52, 122]]),
        ((50, 50), []),
    ]
    files = []
    for size, squares in scenes:
        image = PIL.Image.new("RGB", size, (40, 90, 60))
        for square in squares:
            image.paste((255, 0, 0), square)
        files.append(encode(image, quality=95))
    for objects, (_, squares) in zip(detect(files), scenes, strict=True):
        np.testing.assert_allclose(sorted(each["box"] for each in objects), squares, atol=2.1)


def test_demo(tmp_path):
    (tmp_path / "good one.JPG").write_bytes(jpeg(60, 80))
    (tmp_path / "bad.jpg").write_bytes(b"")
    command = [sys.executable, "-m", "examples.demo", tmp_path, "--sheet", tmp_path / "sheet.png"]
    output = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.STDOUT)
    assert all(part in output for part in ("bad.jpg", "back end: ", "images per second, on 1 files"))
    assert PIL.Image.open(tmp_path / "sheet.png").size == (6 * 224, 224)


def test_a_read_only_install_works(tmp_path):
    """Permissions do not bind root, so every place where Numba would cache is made a file."""
    subprocess.run(["cp", "-rL", ROOT / "gpuvision", tmp_path], check=True)
    cache = tmp_path / "gpuvision/_backends/cpu/__pycache__"
    subprocess.run(["rm", "-rf", cache], check=True)
    cache.touch()
    code = (
        "import numpy, gpuvision as gv; print(gv.__file__, gv.transforms.functional.hflip(numpy.array([[1, 2]], 'u1')))"
    )
    environment = {"HOME": str(cache), "XDG_CACHE_HOME": str(cache)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(tmp_path)) and "[[2 1]]" in output


def test_after_warmup_nothing_is_compiled(backend):
    from numba.core import event

    from gpuvision import io
    from gpuvision.interop._gpu import Gpu
    from gpuvision.transforms import v2

    v2.CenterCrop(8).warmup(device=backend.device)
    chain = v2.Compose([v2.ToDtype("bfloat16"), v2.Resize(9), v2.ToDtype("int64"), v2.Pad(1), v2.ToDtype("uint16")])
    compiled = None if backend.name == "cpu" else Gpu.get(0).function.cache_info().currsize
    with event.install_recorder("numba:compiler_lock") as compiles:
        chain.batch([io.EncodedImage(jpeg(20, 20))], device=backend.device)
    assert not compiles.buffer and (backend.name == "cpu" or compiled == Gpu.get(0).function.cache_info().currsize)
