"""A data set with a folder for each class."""

import os
import warnings
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .._folders import EXTENSIONS, find_files, has_image_name, is_folder, is_litter
from .._internal import EncodedBatch, EncodedImage


class ImageFolder:
    """A folder for each class, as in torchvision. Items are `(EncodedImage, label)`.

    Hidden files and folders are passed over. A class with no images keeps its number, with a warning unless
    `allow_empty`. `loader` makes an image of a path, and `is_valid_file` takes the place of the test of its extension.
    A `Loader` needs no `transform` here, and is faster without one.

    Attributes:
        classes, class_to_idx: the folders' names in sorted order, and their labels.
        samples, imgs, targets: each item's (path, label), the same list again, and each item's label.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = EncodedImage,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.root, self.extensions = os.path.expanduser(os.fsdecode(root)), None if is_valid_file else EXTENSIONS
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        with os.scandir(self.root) as entries:
            folders = [entry for entry in entries if is_folder(entry) and not is_litter(entry.name)]
        self.classes = sorted(entry.name for entry in folders if not os.path.samefile(entry, self.root))
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples = self.imgs = [
            (path, label)
            for label, name in enumerate(self.classes)
            for path in find_files(os.path.join(self.root, name), is_valid_file or has_image_name, self.root)
        ]
        self.targets = [label for _, label in self.samples]
        if not self.samples and not (allow_empty and self.classes):
            raise FileNotFoundError(
                f"found no images in folders of classes under {self.root!r}; if they have no labels, give Loader a "
                f"list of them"
            )
        if not allow_empty and (empty := sorted(set(range(len(self.classes))) - set(self.targets))):
            names = [self.classes[label] for label in empty]
            warnings.warn(f"these classes have no images, but keep their numbers: {names}", stacklevel=2)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        image = self.loader(path)
        return (
            image if self.transform is None else self.transform(image),
            label if self.target_transform is None else self.target_transform(label),
        )

    def read_batch(self, indices: Sequence[int]) -> tuple[EncodedBatch, list[Any]] | None:
        """These items' files and labels, or None if a `loader` or a transform must see each item."""
        if self.loader is not EncodedImage or self.transform is not None or self.target_transform is not None:
            return None
        items = list(map(self.samples.__getitem__, indices))
        return EncodedBatch(map(itemgetter(0), items)), list(map(itemgetter(1), items))

    def __repr__(self) -> str:
        return f"ImageFolder({self.root!r}, {len(self)} images in {len(self.classes)} classes)"
