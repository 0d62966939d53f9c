"""Which decoders a file goes to, in order. No other module outside this package names one."""

from collections.abc import Iterator

import numpy as np

from . import _nvimgcodec
from ._builtin import BuiltinDecoder
from ._decoder import GpuDecoder
from ._files import File, Files
from ._host import HostThenUpload, decoder_for
from ._nvjpeg import NvjpegDecoder
from ._options import DecoderOptions

# What "auto" uses where both can run. It becomes "builtin" once a card has shown that ours is right and faster.
PREFERRED = "nvimgcodec"


def chosen(options: DecoderOptions) -> str:
    """The decoder of sequential JPEGs on a GPU."""
    if options.decoder != "auto":
        return options.decoder
    return PREFERRED if can_use(PREFERRED) else "builtin"


def can_use(decoder: str) -> bool:
    """On a GPU."""
    return decoder == "builtin" or _nvimgcodec.has_nvjpeg()


def options_for(decoder: str) -> DecoderOptions:
    """The process's options, with the decoder that one call names."""
    options = DecoderOptions.default.but(decoder=decoder)
    check_installed(options)
    return options


def check_installed(options: DecoderOptions) -> None:
    if options.decoder == "nvimgcodec" and _nvimgcodec.library() is None:
        raise RuntimeError(
            "decoder='nvimgcodec' needs nvImageCodec 0.9 or later; install gpuvision's cu12 or cu13 extra, "
            "or leave decoder='auto'"
        )


def gpu_decoders(options: DecoderOptions) -> list[GpuDecoder]:
    if chosen(options) == "nvimgcodec":
        return [NvjpegDecoder(options, only_progressive=False), HostThenUpload()]
    # A sequential file that ours declines or finds damaged goes to the CPU, and so still gets Pillow's pixels.
    return [BuiltinDecoder(), NvjpegDecoder(options, only_progressive=True), HostThenUpload()]


def uploads_files(options: DecoderOptions) -> bool:
    """Whether the GPU gets the compressed bytes from us, so that they are best read into pinned memory."""
    return chosen(options) == "builtin"


def arrive_packed(files: Files, options: DecoderOptions) -> np.ndarray:
    """Whether each one's pixels will lie on the GPU upright, and with no gaps between them."""
    packed = np.zeros(len(files), bool)
    for decoder in reversed(gpu_decoders(options)):
        packed[decoder.accepts(files)] = decoder.is_packed
    return packed & (files.orientations == 1) & (~files.ordinary | (files.table["channels"] == 3))


def decoder_name(file: File, options: DecoderOptions, on_gpu: bool) -> str:
    """For `explain`."""
    able = [decoder for decoder in gpu_decoders(options)[:-1] if decoder.accepts(Files.of([file]))[0]] if on_gpu else []
    return able[0].name if able else decoder_for(file).name + (", on the CPU" if on_gpu else "")


def describe_decoders(options: DecoderOptions, has_gpu: bool) -> Iterator[tuple[str, str]]:
    """For `gpuvision info`: which decoder JPEGs go to, then what each is here for."""
    from ._pillow import formats

    codec, name = _nvimgcodec.library(), gpu_decoders(options)[0].name
    on_cpu = f"{'Pillow' if codec is None else 'nvImageCodec'} on the CPU"
    yield "JPEG decoder", f"{name} on the GPU (decoder={options.decoder!r}), {on_cpu}" if has_gpu else on_cpu
    yield "builtin", "for sequential JPEGs on the GPU" if has_gpu else "needs a GPU"
    if codec is None:
        yield (
            "nvImageCodec",
            "missing, so on the CPU JPEGs are decoded whole; install gpuvision's cpu, cu12 or cu13 extra",
        )
    elif has_gpu and not _nvimgcodec.has_nvjpeg():
        yield "nvImageCodec", f"{codec.__version__}, on the CPU only; for nvJPEG, install the cu12 or cu13 extra"
    else:
        yield "nvImageCodec", f"{codec.__version__}, for windows of JPEGs on the CPU{' and GPU' * has_gpu}"
    yield "Pillow", ", ".join(formats())
