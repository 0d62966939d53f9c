"""Finding a sample's images, masks, boxes and keypoints, by Albumentations' keys or by their types."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..._base._errors import warn_of_guess
from ..._record._columns import Values, examples, kinds_of, lift_column
from ..._record._cut import is_cut
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, HostBoxes
from ..._record._image_leaves import is_torch
from ..._record._pending import NUMPY, Form, Kind, Pending, is_pil, kind_of, lift, not_an_image, role_of
from ..._record._rules import check_alike, ever, require_single_row
from ...transforms.v2.functional import grayscale_to_rgb
from ...tv_tensors import Mask
from ._object_tables import BoxRules, PointRules

IMAGES, MASKS, OBJECTS = ("image", "images"), ("mask", "masks"), ("keypoints", "bboxes")
VOLUMES = ("volume", "volumes", "mask3d", "masks3d")
_LISTED = ("images", "masks", *OBJECTS)


class Schema(NamedTuple):
    """What a pipeline says about its samples. `roles` has the Albumentations target that each key stands for."""

    roles: Mapping[str, str]
    boxes: BoxRules | None
    points: PointRules | None
    checks_shapes: bool
    moves_pixels: bool

    @property
    def label_fields(self) -> tuple[str, ...]:
        return tuple(name for rules in (self.boxes, self.points) if rules for name in rules.label_fields)


class Field(NamedTuple):
    """A leaf that the pipeline transforms. `name` is what Albumentations' own steps are given it as."""

    name: str
    role: str
    position: int


def paths_of(group: Group) -> list[tuple[Any, ...]]:
    return [(None,)] if group.structure is None else group.structure.paths()


def find_fields(group: Group, schema: Schema) -> list[Field]:
    """Lift the group, and return its fields. The first is the image that decides the random parameters."""
    _lists_to_arrays(group, schema)
    keys, roles = [path[-1] for path in paths_of(group)], dict[int, str]()
    for i, key in enumerate(keys):
        role = schema.roles.get(key)
        if role is not None and _is_given(group.leaves[i]):
            if role in VOLUMES:
                raise ValueError(f"{group.name_of(i)} is a {role}, and gpuvision has nothing for volumes")
            roles[i] = role
            if role not in OBJECTS:
                group.leaves[i] = _lifted(group.leaves[i], role, group.name_of(i))
    for i in (*group.lift(), *group.targets):
        roles[i] = _role_of(group.leaves[i], group.name_of(i))
        if roles[i] in IMAGES:
            group.leaves[i] = _without_pillow(group.leaves[i])
    order = sorted(roles, key=lambda i: (roles[i] not in IMAGES, keys[i] != "image", roles[i] == "bboxes", i))
    if not order or roles[order[0]] not in IMAGES:
        raise ValueError("the sample has no image; put it under the key 'image', or wrap it in tv_tensors.Image")
    fields: dict[str, Field] = {}
    for i in order:
        name = keys[i] if fields and schema.roles.get(keys[i]) == roles[i] else roles[i]
        name = f"{name}_{i}" if name in fields else name
        fields[name] = Field(name, roles[i], i)
    if schema.checks_shapes:
        _check_sizes(group, [i for i in order if roles[i] not in OBJECTS])
    if schema.moves_pixels:
        _warn_of_unmoved(group, [i for i, key in enumerate(keys) if key in ("boxes", "bbox") and i not in roles])
    return list(fields.values())


def _warn_of_unmoved(group: Group, boxes: list[int]) -> None:
    for i in group.left_behind:
        warn_of_guess(
            f"{group.name_of(i)} has the size of the image, but it is not moved with it. If it should be, put it "
            "under the key 'mask' or one of additional_targets, or wrap it in tv_tensors.Mask(...)"
        )
    for i in boxes:
        warn_of_guess(
            f"{group.name_of(i)} is not moved with the image. If it should be, put it under the key 'bboxes', or wrap "
            "it in tv_tensors.BoundingBoxes(...)"
        )


def _is_given(leaf: Any) -> bool:
    if type(leaf) is not Values:
        return leaf is not None
    check_alike(list(map(type, leaf.each)))
    return leaf.each[0] is not None


