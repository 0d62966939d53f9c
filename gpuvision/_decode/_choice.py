"""Which decoders a file goes to, in order. No other module outside this package names one."""

from collections.abc import Iterator

import numpy as np

from ..interop._gpu import Gpu, current_gpu
from . import _nvimgcodec
from ._builtin import BuiltinDecoder
from ._decoder import GpuDecoder
from ._files import File, Files
from ._first_use import INSTALL, Problem, probe_jpeg, problem_with, works
from ._host import HostThenUpload, decoder_for
from ._nvjpeg import NvjpegDecoder
from ._options import DecoderOptions


def options_for(decoder: str) -> DecoderOptions:
    """The process's options, with the decoder that one call names."""
    options = DecoderOptions.default.but(decoder=decoder)
    check_installed(options)
    return options


def check_installed(options: DecoderOptions) -> None:
    if options.decoder == "nvimgcodec" and not _nvimgcodec.is_installed():
        raise RuntimeError(f"decoder='nvimgcodec' needs nvImageCodec 0.9 or later; {INSTALL}, or leave decoder='auto'")


def gpu_decoders(files: Files, options: DecoderOptions, gpu: Gpu) -> list[GpuDecoder]:
    """Those that work on this GPU, in order. Each is checked when files first come that it would take."""
    if options.decoder == "nvimgcodec":
        nvjpeg = NvjpegDecoder(options)
        return [nvjpeg, HostThenUpload()] if works(nvjpeg, files, gpu, True) else [HostThenUpload()]
    is_named, builtin = options.decoder == "builtin", BuiltinDecoder()
    # A sequential file that ours declines or finds damaged goes to the CPU, and so still gets Pillow's pixels.
    decoders: list[GpuDecoder] = [builtin] if works(builtin, files, gpu, is_named) else []
    if works(nvjpeg := NvjpegDecoder(options, only_progressive=bool(decoders)), files, gpu, False):
        decoders.append(nvjpeg)
    return [*decoders, HostThenUpload()]


def can_use(decoder: str, gpu: Gpu) -> bool:
    return problem_of(decoder, gpu) is None


def problem_of(decoder: str, gpu: Gpu) -> Problem | None:
    """Why "builtin" or "nvimgcodec" does not work on this GPU, as found by decoding with it."""
    chosen: GpuDecoder = BuiltinDecoder() if decoder == "builtin" else NvjpegDecoder(DecoderOptions.default)
    return problem_with(chosen, Files.of([probe_jpeg().file]), gpu)


def uploads_files(options: DecoderOptions) -> bool:
    """Whether the GPU is likely to get the compressed bytes from us, so that they are best read into pinned memory."""
    return options.decoder != "nvimgcodec"


def arrive_packed(files: Files, options: DecoderOptions) -> np.ndarray:
    """Whether each one's pixels will lie on the current GPU upright, and with no gaps between them."""
    packed = np.zeros(len(files), bool)
    for decoder in reversed(gpu_decoders(files, options, Gpu.get(current_gpu()))):
        packed[decoder.accepts(files)] = decoder.is_packed
    return packed & (files.orientations == 1) & (~files.ordinary | (files.table["channels"] == 3))


def decoder_name(file: File, options: DecoderOptions, on_gpu: bool) -> str:
    """For `explain`: the decoder that takes it, on the CPU or on the current GPU."""
    files = Files.of([file])
    for decoder in gpu_decoders(files, options, Gpu.get(current_gpu()))[:-1] if on_gpu else ():
        if decoder.accepts(files)[0]:
            return decoder.name
    return decoder_for(file).name + (", on the CPU" if on_gpu else "")


def describe_decoders(options: DecoderOptions, gpu: Gpu | None) -> Iterator[tuple[str, str]]:
    """For `gpuvision info`: which decoder JPEGs go to, then what each did with a test JPEG on the GPU."""
    from ._pillow import formats

    on_cpu = "on the CPU, the builtin decoder for sequential JPEGs and Pillow for the rest"
    if gpu is None:
        yield "JPEG decoder", on_cpu
        yield "nvImageCodec", "needs a GPU"
    else:
        names = {"builtin": BuiltinDecoder.name, "nvimgcodec": NvjpegDecoder.name}
        problems = {decoder: problem_of(decoder, gpu) for decoder in names}
        order = problems if options.decoder == "auto" else [options.decoder]
        first = next((names[decoder] for decoder in order if problems[decoder] is None), "none")
        yield "JPEG decoder", f"{first} on the GPU (decoder={options.decoder!r}); {on_cpu}"
        for title, problem in zip(("builtin", "nvImageCodec"), problems.values(), strict=True):
            verdict = f"decoded a test JPEG on cuda:{gpu.index}"
            yield title, verdict if problem is None else f"does not work on cuda:{gpu.index}: {problem.cause}"
    yield "Pillow", ", ".join(formats())
