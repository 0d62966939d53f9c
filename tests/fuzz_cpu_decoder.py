"""What must hold of the builtin decoder on the CPU, for seeded mutations of sound JPEGs.

test_cpu_decoder.py runs a little of it. For more: `python -m tests.fuzz_cpu_decoder SECONDS [SEED]`.
"""

import collections
import itertools
import random
import sys
import time
import warnings
from functools import cache

import numpy as np

from gpuvision._decode import _cpu_jpeg
from gpuvision._decode._cpu_jpeg._state import DECODER_BYTES
from gpuvision._decode._header import FILE
from gpuvision._decode._header import Status as HeaderStatus
from gpuvision._decode._parse import parse_headers
from gpuvision.raw_kernels._jpeg import Status

from .fenced import fenced
from .fuzz_decoder import mutated, seeds
from .jpeg_writer import CPU_SAMPLINGS, write_jpeg
from .support import pillow_pixels

ROOM = 1 << 22
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@cache
def rooms():
    """For the file, the decoder and the window, each between two unreadable pages."""
    return [fenced((ROOM,), np.dtype(np.uint8)) for _ in range(3)]


def with_random_scan(draw):
    """A sound header, then bits that follow no picture. Mostly zeros make short codes, and mostly ones long codes."""
    data, generator = draw.choice(seeds()), np.random.default_rng(draw.getrandbits(32))
    start = data.rindex(b"\xff\xda") + 2
    bits = generator.random(8 * draw.choice([20, 3000, 40000])) < draw.choice([0.02, 0.2, 0.5, 0.8, 0.97])
    return data[: start + data[start + 1]] + np.packbits(bits).tobytes().replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def with_wild_values(draw):
    """Sound codes, for coefficients and steps around the limits of 16-bit arithmetic."""
    generator, most = np.random.default_rng(seed := draw.getrandbits(32)), draw.choice([3, 40, 300, 2000, 16000])
    share = draw.choice([0.01, 0.1, 1])

    def edit(blocks):
        is_changed = generator.random(blocks.shape) < share
        blocks[is_changed] = generator.integers(-most, most + 1, is_changed.sum())

    size, sampling = (draw.randint(1, 24), draw.randint(1, 70)), draw.choice(list(CPU_SAMPLINGS.values()))
    return write_jpeg(*size, sampling, seed, draw.choice([0, 1]), draw.choice([1, 9, 255, 4096, 65535]), edit=edit)


def any_file(draw):
    kind = draw.random()
    return (
        with_wild_values(draw) if kind < 0.05 else with_random_scan(draw) if kind < 0.15 else mutated(draw, kind < 0.4)
    )


def fuzz(draw, count, tally):
    """It strays nowhere. Whatever it vouches for, Pillow accepts too, and gives the same pixels for."""
    (files, files_at), (decoder, decoder_at), (memory, memory_at) = rooms()
    memory_needed, decode_window = (routine.ctypes for routine in _cpu_jpeg.routines())
    decoder_at += draw.choice([0, ROOM - DECODER_BYTES])
    decoder.fill(0)
    for _ in range(count):
        data, table, layout = any_file(draw), np.zeros(1, FILE), np.zeros(4, np.int64)
        at, channels = draw.choice([0, ROOM - len(data)]), draw.choice([1, 2, 3, 3, 3, 3, 4])
        files[at : at + len(data)] = np.frombuffer(data, np.uint8)
        table[["address", "size", "mode"]] = files_at + at, len(data), channels
        parse_headers(table.ctypes.data, 1, 2**19)
        if table["status"] != HeaderStatus.JPEG or not _cpu_jpeg.accepts(table):
            tally["not taken"] += 1
            continue
        height, width = table[["height", "width"]].item()
        (top, bottom), (left, right) = (sorted(draw.sample(range(size + 1), 2)) for size in (height, width))
        window = np.array([top, left, bottom, right] if draw.random() < 0.6 else [0, 0, height, width])
        size = memory_needed(table.ctypes.data, window.ctypes.data)
        assert size <= ROOM
        start = memory_at + draw.choice([0, ROOM - size])
        status = Status(decode_window(table.ctypes.data, window.ctypes.data, layout.ctypes.data, decoder_at, start))
        tally[status.name] += 1
        if status == Status.SOUND:
            (top, left, bottom, right), (origin, *strides) = window.tolist(), layout.tolist()
            corner = origin + top * strides[0] + left * strides[1] - memory_at
            pixels = np.ndarray((bottom - top, right - left, channels), np.uint8, memory, corner, strides)
            assert np.array_equal(pixels, pillow_pixels(data, MODES[channels])[top:bottom, left:right]), (data, window)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    end, totals = time.monotonic() + float(sys.argv[1]), collections.Counter()
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 1000):
        if time.monotonic() > end:
            break
        print(seed, dict(totals), flush=True)
        fuzz(random.Random(seed), 5000, totals)
    print("no fault:", dict(totals))
