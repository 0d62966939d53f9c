"""What must hold of the compiled header parser and of the builtin decoder, for seeded mutations of sound JPEGs.

test_builtin_decoder.py runs a little of each. For more: `python -m tests.fuzz_decoder parser|kernels SECONDS [SEED]`,
the second with the variables of `test_emulator.sanitizer_environment` set.
"""

import collections
import itertools
import random
import sys
import time
import warnings
from functools import cache
from unittest import mock

import numpy as np
import PIL.Image

import gpuvision as gv
from gpuvision import io
from gpuvision._decode import _builtin, _host
from gpuvision._decode._header import FILE, Coding, Status
from gpuvision._decode._parse import parse_headers
from gpuvision.raw_kernels._jpeg import SCRATCH
from gpuvision.transforms import v2

from .emulator import emulated_gpu
from .fenced import fenced
from .jpeg_writer import SAMPLINGS, write_jpeg
from .support import encode, jpeg, picture

ROOM = 1 << 17


@cache
def seeds():
    tags = PIL.Image.Exif()
    tags[0x010F], tags[0x0112] = "maker", 6
    files = [write_jpeg(19 + k, 45 - k, name, k, k % 3, (30, 400)[k % 2]) for k, name in enumerate(SAMPLINGS)]
    files += [jpeg(33, 50, 1, exif=tags), jpeg(40, 24, 2, quality=100, subsampling=0, optimize=True), jpeg(1, 1)]
    files += [jpeg(48, 64, 3, restart_marker_blocks=2), encode(picture(30, 30).convert("L"), quality=3)]
    return [*files, jpeg(130, 170, 4, quality=100, subsampling=0)]  # The last has several parts.


def mutated(draw, in_header):
    data = bytearray(draw.choice(seeds()))
    scan = data.rindex(b"\xff\xda") + 14
    if not in_header and draw.random() < 0.2:  # The kernels keep such a file, where most damage leaves it to the CPU.
        data[data.rindex(b"\xff\xdb", 0, scan) + 5 + draw.randrange(64)] = draw.randrange(1, 256)
        return bytes(data)
    for _ in range(draw.choice([1, 1, 1, 2, 4])):
        low, high = (0, scan) if in_header else (scan - 6, len(data))
        at = draw.randrange(min(low, len(data)), min(high, len(data)) + 1)
        kind = draw.randrange(8)
        if kind < 3 and at < len(data):
            data[at] ^= 1 << draw.randrange(8)
        elif kind == 3:
            data[at : at + draw.choice([1, 2, 17, 300])] = b""
        elif kind == 4:
            data[at:at] = draw.choice([b"\xff", b"\xff\0", bytes(40), bytes([255, draw.randrange(0xC0, 0x100)])])
        elif kind == 5:
            start = draw.randrange(len(data) + 1)
            data[at:at] = data[start : start + draw.choice([2, 20, 200])]
        else:
            data[at : at + 1] = bytes([draw.choice([0, 1, 2, 3, 4, 0x11, 0x22, 0x41, 0xD0, 255, draw.randrange(256)])])
    return bytes(data)


def fuzz_parser(draw, count, tally):
    """It reads nothing outside a file, which lies against an unreadable page, and all that it vouches for is inside."""
    memory, address = fenced((ROOM,), np.dtype(np.uint8))
    table = np.zeros(1, FILE)
    for _ in range(count):
        data = mutated(draw, True)
        data = data[: draw.randrange(700)] if draw.random() < 0.2 else data
        at = draw.choice([0, ROOM - len(data)])
        memory[at : at + len(data)] = np.frombuffer(data, np.uint8)
        table[:] = np.zeros(1, FILE)
        table[["address", "size", "allow_truncated"]] = address + at, len(data), draw.randrange(2)
        parse_headers(table.ctypes.data, 1, 2**28)
        (row,) = table
        tally[Coding(row["coding"]).name if row["status"] == Status.JPEG else Status(row["status"]).name] += 1
        if row["coding"] == Coding.CHECKED:
            assert row["scan"] < row["end"] <= len(data) and 1 <= row["orientation"] <= 8
            for start in row["quantization"][: row["components"]].tolist():
                assert 0 < start + 65 + 64 * (data[start] >> 4) <= row["scan"]
            for start in row["huffman"][: 2 * row["components"]].tolist():
                assert 0 < start + 16 + sum(data[start : start + 16]) <= row["scan"]


class AnyWindow(v2.Transform):
    fusable = True

    def transform(self, image, params):
        stream, (height, width) = gv.rng(), v2.functional.get_size(image)
        if stream.random() < 0.4:
            return image
        top, left = stream.integers(height), stream.integers(width)
        return v2.functional.crop(
            image, top, left, stream.integers(height - top) + 1, stream.integers(width - left) + 1
        )


def separate_scratch(queue, lengths):
    """An allocation for each array, since AddressSanitizer cannot see an overrun that stays inside the arena."""
    return {name: queue.allocate(length * SCRATCH.get(name, 1)) for name, length in lengths.items()}


def fuzz_kernels(draw, count, tally):
    """Each file gets the verdict and the pixels of the CPU."""
    files, seed = [mutated(draw, draw.random() < 0.3) for _ in range(count)], draw.getrandbits(32)
    limits, decode = gv.get_limits(), _host.HostThenUpload.decode

    def run(device):
        return AnyWindow().batch(io.EncodedBatch(files), seed=seed, device=device, collate="list", on_error="skip")

    def counted(self, files, *arguments):
        tally["left to the CPU"] += len(files)
        return decode(self, files, *arguments)

    gv.set_limits(image_pixels=2**19)
    io.configure_decoder(decoder="builtin")
    _host.HostThenUpload.decode = counted
    try:
        expected, refusals = run("cpu")
        with emulated_gpu(reverse=seed % 2), mock.patch.object(_builtin, "allocate_scratch", separate_scratch):
            images, errors = run("gpu")
            images = [image.get() for image in images or ()]
    finally:
        gv.set_limits(**limits)
        _host.HostThenUpload.decode = decode
    assert list(map(str, errors)) == list(map(str, refusals))
    good = sorted(set(range(count)) - {error.index for error in errors})
    for k, ours, theirs in zip(good, images, expected or (), strict=True):
        assert np.array_equal(ours, theirs), files[k]
    tally.update(files=count, refused=len(errors))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run, batch = {"parser": (fuzz_parser, 20000), "kernels": (fuzz_kernels, 100)}[sys.argv[1]]
    end, totals = time.monotonic() + float(sys.argv[2]), collections.Counter()
    for seed in itertools.count(int(sys.argv[3]) if sys.argv[3:] else 1000):
        if time.monotonic() > end:
            break
        print(seed, dict(totals), flush=True)
        run(random.Random(seed), batch, totals)
    print("no fault:", dict(totals))
