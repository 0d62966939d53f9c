"""Going on after a contestant or a section fails, since time on a GPU is scarce and the other figures still count."""

import contextlib
from collections.abc import Iterator, Mapping

from ._harness import Work

failed: list[str] = []


@contextlib.contextmanager
def going_on(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failed.append(name)
        print(f"\nFAILED: {name}: {type(error).__name__}: {str(error)[:500]}", flush=True)


def working(contestants: Mapping[str, Work], title: str) -> dict[str, Work]:
    """Those that get through one call."""
    kept = {}
    for name, work in contestants.items():
        with going_on(f"{title}, {name}"):
            work()
            kept[name] = work
    return kept
