"""A loader's place, and its saved form. Users store these, so every later release must read each version."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from ._order import EpochStep

_VERSION = 2
_IN_VERSION_1 = ("samples", "batch_size", "shuffle", "world")  # of the settings


class State(NamedTuple):
    """A checkpoint. `notes` let the `rank` that saved it restore its sampler or seek in its stream.

    Version 1 of the format has no field after `step`.
    """

    seed: int
    epoch: int
    step: int
    ended: bool  # whether that step was the epoch's last
    rank: int | None
    notes: dict[str, Any]


@dataclasses.dataclass
class Place:
    """`next` is the epoch and step that the next pass starts at, and `consumed` those after the last batch taken."""

    next: tuple[int, int] = (0, 0)
    consumed: tuple[int, int] = (0, 0)
    may_roll_over: bool = False  # whether to start the next epoch if `next` is at the end of one
    last: EpochStep | None = None  # the step of the last batch taken
    loaded: State | None = None  # the checkpoint that was loaded, until a batch is taken

    def took(self, step: EpochStep) -> None:
        self.consumed, self.last, self.loaded = (step.order.epoch, step.number + 1), step, None

    def notes_for(self, epoch: int) -> dict[str, Any] | None:
        return self.loaded.notes if self.loaded and self.loaded.epoch + self.loaded.ended == epoch else None


def write_state(state: State, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": _VERSION, **state._asdict(), **settings}


def read_state(saved: Any) -> State:
    version = saved.get("version") if isinstance(saved, Mapping) else None
    if version not in (1, _VERSION):
        found = "no version" if version is None else f"version {version!r}"
        raise ValueError(
            f"this state has {found}, and this gpuvision reads versions 1 and {_VERSION}; "
            "give what state_dict returned, or upgrade"
        )
    saved = {"ended": False, "rank": None, "notes": {}, **saved} if version == 1 else saved
    try:
        seed, epoch, step = (operator.index(saved[name]) for name in ("seed", "epoch", "step"))
        state = State(seed, epoch, step, bool(saved["ended"]), saved["rank"], dict(saved["notes"]))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"this state is damaged ({error!r})") from error
    if epoch < 0 or step < 0:
        raise ValueError(
            f"this state is damaged: its epoch is {epoch} and its step {step}, and neither can be negative"
        )
    return state


def check_fit(saved: Mapping[str, Any], settings: Mapping[str, Any], most_steps: int | None) -> None:
    """Raise unless a loader with these settings goes on exactly as the saved one would."""
    known = {name: now for name, now in settings.items() if saved["version"] > 1 or name in _IN_VERSION_1}
    problems = [f"{name} was {saved.get(name)} and is {now}" for name, now in known.items() if saved.get(name) != now]
    if not problems and most_steps is not None and saved["step"] > most_steps:
        problems = [f"an epoch has only {most_steps} steps"]
    if problems:
        raise ValueError(
            f"cannot resume at step {saved['step']}: {', '.join(problems)}. "
            f"Build the loader as it was, or call set_epoch({saved['epoch']}) instead"
        )
