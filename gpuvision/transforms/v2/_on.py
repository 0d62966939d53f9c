"""Handing a transform only the entries of a sample that it is meant for."""

import copy
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any

from ..._record._columns import examples
from ..._record._group import Group
from ..._record._image_leaves import shape_of
from ..._record._pending import Kind, kind_of
from ..._record._rules import Split
from ..._run._call import Call
from ..._run._splitting import for_each_group, join_versions, lifted
from ._container import _Container, _lifts_first


class On(_Container):
    """Apply a transform to some entries of a sample, and leave the others as they are. It stays fused.

    With one key, the transform gets that entry. With a list of keys, it gets a dict or a tuple of those entries, which
    then share its random parameters. To reach deeper, nest it: `On(1, On("masks", transform))`.

    `On("image", Normalize(mean, std))` normalizes a sample's "image" and not its "hint".

    Args:
        keys: a key of a dict or a position in a tuple, or a list of them.
        transform: any transform or function.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self, keys: str | int | Sequence[str | int], transform: Callable[..., Any], *, device: Any = None
    ) -> None:
        super().__init__([transform], device)
        is_list = isinstance(keys, list | tuple)
        names: list[Any] = list(keys) if is_list else [keys]  # type: ignore[arg-type]
        if not names or not all(isinstance(name, str) or hasattr(name, "__index__") for name in names):
            raise TypeError(f"keys must be a key or a position, or a list of them; got {keys!r}")
        if len(set(names)) < len(names):
            raise ValueError(f"keys has an entry twice: {keys!r}")
        self.keys = names if is_list else keys

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"transform": self.transforms[0]}

    def extra_repr(self) -> str:
        return f"{self.keys!r},{super().extra_repr()}"

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        groups = lifted(groups, call, required=False, layout=self._input_layout)
        groups = for_each_group(lambda group: self._places_in(group.tree), groups, call)
        parts = for_each_group(self._narrow, list(map(Group.but, groups)), call)
        unpacks, call.unpacks = call.unpacks, False
        parts = self._record_all(parts, call)
        call.unpacks = unpacks
        return join_versions(self._put_back, groups, [parts], call)

    def _places_in(self, sample: Any) -> list[Hashable]:
        """The keys, as the sample is indexed with them."""
        keys: list[Any] = self.keys if isinstance(self.keys, list) else [self.keys]
        if isinstance(sample, MutableMapping):
            known = {key: key for key in sample}
        elif isinstance(sample, tuple | list):
            known = {k: k % len(sample) for k in range(-len(sample), len(sample))}
            known |= {name: k for k, name in enumerate(getattr(sample, "_fields", ()))}
        else:
            raise TypeError(f"On({self.keys!r}) needs samples that are dicts, tuples or lists")
        if missing := [key for key in keys if key not in known]:
            has = f"the keys {list(sample)}" if isinstance(sample, MutableMapping) else f"{len(sample)} entries"
            raise ValueError(f"On names {missing}, but the sample has {has}; choose among those")
        return [known[key] for key in keys]

    def _narrow(self, part: Group) -> None:
        """Leave only the chosen entries in it."""
        sample = part.tree
        entries = {place: sample[place] for place in self._places_in(sample)}
        if not isinstance(self.keys, list):
            (chosen,) = entries.values()
        else:
            if _lifts_first(self.transforms[0]):
                entries = {place: self._as_image(part, entry) for place, entry in entries.items()}
            chosen = entries if isinstance(sample, MutableMapping) else tuple(entries.values())
        part.computed = {}
        part.replace(chosen)

    def _as_image(self, part: Group, entry: Any) -> Any:
        """Only one plain array of a sample is taken for its image, but all that are named here are meant."""
        are_images = {kind_of(each) is Kind.ARRAY and len(shape_of(each)) > 2 for each in examples(entry)}
        if len(are_images) > 1:
            raise Split
        if not are_images.pop():
            return entry
        alone = part.but(leaves=[entry], structure=None, computed={})
        alone.lift(layout=self._input_layout)
        return alone.leaves[0]

    def _put_back(self, group: Group, parts: Sequence[Group]) -> None:
        (part,), sample = parts, group.tree
        if part.computed:  # Users' code has made real arrays, which must stay images.
            part.has_views = True
            part.lift(required=False)
        places, result = self._places_in(sample), part.tree
        if not isinstance(self.keys, list):
            results = [result]
        elif isinstance(sample, MutableMapping) and isinstance(result, dict) and result.keys() == set(places):
            results = [result[place] for place in places]
        elif isinstance(sample, tuple | list) and isinstance(result, tuple | list) and len(result) == len(places):
            results = list(result)
        else:
            raise TypeError(
                f"the transform in On({self.keys!r}) must return the entries that it was given, nested alike"
            )
        structure, images = group.structure, group.images or []
        group.replace(_with_entries(sample, places, results))
        group.is_traceable = group.is_traceable and part.is_traceable
        found = group.lift(required=False)  # The entries may now differ in size, so that is not checked.
        if group.structure == structure:  # A plain array that was named here is no image to later transforms.
            group.images = [i for i in found if i in images or group.leaves[i].form.explicit]


def _with_entries(sample: Any, places: list[Hashable], entries: list[Any]) -> Any:
    changed: Any = list(sample) if isinstance(sample, tuple) else copy.copy(sample)
    for place, entry in zip(places, entries, strict=True):
        changed[place] = entry
    return getattr(sample, "_make", tuple)(changed) if isinstance(sample, tuple) else changed
