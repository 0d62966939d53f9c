"""Draws docs/speed.svg from the ImageNet table in docs/performance.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
COLUMN = "train, 2 threads"
TITLE = "ImageNet training pipeline on 2 CPU cores, JPEG to batch: images per second"
WIDTH, LEFT, TOP, LINE, LONGEST = 640, 160, 44, 30, 410


def recorded_rates(page: str) -> dict[str, float]:
    """Each library's images per second."""
    table = next(block for block in page.split("\n\n") if COLUMN in block)
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return {row[0]: 1000 / float(row[header.index(COLUMN)]) for row in rows}


def draw(rates: dict[str, float]) -> str:
    height = TOP + LINE * len(rates) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="white"/>',
        f'<text x="14" y="26" font-size="14" font-weight="bold">{TITLE}</text>',
    ]
    for k, (name, rate) in enumerate(rates.items()):
        y, length = TOP + LINE * k, round(LONGEST * rate / max(rates.values()))
        colour = "#1a7f64" if name == "gpuvision" else "#a8b0b8"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 16}" font-size="13" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="22" fill="{colour}"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 16}" font-size="13">{round(rate, -1):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def chart() -> str:
    return draw(recorded_rates((DOCS / "performance.md").read_text(encoding="utf-8")))


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
