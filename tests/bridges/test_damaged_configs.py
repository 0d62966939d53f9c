"""A config that was edited wrongly is refused with the name of the field, and never means something else."""

import contextlib
import copy
import sys

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import recipes, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2._transform import BUILT_IN

from ..support import noise
from ..transform_examples import examples

WRONG = [
    *(None, -1, 2.5, 10**30, -1e300, "false", "3", [], ["a", "b"], [None, None], [[1, 2]], [1e300, 1e300]),
    *({"dict": [[[1], 2]]}, {"dict": [["others", "x"]]}, {"class": "Image"}, {"float": "nan"}),
    *({"array": [[1], "a"], "dtype": "x"}, {"array": [300], "dtype": "uint8"}, {"type": "RGB", "arguments": {}}),
]
OTHERS = [
    *(v2.ToDtype("float32"), v2.Normalize([0.5], [0.5]), v2.CropMirrorNormalize(8), v2.GridMask(9, p=1)),
    *(v2.Letterbox(16), v2.FixedSizeCrop(40), v2.OnImages(v2.RGB()), v2.Lambda(tv_tensors.Image, np.ndarray)),
    *(BUILT_IN["FitSize"]("shorter", 8), BUILT_IN["PadToMultiple"](4), BUILT_IN["TimmOp"]("Rotate", 1, 5)),
    BUILT_IN["DistinctChoices"]([v2.RGB()] * 3, 2, [1, 1, 1]),
    recipes.detr_multiscale().transforms[1].transforms[0].transforms[1],
]


def changed(transform, /, **arguments):
    config = copy.deepcopy(transform.to_config())
    config["transform"]["arguments"] |= arguments
    return config


@pytest.mark.filterwarnings("ignore:.*should be .low, high")
@pytest.mark.parametrize("transform", [*examples(v2).values(), *OTHERS], ids=lambda each: type(each).__name__)
def test_only_a_value_error_comes_of_a_wrong_field(transform):
    image = noise(24, 31, 3, dtype="float32" if isinstance(transform, v2.Normalize) else "uint8")
    for name in transform.to_config()["transform"]["arguments"]:
        for value in WRONG:
            try:
                loaded = v2.from_config(changed(transform, **{name: value}))
            except ValueError as error:
                assert name in str(error), value
                continue
            if not (name == "threshold" and value == 10**30):  # Whether it is above white depends on the image.
                gv.manual_seed(1)
                with contextlib.suppress(ValueError):
                    loaded(image)


@pytest.mark.parametrize("value", ["false", "true", "", 2, [False]])
def test_a_flag_is_true_or_false(value):
    chain = v2.Compose([v2.RGB()]).to_config()
    chain["transform"]["arguments"]["transforms"] = [changed(v2.ToDtype("float32"), scale=value)["transform"]]
    with pytest.raises(ValueError, match=r"ToDtype has scale=.*true or false \(in transforms of Compose\)"):
        v2.from_config(chain)


def test_a_flag_of_a_registered_class_is_no_string():
    @v2.register_transform
    class Flagged(v2.Transform):
        def __init__(self, on=True, factor: int = 1):
            super().__init__()
            self.on, self.factor = on, factor

    assert v2.from_config(Flagged("auto", [1.5]).to_config()).factor == [1.5]
    with pytest.raises(ValueError, match="on='false'"):
        v2.from_config(changed(Flagged(), on="false"))


def test_what_a_constructor_takes_loosely_still_loads():
    for transform in [
        v2.ToDtype("float32", scale=1),
        v2.Resize(8, antialias=None),
        v2.RandomShortestSize(8, max_size=sys.maxsize),
        v2.RandomInvert(np.array(0.5)),
        v2.RandomRotation(9, center=(1, 2), fill=None),
    ]:
        assert v2.from_config(transform.to_config()).to_config() == transform.to_config()


@pytest.mark.usefixtures("limits")
@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (v2.RandAugment(), "num_ops"),
        (v2.TrivialAugmentWide(), "num_magnitude_bins"),
        (v2.RandomIoUCrop(), "trials"),
        (v2.AugMix(), "mixture_width"),
        (v2.AugMix(), "chain_depth"),
        (v2.UniformTemporalSubsample(2), "num_samples"),
    ],
)
def test_a_count_that_would_run_for_ever_is_refused(transform, name):
    with pytest.raises(ValueError, match=rf"{name} is \d+, which is past the limit.*set_limits\(repeats="):
        v2.from_config(changed(transform, **{name: 10**9}))
    gv.set_limits(repeats=10**6)
    assert getattr(v2.from_config(changed(transform, **{name: 20_000})), name) == 20_000
