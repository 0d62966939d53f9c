"""A sequential JPEG encoder for what Pillow's cannot write: any sampling, tables, table numbers and coefficients."""

import struct

import numpy as np

from .support import picture

ZIGZAG = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
_COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) * np.r_[8**-0.5, [0.5] * 7][:, None]

# Each component's blocks across and down. The last three are how FFmpeg writes 4:4:4, 4:2:2 and 4:4:0.
SAMPLINGS = {
    "gray": [(1, 1)],
    "gray 2x2": [(2, 2)],
    "444": [(1, 1)] * 3,
    "422": [(2, 1), (1, 1), (1, 1)],
    "440": [(1, 2), (1, 1), (1, 1)],
    "420": [(2, 2), (1, 1), (1, 1)],
    "444 tall": [(1, 2)] * 3,
    "422 tall": [(2, 2), (1, 2), (1, 2)],
    "440 wide": [(2, 2), (2, 1), (2, 1)],
}
CPU_SAMPLINGS = {**SAMPLINGS, "411": [(4, 1), (1, 1), (1, 1)], "410": [(4, 2), (1, 1), (1, 1)]}


def segment(marker, body):
    return bytes([255, marker]) + struct.pack(">H", len(body) + 2) + bytes(body)


def random_code(symbols, draw):
    """Each symbol's bits, as text, and the table as a file has it. Lengths run from short to 16."""
    lengths, room = [], 2**16 - 1
    for left in range(len(symbols), 0, -1):
        length = int(draw.integers(1, 17 if draw.random() < 0.5 else 7))
        while room - 2 ** (16 - length) < left - 1:
            length += 1
        lengths.append(length)
        room -= 2 ** (16 - length)
    symbols, codes, code, previous = draw.permutation(symbols).tolist(), {}, 0, 0
    for symbol, length in zip(symbols, sorted(lengths), strict=True):
        code <<= length - previous
        codes[symbol], code, previous = f"{code:0{length}b}", code + 1, length
    return codes, bytes(np.bincount(lengths, minlength=17)[1:].tolist()) + bytes(symbols)


def _blocks(plane, steps):
    rows, columns = plane.shape[0] // 8, plane.shape[1] // 8
    spectra = _COSINES @ (plane.reshape(rows, 8, columns, 8).swapaxes(1, 2) - 128.0) @ _COSINES.T
    return np.rint(spectra.reshape(rows, columns, 64)[..., ZIGZAG] / steps).astype(int)


def _value(number):
    size = abs(number).bit_length()
    return size, f"{number if number > 0 else number + (1 << size) - 1:0{size}b}" if size else ""


def _symbols(block, previous):
    """(is AC, symbol, the value's bits) for one block."""
    yield 0, *_value(block[0] - previous)
    run = 0
    for coefficient in block[1:]:
        if coefficient:
            yield from [(1, 0xF0, "")] * (run // 16)
            size, bits = _value(coefficient)
            yield 1, run % 16 << 4 | size, bits
        run = 0 if coefficient else run + 1
    if run:
        yield 1, 0, ""


def write_jpeg(
    height, width, sampling="420", seed=0, interval=0, most_step=40, tables=None, edit=None, padding="1", filler=b""
):
    """Steps past 255 make 16-bit tables. `tables` has each component's DC and AC table numbers.

    `edit` changes a component's (rows, columns, 64) coefficients. `filler` goes after each segment of the scan.
    """
    draw, factors = np.random.default_rng(seed), SAMPLINGS[sampling] if isinstance(sampling, str) else sampling
    used = factors if len(factors) > 1 else [(1, 1)]
    across, down = (max(each) for each in zip(*used, strict=True))
    columns, rows = -(-width // (8 * across)), -(-height // (8 * down))
    pixels = np.asarray(picture(8 * down * rows, 8 * across * columns, seed))
    steps = [np.sort(draw.integers(1, most_step + 1, 64)) for _ in used]
    blocks = [_blocks(pixels[:: down // v, :: across // h, c], steps[c]) for c, (h, v) in enumerate(used)]
    for each in blocks if edit else ():
        edit(each)
    tables = tables or draw.integers(0, 4, (len(used), 2)).tolist()

    segments, previous = [], []
    for mcu in range(rows * columns):
        if mcu % (interval or rows * columns) == 0:
            segments.append([])
            previous = [0] * len(used)
        for c, (h, v) in enumerate(used):
            top, left = mcu // columns * v, mcu % columns * h
            for block in blocks[c][top : top + v, left : left + h].reshape(-1, 64).tolist():
                segments[-1] += [(ac << 4 | tables[c][ac], *rest) for ac, *rest in _symbols(block, previous[c])]
                previous[c] = block[0]
    needed = {}
    for table, symbol, _ in (entry for each in segments for entry in each):
        needed.setdefault(table, set()).add(symbol)
    codes = {table: random_code(sorted(symbols), draw) for table, symbols in needed.items()}

    is_wide = most_step > 255
    quantization = [
        bytes([is_wide << 4 | 3 - c, *s.astype(">u2" if is_wide else "u1").tobytes()]) for c, s in enumerate(steps)
    ]
    frame = [byte for c, (h, v) in enumerate(factors) for byte in (c + 1, h << 4 | v, 3 - c)]
    scan = [byte for c, (dc, ac) in enumerate(tables[: len(used)]) for byte in (c + 1, dc << 4 | ac)]
    data = b"\xff\xd8" + segment(0xDB, b"".join(quantization))
    data += segment(0xC0 + int(draw.integers(2)), struct.pack(">BHHB", 8, height, width, len(used)) + bytes(frame))
    data += b"".join(segment(0xC4, bytes([table]) + content) for table, (_, content) in codes.items())
    data += segment(0xDD, struct.pack(">H", interval)) * bool(interval) + segment(0xDA, [len(used), *scan, 0, 63, 0])
    for number, entries in enumerate(segments):
        bits = "".join(codes[table][0][symbol] + value for table, symbol, value in entries)
        bits += padding * (-len(bits) % 8)
        data += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0") + filler
        data += bytes([255, 0xD0 + number % 8 if number + 1 < len(segments) else 0xD9])
    return data
