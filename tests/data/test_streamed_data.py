"""Streams: shards behind URLs, compressed ones, Parquet and any iterable."""

import bz2
import gc
import gzip
import itertools
import json
import lzma
import pickle
import random
import threading
import weakref
from collections import Counter
from functools import cache

import numpy as np
import pytest

import gpuvision as gv
from benchmarks._server import serving
from gpuvision import io, tv_tensors
from gpuvision.data import ImageFolder, Loader, Parquet, TFRecord, WebDataset
from gpuvision.data._storage import _remote
from gpuvision.transforms import v2

from ..support import assert_close, encode, jpeg, picture, pillow_pixels, require, run_python, wait_until
from ..writers import cell, write, write_parquet, write_records, write_tar

SIZES = [7, 3, 9, 5, 6, 8]  # of the shards
COUNT = sum(SIZES)
CROP = v2.RandomResizedCrop(6)


@cache
def photo(k):
    return jpeg(12, 12, k)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("shards"), iter(range(COUNT))
    for shard, size in enumerate(SIZES):
        own = list(itertools.islice(numbers, size))
        write_tar(
            folder / f"s-{shard}.tar", [m for k in own for m in [(f"{k}.jpg", photo(k)), (f"{k}.cls", b"%d" % k)]]
        )
        write_records(folder / f"s-{shard}.tfrecord", [{"image": [photo(k)], "label": [k]} for k in own])
        write_parquet(folder / f"s-{shard}.parquet", [{"image": cell(photo(k)), "label": k} for k in own])
    write(folder, {f"classes/{'ab'[k % 2]} é/{'deep/' * (k > 3)}{k} #.jpg": photo(k) for k in range(7)})
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(_remote, "_FIRST_WAIT", 0.001)
    monkeypatch.setattr(_remote, "BLOCK", 6000)
    with serving(folder, delay=0.001) as server:
        yield server


KINDS = {"tar": WebDataset, "tfrecord": TFRecord, "parquet": Parquet}


def source_at(root, kind, **options):
    is_local = not str(root).startswith("http") and kind != "parquet"
    return KINDS[kind](f"{root}/s-{{0..5}}.{kind}", **options, **({"stream": True} if is_local else {}))


def pair(batch):
    return tuple(batch.values()) if isinstance(batch, dict) else batch


def labels_of(batches):
    return [pair(batch)[1].tolist() for batch in batches]


def contents(batches):
    return [[np.asarray(leaf).tolist() for leaf in pair(batch)] for batch in batches]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_gives_what_a_list_does(server, kind, backend):
    source = pickle.loads(pickle.dumps(source_at(server.url, kind)))
    listed = Loader([(photo(k), k) for k in range(COUNT)], CROP, 8, device=backend.device)
    for batch, expected in zip(Loader(source, CROP, 8, device=backend.device), listed, strict=True):
        for ours, theirs in zip(pair(batch), expected, strict=True):
            assert_close(backend.get(ours), backend.get(theirs))
    for k, (image, label) in enumerate(map(pair, source)):
        assert label == k and (io.decode(image) == pillow_pixels(photo(k))).all()


def test_every_compression(folder, tmp_path):
    arrow = require("pyarrow")
    whole = (folder / "s-0.tar").read_bytes()
    for data in [
        *(m.compress(whole) for m in (gzip, bz2, lzma)),
        *(arrow.compress(whole, c, True) for c in ("zstd", "lz4")),
    ]:
        (tmp_path / "shard").write_bytes(data)
        shards = WebDataset(tmp_path / "shard")
        assert labels_of(Loader(shards, None, 9)) == [list(range(7))]
        with pytest.raises(TypeError, match="is a stream"):
            len(shards)
        (tmp_path / "shard").write_bytes(data[:-6])
        with pytest.raises(ValueError, match=r"shard.*cut short"):
            list(shards)
    for compression in ("GZIP", "ZLIB"):
        path = write_records(tmp_path / "records", [{"image": [photo(k)], "label": [k]} for k in range(3)], compression)
        assert labels_of(Loader(TFRecord(path), None, 9)) == [[0, 1, 2]]


