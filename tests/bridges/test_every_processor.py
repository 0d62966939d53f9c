"""Each image processor of the installed transformers is either refused by name, or gives the same result."""

import json

import pytest

from gpuvision.transforms import v2

from ..support import picture
from .processor_cases import SETTINGS, assert_agrees, every_processor

PROCESSORS = every_processor()
SIZES = [(1, 1), (3, 29), (28, 28), (45, 151), (64, 64), (97, 131), (130, 75), (211, 190), (100, 4000), (4000, 100)]
PICTURES = [picture(height, width, height) for height, width in SIZES]
USUAL = PICTURES[3:8]


def result_or_none(processor, images, **settings):
    """transformers itself cannot take some sizes, such as those that would leave a side of no pixels."""
    try:
        return processor(images, return_tensors="pt", **settings)
    except (ValueError, RuntimeError, IndexError, ZeroDivisionError):
        return None


def test_most_are_followed():
    assert len(SETTINGS.keys() & PROCESSORS.keys()) >= 85


@pytest.mark.parametrize("name", sorted(PROCESSORS.keys() - SETTINGS.keys()))
def test_the_others_are_refused_by_name(name):
    with pytest.raises(ValueError, match=f"does not know the processor {name}ImageProcessor"):
        v2.from_transformers({"image_processor_type": PROCESSORS[name].__name__})


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() & PROCESSORS.keys()))
def test_agrees_with_its_defaults(name):
    processor, chain = PROCESSORS[name](), v2.from_transformers({"image_processor_type": f"{name}ImageProcessor"})
    for source in (processor, json.loads(processor.to_json_string())):
        assert v2.from_transformers(source).to_config() == chain.to_config()
    assert v2.from_config(json.loads(json.dumps(chain.to_config()))).to_config() == chain.to_config()
    expected = processor(USUAL[2], return_tensors="pt")
    assert_agrees(v2.fuse_processor(processor)(USUAL[2], return_tensors="pt"), expected, processor)


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() & PROCESSORS.keys()))
def test_agrees_over_sizes_and_settings(name):
    for number, settings in enumerate(SETTINGS[name]):
        processor = PROCESSORS[name](**settings)
        fused, compared = v2.fuse_processor(processor), 0
        saved = {"image_processor_type": f"{name}ImageProcessor", **settings}
        assert v2.from_transformers(saved).to_config() == v2.from_transformers(processor).to_config()
        # OWLv2's own processor takes minutes to blur a square of 4000 pixels.
        batches = [[image] for image in (PICTURES if number == 0 and name != "Owlv2" else PICTURES[:8])]
        for images in [*batches, USUAL, [USUAL[:2], USUAL[2:3], USUAL[3:]]]:
            if (expected := result_or_none(processor, images)) is not None:
                assert_agrees(fused(images, return_tensors="pt"), expected, processor)
                compared += 1
        assert compared >= 4
