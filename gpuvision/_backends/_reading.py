"""Reading the sources that a plan describes."""

import numpy as np

from .._decode._files import Files, read_file
from .._decode._host import decode_downscaled, decode_on_host
from .._decode._windows import Window
from .._plan._sources import DownscaledJpeg, FileSource, JpegRoundTrip, PilSource, Pixels, Source, SourceColumn
from .._plan._tape import Tape
from ..interop._host_memory import address_of


def read_window(source: Source, window: Window) -> Pixels:
    """At least `window` of a source. An array stays where it is, and anything else is read on the host."""
    if type(source) is FileSource:
        return Pixels(*decode_on_host(source.file, window))
    if type(source) is DownscaledJpeg:
        return Pixels(*decode_downscaled(source.full_size, source.file, source.factor, window))
    if type(source) is PilSource:
        return _read_pil(source, window)
    if type(source) is JpegRoundTrip:
        return _read_round_trip(source, window)
    return source.pixels


def _read_pil(source: PilSource, window: Window) -> Pixels:
    from .._decode._pil_images import pixels_of

    top, left, bottom, right = window
    is_whole = bottom - top == source.height and right - left == source.width
    array = pixels_of(source.image if is_whole else source.image.crop((left, top, right, bottom)))
    y_stride, x_stride, channel_stride = array.strides
    origin = address_of(array) - top * y_stride - left * x_stride
    return Pixels(origin, y_stride, x_stride, channel_stride, (0,), array)


def _read_round_trip(source: JpegRoundTrip, window: Window) -> Pixels:
    from .._decode._encoder import encode

    files = (encode(source.array[index], "JPEG", quality=source.quality) for index in np.ndindex(source.lead))
    frames = [Pixels(*decode_on_host(read_file(data, None), window)) for data in files]
    return frames[0]._replace(frames=[frame.origin - frames[0].origin for frame in frames], owner=frames)


def files_on(tape: Tape) -> tuple[Files, np.ndarray] | None:
    """The files among a tape's sources as one table, and each one's number among the sources."""
    parts, lone = [], {}
    for source, number in tape.sources.items():
        if type(source) is SourceColumn and source.files is not None:
            parts.append((source.files, np.arange(number, number + len(source.files))))
        elif type(source) is FileSource:
            lone[number] = source.file
    if lone:
        parts.append((Files.of(list(lone.values())), np.array(list(lone))))
    if len(parts) < 2:
        return parts[0] if parts else None
    tables, numbers = zip(*parts, strict=True)
    return Files.join(tables), np.concatenate(numbers)