def test_other_protocols_and_their_options(folder, server):
    memory = require("fsspec").filesystem("memory")
    memory.pipe({f"/set/{path.name}": path.read_bytes() for path in folder.glob("s-*")})
    assert len(WebDataset(f"file://{folder}/s-*.tar")) == COUNT
    options = {"storage_options": {"headers": {"Authorization": "Bearer x"}}}
    for kind, read in KINDS.items():
        for source in (read(f"memory://set/s-*.{kind}"), read(f"{server.url}/s-*.{kind}", **options)):
            assert flat(labels_of(Loader(source, None, 8))) == list(range(COUNT))
        with pytest.raises(FileNotFoundError, match=f"none.{kind}"):
            read(f"{server.url}/none.{kind}", **options)
    assert {headers["Authorization"] for _, _, headers in server.requests} == {"Bearer x"}


def test_folders_and_lists_of_urls(folder, server):
    local, remote = ImageFolder(folder / "classes"), ImageFolder(f"{server.url}/classes")
    assert (remote.classes, remote.targets) == (local.classes, local.targets)
    expected = contents(Loader(local, CROP, 4))
    faults = iter([503, "cut", 500])
    server.fault = lambda *_: next(faults, None)
    for source in (remote, remote.samples, [{"image": url, "label": k} for url, k in remote.samples]):
        assert contents(Loader(source, CROP, 4)) == expected
    with pytest.warns(UserWarning, match="none.jpg.*no such file"):
        assert labels_of(Loader([(f"{server.url}/none.jpg", 9), remote.samples[0]], None, 2, on_error="skip")) == [[0]]
    server.requests.clear()
    with pytest.raises(gv.DecodeError, match="bytes instead of a URL"):
        list(Loader([io.EncodedImage(remote.samples[0][0])], None, 1))
    assert not server.requests


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_connection_is_retried_and_never_shortens_an_epoch(server, kind):
    chances = random.Random(0)
    server.fault = lambda *_: chances.choice([None, None, None, None, 503, "cut"])
    assert flat(labels_of(Loader(source_at(server.url, kind, retries=12), None, 8))) == list(range(COUNT))
    server.fault, server.sends_ranges = lambda *_: None, False
    source = source_at(server.url, kind, retries=2)
    assert flat(labels_of(Loader(source, None, 8))) == list(range(COUNT))
    server.sends_ranges = kind == "parquet"  # Otherwise it would be read from its copy.
    source = source_at(server.url, kind, retries=2)
    for fault, tries in [(503, 3), ("cut", 3), (403, 1)]:
        server.fault = lambda method, path, fault=fault: fault if method == "GET" and "s-3" in path else None
        server.requests.clear()
        with pytest.raises(ConnectionError, match=f"s-3.{kind}.*after {tries - 1} retries"):
            list(Loader(source, None, 8, on_error="skip"))
        asked = Counter(h["Range"] for method, path, h in server.requests if method == "GET" and "s-3" in path)
        assert max(asked.values()) >= tries


