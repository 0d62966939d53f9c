"""Which of a tar sample's members make up its item, and what each one's bytes mean."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._base._errors import DecodeError
from ..._base._folders import has_image_name
from ..._base._limits import LIMITS, past_limit
from ..._decode._encoded import EncodedImage, named_bytes
from ..._run._item_converter import is_mask_name
from ...tv_tensors import Mask
from .._storage._urls import shown
from ._json import parse_json
from ._tar import TarSample

_KINDS = {
    **dict.fromkeys(("cls", "cls2", "index", "id"), "integer"),
    **dict.fromkeys(("txt", "text"), "text"),
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), "jpeg"),
    **{extension: extension for extension in ("json", "npy")},
}
IMAGES = ("jpeg", "image")
_DOCUMENTS = {"readme", "license", "licence", "notice", "copying", "changelog", "manifest", "metadata", "meta", "info"}
_DOCUMENTS |= {"classes", "labels", "index", "sizes", "stats", "notes", "md5sums", "sha256sums", "checksums"}
_AT_LAST_DOT = "names are split at their first dot; if the dots are part of the names, pass split='last'"


def _array(data: bytes) -> np.ndarray:
    """NumPy would allocate what the header claims before it looks at the data."""
    file, format = io.BytesIO(data), np.lib.format
    read_header = format.read_array_header_1_0 if format.read_magic(file) == (1, 0) else format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if (size := math.prod(shape) * max(dtype.itemsize, 1)) > LIMITS["entry_bytes"]:
        raise ValueError(f"its shape {shape} takes {size:,} bytes, {past_limit('entry_bytes')}")
    if size > len(data) and dtype.itemsize:
        raise ValueError(f"its shape {shape} takes {size:,} bytes, and it has {len(data):,}")
    return np.load(io.BytesIO(data), allow_pickle=False)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _integer(data: bytes) -> int:
    if not -(2**63) <= (number := int(_text(data))) < 2**63:
        raise ValueError("the number does not fit in 64 bits")
    return number


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "integer": _integer,
    "text": _text,
    "json": parse_json,
    "npy": _array,
    "bytes": bytes,
}


@lru_cache(1024)
def kind_of(extension: str) -> str:
    last = extension.rpartition(".")[2]
    return _KINDS.get(last) or ("image" if has_image_name(f".{last}") else "bytes")


def _plain_images(extensions: Collection[str], taken: Collection[str] = ()) -> list[str]:
    return [each for each in extensions if "." not in each and kind_of(each) in IMAGES and each not in taken]


class Keys(NamedTuple):
    """The members that make up an item.

    If it `is_bare`, the item is its one value and not a tuple. If samples have several images, `image` is the extension
    that the key "image" means.
    """

    names: tuple[str, ...]
    is_bare: bool = False
    image: str | None = None

    def candidates(self, key: str, extensions: Collection[str]) -> Sequence[str]:
        """The extensions that `key` could mean. A sound sample has exactly one."""
        for wanted in key.lower().split(";"):
            wanted = self.image or wanted if wanted == "image" else wanted
            if wanted in extensions:
                return (wanted,)
            if wanted == "image" and (found := _plain_images(extensions)):
                return _plain_images(found, self.names) or found if len(found) > 1 else found
        return ()

    def is_wanted(self, extension: str) -> bool:
        return any(self.candidates(key, (extension,)) for key in self.names)

    def is_whole(self, extensions: Collection[str]) -> bool:
        return all(key == "__key__" or self.candidates(key, extensions) for key in self.names)

    def is_litter(self, sample: TarSample) -> bool:
        """Whether it is a file about the data set, and not a sample that has lost its image."""
        if any(kind_of(extension) in IMAGES for extension in sample.members) or self.is_whole(sample.members):
            return False
        return sample.key.rpartition("/")[2].lower() in _DOCUMENTS or not any(map(self.is_wanted, sample.members))

    def is_photo(self, key: str, extension: str) -> bool:
        """Whether this image is read as RGB, whatever it holds. One beside the photo may be a mask or a depth map."""
        if kind_of(extension) == "jpeg" or key.lower() == "image":
            return True
        others = (each for name in self.names if name != key for each in name.lower().split(";"))
        return "." not in extension and not any(each == "image" or _plain_images([each]) for each in others)

    def item(self, sample: TarSample, path: str, read: Callable[[Any, str], bytes]) -> Any:
        """`read` gives the bytes of a member, whose name for errors comes second."""
        item = tuple(sample.key if key == "__key__" else self._value(key, sample, path, read) for key in self.names)
        return item[0] if self.is_bare else item

    def _value(self, key: str, sample: TarSample, path: str, read: Callable[[Any, str], bytes]) -> Any:
        if len(found := self.candidates(key, sample.members)) != 1:
            wanted = self.image if self.image and key.lower() == "image" else key
            cause = f"it has the images {found}" if found else f"it has {sorted(sample.members)} but no {wanted!r}"
            dots = f". Also, {_AT_LAST_DOT}" if any("." in extension for extension in sample.members) else ""
            raise DecodeError(f"{cause}; choose among those with keys={dots}", f"{path}/{sample.key}")
        member, kind = sample.members[extension := found[0]], kind_of(found[0])
        name = full_name(path, member.name, member.repeat)
        if member.problem:
            raise DecodeError(member.problem, name)
        data = read(member, name)
        if kind in IMAGES:
            image = named_bytes(data, name)
            return image if self.is_photo(key, extension) else _as_it_is_stored(image, extension)
        try:
            return _PARSERS[kind](data)
        except (ValueError, EOFError, SyntaxError, TypeError) as error:
            cause = f"it is not a sound .{extension.rpartition('.')[2]} file ({error}); replace it"
            raise DecodeError(cause, name) from error


def full_name(path: str, member: str, repeat: int) -> str:
    """A member's name for errors. It must be unique, since the cache uses it as a key."""
    return f"{path}/{member}#{repeat + 1}" if repeat else f"{path}/{member}"


