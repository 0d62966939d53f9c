"""The loader under Lightning, Accelerate, Hugging Face's Trainer and Keras, and with torch's samplers."""

import itertools
import json
import warnings

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.data import Loader
from gpuvision.transforms import v2

from ..support import jpeg, require, run_python

SOURCE = [(jpeg(12, 12, k), k) for k in range(14)]
CHAIN = v2.Compose([v2.RandomResizedCrop(4), v2.ToDtype("float32", scale=True)])


def build(source=SOURCE, batch_size=4, **options):
    return Loader(source, CHAIN, batch_size, **{"shuffle": True, "to": "torch", "device": "cpu", **options})


def noted(batch):
    images, labels = batch.values() if isinstance(batch, dict) else batch
    return [labels.tolist(), float(images.sum())]


def epochs(loader, count):
    return [noted(batch) for _ in range(count) for batch in loader]


def lightning_fit(folder, train, checkpoint=None, every=None, estimates=False, fails_at=None, **options):
    """What `train()`'s loader gave. Checkpoints are kept in `folder`."""
    lightning, torch = require("lightning"), require("torch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen, self.checked = torch.nn.Parameter(torch.ones(())), [], []

        def train_dataloader(self):
            return train()

        def val_dataloader(self):
            return build(shuffle=False)

        def training_step(self, batch):
            if self.global_step == fails_at:
                raise ZeroDivisionError
            is_combined = isinstance(batch, dict)
            self.seen.append([each and noted(each) for each in batch.values()] if is_combined else noted(batch))
            return self.weight * 2

        def predict_step(self, batch):
            return batch[1].tolist()

        def validation_step(self, batch):
            self.checked += batch[1].tolist()

        def configure_optimizers(self):
            assert not estimates or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    rescue = lightning.pytorch.callbacks.OnExceptionCheckpoint(folder, f"step={fails_at}")
    trainer = lightning.Trainer(max_epochs=3, callbacks=[saver, *[rescue] * bool(fails_at)], **quiet, **options)
    trainer.fit(model := Model(), ckpt_path=checkpoint and folder / f"step={checkpoint}.ckpt")
    return model


def stream():
    return iter(SOURCE)


@pytest.mark.parametrize("options", [{}, {"source": stream, "steps_per_epoch": 4}], ids=["indexed", "stream"])
def test_lightning_serves_the_epochs_of_a_plain_loop(tmp_path, options):
    expected, shared = epochs(build(**options), 3), build(**options)

    def fresh():
        return build(**options)

    model = lightning_fit(tmp_path, fresh)
    assert model.seen == expected and model.checked[-14:] == list(range(14))
    assert lightning_fit(tmp_path, fresh, checkpoint=4).seen == expected[4:]
    for train in (fresh, lambda: shared):
        assert lightning_fit(tmp_path / "reloaded", train, reload_dataloaders_every_n_epochs=1).seen == expected
    lightning_fit(tmp_path / "steps", fresh, every=1)
    for step in (2, 4, 7):
        assert lightning_fit(tmp_path / "steps", fresh, checkpoint=step).seen == expected[step:]


def combined(mode):
    return require("lightning.pytorch.utilities").CombinedLoader({"long": build(), "short": build(SOURCE[:9])}, mode)


WAYS_TO_TRAIN = {
    "estimated": (build, {"estimates": True}),
    "adapter": (lambda: build().as_dataloader(), {"estimates": True}),
    "stream": (lambda: build(stream, steps_per_epoch=4), {"estimates": True}),
    "limited": (build, {"limit_train_batches": 3, "estimates": True}),
    "validated often": (build, {"val_check_interval": 2}),
    "cycled": (lambda: {"long": build(), "short": build(SOURCE[:5])}, {}),
    "max_size": (lambda: combined("max_size"), {"estimates": True}),
    "min_size": (lambda: combined("min_size"), {}),
}


@pytest.mark.filterwarnings("ignore:Lightning restarts")
@pytest.mark.parametrize("name", WAYS_TO_TRAIN)
@pytest.mark.parametrize("every", [1, None], ids=["steps", "epochs"])
def test_lightning_resumes_with_the_same_batches(tmp_path, name, every):
    train, options = WAYS_TO_TRAIN[name]
    expected = lightning_fit(tmp_path, train, every=every, **options).seen
    steps = sorted(int(path.stem.partition("=")[2]) for path in tmp_path.glob("*.ckpt"))
    for step in steps[2:7:2] + steps[3:4] if every else steps[:1]:
        assert lightning_fit(tmp_path, train, checkpoint=step, **options).seen == expected[step:], step


@pytest.mark.parametrize("step", [5, 7])
@pytest.mark.parametrize("name", ["estimated", "stream"])
def test_lightning_resumes_after_an_exception(tmp_path, name, step):
    train, options = WAYS_TO_TRAIN[name]
    with pytest.raises(ZeroDivisionError):
        lightning_fit(tmp_path, train, fails_at=step, **options)
    assert lightning_fit(tmp_path, train, checkpoint=step, **options).seen == epochs(train(), 3)[step:]


def test_lightning_warns_where_it_cannot_be_followed(tmp_path):
    lightning_fit(tmp_path, lambda: build(stream), every=1)
    with pytest.warns(UserWarning, match="other batches.*steps_per_epoch"):
        lightning_fit(tmp_path, lambda: build(stream), checkpoint=2)
    lightning_fit(tmp_path / "stopped", build, max_steps=6)
    with pytest.warns(UserWarning, match="the rest of it is left out"):
        lightning_fit(tmp_path / "stopped", build, checkpoint=6)
    with pytest.warns(UserWarning, match="repeat its batches.*steps_per_epoch=4"):
        lightning_fit(tmp_path, WAYS_TO_TRAIN["cycled"][0])


@pytest.mark.parametrize("adapt", [lambda loader: loader, Loader.as_dataloader], ids=["itself", "adapter"])
def test_lightning_overfits_and_predicts(tmp_path, adapt):
    model = lightning_fit(tmp_path, lambda: adapt(build()), overfit_batches=2)
    assert model.seen == epochs(build(), 1)[:2] * 3
    model.predict_dataloader = lambda: adapt(build(shuffle=False))
    for loader in (None, model.predict_dataloader()):
        assert list(itertools.chain(*model.trainer.predict(model, loader))) == list(range(14))


def run_ranks(tmp_path):
    """What `on_two_ranks` returns on each."""
    (tmp_path / "ranks.py").write_text(
        "import json, os, pathlib, tests.data.test_trainers as tests\n"
        f"result = tests.on_two_ranks(folder := pathlib.Path({str(tmp_path)!r}))\n"
        "(folder / (os.environ['LOCAL_RANK'] + '.json')).write_text(json.dumps(result))"
    )
    arguments = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launch = f"from torch.distributed.run import main; main({[*arguments, str(tmp_path / 'ranks.py')]})"
    run_python(launch, PYTHONPATH=".", GLOO_SOCKET_IFNAME="lo")
    return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]


