"""The YAML file that describes a YOLO data set: its classes, its keypoints, and where its photos are.

It is read as a tree of nodes, and no object is built from it. So a class named "no" or "007" keeps its name, an alias
is never expanded, and every error has a line.
"""

import os
from collections.abc import Iterable
from typing import Any

from ..._base._folders import find_files, has_image_name
from ..._decode._disk import read_bytes
from ._annotated import as_text, filled_lines

_MOST_BYTES, _MOST_CLASSES, _MOST_KEYPOINTS = 1 << 20, 1_000_000, 10_000
_VALIDATION = ("val", "valid", "validation")
_SPLITS = ("train", *_VALIDATION, "test")
_LINES_TRIED = 32  # of a list of photos, to find the folder that its paths start from


def _yaml() -> Any:
    try:
        import yaml
    except ImportError as error:
        raise ImportError("YOLO data sets need PyYAML; install gpuvision's yolo extra") from error
    return yaml


class YoloConfig:
    def __init__(self, path: str) -> None:
        self.path, self._folder = path, os.path.dirname(os.path.abspath(path))
        if os.path.isdir(path):
            raise ValueError(f"{path!r} is a folder; give the data set's YAML file, which is usually data.yaml")
        if len(data := read_bytes(path)) > _MOST_BYTES:
            raise ValueError(f"{path!r} has more than {_MOST_BYTES:,} bytes, which is the limit for a YAML file")
        try:
            top = _yaml().compose(as_text(data, path).expandtabs(), _yaml().SafeLoader)
        except _yaml().YAMLError as error:
            where = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise ValueError(f"{path!r}{where}: it is not valid YAML: {getattr(error, 'problem', error)}") from None
        except RecursionError:
            raise ValueError(f"{path!r} is nested too deeply to be a YOLO data set's file") from None
        if getattr(top, "id", None) != "mapping":
            raise ValueError(f"{path!r} is not a YOLO data set's file, which has keys such as 'train' and 'names'")
        self._entries = {key: node for key, node in self._mapping(top).items() if not _is_empty(node)}

    def _error(self, node: Any, problem: str) -> ValueError:
        return ValueError(f"{self.path!r}, line {node.start_mark.line + 1}: {problem}")

    def _mapping(self, node: Any) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if (name := self._text(key, "a key")) in entries:
                raise self._error(key, f"the key {name!r} comes twice; remove one")
            entries[name] = value
        return entries

    def _text(self, node: Any, name: str) -> str:
        if node.id != "scalar":
            raise self._error(node, f"{name} must be plain text, and not a list or a dict")
        return node.value

    def _number(self, node: Any, name: str, most: int) -> int:
        text = self._text(node, name)
        if not (text.isdecimal() and len(text) < 10 and int(text) <= most):
            raise self._error(node, f"{name} must be a whole number from 0 to {most:,}, got {text!r:.80}")
        return int(text)

    def classes(self) -> list[str]:
        names, stated = self._entries.get("names"), self._entries.get("nc")
        count = None if stated is None else self._number(stated, "nc", _MOST_CLASSES)
        if names is None:
            if count is None:
                raise ValueError(f"{self.path!r} has neither 'names' nor 'nc'; list the classes under 'names'")
            return list(map(str, range(count)))
        if names.id == "scalar":
            raise self._error(names, "names must be a list such as [cat, dog], or a dict such as {0: cat, 1: dog}")
        nodes = names.value
        if names.id == "mapping":
            by_label = {self._number(key, "a class's number", _MOST_CLASSES): name for key, name in names.value}
            if missing := set(range(len(names.value))) - by_label.keys():
                raise self._error(names, f"names has no class {min(missing)}; number them from 0, each once")
            nodes = map(by_label.get, range(len(by_label)))
        classes = [self._text(node, "a class's name") for node in nodes]
        if count not in (None, len(classes)):
            raise self._error(stated, f"nc is {count}, but there are {len(classes)} names; correct one of them")
        return classes

    def keypoint_shape(self) -> tuple[int, int] | None:
        """How many keypoints an object has, and how many numbers each of those."""
        if (node := self._entries.get("kpt_shape")) is None:
            return None
        shape = self._numbers(node, "kpt_shape")
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise self._error(node, f"kpt_shape must be [keypoints, 2] or [keypoints, 3], got {shape!s:.80}")
        return shape[0], shape[1]

    def flip_order(self) -> list[int] | None:
        if (node := self._entries.get("flip_idx")) is None or (shape := self.keypoint_shape()) is None:
            return None
        if sorted(order := self._numbers(node, "flip_idx")) != list(range(shape[0])):
            raise self._error(node, f"flip_idx must have each number from 0 to {shape[0] - 1} once, as kpt_shape says")
        return order

    def _numbers(self, node: Any, name: str) -> list[int]:
        if node.id != "sequence":
            raise self._error(node, f"{name} must be a list of numbers, in square brackets")
        return [self._number(each, f"an entry of {name}", _MOST_KEYPOINTS) for each in node.value]

    def splits(self) -> list[str]:
        return [name for name in _SPLITS if name in self._entries]

    def photos_of(self, split: str) -> dict[str, list[str]]:
        """The paths of a split's photos, by the folder that holds them or the file that lists them."""
        spellings = (split, *_VALIDATION) if split in _VALIDATION else (split,)
        if (node := next(filter(None, map(self._entries.get, spellings)), None)) is None:
            raise ValueError(f"{self.path!r} has no split {split!r}; choose among {self.splits()}")
        photos: dict[str, list[str]] = {}
        for place in dict.fromkeys(map(self._place_of, node.value if node.id == "sequence" else [node])):
            if has_image_name(place) and os.path.isfile(place):
                photos.setdefault(self.path, []).append(place)
            elif not photos.setdefault(place, self._photos_in(place)):
                raise FileNotFoundError(f"found no images in {place!r}, which {self.path!r} names for {split!r}")
        return photos

    def _roots(self) -> list[list[str]]:
        """The folders that relative paths may start from, the likeliest first. Those of one list are as likely."""
        if (node := self._entries.get("path")) is None:
            return [[self._folder], [os.getcwd()]]
        stated = _as_path(self._text(node, "path"))
        # A data set that was moved or downloaded still names the place where it was made.
        return [[os.path.join(self._folder, stated)], [self._folder, os.path.abspath(stated)]]

    def _place_of(self, node: Any) -> str:
        name, tried = _as_path(self._text(node, "a split's folder")), list[str]()
        for roots in self._roots():
            places = [os.path.normpath(os.path.join(root, name)) for root in roots]
            if roots[0] == self._folder or "path" in self._entries:
                # Roboflow writes "../train/images" for a folder that lies beside the YAML file.
                places += _joined(roots[0], "../", [name])
            found = list({os.path.realpath(place): place for place in places if os.path.exists(place)}.values())
            if len(found) > 1:
                raise self._error(node, f"{name!r} could be {found[0]!r} or {found[1]!r}; give its whole path")
            if found:
                return found[0]
            tried += places
        raise FileNotFoundError(str(self._error(node, f"{name!r} is at none of {list(dict.fromkeys(tried))}")))

    def _photos_in(self, place: str) -> list[str]:
        if os.path.isdir(place):
            return find_files(place)
        lines = filled_lines(read_bytes(place), place)
        if odd := [(number, line) for number, line in lines if not has_image_name(line)]:
            raise ValueError(f"{place!r}, line {odd[0][0]}: {odd[0][1]!r:.200} is not the path of an image file")
        names = [_as_path(line) for _, line in lines]
        if not (relative := [name for name in names if not os.path.isabs(name)][:_LINES_TRIED]):
            return names
        roots = [os.path.dirname(place), *(root for roots in self._roots() for root in roots)]
        for prefix in ("", "data/"):  # CVAT adds the second, for a folder that its archive does not have.
            for root in roots:
                if any(map(os.path.exists, _joined(root, prefix, relative))):
                    return _joined(root, prefix, names)
        raise FileNotFoundError(
            f"{place!r} lists photos such as {relative[0]!r}, which are under none of {list(dict.fromkeys(roots))}"
        )


def _is_empty(node: Any) -> bool:
    return not node.value or node.tag.endswith(":null")


def _as_path(text: str) -> str:
    return os.path.expanduser(text.replace("\\", "/"))


def _joined(root: str, prefix: str, names: Iterable[str]) -> list[str]:
    return [os.path.normpath(os.path.join(root, name.removeprefix(prefix))) for name in names]
