"""Reading the loaders that the first two releases pickled, which hold private classes and not arguments.

Those classes are read here only by position and attribute name. To rename, reshape or move one, let its old name lead
to the empty class of that name below.
"""

from typing import Any

from .._sources._tfrecord_items import RecordLayout

Meaning = RecordLayout  # Its name in the second release's pickles of `TFRecord`.


class _Fields(tuple[Any, ...]):
    """Stands for a named tuple."""

    def __new__(cls, *fields: Any) -> "_Fields":
        return super().__new__(cls, fields)


class _Attributes:
    """Stands for any other object."""


Maker = Items = Schedule = State = _Fields
Cache = Sharded = Runner = Place = IndexedEpochs = StreamEpochs = Sampling = _Iterable = _HuggingFace = _Attributes


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """What `Loader.__getstate__` gives today, for the attributes of such a loader."""
    old = old if "_place" in old else _as_second_release(old)
    source, transform, batch_transform, seed, to, layout, collate, skips, _, _, _, cache, fast_decode, *more = old[
        "_maker"
    ]
    batch_size, _, _, _, _, drop_last, pad_last, *steps_per_epoch = old["_schedule"][:8]
    epochs, runner, place = (vars(old[name]) for name in ("_epochs", "_runner", "_place"))
    arguments = {
        "source": source,
        "transform": transform,
        "batch_size": batch_size or None,
        "shuffle": epochs["shuffle"],
        "seed": seed if old["_is_seed_agreed"] else None,
        "drop_last": drop_last,
        "to": to,
        "layout": layout,
        "device": runner["asked"],
        "collate": collate,
        "on_error": "skip" if skips else "raise",
        "shard": old["_shard"],
        "batch_transform": batch_transform,
        "prefetch": runner["_prefetch"],
        "pad_last": pad_last,
        "sharding": runner["sharded"] and runner["sharded"].sharding,
        "cache": cache and cache.budget,
        "cache_device": "cpu" if cache and cache.on_host else None,
        "fast_decode": fast_decode,
        "read_threads": runner["_read_threads"],
        "shuffle_buffer": epochs.get("buffer") or 1000,
        "steps_per_epoch": steps_per_epoch[0] if steps_per_epoch else None,
    }
    if (sampling := epochs.get("sampling")) is not None:
        arguments["sampler" if batch_size else "batch_sampler"] = sampling.sampler
    if more:
        columns, remote, _ = more[0]
        arguments |= {"columns": columns, "storage_options": remote.options, "retries": remote.retries}
    is_loaded = place["loaded"] is not None and place["consumed"] == place["loaded"][1:3]
    state = place["loaded"] if is_loaded else (seed, *place["consumed"], False, None, {})
    return {
        "arguments": arguments,
        "state": {"version": 2, **dict(zip(("seed", "epoch", "step", "ended", "rank", "notes"), state, strict=True))},
        "is_loaded": is_loaded,
        "next_pass": (*place["next"], place["may_roll_over"]),
        "skipped": runner["skipped"],
        "attributes": {name: value for name, value in old.items() if name not in _OWN_ATTRIBUTES},
    }


_OWN_ATTRIBUTES = {"source", "batch_size", "_epochs", "_shard", "_ranks", "_schedule", "_maker", "_runner", "_place"}
_OWN_ATTRIBUTES |= {"_is_seed_agreed", "_newest_pass"}


def _as_second_release(old: dict[str, Any]) -> dict[str, Any]:
    def holding(**attributes: Any) -> _Attributes:
        vars(holder := _Attributes()).update(attributes)
        return holder

    _, rank, world, sampler_shard = old["_schedule"][:4]
    sampling = None if old["sampler"] is None else holding(sampler=old["sampler"])
    threads = {name: old[name] for name in ("_prefetch", "_read_threads")}
    return {name: value for name, value in old.items() if not name.startswith("_") and name != "sampler"} | {
        "_maker": old["_maker"][:13],
        "_schedule": old["_schedule"],
        "_epochs": holding(shuffle=old["_shuffle"], sampling=sampling),
        "_shard": "auto" if sampler_shard != (0, 1) else (rank, world),
        "_runner": holding(asked=old["_device"], sharded=old["_sharded"], skipped=old["_skipped"], **threads),
        "_place": holding(
            next=old["_next"], consumed=old["_consumed"], may_roll_over=old["_may_roll_over"], loaded=None
        ),
        "_is_seed_agreed": True,
    }