def on_two_ranks(folder):
    loader = build()  # before the ranks know of each other
    model = lightning_fit(folder, lambda: loader, devices=2, strategy="ddp")

    class OneGroup(require("lightning.pytorch.strategies").DDPStrategy):
        distributed_sampler_kwargs = {"rank": 0, "num_replicas": 1}  # noqa: RUF012

    adapted = lightning_fit(folder, lambda: build().as_dataloader(), devices=2, strategy="ddp")
    grouped = lightning_fit(folder, build, devices=2, strategy=OneGroup())
    assert adapted.seen == model.seen and [each[0] for each in grouped.seen] == [
        each[0] for each in epochs(build(shard=None), 3)
    ]
    accelerator = require("accelerate").Accelerator(cpu=True)
    train, check = accelerator.prepare(build().as_dataloader(), build(shuffle=False, batch_size=3).as_dataloader())
    gathered = [label for _, labels in check for label in accelerator.gather_for_metrics(labels).tolist()]
    result = model.seen, model.checked[-7:], epochs(train, 1), gathered
    meshes = require("torch.distributed.device_mesh")
    accelerator.state.device_mesh = meshes.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    assert epochs(build(), 1) == epochs(build(shard=None), 1)
    return result


def test_two_ranks_share_the_data_once(tmp_path):
    require("lightning")
    for rank, (seen, checked, prepared, gathered) in enumerate(run_ranks(tmp_path)):
        expected = epochs(build(shard=(rank, 2)), 3)
        assert [labels for labels, _ in seen] == [labels for labels, _ in expected]
        assert [labels for labels, _ in prepared] == [labels for labels, _ in expected[:2]]
        assert checked == list(range(rank, 14, 2)) and gathered == list(range(14))


