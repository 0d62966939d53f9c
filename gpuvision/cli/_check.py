"""`gpuvision check`: read a whole data set, and list the unreadable and the odd."""

import argparse
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._base._errors import DecodeError
from .._base._folders import find_files, has_image_name
from .._base._threads import for_each
from .._decode import _pillow
from .._decode._encoded import EncodedImage
from .._decode._files import read_file
from .._decode._header import Header
from .._decode._modes import ImageReadMode
from .._record._sample import flatten
from ..data._sources._image_folder import class_folders
from ..data._storage._remote import Remote
from ..tv_tensors import Mask
from ._arguments import printable
from ._data_checks import is_voc, openers, reader_for, readings

_EXTENSIONS = {
    "JPEG": "jpg jpeg jpe jfif",
    "TIFF": "tif tiff",
    "PPM": "ppm pgm pbm pnm",
    "JPEG2000": "jp2 j2k j2c jpx jpf",
    "PNG": "png apng",
    "HEIF": "heic heif",
}
_FEWEST_PIXELS, _MOST_PIXELS, _LONGEST_STRIP = 16, 50_000_000, 20
_AT_ONCE = 256


class Finding(NamedTuple):
    path: str
    status: str
    reason: str


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="list a data set's unreadable and odd files",
        description="Read and decode a whole data set, and list each unreadable or odd sample with the reason. "
        "The exit status is 1 if any sample is unreadable.",
    )
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="path",
        help="a folder of images or shards; a COCO annotation file; a YOLO data set's YAML file; with --images, a "
        "folder of Pascal VOC's XML files; a CSV table of file names; or a tar, TFRecord or Parquet file",
    )
    parser.add_argument(
        "--images", help="the folder of the images that annotations or a table name; by default, their own folder"
    )
    for option, holds in [("--image-column", "images' names, if it is not found"), ("--mask-column", "masks' names")]:
        parser.add_argument(
            option, action="append", default=[], metavar="NAME", help=f"a CSV table's column of {holds}; repeatable"
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.set_defaults(run=_run)


def _oddities(path: str, header: Header) -> list[str]:
    format, height, width, mode, orientation = header[:5]
    extension = os.path.splitext(path)[1][1:].lower()
    tests = {
        f"it is {format}, though named .{extension}": has_image_name(path)
        and extension not in _EXTENSIONS.get(format, format.lower()).split(),
        f"EXIF turns or mirrors it (orientation {orientation}), so its labels may not fit": orientation > 1,
        "it is CMYK, and is converted with no colour profile": mode == "CMYK",
        "it has 16 bits, of which RGB keeps the high 8": ";16" in mode or mode.endswith("uint16"),
        "it has alpha, which RGB drops": mode.partition(";")[0] in ("LA", "RGBA", "PA"),
        f"it is only {height}x{width}": min(height, width) < _FEWEST_PIXELS,
        f"it is a strip of {height}x{width}": max(height, width) > _LONGEST_STRIP * min(height, width),
        f"it is as large as {height}x{width}": height * width > _MOST_PIXELS,
    }
    return [reason for reason, holds in tests.items() if holds]


def _examine_file(image: EncodedImage) -> Finding | None:
    file = read_file(data := image._read(), image.path, image.mode)
    _pillow.decode(data, file.header, file.mode, (0, 0, 1, 1))  # It decodes all.
    reasons = _oddities(image.path or "", file.header) if image.mode is ImageReadMode.RGB else []
    return Finding(image.path or "", "odd", "; ".join(reasons)) if reasons else None


def _examine(read: Callable[[], Any], path: str) -> list[Finding]:
    """`read` gives an item of the data set at `path`."""
    try:
        leaves = flatten(read())[0]
        for leaf in leaves:
            if isinstance(leaf, Mask):
                np.asarray(leaf)
        return list(filter(None, (_examine_file(leaf) for leaf in leaves if isinstance(leaf, EncodedImage))))
    except DecodeError as error:
        return [Finding(error.path or path, "unreadable", error.cause)]
    except (OSError, ValueError, MemoryError, ImportError) as error:
        return [Finding(path, "unreadable", str(error) or "there is not enough memory to decode it")]


def _files_in(path: str, images: str | None) -> list[str]:
    if images is not None and is_voc(path):
        return [path]
    if not os.path.isdir(path):
        if not os.path.isfile(path) and "://" not in path:
            raise ValueError(f"{path!r} is not a folder or a file")
        return [path]
    if not (found := find_files(path, lambda file: has_image_name(file) or reader_for(file) is not None)):
        advice = "; to check its XML files, give the folder of their photos as --images" * is_voc(path)
        raise ValueError(f"found no images or shards in {path!r}{advice}")
    return found


def _readings(paths: list[str], images: str | None, columns: dict[str, Any]) -> Iterator[tuple[Callable[[], Any], str]]:
    for path in paths:
        if has_image_name(path):
            yield partial(EncodedImage, path), path
            continue
        try:
            for open_source in openers(path, images, columns):
                yield from zip(_readings_of(open_source, path), itertools.repeat(path))
        except (OSError, ValueError) as error:
            yield partial(_raise, error), path


def _readings_of(open_source: Callable[[], Any], path: str) -> Iterator[Callable[[], Any]]:
    try:
        waiting = readings(open_source())
        if (first := next(waiting, None)) is None:
            warnings.warn(f"{path!r} has no samples", stacklevel=1)
        else:
            yield from itertools.chain([first], waiting)
    except (OSError, ValueError) as error:
        yield partial(_raise, error)


def _raise(error: Exception) -> None:
    raise error


def _dangling_links(folder: str) -> list[Finding]:
    """Those that `ImageFolder` refuses."""
    try:
        class_folders(folder, Remote())
    except FileNotFoundError as error:
        return [Finding(folder, "unreadable", str(error))]
    return []


def _run(options: argparse.Namespace) -> int:
    paths = [file for path in options.paths for file in _files_in(path, options.images)]
    findings = [finding for path in filter(os.path.isdir, options.paths) for finding in _dangling_links(path)]
    are_images, count = all(map(has_image_name, paths)), 0
    columns = dict.fromkeys(options.image_column, EncodedImage) | dict.fromkeys(options.mask_column, Mask)
    waiting, noun = _readings(paths, options.images, columns), "files" if are_images else "samples"
    bar = tqdm(total=len(paths) if are_images else None, unit=f" {noun}", leave=False, disable=None)
    with bar, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", module="PIL|pycocotools")  # about metadata
        while some := list(itertools.islice(waiting, _AT_ONCE)):
            for_each(lambda reading: findings.extend(_examine(*reading)), some)
            count += len(some)
            bar.update(len(some))
    findings += [Finding(options.paths[0], "odd", text) for text in {str(each.message) for each in warned}]
    findings.sort(key=lambda finding: (finding.status, finding.path))
    unreadable = sum(finding.status == "unreadable" for finding in findings)
    if options.json:
        lists = {
            s: [{"path": f.path, "reason": f.reason} for f in findings if f.status == s] for s in ("unreadable", "odd")
        }
        print(json.dumps({"checked": count, **lists}, indent=2).replace("\x7f", "\\u007f"))
    else:
        for path, status, reason in findings:
            print(printable(f"{status:<10}  {path}: {reason}"))
        print(f"{count:,} {noun}: {unreadable:,} unreadable, {len(findings) - unreadable:,} odd")
    return int(unreadable > 0)
