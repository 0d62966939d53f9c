"""Reading a batch's files as columns gives what reading them one by one gives, and a bad file costs one file."""

import collections
import gc
import io as stdio
import os
import sys
import tarfile
import threading

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision._backends.cpu import _run as cpu_run
from gpuvision._decode import _builtin, _host, _nvjpeg
from gpuvision._decode._first_use import probe_jpeg
from gpuvision.data import ImageFolder, Loader, Padded, TFRecord, WebDataset
from gpuvision.raw_kernels import _jpeg
from gpuvision.transforms import v2

from ..fuzz import _sized, framed
from ..support import assert_close, assert_same_bits, encode, eval_chain, jpeg, picture, train_chain

CUT_PNG = encode(picture(40, 40), "PNG")[:200]  # Only decoding finds out.


def made_up(count):
    return [jpeg(24 + k % 7, 30 + k % 11, k) for k in range(count)]


def record(data, label):
    features = {"image/encoded": _sized(1, _sized(1, data))}
    features |= {} if label is None else {"image/class/label": _sized(3, _sized(1, bytes([label % 100])))}
    return framed(_sized(1, b"".join(_sized(1, _sized(1, k.encode()) + _sized(2, v)) for k, v in features.items())))


def source_of(kind, files, folder):
    folder.mkdir(exist_ok=True)
    paths = [str(folder / str(k % 3) / f"{k:04}.jpg") for k in range(len(files))]
    for path, data in zip(paths, files, strict=True):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
    if kind.endswith("records"):
        (folder / "r").write_bytes(b"".join(record(d, k if kind == "records" else None) for k, d in enumerate(files)))
        return TFRecord(folder / "r", label_offset=-1)
    if kind == "tar":
        with tarfile.open(folder / "s.tar", "w") as archive:
            for k, data in enumerate(files):
                for extension, content in (("jpg", data), ("cls", b"%d\n" % k)):
                    member = tarfile.TarInfo(f"{k}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, stdio.BytesIO(content))
        return WebDataset(folder / "s.tar")
    lists = {"paths": paths, "array": np.array(paths), "bytes": files, "pairs": [(p, k) for k, p in enumerate(paths)]}
    return lists[kind] if kind in lists else ImageFolder(folder)


KINDS = ["paths", "array", "bytes", "pairs", "folder", "tar", "records", "bare records"]


class OneByOne:
    def __init__(self, source):
        self.source = source

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        item = self.source[index]
        if isinstance(self.source, list | np.ndarray):
            return (io.EncodedImage(item[0]), item[1]) if type(item) is tuple else io.EncodedImage(item)
        return item


def epoch(source, chain, size=20, **options):
    with Loader(source, chain, size, **{"device": "cpu", **options}) as loader:
        batches = [gv._record._sample.flatten(batch)[0] for batch in loader]
    return [[gv.interop.convert(leaf, "numpy") for leaf in batch] for batch in batches], list(map(str, loader.skipped))


def assert_same_epochs(ours, expected):
    assert ours[1] == expected[1]
    for batch, other in zip(ours[0], expected[0], strict=True):
        for leaf, other_leaf in zip(batch, other, strict=True):
            assert_same_bits(leaf, other_leaf)


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("kind", KINDS)
def test_columns_give_the_batches_and_errors_of_items(backend, tmp_path, kind):
    io.configure_decoder(decoder="builtin")
    files = made_up(50)
    files[3], files[9], files[17], files[30] = b"", encode(picture(30, 30), "PNG"), files[17][:-9], CUT_PNG
    source = source_of(kind, files, tmp_path)
    for options in ({}, {"drop_last": True}, {"pad_last": True}):
        options |= {"shuffle": True, "on_error": "skip"}
        ours = epoch(source, train_chain(8), device=backend.device, **options)
        assert_same_epochs(ours, epoch(OneByOne(source), train_chain(8), **options))
        assert len(ours[1]) == 3 or options.get("drop_last")


@pytest.mark.parametrize("chain", [train_chain(8), eval_chain(8)], ids=["train", "eval"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_python_call_is_made_for_a_further_sample(machine, tmp_path, kind, chain):
    io.configure_decoder(decoder="builtin")
    source, counts, package = source_of(kind, made_up(128), tmp_path), [], os.path.dirname(gv.__file__)

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            counts[-1][frame.f_code.co_qualname] += 1

    for size in (32, 32, 128):
        gc.collect()  # Finalizers are calls too.
        counts.append(collections.Counter())
        threading.setprofile(count), sys.setprofile(count)
        try:
            with Loader(source, chain, size, shuffle=True, prefetch=0, read_threads=1) as loader:
                next(iter(loader))
        finally:
            threading.setprofile(None), sys.setprofile(None)
    assert counts[1].total() > 100 and (counts[2] - counts[1]).total() < 16, (
        counts[2] - counts[1]
    )  # TFRecord takes its records 32 at a time.


def test_files_that_cannot_be_read_say_why(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "good").write_bytes(jpeg(9, 9))
    odd = [str(tmp_path / name) for name in ("pipe", "empty", "missing", "")] + ["/dev/zero", ""]
    for paths in (odd, ["a\0b"], ["\ud800"]):
        items = [str(tmp_path / "good"), *paths, jpeg(9, 9)]
        (batch, errors), expected = v2.Identity().batch(io.EncodedBatch(items), on_error="skip"), []
        for index, path in enumerate(paths, 1):
            with pytest.raises(gv.DecodeError) as caught:
                io.decode(path)
            expected.append((type(caught.value), f"sample {index}: {caught.value}"))
        assert len(batch) == 2 and [(type(error), str(error)) for error in errors] == expected


def test_a_batch_that_outgrows_the_guess_at_its_size(tmp_path):
    source = source_of("paths", [*made_up(20), *(jpeg(200, 200, k) for k in range(20))], tmp_path)
    assert_same_epochs(epoch(source, train_chain(8), prefetch=0), epoch(OneByOne(source), train_chain(8)))


def test_an_encoded_batch_is_a_list_of_encoded_images(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(9, 12))
    files = io.EncodedBatch([tmp_path / "a.jpg", bytearray(jpeg(9, 12, 1))], "GRAY")
    assert len(files) == 2 and files[-1].width == 12 and files[0].path == str(tmp_path / "a.jpg")
    assert_close(v2.Identity().batch(files), np.stack(io.decode(list(files))))
    with pytest.raises(TypeError, match="for one file, use EncodedImage"):
        io.EncodedBatch("a.jpg")
    with pytest.raises(ValueError, match="no samples"):
        v2.Identity().batch(io.EncodedBatch([]))


@pytest.mark.parametrize("form", ["columns", "nested", "items", "declines", "fails"])
def test_a_users_read_batch(form):
    files, asked = made_up(40), []

    class Source:
        def __len__(self):
            return len(files)

        def __getitem__(self, k):
            return {"image": io.EncodedImage(files[k]), "target": {"label": k}}

        def read_batch(self, indices):
            asked.append(indices)
            if form == "fails":
                raise OSError("try again")
            images = io.EncodedBatch([files[k] for k in indices])
            return {
                "columns": {"image": images, "target": {"label": np.array(indices)}},
                "nested": {"image": images, "target": [{"label": k} for k in indices]},
                "items": [self[k] for k in indices],
            }.get(form)

    assert_same_epochs(epoch(Source(), train_chain(8)), epoch(OneByOne(Source()), train_chain(8)))
    assert sorted(asked) == [list(range(20)), list(range(20, 40))]
    Source.read_batch = lambda self, indices: (io.EncodedBatch(files[:3]), [0, 1, 2])
    with pytest.raises(ValueError, match="gave 3 samples for 20 indices"):
        epoch(Source(), None)


def test_a_subclass_that_changes_its_items_is_not_gone_around(tmp_path):
    class Shifted(ImageFolder):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, label + 10

    source_of("folder", made_up(20), tmp_path)
    assert set(epoch(Shifted(tmp_path), train_chain(8))[0][0][1].tolist()) == {10, 11, 12}


@pytest.fixture
def decodes(monkeypatch):
    """How often each file has been given to a decoder."""
    counts, on_host = collections.Counter(), cpu_run.files_on

    def watch(cls):
        def decode(self, files, *arguments, original=cls.decode):
            counts.update(bytes(files.file_of(row).data) for row in range(len(files)))
            return original(self, files, *arguments)

        monkeypatch.setattr(cls, "decode", decode)

    def files_on(tape):
        if found := on_host(tape):
            counts.update(bytes(found[0].file_of(row).data) for row in range(len(found[0])))
        return found

    watch(_builtin.BuiltinDecoder), watch(_nvjpeg.NvjpegDecoder), watch(_host.HostThenUpload)
    monkeypatch.setattr(cpu_run, "files_on", files_on)
    return counts


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("decoder", ["builtin", "nvimgcodec"])
@pytest.mark.parametrize(
    ("chain", "options"),
    [
        (train_chain(8), {}),
        (train_chain(8), {"drop_last": True}),
        (v2.MultiView([train_chain(8), eval_chain(7)]), {"drop_last": True}),
        (v2.Compose([v2.RandomResizedCrop(8), v2.RandAugment()]), {"drop_last": True}),
        (v2.Identity(), {"collate": Padded(), "pad_last": True}),
        (v2.Compose([v2.Lambda(lambda x: x), v2.CenterCrop(9)]), {"drop_last": True}),
    ],
    ids=["dropped", "replaced", "views", "each", "padded", "cut"],
)
def test_a_bad_file_costs_one_file(backend, decodes, decoder, chain, options):
    io.configure_decoder(decoder=decoder)
    files = made_up(200)
    files[7], files[150] = CUT_PNG, CUT_PNG + b"?"
    batches, skipped = epoch(files, chain, 50, device=backend.device, on_error="skip", **options)
    assert len(skipped) == 2 and sum(len(batch[0]) for batch in batches) == (200 if options else 198)
    del decodes[probe_jpeg().file.data]  # A real GPU is checked only once in a process.
    assert decodes.total() == (202 if options else 200)


@pytest.mark.parametrize("collate", ["stack", "list", Padded()], ids=["stack", "list", "padded"])
@pytest.mark.parametrize("count", [3, 20])
def test_the_rest_of_a_batch_is_as_if_the_bad_file_had_not_been_there(backend, collate, count):
    """The bad file is the largest, so that padding would show it."""
    chain = train_chain(8) if collate == "stack" else v2.RandomHorizontalFlip()
    samples = [(io.EncodedImage(data), k) for k, data in enumerate([CUT_PNG, *made_up(count)])]
    options = {"seed": 1, "collate": collate, "device": backend.device}
    batch, errors = chain.batch(samples, on_error="skip", **options)
    expected = chain.batch(samples[1:], indices=range(1, count + 1), **options)
    assert [error.index for error in errors] == [0]
    for ours, theirs in zip(*(gv._record._sample.flatten(each)[0] for each in (batch, expected)), strict=True):
        assert ours == theirs if type(ours) is int else np.array_equal(backend.get(ours), backend.get(theirs))


@pytest.mark.parametrize("chain", [train_chain(8), v2.Compose([v2.RandomResizedCrop(8), v2.RandAugment()])])
def test_the_loader_reads_statuses_a_batch_late_on_its_own_thread(machine, monkeypatch, chain):
    io.configure_decoder(decoder="builtin")
    submitted, start = threading.Event(), gv.data._loader._batches.BatchBuilder.start

    def once_all_are_read(*arguments):
        assert submitted.wait(60)
        return start(*arguments)

    monkeypatch.setattr(gv.data._loader._batches.BatchBuilder, "start", once_all_are_read)
    with Loader(made_up(60), chain, 20, prefetch=3, read_threads=1) as loader:
        batches = iter(loader)
        loader._runner._workers.readers.submit(submitted.set)
        assert len(list(batches)) == 3
    assert machine.launches[: 2 * len(_jpeg.KERNELS)] == [*_jpeg.KERNELS] * 2
    assert {thread.name for thread in machine.waiting_threads} == {"gpuvision-batch_0"}
