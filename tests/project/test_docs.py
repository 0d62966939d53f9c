"""The manual, the gallery and the docstrings that the API reference is made from."""

import contextlib
import doctest
import enum
import importlib
import inspect
import pkgutil
import re

import pytest

from gpuvision import cli
from tools import gallery

from ..support import MODULES, ROOT, jpeg, require, skipped_without_hub
from ..writers import write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere_and_its_python_runs(page, tmp_path, monkeypatch):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
    for path in re.findall(r"`((?:examples|tests|benchmarks)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate([] if page.stem in ("index", "tutorial") else ["cat.jpg", "dog.jpg"]):
        (tmp_path / name).write_bytes(jpeg(300, 400, seed))
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        with skipped_without_hub() if "hf-hub:" in block else contextlib.nullcontext():
            exec(block, names)


def public_callables(module):
    """Functions, classes, and those methods of a class that are not hooks of its base."""
    for name in (*module.__all__, *getattr(module, "_MODULES", ())):
        if callable(value := getattr(module, name)):
            yield name, value
        for key in vars(value) if isinstance(value, type) and not issubclass(value, enum.Enum) else ():
            is_inherited = any(key in vars(base) for base in value.__mro__[1:] if "gpuvision" in base.__module__)
            if key[0] != "_" and inspect.isfunction(member := getattr(value, key)) and not is_inherited:
                yield f"{name}.{key}", member


@pytest.mark.parametrize("name", ["gpuvision", *(f"gpuvision.{name}" for name in [*MODULES, "interop.torch"])])
def test_every_public_name_says_what_its_arguments_mean(name):
    if name.endswith(("ops", "torch")):
        require("torch")
    found = dict(public_callables(importlib.import_module(name)))
    assert found
    for label, value in found.items():
        summary, _, sections = inspect.cleandoc(value.__doc__ or "").partition("\nArgs:\n")
        assert len(summary.split()) >= 3, label
        if not (isinstance(value, type) and issubclass(value, enum.Enum | Warning)):
            described = re.findall(r"^    \**(\w+): \S", sections.partition("\n\n")[0], re.MULTILINE)
            assert described == [each for each in inspect.signature(value).parameters if each != "self"], label


MOST_USED = {
    "data": "ImageFolder Loader Padded",
    "interop": "convert",
    "io": "EncodedBatch EncodedImage decode",
    "ops": "nms",
    "recipes": "imagenet_train",
    "transforms.v2": "CenterCrop Compose Normalize RandomHorizontalFlip RandomResizedCrop Resize ToDtype "
    "Transform.batch",
    "tv_tensors": "BoundingBoxes Image Mask",
}


@pytest.mark.parametrize("name", [f"{module}:{name}" for module, names in MOST_USED.items() for name in names.split()])
def test_a_docstrings_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, dict.fromkeys(["cat.jpg", "dog.jpg", "pets/cat/1.jpg", "pets/dog/1.jpg"], jpeg(300, 400)))
    text = inspect.getdoc(pkgutil.resolve_name(f"gpuvision.{name}")).partition("\nExamples:\n")[2]
    if "torch" in text:
        require("torch")
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, name, None, 0)
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example)
    assert results.attempted and not results.failed


def test_the_gallery_shows_what_its_script_draws(tmp_path):
    gallery.main(tmp_path)
    drawn = sorted(path.name for path in tmp_path.iterdir())
    assert drawn == sorted(re.findall(r"\(gallery/(.*)\)", (ROOT / "docs/gallery.md").read_text()))
    assert drawn == sorted(path.name for path in (ROOT / "docs/gallery").iterdir())


@pytest.mark.parametrize("command", ["info", "check", "preview", "bench", "selfcheck"])
def test_each_command_says_what_it_does(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert capsys.readouterr().out.split("\n\n")[1].endswith(".")
