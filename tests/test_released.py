"""A seed keeps its results, and what users stored still opens."""

import json
import pickle
from pathlib import Path

import pytest

from gpuvision import io

from .released.cases import cases, digest, stored

FOLDER = Path(__file__).with_name("released")
DIGESTS, CASES, STORED = json.loads((FOLDER / "digests.json").read_text()), cases(), stored()


@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_released_bits(backend, name):
    io.configure_decoder(decoder="builtin")
    assert digest(CASES[name](backend.device)) == DIGESTS[name]


@pytest.mark.parametrize("name", STORED)
def test_a_released_pickle_opens_and_works(name):
    value = pickle.loads((FOLDER / "pickles" / f"{name.replace(' ', '_')}.pickle").read_bytes())
    assert digest(STORED[name][1](value)) == DIGESTS[f"pickled {name}"]
