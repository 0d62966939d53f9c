"""A data set with a folder for each class."""

import mimetypes
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ..._base._folders import EXTENSIONS, find_files, has_image_name, is_folder, is_litter
from ..._decode._encoded import EncodedBatch, EncodedImage
from ...interop._eager import eager
from .._storage._ahead import map_ahead
from .._storage._remote import RETRIES, Remote
from .._storage._urls import as_local, base_name, is_url, shown, split_container
from ._openers import image_at, images_at


def root_of(folder: str | os.PathLike[str]) -> str:
    return os.path.expanduser(as_local(os.fsdecode(folder)))


def files_under(
    folder: str, remote: Remote, wanted: Callable[[str], bool] = has_image_name, parent: str | None = None
) -> list[str]:
    if not is_url(folder):
        return find_files(folder, wanted, parent)
    return [url for url in remote.find_files(folder) if wanted(split_container(url)[0])]


def class_folders(root: str, remote: Remote) -> dict[str, str]:
    if is_url(root):
        return {base_name(url): url for url in remote.list_folder(root)[0]}
    with os.scandir(root) as listing:
        entries = [entry for entry in listing if not is_litter(entry.name)]
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry) and not mimetypes.guess_type(entry.name)[0]:
            raise FileNotFoundError(
                f"{entry.path!r} is a link to {os.readlink(entry)!r}, which is missing. If it is a class, the later "
                "labels would shift; repair the link or remove it"
            )
    return {entry.name: entry.path for entry in entries if is_folder(entry) and not os.path.samefile(entry, root)}


class ImageFolder:
    """A data set with a folder of images for each class, as in torchvision. Each item is `(EncodedImage, label)`.

    Hidden files and folders are passed over.

    Args:
        root: the folder that holds the classes' folders, or an fsspec URL.
        transform: a function to apply to each image. A `Loader` is faster if you give the transform to it instead.
        target_transform: a function to apply to each label.
        loader: a function that makes an image from a path, in place of `EncodedImage`.
        is_valid_file: a function that says whether a path is an image, in place of the test of its extension.
        allow_empty: whether a class with no images is expected. It keeps its number either way, but otherwise gives a
            warning.
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.

    Attributes:
        classes: the folders' names, in sorted order.
        class_to_idx: the label of each name.
        samples: each item's (path, label). `imgs` is the same list.
        targets: each item's label.

    Examples:
        With the photos `pets/cat/1.jpg` and `pets/dog/1.jpg`:

        >>> from gpuvision.data import ImageFolder
        >>> pets = ImageFolder("pets")
        >>> pets.classes
        ['cat', 'dog']
        >>> image, label = pets[1]
        >>> image.width, label
        (400, 1)
    """

    __module__ = "gpuvision.data"

    _remote = Remote()  # The first release's pickles have none.

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = EncodedImage,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        self.root, self.extensions = root_of(root), None if is_valid_file else EXTENSIONS
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        self._remote = remote = Remote(storage_options, retries)
        folders = class_folders(self.root, remote)
        self.classes = sorted(folders)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

        def files_of(name: str) -> list[str]:
            return files_under(folders[name], remote, is_valid_file or has_image_name, self.root)

        listings = map_ahead(files_of, self.classes, 16) if is_url(self.root) else map(files_of, self.classes)
        self.samples = self.imgs = [(path, label) for label, paths in enumerate(listings) for path in paths]
        remote.file_count = len(self.samples)
        self.targets = [label for _, label in self.samples]
        if not self.samples and not (allow_empty and self.classes):
            raise FileNotFoundError(
                f"found no images in folders of classes under {shown(self.root)}; if they have no labels, give Loader "
                "a list of them"
            )
        if not allow_empty and (empty := sorted(set(range(len(self.classes))) - set(self.targets))):
            names = [self.classes[label] for label in empty]
            warnings.warn(f"these classes have no images, but keep their numbers: {names}", stacklevel=2)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        image = image_at(path, self._remote) if self.loader is EncodedImage else self.loader(path)
        return (
            image if self.transform is None else self.transform(image),
            label if self.target_transform is None else self.target_transform(label),
        )

    @eager
    def read_batch(self, indices: Sequence[int]) -> tuple[EncodedBatch, list[Any]] | None:
        """Return the files and the labels of a batch, or None if a `loader` or a transform must see each item.

        Args:
            indices: the indices of a batch's items.
        """
        if self.loader is not EncodedImage or self.transform is not None or self.target_transform is not None:
            return None
        items = list(map(self.samples.__getitem__, indices))
        return images_at(list(map(itemgetter(0), items)), self._remote), list(map(itemgetter(1), items))

    def __repr__(self) -> str:
        return f"ImageFolder({shown(self.root)}, {len(self)} images in {len(self.classes)} classes)"
