"""Files that change, stall or are refused, behind HTTP, S3 and chained URLs. Every server is our own, on loopback."""

import os
import pickle
import threading
import traceback
import zipfile

import pytest

from benchmarks._server import serving
from gpuvision.data import ImageFolder, Loader, Parquet, SegmentationFolder, TFRecord, WebDataset
from gpuvision.data._storage import _remote

from ..support import encode, jpeg, picture, require, run_python
from ..writers import cell, write, write_parquet, write_tar

PHOTO = jpeg(12, 12)


def labels_of(source, batch_size=4, **options):
    batches = Loader(source, None, batch_size, device="cpu", **options)
    return [label for batch in batches for label in batch["label" if isinstance(batch, dict) else 1].tolist()]


def shard(path, labels):
    """Shards of equally many labels with equally many digits have the same size."""
    if path.suffix == ".parquet":
        return write_parquet(path, [{"image": cell(jpeg(40, 40, k % 10)), "label": k} for k in labels], 2)
    return write_tar(path, [pair for k in labels for pair in [(f"{k}.jpg", PHOTO), (f"{k}.cls", b"%d" % k)]])


@pytest.fixture
def server(tmp_path, monkeypatch):
    require("fsspec")
    monkeypatch.setattr(_remote, "_FIRST_WAIT", 0.001)
    monkeypatch.setattr(_remote, "BLOCK", 2048)
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def stalled(server):
    """Set once a GET is being held up. It is let go after the test."""
    is_stalled, may_go_on = threading.Event(), threading.Event()

    def stall(method, path):
        if method == "GET" and "slow" in path:
            is_stalled.set()
            may_go_on.wait()

    server.fault = stall
    yield is_stalled
    may_go_on.set()


def test_a_stalled_request_does_not_hold_up_close_or_exit(server, stalled, tmp_path):
    write(tmp_path, {"slow.jpg": PHOTO})
    shard(tmp_path / "a.tar", range(9))
    shard(tmp_path / "slow.tar", range(9))
    loader = Loader([f"{server.url}/slow.jpg"] * 4, None, 2, device="cpu")
    batches = iter(loader)
    assert stalled.wait(60)
    (closing := threading.Thread(target=loader.close)).start()
    closing.join(10)
    assert not closing.is_alive() and list(batches) == []
    run_python(f"""
        import os, signal, threading, time
        from gpuvision.data import Loader, WebDataset, _remote
        _remote._TIMEOUT = 10_000
        shards = WebDataset(["{server.url}/a.tar", "{server.url}/slow.tar"])
        files = iter(Loader(["{server.url}/slow.jpg"], None, 1, device="cpu"))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            list(Loader(shards, None, 99, device="cpu"))
        except KeyboardInterrupt:
            signal.alarm(60)
    """)


@pytest.mark.parametrize("source", ["files", "lambda: iter(files)"])
def test_an_iterator_that_is_alive_across_a_fork_raises_in_the_child(tmp_path, source):
    write(tmp_path, {"a.jpg": PHOTO})
    run_python(f"""
        import os, signal
        from gpuvision.data import Loader
        files = ["{tmp_path}/a.jpg"] * 40
        batches = iter(loader := Loader({source}, None, 2, device="cpu"))
        next(batches)
        if not os.fork():
            signal.alarm(60)
            try:
                list(batches)
            except RuntimeError as error:
                os._exit("fork" not in str(error) or len(list(loader)) != 20)
            os._exit(1)
        assert os.wait()[1] == 0 and len(list(batches)) == 19
    """)


def test_a_stalled_request_times_out(server, stalled, monkeypatch):
    monkeypatch.setattr(_remote, "_TIMEOUT", 0.05)
    with pytest.raises(ConnectionError, match=r"slow.jpg.*after 1 retries"):
        labels_of([(f"{server.url}/slow.jpg", 0)], retries=1)


