"""Laying labelled pictures out in rows."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

_SIDE, _GAP, _LINE = 224, 8, 18
_PAPER, _INK = (32, 32, 32), (230, 230, 230)


class Cell(NamedTuple):
    picture: Image.Image
    label: str


def draw_sheet(title: str, rows: Sequence[Sequence[Cell]]) -> Image.Image:
    """A picture is shrunk to fit its cell, but never enlarged, and its label gives its true size."""
    across, down = _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _LINE + 2 * _GAP), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    pen.text((_GAP, _GAP), _printable(title), _INK, font)
    for r, row in enumerate(rows):
        for c, (picture, label) in enumerate(row):
            left, top, small = _GAP + c * across, _LINE + 2 * _GAP + r * down, picture.copy()
            small.thumbnail((_SIDE, _SIDE))
            sheet.paste(small, (left + (_SIDE - small.width) // 2, top + (_SIDE - small.height) // 2))
            label = _printable(label)
            while pen.textlength(label, font) > _SIDE:
                label = f"...{label[4:]}"
            pen.text((left, top + _SIDE + 2), label, _INK, font)
            pen.text((left, top + _SIDE + _LINE), f"{picture.height} x {picture.width}", _INK, font)
    return sheet


def _printable(text: str) -> str:
    """Pillow's own font has little beyond ASCII."""
    return "".join(c if " " <= c <= "~" else "?" for c in text)
