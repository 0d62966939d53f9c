"""One counter-based random stream per sample, and where its key comes from when no seed is given."""

import itertools
import operator
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from ._threads import in_dataloader_worker

_MASK = 2**64 - 1
INCREMENT = 0x9E3779B97F4A7C15
MULTIPLIERS = _FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def scramble(z: Any) -> Any:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> 30)) * _FIRST & _MASK
    z = (z ^ (z >> 27)) * _SECOND & _MASK
    return z ^ (z >> 31)


def derive(key: Any, *parts: Any) -> Any:
    """Hash integers into a key, so that neighbouring seeds, epochs and indices give unrelated streams.

    Any of them may be an array of uint64.
    """
    for part in parts:
        key = scramble(((key ^ part) + INCREMENT) & _MASK)
    return key


@lru_cache(maxsize=16)
def epoch_key(seed: int, epoch: int) -> int:
    return derive(0, seed, epoch)


def shuffle(count: int, bits: int, more_bits: Callable[[], int]) -> list[int]:
    order = list(range(count))
    for i in range(1, count):
        bits, j = divmod(more_bits() if i > 11 else bits, i + 1)  # 12! leaves 35 of the bits to spare
        order[i], order[j] = order[j], order[i]
    return order


class Stream:
    """A sample's random numbers, with the methods of `numpy.random.Generator`.

    The common scalar draws are made here, because building a NumPy generator costs as much as planning a sample.
    """

    __slots__ = ("_counter",)

    def __init__(self, key: int | None = None) -> None:
        self._counter = key  # None until the first draw, so that a call which draws nothing takes no key.

    def _keyed(self) -> int:
        return _fresh_key() if self._counter is None else self._counter

    def bits(self) -> int:
        """64 random bits."""
        counter = self._counter
        self._counter = counter = ((_fresh_key() if counter is None else counter) + INCREMENT) & _MASK
        return scramble(counter)

    def halves(self) -> tuple[int, int]:
        """Two 32-bit numbers from one draw."""
        bits = self.bits()
        return bits >> 32, bits & 0xFFFFFFFF

    def chance(self) -> float:
        """A float in [0, 1). It is `random()`, without the cost of NumPy's arguments."""
        return (self.bits() >> 11) * 2.0**-53

    def random(self, *args: Any, **kwargs: Any) -> Any:
        """A float in [0, 1)."""
        return self._numpy().random(*args, **kwargs) if args or kwargs else self.chance()

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """A float in [low, high)."""
        if size is None and isinstance(low, (float, int)) and isinstance(high, (float, int)):
            return low + (high - low) * self.chance()
        return self._numpy().uniform(low, high, size)

    def integers(self, low: Any, high: Any = None, size: Any = None, **kwargs: Any) -> Any:
        """An integer in [low, high), or in [0, low)."""
        if high is None:
            low, high = 0, low
        if size is None and not kwargs and type(low) is int and type(high) is int and 0 < high - low < 2**32:
            return low + (self.bits() * (high - low) >> 64)
        return self._numpy().integers(low, high, size, **kwargs)

    def shuffled(self, count: int) -> list[int]:
        """`range(count)` in a random order. It is `permutation`, without the cost of a NumPy generator."""
        return shuffle(count, self.bits(), self.bits)

    def _sometimes(self, p: float, draw: Callable[[Any], Any], otherwise: Any) -> Any:
        """`draw(self)` with probability `p`, and else None. `otherwise` is for a group's streams."""
        return draw(self) if self.chance() < p else None

    def _numpy(self) -> Any:
        import numpy as np

        return np.random.default_rng(self.bits())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._numpy(), name)


class _Current(threading.local):
    stream: Stream | None = None


current = _Current()


class drawing_from:
    """Inside this `with` block, `rng()` gives `stream`. It is a class because a generator would cost twice as much."""

    __slots__ = ("_outer", "_stream")

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __enter__(self) -> None:
        self._outer, current.stream = current.stream, self._stream

    def __exit__(self, *error: object) -> None:
        current.stream = self._outer


def rng() -> Stream:
    """Return the random generator of the sample that is being transformed.

    Use it in your own transforms, so that their results follow the seed. It has the methods of
    `numpy.random.Generator`. Outside a transform, each call gives a fresh generator.
    """
    return current.stream or Stream()


def sample_streams(count: int, seed: int | None, epoch: int, indices: Iterable[int] | None) -> list[Stream]:
    """A stream for each sample of a batch, keyed by (seed, epoch, index)."""
    return list(map(Stream, sample_keys(count, seed, epoch, indices).tolist()))


def sample_keys(count: int, seed: int | None, epoch: int, indices: Iterable[int] | None) -> Any:
    """The keys of those streams, as an array of uint64."""
    import numpy as np

    if indices is None:
        positions = np.arange(count, dtype=np.uint64)
    elif isinstance(indices, np.ndarray) and indices.dtype.kind in "iu" and indices.ndim == 1:
        positions = indices.astype(np.uint64)
    else:
        positions = np.array([index & _MASK for index in map(operator.index, indices)], np.uint64)
    if len(positions) != count:
        raise ValueError(f"got {len(positions)} indices for {count} samples; give one for each")
    key = epoch_key(rng().bits() if seed is None else operator.index(seed), operator.index(epoch))
    return scramble((positions ^ key) + INCREMENT)


class _Seed:
    """What `manual_seed` set."""

    def __init__(self, seed: int) -> None:
        self.value, self.key = seed, derive(0, seed)
        self.calls = itertools.count()
        self.process = _process_identity()


_seed: _Seed | None = None
_forks = 0
_lineage = 0


def manual_seed(seed: int | None) -> None:
    """Seed the random parameters of all calls that are given no seed of their own.

    Args:
        seed: any integer. None goes back to torch's generator if torch is imported, and to the system's otherwise.
    """
    global _seed
    _seed = None if seed is None else _Seed(operator.index(seed))


def global_seed() -> int:
    """What `manual_seed` was given, or else the seed of torch's generator, or else one at random."""
    if _seed is not None:
        return _seed.value
    torch = sys.modules.get("torch")
    return int.from_bytes(os.urandom(6)) if torch is None else int(torch.initial_seed())


def _fresh_key() -> int:
    seed = _seed
    if seed is not None:
        key = derive(seed.key, next(seed.calls))
        process = _process_identity()
        # A worker that inherited the seed, or set it again by importing the main module, must not replay it.
        return key if process == seed.process else derive(key, process)
    torch = sys.modules.get("torch")
    if torch is None:
        return int.from_bytes(os.urandom(8))
    key = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    # DataLoader gives each worker its own seed. Any other worker may have the same one as its siblings.
    process = _process_identity()
    return derive(key, process) if process and not in_dataloader_worker() else key


def _process_identity() -> int:
    """A number that tells this process from its parent and siblings, and is the same in every run of the program."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return _lineage
    return derive(_lineage, zlib.crc32(multiprocessing.current_process().name.encode()))


def _count_fork() -> None:
    global _forks
    _forks += 1


def _enter_child() -> None:
    global _forks, _lineage
    _lineage, _forks = derive(_lineage, _forks), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_enter_child)