def _as_it_is_stored(image: EncodedImage, extension: str) -> Any:
    mode = image._read_header().mode
    if mode in ("P", "1") or (is_mask_name(extension) and not mode.startswith("RGB")):
        return Mask(image)
    is_data = ";" in mode or "int" in mode or "float" in mode or mode in ("I", "F") or "depth" in extension
    return EncodedImage(image, "UNCHANGED") if is_data else image


def choose_keys(asked: Sequence[str], samples: Sequence[TarSample], path: str) -> Keys:
    """Choose from the first shard's samples. If no keys are `asked` for, they are the image and any label."""
    pictured = [sample for sample in samples if any(kind_of(extension) in IMAGES for extension in sample.members)]
    names = tuple(asked) or ("image", *_label_of(pictured))
    keys = Keys(names, not asked and len(names) == 1)
    if not any("image" in name.lower().split(";") for name in names):
        return keys
    if dotted := [sample for sample in pictured if _has_dotted_names(sample)]:
        problem = (
            f"in {shown(path)}, {[m.name for m in dotted[0].members.values()][:4]} make one sample: {_AT_LAST_DOT}"
        )
        if len(dotted) == len(pictured) and not (asked and _plain_images(dotted[0].members)):
            raise ValueError(f"{problem}, or else name the extensions with keys=")
        if not asked:
            warnings.warn(problem, stacklevel=4)
    several = [(sample, found) for sample in pictured if len(found := keys.candidates("image", sample.members)) > 1]
    if not several:
        return keys
    sample, found = several[0]
    problem = f"in {shown(path)}, {sample.key!r} has the images {found}"
    if len({each[0] for _, each in several}) > 1:
        raise ValueError(f"{problem}, and their order varies; choose among them with keys=")
    warnings.warn(f"{problem}. Only the {found[0]} is read; to choose, pass keys=", stacklevel=4)
    return keys._replace(image=found[0])


def _label_of(samples: Sequence[TarSample]) -> list[str]:
    counts = Counter(extension for sample in samples for extension in sample.members)
    return [key for key in ("cls", "txt") if samples and (key in samples[0].members or 2 * counts[key] > len(samples))][
        :1
    ]


def _has_dotted_names(sample: TarSample) -> bool:
    """Whether it looks like one or more samples with dots in their names."""
    images = [extension for extension in sample.members if "." in extension and kind_of(extension) in IMAGES]
    prefixes = (extension.rpartition(".")[0] for extension in images)
    is_named = any(
        each[0].isdigit() or {f"{each}.cls", f"{each}.txt"} & sample.members.keys() for each in prefixes if each
    )
    return bool(images) and (is_named or not _plain_images(sample.members))


def warn_of_unread_labels(keys: Keys, sample: TarSample, path: str) -> None:
    if keys.is_bare and (labels := [key for key in ("cls", "txt") if key in sample.members]):
        warnings.warn(
            f"some samples in {shown(path)} have a {labels[0]!r}, which is left out since most of the first ones "
            f"have none; pass keys=['image', {labels[0]!r}] or keys=['image']",
            stacklevel=1,
        )