def _lists_to_arrays(group: Group, schema: Schema) -> None:
    """Each number in a list is a leaf of its own, so samples with lists of boxes are not even nested alike."""
    tree, is_changed = group.tree, False
    for entries in tree if isinstance(tree, tuple | list) else [tree]:
        for key, value in entries.items() if isinstance(entries, dict) else ():
            role = schema.roles.get(key)
            if isinstance(value, list | tuple) and (role in _LISTED or key in schema.label_fields):
                require_single_row()
                if role in (*IMAGES, *MASKS) and set(map(type, value)) != {np.ndarray}:
                    continue  # There are none, or each says by its type what it is.
                entries[key], is_changed = _as_array(key, value, role), True
    if is_changed:
        group.replace(tree)


def _as_array(key: str, values: Any, role: str | None) -> np.ndarray:
    if role is None and not len(values):
        return np.zeros(0, np.int64)
    if role is None and any(isinstance(value, str) for value in values):
        return np.array(values, object)
    try:
        return np.array(values, np.float32 if role in OBJECTS else None)
    except ValueError as error:
        raise ValueError(f"{key!r} must hold numbers, as many in each entry; names go in label_fields") from error


def _lifted(leaf: Any, role: str, name: str) -> Pending:
    """An image or mask that is known by its key. A tv_tensor is left to `Group.lift`."""
    first = examples(leaf)[0]
    if kind_of(first) is Kind.OTHER:
        raise TypeError(f"{name}: {not_an_image(first)}")
    if role_of(first) is Kind.TARGET or (role in IMAGES and kinds_of(leaf) != {Kind.ARRAY}):
        return leaf
    if type(first) is Pending and first.form.is_mask:
        return leaf
    if role == "masks" and kind_of(first) is Kind.ARRAY and len(first.shape) == 3:
        leaf = Values(list(map(Mask, leaf.each))) if type(leaf) is Values else Mask(leaf)
    layout = None if kind_of(first) is not Kind.ARRAY or is_torch(first) else "HWC"
    image = lift_column(leaf, layout) if type(leaf) is Values else lift(leaf, layout)
    if role in IMAGES:
        return image.but(form=image.form._replace(explicit=True)) if image.form.framework is NUMPY else image
    if image.source.device is None and image.channels > 1:
        raise ValueError(
            f"{name} is a file that would be read as a colour photo, which loses a mask's labels; wrap it in "
            "tv_tensors.Mask, or give the Loader columns={'mask': tv_tensors.Mask}"
        )
    rank = 2 if image.channels == 1 and (is_pil(first) or image.source.device is None) else image.form.rank
    return image.but(form=Form(image.form.framework, image.form.layout, rank, is_mask=True))


def _role_of(leaf: Any, name: str) -> str:
    if type(leaf) in ON_HOST:
        return "bboxes" if type(leaf) is HostBoxes else "keypoints"
    if type(leaf) is not Pending:
        raise TypeError(f"{name} is a {type(leaf).__name__}, which an Albumentations pipeline cannot transform")
    if is_cut(leaf):
        raise ValueError(f"{name} is cut into tiles or patches; put the Albumentations pipeline before that step")
    if len(leaf.source.lead) > 1:
        raise ValueError(f"{name} has shape {leaf.shape}, with too many dimensions for an Albumentations pipeline")
    return (MASKS if leaf.form.is_mask else IMAGES)[len(leaf.source.lead)]


def _without_pillow(image: Pending) -> Pending:
    """Albumentations works on arrays, and a palette's indices are no colours."""
    if image.form.pil_mode not in (None, "L", "RGB", "RGBA", "I;16", "F"):
        image = grayscale_to_rgb(image)
    return image.as_array()


def _check_sizes(group: Group, positions: list[int]) -> None:
    size_of = attrgetter("height", "width")
    height, width = size_of(group.leaves[positions[0]])
    for i in positions[1:]:
        if ever((group.leaves[i].height != height) | (group.leaves[i].width != width)):
            raise ValueError(
                f"{group.name_of(i)} is {size_of(group.leaves[i])} in height and width, but the image is "
                f"{height, width}; if that is meant, give the pipeline is_check_shapes=False"
            )
