"""Seeded mutations of sound files, through the checks of fuzz.py."""

import random

import pytest

from .. import fuzz


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_mutations(name):
    draw, target = random.Random(0), fuzz.TARGETS[name]
    seeds = fuzz.seeds(target)
    for _ in range(2500):
        data = bytearray(draw.choice(seeds))
        for _ in range(draw.randint(0, 3)):
            at = draw.randrange(min(len(data), draw.choice([40, 300, 10**6])) + 1)
            data[at : at + draw.choice([0, 1, 1, 1, 4, 10**6])] = draw.choice(
                [draw.randbytes(1), b"\xff", b"\0", b"\xff" * 4, b""]
            )
        target(bytes(data))