@pytest.fixture(scope="module")
def s3():
    """moto, with the options that reach it and a file system that writes to it."""
    s3fs, moto = require("s3fs"), require("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        }
        (writer := s3fs.S3FileSystem(**options, skip_instance_cache=True)).mkdir("bucket")
        yield options, writer
        server.stop()


@pytest.fixture(params=["http", "s3", "memory"])
def store(request, server, tmp_path):
    """The URL of a folder, options for it, and a function that makes it a copy of `tmp_path`."""
    if request.param == "http":
        return server.url, {}, lambda: None
    options, writer = (
        request.getfixturevalue("s3") if request.param == "s3" else ({}, require("fsspec").filesystem("memory"))
    )
    url = f"{request.param}://bucket/{tmp_path.name}"

    def upload():
        for path in filter(os.path.isfile, tmp_path.rglob("*")):
            writer.pipe_file(f"{url}/{path.relative_to(tmp_path)}", path.read_bytes())

    return url, {"storage_options": options}, upload


@pytest.mark.parametrize("later", [range(150, 250), range(150, 170)], ids=["same size", "smaller"])
def test_a_shard_that_is_replaced_while_it_is_read(store, tmp_path, later):
    url, options, upload = store
    shard(tmp_path / "a.tar", range(100, 200))
    upload()
    items = iter(WebDataset(f"{url}/a.tar", **options))
    assert next(items)[1] == 100
    os.replace(shard(tmp_path / "b.tar", later), tmp_path / "a.tar")
    upload()
    with pytest.raises(ConnectionError, match=r"a.tar' has changed"):
        list(items)


def test_a_local_stream_that_is_overwritten_while_it_is_read(tmp_path):
    items = iter(WebDataset(shard(tmp_path / "a.tar", range(1000, 1500)), stream=True))
    next(items)
    shard(tmp_path / "a.tar", range(2000, 2500))
    with pytest.raises(ConnectionError, match="has changed"):
        list(items)


def test_parquet_is_not_read_with_an_old_footer(store, tmp_path):
    url, options, upload = store
    size = shard(tmp_path / "a.parquet", range(10, 14)).stat().st_size
    upload()
    source = pickle.loads(pickle.dumps(Parquet(f"{url}/a.parquet", **options)))
    assert labels_of(source) == [10, 11, 12, 13] and shard(tmp_path / "a.parquet", range(20, 24)).stat().st_size == size
    upload()
    with pytest.raises(ConnectionError, match="has changed"):
        labels_of(source)


def test_listings_and_sizes_are_fresh(store, tmp_path):
    url, options, upload = store
    for count in (1, 3):
        write(tmp_path, {f"photos/{name}/{k}.jpg": PHOTO for name in "abc"[:count] for k in range(count)})
        shard(tmp_path / "a.tar", range(4 * count))
        upload()
        assert labels_of(ImageFolder(f"{url}/photos", **options)) == sorted(list(range(count)) * count)
        shards = WebDataset(f"{url}/*.tar" if count == 1 else f"{url}/a.tar", **options)
        assert labels_of(shards) == list(range(4 * count))


def test_a_pattern_means_what_it_does_on_a_disk(store, tmp_path):
    url, options, upload = store
    for name in ("t-00-of-2", "t-01-of-2", "t-001-of-2", ".t-02-of-2", "u[1]", "u1", "v"):
        shard(tmp_path / name, [1])
    upload()
    for pattern in ("t-??-of-2", "t-0[1-9]-of-2", "*-of-2", "t-?*1-of-2", "u[1]", "?", "t-{00..01}-of-?"):
        found = [WebDataset(f"{root}/{pattern}", **options).shards for root in (tmp_path, url)]
        assert list(map(os.path.basename, found[0])) == list(map(os.path.basename, found[1]))


def test_s3_gets_enough_connections_and_keeps_the_users_settings(s3):
    options = s3[0] | {"config_kwargs": {"read_timeout": 7}}
    config = _remote.Remote(options).ask("s3://bucket", lambda system, _: system.s3.meta.config)
    assert (config.max_pool_connections, config.read_timeout) == (64, 7)


def test_files_in_an_archive(server, tmp_path):
    mask = encode(picture(12, 12).convert("L"), "PNG")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in ("a/0", "b/1", "b/2"):
            archive.writestr(f"photos/{name}.jpg", PHOTO)
            archive.writestr(f"masks/{name}.png", mask)
        for name in ("0.tar", "0.parquet"):
            archive.write(shard(tmp_path / name, [5, 6]), name)
    for outer in (f"file://{tmp_path}/set.zip", f"{server.url}/set.zip"):
        assert labels_of(ImageFolder(f"zip://photos::{outer}")) == [0, 1, 1]
        assert len(list(SegmentationFolder(f"zip://photos::{outer}", f"zip://masks::{outer}"))) == 3
        assert (
            labels_of(WebDataset(f"zip://*.tar::{outer}")) == labels_of(Parquet(f"zip://?.parquet::{outer}")) == [5, 6]
        )


def test_a_signed_url_is_sent_as_it_is(server, tmp_path):
    write(tmp_path, {"a b.jpg": PHOTO})
    shard(tmp_path / "a.tar", [3])
    query = "?X-Amz-Credential=id%2F2026%3A&X-Amz-Signature=a%2Fb%7E%2B"
    assert labels_of(WebDataset(f"{server.url}/a.tar{query}")) == [3]
    assert labels_of([(f"{server.url}/a%20b.jpg{query}", 0), (f"{server.url}/a b.jpg", 1)]) == [0, 1]
    assert {path for _, path, _ in server.requests} == {f"/a.tar{query}", f"/a%20b.jpg{query}", "/a%20b.jpg"}


@pytest.mark.parametrize("fault", [None, 403, 404, 503])
@pytest.mark.parametrize(
    "read", [WebDataset, TFRecord, Parquet, lambda url, retries: labels_of([url], retries=retries)]
)
def test_errors_hide_passwords_and_signatures(server, tmp_path, read, fault):
    write(tmp_path, {"junk": b"junk" * 200})
    server.fault = lambda *_: fault
    url = server.url.replace("://", "://me:SECRET@") + "/junk?id=3&Signature=SECRET"
    with pytest.raises((OSError, ValueError)) as raised:
        read(url, retries=1)
    text = "".join(traceback.format_exception(raised.value))
    assert "junk?id=3" in text and "SECRET" not in text


def test_parquet_from_a_server_without_ranges_is_downloaded_once(server, tmp_path):
    shard(tmp_path / "a.parquet", range(120))
    server.sends_ranges = False
    source = Parquet(f"{server.url}/a.parquet")
    assert sorted(labels_of(source, shuffle=True)) == list(range(120))
    assert [method for method, _, _ in server.requests].count("GET") == 1


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("count", [3, 60])
def test_a_refused_file_is_skipped_unless_nearly_all_are(server, tmp_path, count):
    write(tmp_path, {"a.jpg": PHOTO})
    urls = [(f"{server.url}/a.jpg?n={k}", k) for k in range(count)]
    server.fault = lambda _, path: 403 if path.endswith("n=1") else None
    assert labels_of(urls, on_error="skip") == [0, *range(2, count)]
    with pytest.raises(ConnectionError, match=r"n=1.*403"):
        labels_of(urls)
    server.fault = lambda _, path: None if path.endswith("n=7") else 403
    with pytest.raises(ConnectionError, match="files were refused"):
        labels_of(urls, on_error="skip")


class GoogleError(Exception):
    """As gcsfs's `HttpError`."""

    code = 401


def hub_error():
    hub, httpx = require("huggingface_hub.errors"), require("huggingface_hub.utils._http").httpx2
    return hub.HfHubHTTPError("gated", response=httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1")))


@pytest.mark.parametrize("refusal", [lambda: OSError("Forbidden: b/o/a.tar\n"), GoogleError, hub_error])
def test_buffered_file_systems_fetch_no_more_than_is_read_and_refusals_are_final(server, tmp_path, refusal):
    fsspec, data, spans, errors = require("fsspec"), shard(tmp_path / "a.tar", range(99)).read_bytes(), [], []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            spans.append(len(data[start:end]))
            return data[start:end]

    class StandIn(fsspec.AbstractFileSystem):
        """Like the Hub's, it has no `cat_file` of its own."""

        protocol, cachable = "standin", False

        def info(self, path):
            if errors:
                raise errors.pop()
            return {"name": path, "size": len(data), "type": "file"}

        def _open(self, path, mode, **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation("standin", StandIn, clobber=True)
    assert labels_of(WebDataset("standin://a.tar")) == list(range(99)) and max(spans) <= _remote.BLOCK
    errors += [refusal()] * 2
    with pytest.raises(ConnectionError, match="after 0 retries"):
        WebDataset("standin://a.tar")