@pytest.mark.parametrize("kind", ["tar", "parquet"])
@pytest.mark.parametrize("buffer", [1, 5, 100])
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 13}, {"pad_last": True}, {"drop_last": True}], ids=str)
def test_a_stream_resumes_exactly_from_any_step(folder, kind, buffer, options):
    def build():
        return Loader(source, CROP, 4, shuffle=True, seed=3, shuffle_buffer=buffer, **options)

    source, batches, states = source_at(folder, kind), [], []
    loader = build()
    for _ in range(2):
        for batch in loader:
            batches += contents([batch])
            states.append(json.loads(json.dumps(loader.state_dict())))
    epochs = [flat(batch[1] for batch in half) for half in (batches[: len(batches) // 2], batches[len(batches) // 2 :])]
    assert epochs[0] != epochs[1] and (options or sorted(epochs[0]) == sorted(epochs[1]) == list(range(COUNT)))
    for step, state in enumerate(states[:-3]):
        (resumed := build()).load_state_dict(state)
        assert contents(itertools.islice(resumed.repeat(), 3)) == batches[step + 1 : step + 4]


def test_a_resume_reads_only_the_shards_that_the_buffer_spans(server):
    source = source_at(server.url, "tar")
    loader = Loader(source, None, 4, shuffle=True, shuffle_buffer=2, prefetch=0)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    shards = np.searchsorted(np.cumsum(SIZES), flat(labels_of(batches)), "right").tolist()
    finished = [f"/s-{shard}.tar" for shard in set(shards) - set(shards[24:])]
    server.fault = lambda _, path: 403 if path in finished else None
    loader.load_state_dict(states[7])
    assert len(finished) >= 3 and labels_of(loader) == labels_of(batches[8:])


def test_a_dropped_loader_leaves_no_thread_reading(folder):
    before = set(threading.enumerate())
    list(Loader(source_at(folder, "tar"), None, 4, shuffle=True))
    gc.collect()
    lasting = "gpuvision_"  # the process's own pool
    wait_until(lambda: all(thread.name.startswith(lasting) for thread in set(threading.enumerate()) - before))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("world", [2, 4, 7])
def test_ranks_share_a_stream(folder, kind, world):
    def ranks(**options):
        return [labels_of(Loader(source, None, 3, shard=(rank, world), **options)) for rank in range(world)]

    source = source_at(folder, kind)
    assert sorted(flat(map(flat, ranks()))) == list(range(COUNT))
    assert {len(batch) for own in ranks(shuffle=True, steps_per_epoch=9) for batch in own} == {3}
    if kind != "parquet" and world <= len(SIZES):
        with pytest.raises(ValueError, match="pass steps_per_epoch"):
            ranks(shuffle=True)
        return
    trained = ranks(shuffle=True)
    assert len(set(map(len, trained))) == 1 and set(flat(map(flat, trained))) == set(range(COUNT))


def test_ranks_with_unequal_shards_end_on_the_same_step(folder, tmp_path):
    require("torch")
    empty = write_tar(tmp_path / "empty.tar", {})
    run_python(
        f"""
        import json, os, torch, torch.distributed as dist
        from gpuvision.data import Loader, WebDataset

        rank = int(os.fork() == 0)
        source = WebDataset("{folder}/s-[0-2].tar", stream=True)
        torch.manual_seed(rank)
        loader = Loader(source, None, 2, shuffle=True, seed=None, shuffle_buffer=3)
        dist.init_process_group("gloo", "file://{tmp_path}/group", rank=rank, world_size=2)
        epochs = [[labels.tolist() for _, labels in loader] for _ in range(3)]
        lopsided = WebDataset(["{folder}/s-0.tar", "{empty}"], stream=True)
        lopsided = Loader(lopsided, None, 2, shuffle=True)
        assert [len(list(lopsided)) for _ in range(4)] == [4] * 4
        json.dump([loader.seed, epochs], open(f"{tmp_path}/{{rank}}.json", "w"))
        dist.barrier()
        rank or os.wait()
    """,
        GLOO_SOCKET_IFNAME="lo",
    )
    (seed, first), (other_seed, second) = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert seed == other_seed
    for ours, theirs in zip(first, second, strict=True):
        assert len(ours) == len(theirs) and set(flat(ours + theirs)) == set(range(19))
        assert not set(ours[0]) & set(theirs[0])


def samples():
    return ((photo(k), k) for k in range(11))


def test_any_iterable_is_a_source(folder):
    torch, datasets = require("torch"), require("datasets")

    class Own(torch.utils.data.IterableDataset):
        def __iter__(self):
            return samples()

    rows = datasets.Dataset.from_list([{"image": cell(data), "label": k} for data, k in samples()])
    decoded = rows.cast_column("image", datasets.Image())
    expected = contents(Loader(list(samples()), CROP, 4))
    for source in (samples(), samples, Own(), rows.to_iterable_dataset(3), decoded.to_iterable_dataset(3)):
        assert contents(Loader(source, v2.Compose([CROP]), 4, to="numpy")) == expected
    shares = [labels_of(Loader(rows.to_iterable_dataset(4), None, 9, shard=(rank, 2))) for rank in range(2)]
    assert flat(shares) == [[0, 1, 2, 6, 7, 8], [3, 4, 5, 9, 10]]
    once = Loader(samples(), None, 4, shuffle=True)
    assert sorted(flat(labels_of(once))) == list(range(11))
    with pytest.raises(ValueError, match="only once"):
        list(once)
    endless = Loader(((photo(0), k) for k in itertools.count()), None, 2, steps_per_epoch=2)
    assert [labels_of(endless) for _ in range(2)] == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


def test_a_streams_own_error_comes_after_its_batches():
    def broken():
        yield from samples()
        raise KeyError("mine")

    batches = iter(Loader(broken, None, 4, on_error="skip"))
    assert labels_of(itertools.islice(batches, 2)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(KeyError, match="mine"):
        next(batches)


def test_a_stream_holds_only_its_buffer_and_its_read_ahead():
    class Counted(io.EncodedImage):
        pass

    alive, most = weakref.WeakSet(), 0

    def stream():
        for k in range(3000):
            alive.add(image := Counted(photo(0)))
            yield image, k

    for _ in Loader(stream, None, 10, shuffle=True, shuffle_buffer=50):
        most = max(most, len(alive))
    assert 50 <= most <= 200


def test_parquet_as_hugging_face_writes_it(tmp_path):
    datasets = require("datasets")
    mask = picture(12, 12).quantize(5)
    row = {"image": cell(photo(0)), "views": [cell(photo(1)), cell(photo(2))], "annotation": cell(encode(mask, "PNG"))}
    rows = datasets.Dataset.from_list([{**row, "caption": "é", "objects": {"area": [1.5, 2]}}] * 3)
    rows = rows.cast_column("image", datasets.Image()).cast_column("views", datasets.List(datasets.Image()))
    rows.to_parquet(tmp_path / "a.parquet")
    source = Parquet(tmp_path / "a.parquet")
    assert len(source) == 3 and next(iter(source))["objects"] == {"area": [1.5, 2]}
    for each in (source, rows.cast_column("views", datasets.List(datasets.Image(decode=False)))):
        (batch,) = Loader(each, None, 3, columns={"annotation": tv_tensors.Mask}, to="numpy")
        assert (batch["views"][1] == pillow_pixels(photo(2))).all() and (batch["annotation"] == np.array(mask)).all()
        assert list(batch["caption"]) == ["é"] * 3
    with pytest.warns(UserWarning, match="'annotation' is taken for a colour image"):
        (batch,) = Loader(Parquet(tmp_path / "a.parquet", ["image", "annotation"]), None, 3)
    assert list(batch) == ["image", "annotation"]
    with pytest.raises(ValueError, match=r"a.parquet.* not \['lable'\]"):
        Parquet(tmp_path / "a.parquet", ["lable"])


def test_bad_parquet(tmp_path):
    write(tmp_path, {"beside.jpg": photo(3), "page.parquet": b"<html>" * 9})
    cells = [cell(photo(0)), None, cell(b"junk"), {"bytes": None, "path": "beside.jpg"}, cell(None)]
    source = Parquet(write_parquet(tmp_path / "a", [{"image": each, "label": k} for k, each in enumerate(cells)]))
    with pytest.warns(UserWarning, match="a#[124]/image"):
        (batch,) = Loader(source, None, 9, on_error="skip")
    assert batch["label"].tolist() == [0, 3] and (batch["image"][1] == pillow_pixels(photo(3))).all()
    with pytest.raises(ValueError, match=r"page.parquet.*not a Parquet file"):
        Parquet(tmp_path / "page.parquet")
    write_parquet(tmp_path / "a", [{"image": cell(photo(1)), "label": 7}] * 5)
    with pytest.raises(ConnectionError, match="has changed"):
        list(source)


def hugging_face_rows():
    rows = [{"image": cell(photo(k)), "id": k} for k in range(12)]
    return require("datasets").Dataset.from_list(rows).to_iterable_dataset(3)


def label_by_id(rows):
    return rows.rename_column("id", "label")


HUGGING_FACE = {
    "add_column": lambda rows: rows.remove_columns("id").add_column("label", range(12)),
    "indices": lambda rows: label_by_id(rows).filter(lambda _, k: k % 5 < 3, with_indices=True),
    "batched": lambda rows: label_by_id(rows).map(
        lambda batch: batch, batched=True, batch_size=5, drop_last_batch=True
    ),
    "skip": lambda rows: label_by_id(rows).shuffle(seed=1, buffer_size=4).skip(6),
    "take": lambda rows: label_by_id(rows).shuffle(seed=1, buffer_size=4).take(6),
    "its own epoch": lambda rows: (rows := label_by_id(rows)).set_epoch(3) or rows,
}


@pytest.mark.parametrize("name", HUGGING_FACE)
def test_a_hugging_face_stream_keeps_its_meaning(name):
    source = HUGGING_FACE[name](hugging_face_rows())
    expected, plain = [row["label"] for row in source], Loader(source, None, 4)
    shuffled = [Loader(source, None, 1, shuffle=True)], [Loader(source, None, 1, shard=(rank, 2)) for rank in range(2)]
    for _ in range(3):
        assert flat(labels_of(plain)) == expected
        assert all(sorted(flat(flat(map(labels_of, ranks)))) == sorted(expected) for ranks in shuffled)
    assert [row["label"] for row in source] == expected


def test_a_shuffled_hugging_face_stream_that_repeats_its_order_warns():
    loader = Loader(label_by_id(hugging_face_rows()).shuffle(seed=1), None, 4)
    first = labels_of(loader)
    with pytest.warns(UserWarning, match="pass shuffle=True"):
        assert labels_of(loader) == first


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("bad", [range(4), range(20), range(10, 60)], ids=str)
@pytest.mark.parametrize("options", [{"drop_last": True}, {"shuffle": True, "shuffle_buffer": 1}], ids=str)
def test_a_stream_outlives_a_run_of_bad_samples(bad, options):
    def stream():
        return ((b"junk" if k in bad else photo(0), k) for k in range(200))

    batches = labels_of(Loader(stream, None, 4, on_error="skip", device="cpu", **options))
    assert len(batches) == 50 and set(flat(batches)) == set(range(200)) - set(bad)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_that_gets_an_empty_shard_goes_on(folder, tmp_path, shuffle):
    def build(rank):
        return Loader(source, None, 3, shuffle=shuffle, shard=(rank, 2), steps_per_epoch=4)

    source = WebDataset([folder / "s-0.tar", write_tar(tmp_path / "empty.tar", {})], stream=True)
    for rank in range(2):
        loader = build(rank)
        for _ in range(4):
            batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
            (resumed := build(rank)).load_state_dict(states[1])
            assert set(flat(labels_of(batches))) == set(range(7)) and labels_of(resumed) == labels_of(batches[2:])


def test_parquet_images_in_any_of_arrows_types(tmp_path):
    arrow, photos = require("pyarrow"), [photo(k % 3) for k in range(6)]
    for kind in (arrow.large_binary(), arrow.binary_view(), arrow.dictionary(arrow.int32(), arrow.binary())):
        data = arrow.array(photos, kind)
        cells = arrow.StructArray.from_arrays([data, arrow.nulls(6, arrow.string())], ["bytes", "path"])
        views = arrow.LargeListArray.from_arrays(range(7), data)
        for column in (data, cells, views):
            require("pyarrow.parquet").write_table(arrow.table({"image": column}), tmp_path / "a")
            (batch,) = Loader(Parquet(tmp_path / "a"), None, 6, device="cpu")
            images = batch["image"][0] if column is views else batch["image"]
            assert (images == np.stack(list(map(pillow_pixels, photos)))).all()


def test_hugging_faces_metadata_says_what_is_an_image(tmp_path):
    datasets, arrow = require("datasets"), require("pyarrow")
    features = {"photo": datasets.Image(), "sound": datasets.Audio(), "pair": {"left": datasets.Image()}}
    row = {"photo": cell(photo(0)), "sound": cell(b"RIFF"), "pair": {"left": cell(photo(1))}}
    table = arrow.Table.from_pylist([row] * 2, datasets.Features(features).arrow_schema)
    require("pyarrow.parquet").write_table(table, tmp_path / "a")
    (batch,) = Loader(Parquet(tmp_path / "a"), None, 2, device="cpu")
    assert (batch["photo"] == pillow_pixels(photo(0))).all() and (
        batch["pair"]["left"] == pillow_pixels(photo(1))
    ).all()
    assert list(batch["sound"]["bytes"]) == [b"RIFF"] * 2
