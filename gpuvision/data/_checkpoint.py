"""A loader's saved place. Users store these, so every later release must read each version."""

import operator
from collections.abc import Mapping
from typing import Any

_VERSION = 1


def write_state(seed: int, epoch: int, step: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": _VERSION, "seed": seed, "epoch": epoch, "step": step, **settings}


def read_state(state: Any, settings: Mapping[str, Any]) -> tuple[int, int, int]:
    """The seed, epoch and step of a state that was written with these `settings`."""
    version = state.get("version") if isinstance(state, Mapping) else None
    if version != _VERSION:
        found = "no version" if version is None else f"version {version!r}"
        raise ValueError(
            f"this state has {found}, and this gpuvision reads version {_VERSION}; "
            "give what state_dict returned, or upgrade"
        )
    try:
        seed, epoch, step = (operator.index(state[name]) for name in ("seed", "epoch", "step"))
        changed = [f"{name} was {state[name]} and is {now}" for name, now in settings.items() if state[name] != now]
    except (KeyError, TypeError) as error:
        raise ValueError(f"this state is damaged ({error!r})") from error
    if changed or step < 0:
        raise ValueError(
            f"cannot resume at step {step}: {', '.join(changed) or 'no step is negative'}. "
            f"Build the loader as it was, or call set_epoch({epoch}) instead"
        )
    return seed, epoch, step
