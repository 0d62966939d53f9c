"""The recipes, and `gpuvision preview`."""

import numpy as np
import PIL.Image
import pytest

from gpuvision import cli, io, recipes
from gpuvision.cli import _arguments

from ..support import assert_close, encode, jpeg, picture, require


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *[(name, [224]) for name in ("imagenet_train", "imagenet_eval", "big_vision_vit", "clip")],
        ("imagenet_modern", [176]),
        ("simclr", [224] * 2),
        ("dino", [224] * 2 + [96] * 8),
    ],
)
def test_a_recipe_gives_the_same_from_files_as_from_pixels(backend, name, sizes):
    files, chain = [jpeg(90, 120), encode(picture(70, 50).convert("L"))], getattr(recipes, name)()
    results = chain.batch([io.EncodedImage(data) for data in files], seed=1, device=backend.device)
    expected = chain.batch([backend.decode(data) for data in files], seed=1)
    if len(sizes) == 1:
        results, expected = [results], [expected]
    for result, wanted, size in zip(results, expected, sizes, strict=True):
        assert wanted.shape == (2, size, size, 3) and wanted.dtype == np.float32
        assert_close(backend.get(result), wanted)


def test_clip_is_torchvisions_chain():
    theirs, image = require("torchvision.transforms"), picture(250, 333).convert("P")
    steps = [theirs.Resize(224, theirs.InterpolationMode.BICUBIC), theirs.CenterCrop(224), theirs.ToTensor()]
    expected = theirs.Compose([*steps, theirs.Normalize(recipes.CLIP_MEAN, recipes.CLIP_STD)])(image.convert("RGB"))
    assert_close(recipes.clip().batch([image], to="torch")[0].numpy(), expected.numpy(), 1e-6)


def test_modern_mixing():
    batch = recipes.imagenet_modern(16).batch([(picture(20, 20, k), k) for k in range(3)])
    images, labels = recipes.modern_mixing(5, 0.1)(*batch)
    assert images.shape == (3, 16, 16, 3) and np.allclose(labels.sum(1), 1) and np.allclose(labels[:, 4], 0.02)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/é\n").mkdir(parents=True)
    PIL.Image.new("RGB", (300, 300), (200, 100, 30)).save(tmp_path / f"photos/é\n/{'long' * 20}.PNG")
    (tmp_path / "photos/bad.jpg").write_bytes(b"")
    (tmp_path / "mine.py").write_text(
        "from gpuvision.transforms import v2\n"
        "from torchvision import transforms as T\n"
        "dali = v2.CropMirrorNormalize(224, [9, 99, 199], 50, scale=2, shift=1)\n"
        "def old(): return T.Compose([T.Resize(224), T.ToTensor(), T.Normalize([0.5], [0.2])])\n"
        "plain, number = v2.Resize(224), 3\n"
    )
    return "photos"


@pytest.mark.parametrize(
    "recipe", ["imagenet_eval", "imagenet-train", "clip", "mine:dali", "mine.py:old", "mine:plain"]
)
def test_preview_undoes_normalizing(folder, recipe, capsys):
    assert cli.main(["preview", folder, "--recipe", recipe, "--draws", "2", "-o", "out/sheet.png"]) == 0
    sheet = PIL.Image.open("out/sheet.png")
    assert sheet.width == 3 * 232 + 8 and all(sheet.getpixel((120 + 232 * k, 150)) == (200, 100, 30) for k in range(3))
    assert "bad.jpg" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", _arguments._RECIPES)
def test_preview_of_each_recipe(folder, recipe):
    assert cli.main(["preview", folder, "--recipe", recipe]) == 0
    assert PIL.Image.open("preview.jpg").width >= 7 * 232


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "not a folder"),
        (["photos", "--recipe", "x"], "use one of imagenet_train"),
        (["photos", "--recipe", "mine:missing"], "no attribute 'missing'"),
        (["photos", "--recipe", "mine:number"], "name a transform"),
        (["photos", "-o", "sheet"], "must end in"),
    ],
)
def test_bad_previews(folder, arguments, words, capsys):
    assert cli.main(["preview", *arguments]) == 2 and words in capsys.readouterr().err
