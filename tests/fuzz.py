"""What must hold for any bytes given to our own parsers. test_parsers.py checks it on seeded mutations.

With atheris installed, `python -m tests.fuzz TARGET SECONDS` searches further, guided by coverage.
"""

import contextlib
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import PIL.Image

import gpuvision as gv
from gpuvision._decode._files import read_file
from gpuvision._decode._orientation import read_orientation
from gpuvision.data._sources._tf_example import parse_example
from gpuvision.data._sources._tfrecord_checksum import checksum

from .support import encode, picture

_FOLDER = tempfile.TemporaryDirectory()


def headers(data):
    """A file is refused by name, or decodes to the size that its header gave."""
    try:
        header = read_file(data, None, allow_truncated=len(data) % 2).header
        assert header.height > 0 and header.width > 0 and 1 <= header.orientation <= 8
        if header.height * header.width < 2**16:
            image = gv.io.EncodedImage(data, ("RGB", "UNCHANGED", "RGBA")[len(data) % 3], allow_truncated=len(data) % 2)
            assert gv.io.decode(image).shape[:2] == (image.height, image.width)
    except gv.DecodeError:
        pass


def exif(data):
    assert 1 <= read_orientation(data, data) <= 8


def framed(record):
    length = struct.pack("<Q", len(record))
    return length + struct.pack("<I", checksum(length, 8)) + record + struct.pack("<I", checksum(record, len(record)))


def tfrecord(data):
    """As a whole file, and as one record with the right checksums."""
    path = Path(_FOLDER.name, "records")
    for content in (data, framed(data)):
        path.write_bytes(content)
        try:
            records = gv.data.TFRecord(path)
        except ValueError as error:
            assert str(path) in str(error)
            continue
        try:
            [records[k] for k in range(len(records))]
        except gv.DecodeError as error:
            assert str(path) in error.path
    with contextlib.suppress(ValueError):
        assert all(isinstance(value, list | np.ndarray) for value in parse_example(data).values())


def _sized(number, content):
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


def seeds(target):
    tags, small = PIL.Image.Exif(), picture(9, 11)
    tags[0x010F], tags[0x0112] = "maker", 6
    if target is exif:
        return [tags.tobytes()[6:], b"II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\x08\0\0\0"]
    if target is headers:
        jpegs = [
            encode(small, exif=tags),
            encode(small, progressive=True),
            *(encode(small.convert(m)) for m in ("L", "CMYK")),
        ]
        return [*jpegs, *(encode(small, name, exif=tags) for name in ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"))]
    image = {"image/encoded": _sized(1, _sized(1, encode(small, optimize=True)))}
    boxes = {f"image/object/bbox/{side}": _sized(2, _sized(1, bytes(8))) for side in ("xmin", "ymin", "xmax", "ymax")}
    examples = [
        image | {"label": _sized(3, b"\x08\x07")},
        image | boxes | {"image/object/class/label": _sized(3, _sized(1, b"\1\2"))},
    ]
    records = [
        _sized(1, b"".join(_sized(1, _sized(1, k.encode()) + _sized(2, v)) for k, v in each.items()))
        for each in examples
    ]
    return [*records, b"".join(map(framed, records))]


TARGETS = {target.__name__: target for target in (headers, exif, tfrecord)}

if __name__ == "__main__":
    import atheris

    warnings.simplefilter("ignore")
    chosen, corpus = TARGETS[sys.argv[1]], Path(_FOLDER.name, "corpus")
    corpus.mkdir()
    for number, seed in enumerate(seeds(chosen)):
        (corpus / str(number)).write_bytes(seed)
        chosen(seed)
    for name in ("_decode._header", "_decode._pillow", "data._tf_example", "data._tfrecord"):
        for value in vars(module := sys.modules.get(f"gpuvision.{name}", sys)).values():
            if getattr(value, "__module__", None) == module.__name__ != "sys":
                for function in vars(value).values() if isinstance(value, type) else [value]:
                    if hasattr(function, "__code__") and function.__module__ == module.__name__:
                        atheris.instrument_func(function)
    atheris.Setup([sys.argv[0], str(corpus), f"-max_total_time={sys.argv[2]}", "-timeout=20", *sys.argv[3:]], chosen)
    atheris.Fuzz()
