"""One photo's XML file in the format of Pascal VOC."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from ..._base._errors import DecodeError
from ._annotated import Size, read_annotations
from ._coco_objects import box_of

_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0, "unspecified": 0}


class VocFile(NamedTuple):
    """From `lines` on, each field has a row for each object. The corners are in pixels, counted from 0."""

    path: str
    photo_name: str
    size: Size | None
    lines: list[int]
    names: list[str]
    corners: np.ndarray
    difficult: np.ndarray
    truncated: np.ndarray


class _Element(ElementTree.Element):
    line = 0


def read_voc_file(path: str, one_based: bool) -> VocFile:
    data = read_annotations(path)
    try:
        root = _tree_of(data)
        if root.tag != "annotation":
            raise _error(root, f"it starts with <{root.tag}>, where Pascal VOC has <annotation>")
        objects = root.findall("object")  # Those of its own, and so no object's parts.
        return VocFile(
            path,
            _text(root, "filename"),
            _size_in(root),
            [each.line for each in objects],
            list(map(_name_of, objects)),
            np.array([_corners_of(each, one_based) for each in objects], np.float64).reshape(-1, 4),
            *(np.array([_flag(each, tag) for each in objects], np.int64) for tag in ("difficult", "truncated")),
        )
    except expat.ExpatError as error:
        raise DecodeError(f"line {error.lineno} is not valid XML: {expat.ErrorString(error.code)}", path) from None
    except (ValueError, LookupError) as error:  # An unknown encoding gives the second.
        raise DecodeError(str(error), path) from None


def _tree_of(data: bytes) -> Any:
    """With each element's line. Entities are refused, since a few of them can stand for gigabytes or another file."""
    builder, parser = ElementTree.TreeBuilder(_Element), expat.ParserCreate()

    def start(tag: str, _: Any) -> None:
        element: Any = builder.start(tag, {})
        element.line = parser.CurrentLineNumber

    def refuse(*_: Any) -> None:
        raise ValueError(f"line {parser.CurrentLineNumber} declares an XML entity, which is not allowed; remove it")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    parser.Parse(data, True)
    return builder.close()


def _error(element: Any, problem: str) -> ValueError:
    return ValueError(f"line {element.line}: {problem}")


def _child(parent: Any, tag: str) -> Any:
    first, *others = parent.findall(tag) or [None]
    if others:
        raise _error(others[0], f"this <{parent.tag}> has a second <{tag}>; remove one")
    return first


def _text(parent: Any, tag: str) -> str:
    return "" if (child := _child(parent, tag)) is None else (child.text or "").strip()


def _number(parent: Any, tag: str) -> float:
    text, child = _text(parent, tag), _child(parent, tag)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise _error(
        parent if child is None else child, f"<{tag}> must be a number, with a point for decimals; got {text!r:.80}"
    )


def _size_in(root: Any) -> Size | None:
    """Some tools write zeros if they could not open the photo."""
    if (size := _child(root, "size")) is None or not (_text(size, "height") and _text(size, "width")):
        return None
    height, width = int(_number(size, "height")), int(_number(size, "width"))
    return (height, width) if height and width else None


def _name_of(element: Any) -> str:
    if not (name := _text(element, "name")):
        raise _error(element, "this <object> has no <name>")
    return name


def _flag(element: Any, tag: str) -> int:
    if (value := _FLAGS.get(_text(element, tag).lower())) is None:
        raise _error(_child(element, tag), f"<{tag}> must be 0 or 1, got {_text(element, tag)!r:.80}")
    return value


def _corners_of(element: Any, one_based: bool) -> list[float]:
    if (box := _child(element, "bndbox")) is None:
        raise _error(element, "this <object> has no <bndbox> of its own")
    left, top, right, bottom = (_number(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if right < left or bottom < top:
        raise _error(box, "this box ends before it starts; xmax and ymax are its far corner, and not its size")
    if 0 < min(right, bottom) < 1 and max(right, bottom) <= 1:
        raise _error(box, "this box is in fractions of the image, but Pascal VOC has pixels")
    left, top = left - one_based, top - one_based
    for attribute in element.iterfind("attributes/attribute"):  # CVAT stores a rotated box upright, and its angle here.
        if _text(attribute, "name") == "rotation" and (degrees := _number(attribute, "value")):
            upright = {"bbox": [left, top, right - left, bottom - top], "attributes": {"rotation": degrees}}
            left, top, width, height = box_of(upright, (0, 0))
            right, bottom = left + width, top + height
    return [left, top, right, bottom]
