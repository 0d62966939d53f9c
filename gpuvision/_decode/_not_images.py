"""What a file is, when it is not an image that we can read."""

import re

_AGAIN = "download the image again"
_KINDS = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the image; run `git lfs pull`"),
    (rb"/annex/objects/", "a git-annex pointer, not the image; run `git annex get`"),
    (rb".{128}DICM", "a DICOM file, which gpuvision cannot decode; read it with pydicom, and pass the array"),
    (rb"....ftypcrx ", "a camera's raw file; develop it into a JPEG or TIFF"),
    (rb"....ftyp|\x1aE\xdf\xa3", "a video; extract its frames"),
    (rb"\xff\x0a|....JXL ", "a JPEG XL file, which gpuvision cannot decode; convert it to JPEG or PNG"),
    (rb"(?i:(<\?xml.*?)?(<!doctype )?<?svg\b)", "an SVG drawing; render it to PNG"),
    (rb"(?i:.*?<(!doctype html|html|head|body)\b)", f"an HTML page, probably a server's error; {_AGAIN}"),
    (rb"<\?xml|\{\s*\"", f"XML or JSON text, probably a server's error; {_AGAIN}"),
    (rb"%PDF", "a PDF; render its pages to PNG"),
    (rb"PK\x03\x04|\x1f\x8b", "an archive; unpack it"),
    (rb"\x00\x05\x16\x07|....Bud1", "metadata that macOS left; remove it"),
    (rb"\x00{64}", f"all zeros at its start, as after a failed copy; {_AGAIN}"),
]


def what_it_is(data: bytes) -> str | None:
    starts = data[:1024], data[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()  # Text may have a mark or spaces first.
    kinds = (kind for pattern, kind in _KINDS for start in starts if re.match(pattern, start, re.DOTALL))
    return next((f"it is {kind}" for kind in kinds), None)
