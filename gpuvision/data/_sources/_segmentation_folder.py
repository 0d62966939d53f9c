"""A data set of images and their masks, in two folders."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from ..._base._errors import DecodeError
from ..._decode._encoded import EncodedImage
from ...tv_tensors import Mask
from .._storage._remote import RETRIES, Remote
from .._storage._urls import readable, shown
from ._image_folder import files_under, root_of
from ._openers import image_at


class SegmentationFolder:
    """A data set of photos and their masks, in two folders. Each item is `(EncodedImage, Mask)`.

    Files are paired by their paths, without the extension. A photo with no mask is an error, and a mask with no photo
    gives a warning.

    Args:
        images: the folder of photos, or an fsspec URL.
        masks: the folder of masks, or an fsspec URL.
        image_suffix: the end of the photos' names that the masks lack, such as Cityscapes' "_leftImg8bit". It may
            include the extension. Files without it are passed over.
        mask_suffix: the same for the masks, such as "_gtFine_labelIds".
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.

    Attributes:
        samples: each item's two paths.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        images: str | os.PathLike[str],
        masks: str | os.PathLike[str],
        *,
        image_suffix: str = "",
        mask_suffix: str = "",
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        self._remote, self.images, self.masks = Remote(storage_options, retries), root_of(images), root_of(masks)
        all_masks = files_under(self.masks, self._remote)
        mask_of = _by_stem(self.masks, all_masks, mask_suffix)
        is_inside = readable(self.masks).rstrip("/").startswith(readable(self.images).rstrip("/") + "/")
        taken = set(all_masks if is_inside else mask_of.values())
        image_of = _by_stem(
            self.images, [p for p in files_under(self.images, self._remote) if p not in taken], image_suffix
        )
        if not image_of:
            raise FileNotFoundError(f"found no images under {shown(self.images)}; check the folder and the suffixes")
        if lonely := [path for stem, path in image_of.items() if stem not in mask_of]:
            raise FileNotFoundError(
                f"{len(lonely)} images, such as {shown(lonely[0])}, have no mask of the same name under "
                f"{shown(self.masks)}; add the masks, or pass image_suffix= and mask_suffix= if the names end "
                "differently"
            )
        if unused := [path for stem, path in mask_of.items() if stem not in image_of]:
            warnings.warn(
                f"{len(unused)} masks, such as {shown(unused[0])}, have no image and are left out", stacklevel=2
            )
        self.samples = [(path, mask_of[stem]) for stem, path in image_of.items()]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[EncodedImage, Mask]:
        image, mask = (image_at(path, self._remote)._with_bytes() for path in self.samples[index])
        _orient(image, mask)
        return image, Mask(mask)

    def __repr__(self) -> str:
        return f"SegmentationFolder({shown(self.images)}, {len(self)} images)"


def _orient(image: EncodedImage, mask: EncodedImage) -> None:
    """A mask seldom has its photo's EXIF tag, so the sizes tell which way up it was drawn."""
    size, header = (mask.height, mask.width), image._read_header()
    stored, displayed = (header.height, header.width), (image.height, image.width)
    if size not in (stored, displayed):
        cause = f"its (height, width) is {size}, and that of {shown(image.path)} is {displayed}; resize the mask to fit"
        raise DecodeError(cause, mask.path)
    image.apply_exif_orientation = size == displayed
    if stored == displayed and header.orientation not in (1, mask._read_header().orientation):
        warnings.warn(
            f"EXIF turns {shown(image.path)}, and its size does not tell whether the mask is turned too. The "
            "mask is taken to be on the image as displayed; if it is not, remove the tag",
            stacklevel=1,
        )


def _by_stem(root: str, paths: list[str], suffix: str) -> dict[str, str]:
    top = readable(root)
    start, found = len(top) if top.endswith("://") else len(top.rstrip("/" + os.sep)) + 1, dict[str, str]()
    for path in paths:
        name = readable(path)[start:]
        stem = name if suffix and name.endswith(suffix) else os.path.splitext(name)[0]
        if stem.endswith(suffix) and found.setdefault(stem.removesuffix(suffix), path) != path:
            other = found[stem.removesuffix(suffix)]
            raise ValueError(
                f"{shown(other)} and {shown(path)} have the same name; remove one, or pass a suffix such as '.png'"
            )
    return found
