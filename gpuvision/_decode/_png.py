"""Leaving out the chunks of a PNG that do not affect its pixels."""

import zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_NEEDED = (b"tRNS", b"acTL", b"fcTL", b"fdAT")  # though the format calls them optional


def without_metadata(data: bytes) -> bytes:
    """Pillow refuses a file for a large or damaged chunk that other readers pass over."""
    if not data.startswith(_SIGNATURE):
        return data
    kept, at = [_SIGNATURE], len(_SIGNATURE)
    while (end := at + 12 + int.from_bytes(data[at : at + 4])) <= len(data) and (
        name := data[at + 4 : at + 8]
    ).isalpha():
        is_sound_exif = name == b"eXIf" and zlib.crc32(data[at + 4 : end - 4]) == int.from_bytes(data[end - 4 : end])
        if name[:1].isupper() or name in _NEEDED or is_sound_exif:
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, data[at:]])
