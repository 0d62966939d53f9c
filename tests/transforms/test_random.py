import numpy as np
import pytest

import gpuvision as gv
from gpuvision._base._random import sample_streams
from gpuvision.transforms import v2

from ..support import noise, require, run_python, train_chain

DRAWS = 4000


def assert_same_distribution(ours, theirs):
    """Kolmogorov-Smirnov at a level of 0.1%."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    points = np.concatenate([ours, theirs])
    gap = np.searchsorted(ours, points, "right") / len(ours) - np.searchsorted(theirs, points, "right") / len(theirs)
    assert np.abs(gap).max() < 1.95 * np.sqrt(1 / len(ours) + 1 / len(theirs))


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("RandomResizedCrop", (8,), (375, 500)),
        ("RandomResizedCrop", (8, (0.3, 1), (0.5, 3)), (40, 17)),
        ("RandomResizedCrop", (8,), (10, 150)),
        ("RandomCrop", (20, (1, 2, 3, 4)), (25, 31)),
        ("RandomCrop", ((30, 20), None, True), (25, 31)),
    ],
)
def test_draws_are_distributed_as_torchvisions(name, arguments, size):
    torch, theirs = require("torch"), require("torchvision.transforms.v2")
    torch.manual_seed(0)
    gv.manual_seed(0)
    image = torch.zeros(3, *size)
    draws = [[getattr(m, name)(*arguments).make_params([image]) for _ in range(DRAWS)] for m in (v2, theirs)]
    assert draws[0][0].keys() == draws[1][0].keys() and draws[0][0].get("padding") == draws[1][0].get("padding")
    keys = ("top", "left", "height", "width")
    for measure in (
        *(lambda p, k=k: p[k] for k in keys),
        lambda p: p["width"] / p["height"],
        lambda p: p["top"] * p["left"],
    ):
        assert_same_distribution(*([measure(params) for params in side] for side in draws))


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_flips_are_independent_coins(p):
    corner = np.array([[1, 0], [0, 0]], np.uint8)
    batch = v2.Compose([v2.RandomHorizontalFlip(p), v2.RandomVerticalFlip(p)]).batch([corner] * DRAWS, seed=0)
    np.testing.assert_allclose(batch.mean(0), np.outer([1 - p, p], [1 - p, p]), atol=0.03 if 0 < p < 1 else 0)


def test_neighbouring_seeds_epochs_and_indices_share_nothing():
    streams = [stream for seed in range(8) for epoch in range(8) for stream in sample_streams(8, seed, epoch, None)]
    assert len({stream.bits() for stream in streams for _ in range(8)}) == 8**4


def test_seeded_results_are_pinned():
    """Users' seeded runs must not change from one release to the next."""
    positions = np.arange(100 * 100, dtype=np.int32).reshape(100, 100)
    chain = v2.Compose([v2.RandomResizedCrop(9, interpolation="nearest"), v2.RandomHorizontalFlip(), v2.RandomCrop(1)])
    assert chain.batch([positions] * 5, seed=1, epoch=2).ravel().tolist() == [3450, 4479, 2689, 7163, 4317]


def test_nesting_and_users_code_consume_one_stream():
    class Shift(v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": gv.rng().integers(1, 9) + gv.rng().normal() + gv.rng().uniform(size=2).sum()}

        def transform(self, inpt, params):
            return inpt + np.float32(params["by"])

    crop, images = v2.RandomCrop(5), [noise(30, 30, 3, dtype="float32")] * 4
    flat = v2.Compose([v2.RandomCrop(20), Shift(), crop]).batch(images, seed=0)
    nested = v2.Compose([v2.Compose([v2.RandomCrop(20), Shift()]), lambda x: crop(x)]).batch(images, seed=0)
    assert (flat == nested).all() and len({image.tobytes() for image in flat}) == 4


@pytest.mark.parametrize("seeder", ["gpuvision", "torch"])
def test_unseeded_calls_follow_manual_seed(seeder):
    image, chain = noise(40, 40, 3), train_chain(8)

    def run():
        require(seeder).manual_seed(3)
        return [
            chain(image).tobytes(),
            chain(image).tobytes(),
            chain.batch([image]).tobytes(),
            chain.batch([image]).tobytes(),
        ]

    first = run()
    assert first == run() and len(set(first)) == 4


@pytest.mark.parametrize("seeder", ["gpuvision", "torch"])
@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomAffine(30, (0.2, 0.2), (0.5, 1.5), 9),
        v2.RandomErasing(1, value="random"),
        v2.RandomPerspective(p=1),
        v2.RandomZoomOut(p=1),
        v2.RandomPhotometricDistort(),
        v2.RandomResizedCrop(9),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_make_params_by_itself_draws_what_the_call_would(seeder, transform):
    image, seed = noise(40, 40, 3, dtype="float32"), require(seeder).manual_seed
    seed(3)
    params = transform.make_params([image])
    seed(3)
    np.testing.assert_array_equal(transform(image), transform.transform(image, params))


@pytest.mark.parametrize("seeding", ["gv.manual_seed(0)", "import torch; torch.manual_seed(0)", ""])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_plain_worker_processes_never_repeat(seeding, method, tmp_path):
    script = tmp_path / "workers.py"
    script.write_text(f"""
import multiprocessing, gpuvision as gv
{seeding}
def work(queue): queue.put(gv.rng().bits())
if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    queue = context.Queue()
    for _ in range(2): context.Process(target=work, args=(queue,)).start()
    assert len({{queue.get(timeout=100), queue.get(timeout=100), gv.rng().bits()}}) == 3
""")
    run_python(f"import subprocess, sys; subprocess.run([sys.executable, {str(script)!r}], check=True)", PYTHONPATH=".")
