"""Telling our own transform classes from those that users have derived or patched."""

from typing import Any

HOOKS = ("__call__", "forward", "check_inputs", "make_params", "transform", "_call_kernel", "_needs_transform_list")

_SET_BY_PYTHON = {"__annotations__", "__slotnames__"}  # on a class, when it is first inspected or pickled
_as_defined: dict[type, dict[str, Any]] = {}


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("gpuvision.")


def note_definition(cls: type) -> None:
    """Note what one of our classes holds, so that a later patch can be seen."""
    _as_defined[cls] = dict(vars(cls))


def is_unmodified(transform: object) -> bool:
    """Whether only our code runs in it. No subclass counts, since even its `size` may be a random property."""
    for cls in type(transform).__mro__[:-1]:
        then, now = _as_defined.get(cls), vars(cls)
        if then != now:
            if then is None or not then.items() <= now.items() or not now.keys() - then.keys() <= _SET_BY_PYTHON:
                return False
            note_definition(cls)
    return vars(transform).keys().isdisjoint(HOOKS)


def users_hooks(cls: type) -> dict[str, type]:
    """Each hook that is not ours, and the class that defines it, which may be a mixin."""
    return {hook: owner for hook in HOOKS if not is_ours(owner := class_defining(cls, hook))}


def class_defining(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))
