"""Gathering all the images of a batch into one array, where each sample has any number of them, of any sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._record._columns import Values, examples
from .._record._group import Group
from .._record._pending import Form, Pending
from .._record._sample import flatten, unflatten
from ..interop._convert import place
from ._assemble import label_destination
from ._call import Call
from ._execute import Output
from ._padded import Padded
from ._pieces import PieceTable

Path = tuple[Hashable, ...]


class Pieces(NamedTuple):
    """The tiles or the patches of all the images in a batch.

    Args:
        data: all of them in one array, image after image.
        counts: how many of them each image has.
        grids: an (images, 2) array with the rows and the columns that each image was cut into.
        images_per_sample: how many images each sample has. That may be none.
    """

    data: Any
    counts: Any
    grids: Any
    images_per_sample: Any


def as_pieces(table: PieceTable | None) -> Pieces | None:
    if table is None:
        return None
    table.check_is_cut()
    data = table.pixels(table.counts.cumsum() - table.counts, (int(table.counts.sum()),))
    return Pieces(data, table.counts, table.grids, table.per_sample)


class _Slot:
    """It stands where a sample had its images, while the rest of the samples is stacked."""

    def __init__(self, path: Path) -> None:
        self.path = path


def _is_image(leaf: Any) -> bool:
    return type(leaf) is Pending and not leaf.form.is_mask


def _is_image_list(node: Any) -> bool:
    return type(node) is list and all(map(_is_image, node))


def _is_nothing(entry: Any) -> bool:
    return entry == [] if type(entry) is list else all(each is None for each in examples(entry))


class Gathering:
    """Takes the images out of a batch's groups, and later puts what `call.arrange` made of them in their place.

    That place is wherever any sample has an image or a list of images. Others may have None, [] or no such key there.

    Attributes:
        rest: the groups without their images.
        outputs: the arrays to make.
    """

    def __init__(self, groups: list[Group], call: Call, form_of: Callable[[Form], Form]) -> None:
        if isinstance(call.collate, Padded) and (call.collate.size or call.collate.multiple > 1):
            raise ValueError("this pipeline lays out its images itself, so Padded can have no size and no multiple")
        self._call, rows = call, np.sort(np.concatenate([group.rows for group in groups]))
        self._places = [rows.searchsorted(group.rows) for group in groups]
        trees = [flatten(group.tree, _is_image_list) for group in groups]
        entries = [dict(zip(tree.paths() if tree else [()], leaves, strict=True)) for leaves, tree in trees]
        paths = _image_paths(entries)
        self.rest = [self._without_images(group, *tree, paths) for group, tree in zip(groups, trees, strict=True)]
        self._tables = {path: self._table([own.get(path) for own in entries], form_of) for path in paths}
        self._arranged = {path: flatten(call.arrange(table), _is_list) for path, table in self._tables.items()}
        self.outputs: dict[Any, Output] = {
            (path, number): leaf
            for path, (leaves, _) in self._arranged.items()
            for number, leaf in enumerate(leaves)
            if isinstance(leaf, Output)
        }

    def _without_images(self, group: Group, entries: list[Any], structure: Any, paths: list[Path]) -> Group:
        slots = {path: _Slot(path) if group.count == 1 else Values([_Slot(path)] * group.count) for path in paths}
        leaves = []
        for path, entry in zip(structure.paths() if structure else [()], entries, strict=True):
            if path in slots and not (_is_image(entry) or _is_image_list(entry) or _is_nothing(entry)):
                raise ValueError(
                    f"sample {self._call.failures.name_of(group)} has something else where other samples have their "
                    "images; give an image, a list of images, None or []"
                )
            leaves.append(slots.pop(path, entry))
        tree = unflatten(leaves, structure)
        if isinstance(tree, dict):
            tree |= {path[0]: slot for path, slot in slots.items() if len(path) == 1}
        leaves, structure = flatten(tree)
        return group.but(leaves=leaves, structure=structure, images=[])

    def _table(self, entries: list[Any], form_of: Callable[[Form], Form]) -> PieceTable | None:
        """Of what each group has at one path."""
        images = [entry if type(entry) is list else [entry] * _is_image(entry) for entry in entries]
        per_sample = np.empty(sum(map(len, self._places)), np.int64)
        for places, own in zip(self._places, images, strict=True):
            per_sample[places] = len(own)
        firsts = per_sample.cumsum() - per_sample
        parts = [
            (image, firsts[places] + number)
            for places, own in zip(self._places, images, strict=True)
            for number, image in enumerate(own)
        ]
        if not parts:
            return None
        device = self._call.device_for([image for image, _ in parts])
        return PieceTable(parts, per_sample, form_of(parts[0][0].form), device)

    def errors(self) -> dict[int, Exception]:
        """An error for each place in the batch at which an image could not be decoded."""
        errors: dict[int, Exception] = {}
        for (path, _), output in self.outputs.items():
            ends = self._tables[path].per_sample.cumsum()  # type: ignore[union-attr]
            for number, error in sorted(output.errors.items()):
                errors.setdefault(int(ends.searchsorted(number, "right")), error)
        return errors

    def put_back(self, batch: Any) -> Any:
        """`batch` is `rest`, stacked. If it is a dict with one place for images, a mapping is merged into it."""
        framework, device = label_destination(self.outputs.values(), self._call)

        def finished(leaf: Any) -> Any:
            if isinstance(leaf, Output):
                return leaf.result
            return place(np.asarray(leaf), framework, device) if isinstance(leaf, np.ndarray | np.generic) else leaf

        results = {path: unflatten(list(map(finished, own)), tree) for path, (own, tree) in self._arranged.items()}
        leaves, structure = flatten(batch, _is_list_of_slots)
        batch = unflatten([results[leaf[0].path] if _is_list_of_slots(leaf) else leaf for leaf in leaves], structure)
        match list(results.items()):
            case [((key,), Mapping() as result)] if isinstance(batch, dict):
                del batch[key]
                if both := sorted(result.keys() & batch.keys()):
                    raise ValueError(f"the samples have the keys {both}, which their images also give; rename them")
                return {**result, **batch}
        return batch


def _image_paths(entries: list[dict[Path, Any]]) -> list[Path]:
    """In a batch with no image at all, they are the empty entries that are named like images, or have no name."""
    every = [pair for own in entries for pair in own.items()]
    paths = [path for path, entry in every if _is_image(entry) or (_is_image_list(entry) and entry)]
    for path, entry in () if paths else every:
        is_named = bool(path) and isinstance(path[-1], str)
        if _is_nothing(entry) and (path[-1] in ("image", "images") if is_named else type(entry) is list):
            paths.append(path)
    return list(dict.fromkeys(paths))


def _is_list(node: Any) -> bool:
    return type(node) is list


def _is_list_of_slots(node: Any) -> bool:
    return type(node) is list and bool(node) and type(node[0]) is _Slot
