"""The text of `explain`."""

from collections.abc import Sequence

from .._codecs import _nvimgcodec
from .._engines import steps_for_cvcuda
from .._threads import get_num_threads
from ..interop._gpu import HOST, Gpu
from ..plan import _planner
from ..plan._sources import Blank, FileSource, Kept, PilSource, Pixels, Recompressed
from ..plan._steps import Step
from ..plan._to_operators import translate
from ._execute import Output
from ._pending import Pending

_NAMES = {PilSource: "PIL image", Kept: "cached image", Blank: "canvas", Recompressed: "JPEG of the image so far"}


def describe(outputs: Sequence[Output], engine: str | None) -> list[str]:
    lines = []
    for output in outputs:
        for image in output.images:
            lines += _describe_image(image, output, engine)
    return lines


def _describe_image(image: Pending, output: Output, engine: str | None) -> list[str]:
    source, device, engines = image.source, output.device, []
    steps: Sequence[Step] = image.steps
    if device != HOST and (kinds := steps_for_cvcuda(engine)):
        is_planar = output.form.layout == "CHW" and not output.form.channels_last and image.channels > 1
        steps, choices = translate(source, steps, kinds, Pixels(0, 0, 0, 0) if is_planar else None)
        engines = [f"{step.describe()}: {who}{f' ({reason})' if reason else ''}" for step, who, reason in choices]
    top, left, bottom, right = _planner.window_of(source, steps)
    share = (bottom - top) * (right - left) / max(source.height * source.width, 1)
    window = f"window top={top} left={left} height={bottom - top} width={right - left} ({share:.0%} of the pixels)"
    if isinstance(source, FileSource):
        name = f"{source.header.format} {'bytes' if source.path is None else repr(source.path)}"
        windowed = source.suits_nvimgcodec and _nvimgcodec.library()
        reading = f"decode {window} with {'nvImageCodec' if windowed else 'Pillow, which decodes it all first'}"
    else:
        name, reading = _NAMES.get(type(source), "mask" if image.form.is_mask else "array"), f"read {window}"
    size = "x".join(map(str, (*source.lead, source.height, source.width, source.channels)))
    backend = (
        f"cpu (Numba, {get_num_threads()} threads)" if device == HOST else f"cuda:{device} ({Gpu.get(device).name})"
    )
    details = [f"back end: {backend}", reading, *engines, *_planner.describe(source, steps)]
    return [f"{name}, {size} {source.dtype}", *(f"  {line}" for line in details)]
