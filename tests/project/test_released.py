"""A seed keeps its results, and what users stored still opens."""

import json
import pickle
import warnings
from pathlib import Path

import pytest

from gpuvision import io
from gpuvision.transforms import v2

from ..released.cases import cases, digest, stored
from ..released.second import cases as second
from ..support import require

FOLDER = Path(__file__).parents[1] / "released"
DIGESTS, CASES, STORED = json.loads((FOLDER / "digests.json").read_text()), cases(), stored()


@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_released_bits(backend, name):
    io.configure_decoder(decoder="builtin")
    assert digest(CASES[name](backend.device)) == DIGESTS[name]


@pytest.mark.parametrize("name", STORED)
def test_a_released_pickle_opens_and_works(name):
    value = pickle.loads((FOLDER / "pickles" / f"{name.replace(' ', '_')}.pickle").read_bytes())
    assert digest(STORED[name][1](value)) == DIGESTS[f"pickled {name}"]


def saved(name):
    return json.loads((second.FOLDER / f"{name}.json").read_text())


@pytest.fixture
def second_digests(tmp_path, monkeypatch):
    monkeypatch.chdir(second.copy_files(tmp_path))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "skipping")
        yield saved("digests")


@pytest.mark.parametrize("name", second.STORED)
def test_a_pickle_of_the_second_release_opens_and_works(second_digests, name):
    if "torch" in name or name == "modules":
        require("torchvision")
    value = pickle.loads((second.FOLDER / "pickles" / f"{name.replace(' ', '_')}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(value))
    assert [digest(second.STORED[name][1](each)) for each in (value, again)] == [second_digests[f"pickled {name}"]] * 2


@pytest.mark.parametrize("name", second.TRANSFORMS)
def test_transforms_and_configs_give_the_second_releases_bits(second_digests, name):
    made = second.TRANSFORMS[name][0]()
    for transforms in (made, map(v2.from_config, saved("configs")[name])):
        assert digest(second.run_transforms(name, transforms)) == second_digests[name]


@pytest.mark.parametrize("name", second.LOADERS)
def test_loaders_and_checkpoints_give_the_second_releases_bits(second_digests, name):
    assert digest(second.two_epochs(second.LOADERS[name]())) == second_digests[f"loader {name}"]
    resumed = second.LOADERS[name]()
    resumed.load_state_dict(saved("checkpoints")[name])
    assert digest(second.two_epochs(resumed)) == second_digests[f"resumed {name}"]
