"""A transform as a step of Ray Data. It does not import Ray."""

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._base._errors import DecodeError
from .._decode._encoded import EncodedImage
from .._record._host_targets import host_array
from ..transforms import v2

__all__ = ["Preprocess"]


class Preprocess:
    """A step for Ray's `Dataset.map_batches`. It replaces a column of files by one of transformed images, on the host.

    A row's random parameters depend on the seed, the epoch and its key, and so not on how Ray splits the data.

    Args:
        transform: the transform to run.
        seed: the seed of the random parameters.
        epoch: change it to get other random parameters from the same seed.
        column: the name of the column of files' bytes, as `read_binary_files` makes it.
        output: the name of the new column.
        key: the column that tells rows apart. By default it is "path" if there is one, and otherwise the bytes
            themselves.
        layout: "CHW" or "HWC".
        device: where the work is done. By default an actor that was given a GPU uses it.
        on_error: "raise", or "skip" to drop the row of a bad file, with a warning.
    """

    def __init__(
        self,
        transform: Callable[..., Any],
        *,
        seed: int = 0,
        epoch: int = 0,
        column: str = "bytes",
        output: str = "image",
        key: str | None = None,
        layout: str | None = None,
        device: Any = None,
        on_error: str = "raise",
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        self._transform = v2.from_torchvision(transform)
        self._options: dict[str, Any] = {"seed": seed, "epoch": epoch, "layout": layout, "device": device}
        self._column, self._output, self._key, self._skips = column, output, key, on_error == "skip"
        self.__name__ = type(self).__name__  # Ray names the step by it.

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, np.ndarray]:
        key = self._key or ("path" if "path" in batch else self._column)
        if self._column not in batch or key not in batch:
            raise KeyError(f"the batch has the columns {list(batch)}, but not both {self._column!r} and {key!r}")
        images = [EncodedImage(data) for data in batch[self._column]]
        for image, path in zip(images, batch.get("path", ()), strict=False):
            image.path = image.path or str(path)
        names = (name if isinstance(name, bytes) else os.fsencode(str(name)) for name in batch[key])
        indices = [int.from_bytes(hashlib.sha1(name, usedforsecurity=False).digest()[:8]) for name in names]
        result, errors = (
            self._transform.batch(images, indices=indices, on_error="skip", **self._options) if images else (None, [])
        )
        for error in errors:
            if not (self._skips and isinstance(error, DecodeError)):
                raise error
            warnings.warn(f"skipping {error}", stacklevel=2)
        if result is None:
            return {}
        kept = np.delete(np.arange(len(images)), [error.index for error in errors])
        views = (
            {f"{self._output}_{k}": view for k, view in enumerate(result)}
            if isinstance(result, list | tuple)
            else {self._output: result}
        )
        others = {name: np.asarray(values)[kept] for name, values in batch.items() if name != self._column}
        return others | {name: host_array(view) for name, view in views.items()}
