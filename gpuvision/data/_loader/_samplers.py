"""Users' samplers: telling them the epoch, and making them give an epoch's order again after a resume."""

import base64
import contextlib
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._aspect_buckets import AspectBuckets
from ._ranks import data_parallel_shard

_ADVICE = "give the sampler a set_epoch method or a generator of its own, or use shuffle=True"


def _encoded(state: Any) -> str:
    return base64.b64encode(state.numpy().tobytes()).decode()


def _decoded(text: str) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)


def _global_digest() -> int:
    return zlib.crc32(sys.modules["torch"].get_rng_state().numpy().tobytes())


def warn_inexact(cause: str, advice: str = _ADVICE) -> None:
    warnings.warn(f"this resume gives other samples than the saved run would have: {cause}; {advice}", stacklevel=3)


class Sampling:
    """A sampler, or a batch sampler and the sampler inside it."""

    def __init__(self, sampler: Any, is_batched: bool) -> None:
        self.sampler, self.is_batched = sampler, is_batched
        self._layers = [sampler, *([sampler.sampler] if is_batched and hasattr(sampler, "sampler") else [])]

    def _with(self, *names: str) -> Any:
        return next((layer for layer in self._layers if all(hasattr(layer, name) for name in names)), None)

    def set_epoch(self, epoch: int) -> None:
        if (layer := self._with("set_epoch")) is not None:
            layer.set_epoch(epoch)

    def own_shard(self) -> tuple[int, int] | None:
        """Sharing is left to a user's sampler. `AspectBuckets` gives the batches of all the ranks."""
        if isinstance(self.sampler, AspectBuckets):
            return None
        layer = self._with("rank", "num_replicas")
        return data_parallel_shard() if layer is None else (layer.rank, layer.num_replicas)

    def is_same_on_all_ranks(self) -> bool:
        """Whether it is one of torch's samplers that cover the whole data set, whatever the rank."""
        cls = type(self._layers[-1])
        is_torchs = all(type(layer).__module__.startswith("torch.") for layer in self._layers)
        return is_torchs and cls.__name__ in ("SequentialSampler", "RandomSampler", "WeightedRandomSampler")

    def depends_only_on_epoch(self) -> bool:
        inner = self._layers[-1]
        is_fixed = isinstance(inner, Sequence | np.ndarray) or type(inner).__name__ in ("SequentialSampler", "Tensor")
        is_in_order = inner is self.sampler or type(self.sampler).__module__.startswith("torch.")
        return (is_fixed and is_in_order) or self._with("set_epoch") is not None

    def _generator(self) -> Any:
        """The torch generator that it draws from, if that is known."""
        layer, torch = self._with("generator"), sys.modules.get("torch")
        if layer is None or torch is None or not isinstance(layer.generator, torch.Generator | None):
            return None
        return layer.generator or torch.default_generator

    def _is_global(self) -> bool:
        return (generator := self._generator()) is not None and generator is sys.modules["torch"].default_generator

    def snapshot(self) -> dict[str, Any]:
        """The state of the sampler's generator, or its own state, from which its next order follows."""
        if self._with("set_epoch") is not None:
            return {}
        if (generator := self._generator()) is not None:
            return {"generator": _encoded(generator.get_state())}
        layer = self._with("state_dict", "load_state_dict")
        return {} if layer is None else {"state": layer.state_dict()}

    def surroundings(self) -> dict[str, Any]:
        """A digest of torch's global generator, if the sampler uses that. Restoring it is left to the user."""
        return {"torch": _global_digest()} if self._is_global() and self._with("set_epoch") is None else {}

    @contextlib.contextmanager
    def restored(self, saved: Mapping[str, Any], is_part_way: bool) -> Iterator[None]:
        """An order that starts inside the block is the one that was saved."""
        generator, borrowed = self._generator(), None
        if "torch" in saved and self._is_global():
            if saved["torch"] != _global_digest():
                warn_inexact("the sampler draws each new epoch from torch's global generator, which was not restored")
            if is_part_way:
                borrowed = generator.get_state()
                generator.set_state(_decoded(saved["generator"]))
        elif "generator" in saved and generator is not None and not self._is_global():
            generator.set_state(_decoded(saved["generator"]))
        elif "state" in saved and (layer := self._with("state_dict", "load_state_dict")) is not None:
            layer.load_state_dict(saved["state"])
        try:
            yield
        finally:
            if borrowed is not None:
                generator.set_state(borrowed)
