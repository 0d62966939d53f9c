"""Other kinds of JPEG file, made from the photos that a benchmark was given."""

import io as stdio
import itertools
from typing import Any

from PIL import Image

from gpuvision import io


def _encoded(image: Image.Image, **options: Any) -> bytes:
    image.save(file := stdio.BytesIO(), "JPEG", **options)
    return file.getvalue()


def saved_again(files: list[bytes], **options: Any) -> list[bytes]:
    return [_encoded(Image.fromarray(pixels), **options) for pixels in io.decode(files)]


def large_photos(files: list[bytes], count: int) -> list[bytes]:
    """Of 12 megapixels. They are mosaics of the photos at their own scale, to hold as much detail as a camera's."""
    tiles, made = itertools.cycle(io.decode(files)), []
    for _ in range(count):
        canvas = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 333), range(0, 3000, 333)):
            canvas.paste(Image.fromarray(next(tiles)), corner)
        made.append(_encoded(canvas, quality=90))
    return made