@pytest.mark.parametrize("adapt", [lambda loader: loader, Loader.as_dataloader], ids=["itself", "adapter"])
def test_accumulation_steps_at_the_end_of_an_epoch(adapt):
    accelerator = require("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=3)
    loader, steps = accelerator.prepare(adapt(build())), []
    for _ in itertools.chain(loader, loader):
        with accelerator.accumulate():
            steps.append(accelerator.sync_gradients)
    assert steps == [False, False, True, True] * 2


@pytest.mark.parametrize("source", [SOURCE, stream], ids=["indexed", "stream"])
def test_accelerate_skips_first_batches(source):
    accelerate = require("accelerate")
    expected, loader = epochs(build(source), 3), build(source).as_dataloader()
    loader.set_epoch(1)
    assert epochs(accelerate.skip_first_batches(loader, 3), 1) + epochs(loader, 1) == expected[7:]
    with pytest.raises(TypeError, match="as_dataloader"):
        list(accelerate.skip_first_batches(build(source), 3))


def test_hugging_faces_trainer_resumes_in_mid_epoch(tmp_path):
    transformers, torch = require("transformers"), require("torch")
    rows = [{"image": data, "labels": k} for data, k in SOURCE]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def forward(self, image, labels):
            self.seen += [noted((image, labels))] * self.training
            return {"loss": self.weight.sum() * image.mean(), "logits": labels * 2.0}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return build(rows).as_dataloader()

        def get_eval_dataloader(self, eval_dataset=None):
            return build(rows, shuffle=False).as_dataloader()

    def train(checkpoint=None):
        settings = {"num_train_epochs": 3, "save_steps": 1, "use_cpu": True, "report_to": [], "disable_tqdm": True}
        arguments = transformers.TrainingArguments(tmp_path, **settings)
        trainer = Trainer(Model(), arguments, compute_metrics=lambda found: {"sum": found.predictions.sum()})
        trainer.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        return trainer

    expected, trainer = epochs(build(rows), 3), train()
    assert trainer.model.seen == expected and trainer.evaluate()["eval_sum"] == 2 * sum(range(14))
    for step in (2, 4, 7):
        assert train(step).model.seen == expected[step:]


def test_keras_gets_the_batch_and_the_epoch_that_it_asks_for(monkeypatch):
    keras = require("keras")
    expected, seen = [labels for labels, _ in epochs(build(), 4)], []

    class Model(keras.Model):
        def call(self, images):
            return keras.ops.sum(images, (1, 2, 3))

        def train_step(self, data):
            seen.append(data[1].numpy().tolist())
            return {}

    (model := Model()).compile(run_eagerly=True)
    batches = build(to=None).as_keras()
    assert [batches[k][1].tolist() for k in (2, 0, 3, 2)] == [expected[k] for k in (2, 0, 3, 2)]
    sums = np.concatenate([batches[k][0].sum((1, 2, 3)) for k in range(len(batches))])
    np.testing.assert_allclose(model.predict(batches, verbose=0), sums, rtol=1e-5)
    model.fit(build(to=None).as_keras(), epochs=2, verbose=0, shuffle=False)
    model.fit(build(to=None).as_keras(), epochs=4, initial_epoch=2, verbose=0, shuffle=False)
    assert seen == expected
    seen.clear()
    loader, runs = build(to=None), []
    monkeypatch.setattr(loader._runner, "run", lambda *given, run=loader._runner.run: runs.append(1) or run(*given))
    model.fit(loader.as_keras(), epochs=4, verbose=0)
    assert len(runs) <= 5  # One for a peek and one for each epoch, so Keras's shuffling does not stop the prefetching.
    assert all(sorted(seen[k : k + 4]) == sorted(expected[k : k + 4]) for k in range(0, 16, 4))


@pytest.mark.parametrize("size", [4, 7])
def test_keras_batches_by_hand(size):
    require("keras")
    batches, seen = build(batch_size=size, to=None).as_keras(), []
    for _ in range(2):
        seen += [batches[k][1].tolist() for k in range(len(batches))]
        batches.on_epoch_end()
    seen += [labels.tolist() for _ in range(2) for _, labels in batches]
    assert seen == [labels for labels, _ in epochs(build(batch_size=size), 4)]


def test_it_has_what_a_dataloader_has():
    loader = build()
    order = list(loader.batch_sampler)
    assert (loader.dataset, loader.batch_size, len(loader.sampler)) == (SOURCE, 4, 14)
    assert [labels for labels, _ in epochs(loader, 1)] == order != list(loader.batch_sampler)
    loader.sampler.set_epoch(0)
    assert list(loader.sampler) == list(itertools.chain(*order))


def test_a_batch_sampler_and_a_callable_collate(backend):
    source = [(jpeg(*((10, 20) if k % 3 else (20, 10)), k), "word " * k) for k in range(7)]
    buckets = [[0, 3, 6], [1, 2], [5, 4]]

    def collate(samples):
        return [backend.get(image) for image, _ in samples], max(len(caption) for _, caption in samples)

    loader = Loader(source, v2.Resize(5), batch_sampler=buckets, collate=collate, device=backend.device)
    assert len(loader) == 3 and loader.batch_sampler is buckets
    for bucket, (images, longest) in zip(buckets, loader, strict=True):
        expected = v2.Resize(5).batch([gv.io.EncodedImage(source[k][0]) for k in bucket], device=backend.device)
        assert (np.stack(images) == backend.get(expected)).all() and longest == 5 * max(bucket)


@pytest.mark.parametrize("kind", ["global", "generator", "weighted", "batched", "distributed"])
def test_a_resume_restores_a_random_sampler(kind):
    torch = require("torch")
    data = torch.utils.data

    def sampled(seed):
        torch.manual_seed(seed)
        own = torch.Generator().manual_seed(seed)
        if kind == "batched":
            return build(
                batch_size=None, shuffle=False, batch_sampler=data.BatchSampler(data.RandomSampler(SOURCE), 4, False)
            )
        samplers = {
            "global": data.RandomSampler(SOURCE),
            "generator": data.RandomSampler(SOURCE, generator=own),
            "weighted": data.WeightedRandomSampler(range(1, 15), 14, generator=own),
            "distributed": data.DistributedSampler(SOURCE, 1, 0),
        }
        return build(shuffle=False, sampler=samplers[kind])

    loader = sampled(0)
    list(loader)
    next(batches := iter(loader))
    state, rest = json.loads(json.dumps(loader.state_dict())), list(map(noted, batches))
    surroundings, later = torch.get_rng_state(), epochs(loader, 1)
    (resumed := sampled(1)).load_state_dict(state)
    torch.set_rng_state(surroundings)
    with warnings.catch_warnings(action="error"):
        assert epochs(resumed, 2) == rest + later
    if kind in ("global", "batched"):
        (resumed := sampled(1)).load_state_dict(state)
        with pytest.warns(UserWarning, match="global generator, which was not restored"):
            assert epochs(resumed, 1) == rest


def test_a_sampler_that_cannot_be_restored_warns():
    class Fresh:
        def __len__(self):
            return 14

        def __iter__(self):
            return iter(np.random.default_rng(next(seeds)).permutation(14).tolist())

    seeds, loader = itertools.count(), build(shuffle=False, sampler=Fresh())
    next(iter(loader))
    (resumed := build(shuffle=False, sampler=Fresh())).load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="does not give the order"):
        list(resumed)


def test_no_seed_takes_the_global_one():
    def first(set_seed, number, **options):
        set_seed(number)
        return epochs(build(**options), 1)

    for set_seed in (require("torch").manual_seed, gv.manual_seed):
        assert first(set_seed, 1) == first(set_seed, 2)
        assert first(set_seed, 1, seed=None) == first(set_seed, 1, seed=None) != first(set_seed, 2, seed=None)
    state = (loader := build(seed=None)).state_dict()
    gv.manual_seed(9)
    (resumed := build(seed=None)).load_state_dict(state)
    assert epochs(resumed, 1) == epochs(loader, 1)
