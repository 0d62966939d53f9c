"""Keeping decoded files for later epochs."""

import contextlib
import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

from ..._base._errors import DecodeError
from ..._decode._encoded import EncodedImage
from ..._decode._modes import Colour
from ..._record._background import on_background
from ..._record._pending import Form, Pending, lift
from ..._run._call import Call
from ..._run._execute import Output, execute


def _key(image: EncodedImage) -> Hashable:
    content = image.path or hashlib.sha1(image._read(), usedforsecurity=False).digest()
    return content, image.mode, image.apply_exif_orientation, image.allow_truncated, image.background


class Cache:
    """It fills once and never evicts: when every epoch reads everything, no other choice would hit more often."""

    background: Colour | None = None  # that the pipeline would give its files

    def __init__(self, budget: int, on_host: bool, background: Colour | None = None) -> None:
        self.budget, self.used, self.on_host, self.background = budget, 0, on_host, background
        self.is_warm = False  # whether the last batch was all here
        self._images: dict[Hashable, Any] = {}

    def find(self, image: EncodedImage) -> Any:
        """The decoded image, or else the file, read."""
        found = self._images.get(_key(image))
        return image._with_bytes() if found is None else Pending.decoded(found, image.path)

    def admit(self, files: Sequence[EncodedImage], call: Call) -> None:
        """Decode those that fit, whole and where the chain would, so that the pixels are the same."""
        outputs: dict[Hashable, tuple[Output, int]] = {}
        room, self.is_warm = self.budget - self.used, not files
        for file in files:
            with contextlib.suppress(DecodeError):  # The chain will meet it too, and name the sample.
                image, key = lift(file), _key(file)
                image = image if self.background is None else on_background(image, self.background)
                size = image.height * image.width * image.channels * image.dtype.itemsize + 511 & -512
                if size <= room and key not in outputs and key not in self._images:
                    outputs[key] = Output((image,), Form(on_host=self.on_host), call.device_for((image,))), size
                    room -= size
        plain = Call()  # The cache holds NumPy or CuPy arrays, whatever the batch goes `to`.
        plain.decoder = call.decoder
        execute([output for output, _ in outputs.values()], plain)
        for key, (output, size) in outputs.items():
            if not output.errors:
                self._images[key], self.used = output.result, self.used + size
