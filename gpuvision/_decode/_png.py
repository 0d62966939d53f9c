"""Leaving out, and moving, the chunks of a PNG that do not affect its pixels."""

import zlib
from collections.abc import Iterator

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_NEEDED = (b"tRNS", b"acTL", b"fcTL", b"fdAT")  # though the format calls them optional
_ORIENTING = (b"eXIf", b"iTXtXML:com.adobe.xmp\0\0")  # how EXIF starts, and XMP that is not compressed
_METADATA = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and end of each, as far as they are whole."""
    at = len(_SIGNATURE) if data.startswith(_SIGNATURE) else len(data)
    while (end := at + 12 + int.from_bytes(data[at : at + 4])) <= len(data) and data[at + 4 : at + 8].isalpha():
        yield data[at + 4 : at + 8], at, end
        at = end


def without_metadata(data: bytes) -> bytes:
    """Pillow refuses a file for a large or damaged chunk that other readers pass over."""
    kept, end = [data[: len(_SIGNATURE)]], len(_SIGNATURE)
    for name, at, end in _chunks(data):
        is_orienting = data.startswith(_ORIENTING, at + 4)
        is_sound = is_orienting and zlib.crc32(data[at + 4 : end - 4]) == int.from_bytes(data[end - 4 : end])
        if name[:1].isupper() or name in _NEEDED or is_sound:
            kept.append(data[at:end])
    return b"".join([*kept, data[end:]])


def with_metadata_first(data: bytes) -> bytes:
    """For reading the header. Pillow sees what comes after the pixels only once it has decoded them."""
    chunks = list(_chunks(data))
    first = next((at for name, at, _ in chunks if name == b"IDAT"), len(data))
    late = [data[at:end] for name, at, end in chunks if at > first and name in _METADATA]
    return b"".join([data[:first], *late, data[first:]]) if late else data
