"""Finding image files in folders as people keep them."""

import os
from collections.abc import Callable, Iterator

EXTENSIONS = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".ppm",
    ".bmp",
    ".pgm",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
    ".avif",
    ".jp2",
    ".j2k",
    ".j2c",
    ".jpx",
    ".jpf",
    ".pnm",
    ".pbm",
    ".apng",
    ".heic",
    ".heif",
)
# It cannot be decoded, but it is an image, and to pass over it would lose data without a word.
_UNREADABLE = (".jxl",)
_LITTER = {
    *("__macosx", "__pycache__", "lost+found"),
    *("$recycle.bin", "system volume information"),  # Windows
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"),  # network drives
}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def has_image_name(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS + _UNREADABLE)


def _folders(folder: str, above: frozenset[tuple[int, int]]) -> Iterator[tuple[str, list[str]]]:
    """Each folder and the names of its files. Links are followed, unless they lead back up."""
    waiting = [(folder, above)]
    while waiting:
        folder, above = waiting.pop()
        status, names = os.stat(folder), []
        if (identity := (status.st_dev, status.st_ino)) in above:
            continue
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_litter(entry.name):
                    continue
                if is_folder(entry):
                    waiting.append((entry.path, above | {identity}))
                else:
                    names.append(entry.name)
        yield folder, names


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def find_files(folder: str, wanted: Callable[[str], bool] = has_image_name, parent: str | None = None) -> list[str]:
    """In torchvision's order. A link back to `parent` is not followed either."""
    above = frozenset((status.st_dev, status.st_ino) for status in map(os.stat, [parent] if parent else []))
    paths = (os.path.join(each, name) for each, names in sorted(_folders(folder, above)) for name in sorted(names))
    return list(filter(wanted, paths))
