"""`gpuvision check`: decode every picture in a folder, and list the unreadable and the odd."""

import argparse
import json
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from .._errors import DecodeError
from .._internal import Header, ImageReadMode, decode_with_pillow, read_bytes, read_file
from .._threads import for_each
from ._arguments import pictures_in, printable

_EXTENSIONS = {"JPEG": "jpg jpeg jpe jfif", "TIFF": "tif tiff", "PPM": "ppm pgm", "JPEG2000": "jp2"}
_FEWEST_PIXELS, _MOST_PIXELS, _LONGEST_STRIP = 16, 50_000_000, 20


class Finding(NamedTuple):
    path: str
    status: str
    reason: str


def add_to(commands: Any) -> None:
    parser = commands.add_parser("check", help="decode every picture in a folder, and list the unreadable and the odd")
    parser.add_argument("folder", type=Path, help="subfolders are searched too")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.set_defaults(run=_run)


def _oddities(path: str, header: Header) -> list[str]:
    format, height, width, mode, orientation = header[:5]
    extension = os.path.splitext(path)[1][1:].lower()
    tests = {
        f"it is {format}, though named .{extension}": extension not in _EXTENSIONS.get(format, format.lower()).split(),
        f"EXIF turns or mirrors it (orientation {orientation}), so its labels may not fit": orientation > 1,
        "it is CMYK, and is converted with no colour profile": mode == "CMYK",
        "it has 16 bits, of which RGB keeps the high 8": ";16" in mode,
        "it has alpha, which RGB drops": mode.partition(";")[0] in ("LA", "RGBA", "PA"),
        f"it is only {height}x{width}": min(height, width) < _FEWEST_PIXELS,
        f"it is a strip of {height}x{width}": max(height, width) > _LONGEST_STRIP * min(height, width),
        f"it is as large as {height}x{width}": height * width > _MOST_PIXELS,
    }
    return [reason for reason, holds in tests.items() if holds]


def _examine(path: str) -> Finding | None:
    try:
        header = read_file(data := read_bytes(path), path, ImageReadMode.RGB).header
        decode_with_pillow(data, header, "RGB", (0, 0, 1, 1))  # It decodes all, and is stricter than nvImageCodec.
    except DecodeError as error:
        return Finding(path, "unreadable", error.cause)
    except MemoryError:
        return Finding(path, "unreadable", "there is not enough memory to decode it")
    reasons = _oddities(path, header)
    return Finding(path, "odd", "; ".join(reasons)) if reasons else None


def _run(options: argparse.Namespace) -> int:
    paths = pictures_in(options.folder)
    findings: list[Finding] = []
    with tqdm(total=len(paths), unit=" files", leave=False, disable=None) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, about metadata

        def work(path: str) -> None:
            findings.extend(filter(None, [_examine(path)]))
            bar.update()

        for_each(work, paths)
    findings.sort(key=lambda finding: (finding.status, finding.path))
    unreadable = sum(finding.status == "unreadable" for finding in findings)
    if options.json:
        lists = {
            s: [{"path": f.path, "reason": f.reason} for f in findings if f.status == s] for s in ("unreadable", "odd")
        }
        print(json.dumps({"checked": len(paths), **lists}, indent=2).replace("\x7f", "\\u007f"))
    else:
        for path, status, reason in findings:
            print(printable(f"{status:<10}  {path}: {reason}"))
        print(f"{len(paths):,} files: {unreadable:,} unreadable, {len(findings) - unreadable:,} odd")
    return int(unreadable > 0)
