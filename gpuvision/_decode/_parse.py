"""The compiled parser of JPEG headers. It trusts nothing: each length is checked before it is used."""

from typing import Any

import numpy as np

from .._native._intrinsics import address_of, byte_at, pointer, record_reader
from .._native._jit import helper, kernel
from .._native._libc import memchr, memcmp
from ._header import FILE, Coding, Status
from ._orientation import find_orientation

file_at = record_reader(FILE)
FILE_BYTES = FILE.itemsize

(
    _JPEG,
    _OTHER_FORMAT,
    _UNREADABLE,
    _HEADER_CUT,
    _TWO_FRAMES,
    _SCAN_CUT,
    _NO_SIZE,
    _NOT_8_BITS,
    _TOO_LARGE,
    _TOO_SHORT,
) = map(int, Status)
_UNUSUAL, _PROGRESSIVE, _SEQUENTIAL, _CHECKED, _UNFINISHED, _QUARTER_CHROMA = map(int, Coding)

_BASELINE_FRAME, _PROGRESSIVE_FRAME, _HUFFMAN, _SCAN, _QUANTIZATION, _RESTARTS = 0xC0, 0xC2, 0xC4, 0xDA, 0xDB, 0xDD
_JFIF, _EXIF, _PROFILE, _ADOBE, _COMMENT = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
_AC_TABLES, _QUANTIZATION_TABLES = 4, 8  # where they start in `defined`
_LONGEST_SIDE, _MOST_BLOCKS_IN_MCU = 65500, 10  # libjpeg's limits
_EXIF_NAME, _XMP_NAME = (np.frombuffer(name, np.uint8) for name in (b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"))
_MOST_BYTES = 2**31 - 1  # Positions of tables have 32 bits.


@helper
def _word(address: int) -> int:
    return byte_at(address) << 8 | byte_at(address + 1)


@helper
def _starts_with(start: int, end: int, name: np.ndarray) -> bool:
    return start + len(name) <= end and not memcmp(start, address_of(name), len(name))


@helper
def _note_quantization(file: Any, at: int, end: int) -> bool:
    while at < end:
        kind = byte_at(file.address + at)
        if kind & ~0x13:
            return False
        file.defined[_QUANTIZATION_TABLES + (kind & 3)] = at
        at += 129 if kind >> 4 else 65
    return at == end


@helper
def _note_huffman(file: Any, at: int, end: int) -> bool:
    data = file.address
    while at + 17 <= end:
        kind, code, symbols = byte_at(data + at), 0, 0
        for length in range(1, 17):
            count = byte_at(data + at + length)
            code, symbols = 2 * code + count, symbols + count
            if code >= 1 << length:  # More codes than there is room for, or one of all ones.
                return False
        if kind & ~0x13 or symbols > 256 or at + 17 + symbols > end:
            return False
        for k in range(0 if kind >> 4 else symbols):
            if byte_at(data + at + 17 + k) > 15:  # A DC symbol is a number of bits.
                return False
        file.defined[(kind >> 4) * _AC_TABLES + (kind & 3)] = at + 1
        at += 17 + symbols
    return at == end


@helper
def _is_understood(file: Any, marker: int, at: int, end: int) -> bool:
    """Whether the segment whose body is [at, end) is one that libjpeg and Pillow read just as we do."""
    if marker == _QUANTIZATION:
        return _note_quantization(file, at, end)
    if marker == _HUFFMAN:
        return _note_huffman(file, at, end)
    if marker == _RESTARTS and end - at == 2:
        file.interval = _word(file.address + at)
        return True
    if marker in (_JFIF, _PROFILE, _ADOBE):
        return end - at >= (12 if marker == _ADOBE else 14)
    return marker >> 4 == 0xE or marker == _COMMENT or marker >> 1 == _BASELINE_FRAME >> 1


@helper
def _check_scan(file: Any, at: int) -> bool:
    """Whether the scan header at `at` and the frame describe one whole scan, with tables that have been defined."""
    count, frame, scan = file.components, file.address + file.frame, file.address + at
    file.scan = at + 8 + 2 * count
    if file.scan >= file.end or _word(frame + 2) != 8 + 3 * count or _word(scan + 2) != 6 + 2 * count:
        return False
    if byte_at(scan + 4) != count or _word(scan + 5 + 2 * count) != 63 or byte_at(scan + 7 + 2 * count):
        return False
    for c in range(count):
        name, factors = byte_at(frame + 10 + 3 * c), byte_at(frame + 11 + 3 * c)
        quantization, huffman = byte_at(frame + 12 + 3 * c), byte_at(scan + 6 + 2 * c)
        is_repeated = count > 1 and name == byte_at(frame + 10 + 3 * ((c + 1) % count))
        if is_repeated or name != byte_at(scan + 5 + 2 * c) or quantization > 3 or huffman & ~0x33:
            return False
        file.quantization[c] = file.defined[_QUANTIZATION_TABLES + quantization]
        file.huffman[2 * c] = file.defined[huffman >> 4]
        file.huffman[2 * c + 1] = file.defined[_AC_TABLES + (huffman & 3)]
        most = 2 if count > 1 else 4
        if not (file.quantization[c] and file.huffman[2 * c] and file.huffman[2 * c + 1]):
            return False
        is_quartered = c == 0 and count > 1 and factors >> 4 == 4 and byte_at(frame + 14) == 0x11
        if not ((1 <= factors >> 4 <= most or is_quartered) and 1 <= factors & 15 <= most):
            return False
    # A lone component is not interleaved, so its MCU is one block whatever its factors say.
    luma, chroma = (byte_at(frame + 11), byte_at(frame + 14)) if count > 1 else (0x11, 0x11)
    if count > 1 and (byte_at(frame + 17) != chroma or chroma >> 4 > luma >> 4 or chroma & 15 > luma & 15):
        return False
    across, down = luma >> 4, luma & 15
    file.sampling[0], file.sampling[1], file.sampling[2], file.sampling[3] = across, down, chroma >> 4, chroma & 15
    per_mcu = across * down + (count - 1) * (chroma >> 4) * (chroma & 15)
    blocks = -(-file.width // (8 * across)) * -(-file.height // (8 * down)) * per_mcu
    # A block takes at least two bits. This keeps a tiny file from claiming gigabytes.
    is_long_enough = blocks <= 4 * (file.end - file.scan)
    return is_long_enough and per_mcu <= _MOST_BLOCKS_IN_MCU and max(file.height, file.width) <= _LONGEST_SIDE


@helper
def _end_of_image(data: int, at: int, size: int) -> int:
    """The position after an end-of-image marker, or 0. No scan can contain its two bytes."""
    if _word(data + size - 2) == 0xFFD9:
        return size
    while at + 1 < size:
        found = memchr(data + at, 0xFF, size - 1 - at)
        if not found:
            break
        at = found - data + 1
        if byte_at(data + at) == 0xD9:
            return at + 1
    return 0


@helper
def _has_markers(start: int, end: int) -> bool:
    """Whether there is any but a restart marker. With no branch, this goes at the speed of memory."""
    data, found = pointer(start, np.uint8), np.uint8(0)
    for k in range(end - start - 1):
        first, second = data[k], data[k + 1]
        is_marker = (first == np.uint8(0xFF)) & (second != np.uint8(0)) & (second != np.uint8(0xFF))
        found = np.uint8(found | np.uint8(is_marker & (np.uint8(second & np.uint8(0xF8)) != np.uint8(0xD0))))
    return found != 0


@helper
def _note_scan(file: Any, at: int, end: int) -> None:
    """For the scan header whose body is [at, end). It ends with its range of coefficients, and their bits."""
    if end - at >= 4 and end <= file.size and not byte_at(file.address + end - 1) & 15:
        first, last = byte_at(file.address + end - 3), byte_at(file.address + end - 2)
        file.finished += byte_at(file.address + at) * (last - first + 1)


@helper
def _has_stray_marker(file: Any, at: int) -> bool:
    """After the scan header at `at`. A decoder that stops at its window, or only warns, would not refuse it."""
    data, end = file.address, file.end
    is_progressive = byte_at(data + file.frame + 1) == _PROGRESSIVE_FRAME
    if is_progressive:
        _note_scan(file, at + 4, at + 2 + _word(data + at + 2))
    at += 2 + _word(data + at + 2)
    if not is_progressive and not _has_markers(data + at, data + end - 1):
        return False
    while at + 1 < end:
        found = memchr(data + at, 0xFF, end - 1 - at)
        if not found:
            break
        at = found - data + 1
        marker = byte_at(data + at)
        if marker == 0xD9:
            return False
        if marker == 0 or marker == 0xFF or marker >> 3 == 0xD0 >> 3:
            continue
        if not is_progressive or at + 4 > end or marker >> 1 == _BASELINE_FRAME >> 1:
            break
        after = at + 1 + _word(data + at + 1)
        if not at + 3 <= after <= end or (marker == _SCAN and after - at != 7 + 2 * byte_at(data + at + 3)):
            break
        if marker == _SCAN:
            _note_scan(file, at + 3, after)
        elif not _is_understood(file, marker, at + 3, after):
            break
        at = after
    return True


@helper
def _is_too_short(file: Any, count: int, length: int) -> bool:
    """Whether its scans have fewer bits than it has blocks, which would make a tiny file take long to decode."""
    frame, blocks, across, down = file.address + file.frame, 0, 1, 1
    if byte_at(frame + 1) > 0xC7 or file.frame + 10 + 3 * count > file.size:  # Arithmetic coding has no such bound.
        return False
    for c in range(count):
        factors = byte_at(frame + 11 + 3 * c)
        blocks += (factors >> 4) * (factors & 15)
        across, down = max(across, factors >> 4), max(down, factors & 15)
    bits = 1 if byte_at(frame + 1) == _PROGRESSIVE_FRAME else 2
    return file.height * file.width * blocks * bits // (64 * across * down) > 8 * length


@helper
def _parse(file: Any, most_pixels: int) -> int:
    data, size = file.address, file.size
    if size < 3 or _word(data) != 0xFFD8 or byte_at(data + 2) != 0xFF:
        return _OTHER_FORMAT
    at: Any = np.int64(2)  # With a literal, Numba would compile what it is passed to twice.
    frame, is_tidy, has_tables, is_understood = 0, True, False, size <= _MOST_BYTES
    xmp = xmp_end = exif = exif_end = 0
    while True:
        if at + 4 > size:
            return _HEADER_CUT
        marker, end = byte_at(data + at + 1), at + 2 + _word(data + at + 2)
        if byte_at(data + at) != 0xFF or marker <= 1 or 0xD0 <= marker <= 0xD8:
            # Stray bytes are harmless, but libjpeg complains of them on stderr unless Pillow is driving it.
            at, is_tidy = at + 1, False
            continue
        if marker == 0xFF:
            at += 1
            continue
        if marker == _SCAN:
            break
        if marker >> 4 == 0xC and marker != _HUFFMAN and marker != 0xC8 and marker != 0xCC:
            if frame:
                return _TWO_FRAMES
            frame = at
        if end > size:
            return _HEADER_CUT
        has_tables = has_tables or marker == _QUANTIZATION
        if marker == _EXIF:
            if not exif and _starts_with(data + at + 4, data + end, _EXIF_NAME):
                exif, exif_end = at + 4 + len(_EXIF_NAME), end
            elif _starts_with(data + at + 4, data + end, _XMP_NAME):
                xmp, xmp_end = at + 4 + len(_XMP_NAME), end
        elif marker == _ADOBE and at + 15 < size and not byte_at(data + at + 15):
            is_tidy = False  # stored as RGB
        is_understood = is_understood and end >= at + 4 and _is_understood(file, marker, at + 4, end)
        at = end

    file.end = _end_of_image(data, at, size)
    if not file.end and not file.allow_truncated:  # Checked here, so that it fails whichever window is asked for.
        return _SCAN_CUT
    if frame + 11 > size:
        return _HEADER_CUT if frame else _NO_SIZE
    file.frame, file.bits = frame, byte_at(data + frame + 4)
    file.orientation = find_orientation(data + exif, exif_end - exif, data + xmp, xmp_end - xmp)
    file.height, file.width, count = _word(data + frame + 5), _word(data + frame + 7), byte_at(data + frame + 9)
    if not (frame and file.height and file.width and (count == 1 or count == 3 or count == 4)):
        return _NO_SIZE
    if file.bits != 8:
        return _NOT_8_BITS
    if file.height * file.width > most_pixels:
        return _TOO_LARGE
    if not file.allow_truncated and _is_too_short(file, count, file.end - at):
        return _TOO_SHORT
    file.components, file.channels, kind = count, file.mode or count, byte_at(data + frame + 1)
    if is_tidy and has_tables and file.end and count < 4 and kind <= 0xC2 and byte_at(data + frame + 10) != 0x52:  # "R"
        if kind != _PROGRESSIVE_FRAME and is_understood and _check_scan(file, at):
            file.coding = _QUARTER_CHROMA if file.sampling[0] == 4 else _CHECKED
        elif _has_stray_marker(file, at):
            file.coding = _UNUSUAL
        elif kind == _PROGRESSIVE_FRAME:
            file.coding = _PROGRESSIVE if file.finished == 64 * count else _UNFINISHED
        else:
            file.coding = _SEQUENTIAL
    return _JPEG


@kernel
def parse_headers(table: int, count: int, most_pixels: int) -> int:
    """Fill in each row from the bytes that it points to. Returns how many are not sound JPEGs."""
    others = 0
    for row in range(count):
        file = file_at(table + row * FILE_BYTES)
        if file.status != _UNREADABLE:
            file.status = _parse(file, most_pixels)
        others += file.status != _JPEG
    return others


@helper
def has_unseen_marker(file: Any) -> bool:
    """Whether a file that `parse_headers` checked has a stray marker in its scan.

    Looking takes longer than all the parsing, and the CUDA decoder sees every byte anyway. So the other decoders look.
    """
    is_checked = file.coding == _CHECKED or file.coding == _QUARTER_CHROMA
    return is_checked and _has_stray_marker(file, file.scan - 8 - 2 * file.components)


@kernel
def find_unseen_markers(table: int, count: int, found: int) -> None:
    """Write `has_unseen_marker` of each row, as a byte."""
    for row in range(count):
        pointer(found, np.uint8)[row] = has_unseen_marker(file_at(table + row * FILE_BYTES))
