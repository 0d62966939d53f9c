"""Choosing and tuning the decoder of a GPU."""

import pickle

import pytest

import gpuvision as gv
from gpuvision import cli, io
from gpuvision._decode import _nvimgcodec
from gpuvision._decode._options import DecoderOptions
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, pillow_pixels, run_python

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


def test_nvimgcodecs_options(machine, monkeypatch):
    monkeypatch.setattr(DecoderOptions, "default", DecoderOptions())
    io.configure_decoder(decoder="nvimgcodec", hw_decoder_load=0.25, preallocate_width_hint=640)
    io.decode(jpeg(9, 9), device="cuda:1", hybrid_huffman_threshold=5, preallocate_height_hint=480)
    (arguments,) = machine.decoders
    assert arguments["device_id"] == 1
    assert [backend.backend_kind.name for backend in arguments["backends"]] == ["HW_GPU_ONLY", "HYBRID_CPU_GPU"]
    assert arguments["backends"][0].load_hint == 0.25
    assert set(arguments["options"].split()) == {
        *(":fancy_upsampling=1", ":enable_roi_fancy_upsampling=1", ":hybrid_huffman_threshold=5"),
        *(":preallocate_width_hint=640", ":preallocate_height_hint=480"),
    }
    with pytest.raises(ValueError, match="between 0 and 1"):
        io.configure_decoder(hw_decoder_load=2)


def test_naming_nvimgcodec_where_it_is_not_installed_raises(machine, monkeypatch):
    monkeypatch.setattr(_nvimgcodec, "is_installed", lambda: False)
    with pytest.raises(RuntimeError, match="needs nvImageCodec"):
        io.decode(jpeg(9, 9), device="gpu", decoder="nvimgcodec")
    with pytest.raises(RuntimeError, match="needs nvImageCodec"):
        io.configure_decoder(decoder="nvimgcodec")


def test_info_lists_the_gpus_and_their_decoders(machine, capsys):
    assert cli.main(["info"]) == 0
    text = capsys.readouterr().out
    assert "cuda:1         emulated GPU" in text and "nvImageCodec   decoded a test JPEG on cuda:0" in text


def test_info_says_what_to_install():
    text = run_python("""
        import sys
        sys.modules.update(cupy=None, nvidia=None, cvcuda=None)
        from gpuvision import cli
        cli.main(["info"])
    """).stdout
    assert all(
        words in text for words in ("none: CuPy cannot be imported", "cu12 or cu13 extra", "JPEG, PNG", "torch 2.")
    )


def test_work_on_the_cpu_never_imports_nvimgcodec():
    run_python(
        """
        import sys
        import gpuvision as gv
        from gpuvision import cli
        from tests.decode.test_decoder_choice import CROP, DATA, jpeg
        gv.io.configure_decoder(decoder="nvimgcodec")
        list(gv.data.Loader([*DATA, jpeg(40, 56, progressive=True)], CROP, 3, device="cpu", decoder="nvimgcodec"))
        assert cli.main(["info"]) == 0 and "nvidia.nvimgcodec" not in sys.modules
        """,
        CUDA_VISIBLE_DEVICES="",
    )
