"""Which decoder a call gets on a GPU, and what happens when one does not work."""

import pickle

import pytest

import gpuvision as gv
from gpuvision.transforms import v2

from .support import assert_close, jpeg, pillow_pixels

DATA = [jpeg(40, 56, seed) for seed in range(2)]
FILES = list(map(gv.io.EncodedImage, DATA))
CROP = v2.CenterCrop(20)


def assert_pillows(batch):
    for image, file in zip(gv.interop.convert(batch, "numpy"), DATA, strict=True):
        assert_close(image, pillow_pixels(file)[10:30, 18:38])


@pytest.mark.parametrize(("named", "configured"), [("builtin", "nvimgcodec"), ("nvimgcodec", "builtin")])
def test_a_call_names_its_decoder(machine, named, configured):
    gv.io.configure_decoder(decoder=configured)
    loader = pickle.loads(pickle.dumps(gv.data.Loader(FILES, CROP, 2, decoder=named)))
    CROP.warmup(FILES[0], decoder=named)
    assert_pillows(CROP.batch(FILES, decoder=named))
    assert_pillows(next(iter(loader)))
    assert bool(machine.decodes) == (named == "nvimgcodec") == ("nvImageCodec" in CROP.explain(FILES[0], decoder=named))


def test_an_unknown_decoder_is_refused_at_once():
    for call in (lambda: gv.data.Loader(FILES, CROP, 2, decoder="pil"), lambda: CROP.batch(FILES, decoder="pil")):
        with pytest.raises(ValueError, match="'auto', 'nvimgcodec' or 'builtin', got 'pil'"):
            call()
