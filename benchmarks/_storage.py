"""The loader on shards, local and behind a slow server, beside `webdataset` and `datasets` through a DataLoader."""

import contextlib
import io
import itertools
import multiprocessing
import tarfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

import gpuvision as gv

from . import _imagenet
from ._harness import MEAN, STD
from ._server import serving

BATCH, SHARDS, PER_SHARD, BUFFER, DELAY = 64, 8, 384, 1000, 0.03
Epoch = Callable[[], Iterable[Any]]


def write_all(files: list[bytes], folder: Path) -> None:
    """The same samples as a folder, tar shards and Parquet files; and links that make ten times the shards."""
    import pyarrow.parquet

    (folder / "folder/0").mkdir(parents=True)
    contents = itertools.cycle(files)
    for shard in range(SHARDS):
        own = list(itertools.islice(contents, PER_SHARD))
        with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.GNU_FORMAT) as archive:
            for k, data in enumerate(own):
                (folder / f"folder/0/{shard}-{k}.jpg").write_bytes(data)
                for extension, content in (("jpg", data), ("cls", b"0")):
                    member = tarfile.TarInfo(f"{k}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        table = pyarrow.Table.from_pylist([{"image": {"bytes": data, "path": ""}, "label": 0} for data in own])
        # As Hugging Face writes images. A dictionary would store each repeated photo once.
        options = {"row_group_size": 100, "use_dictionary": False, "compression": "none"}
        pyarrow.parquet.write_table(table, folder / f"{shard}.parquet", **options)
    for shard, kind in itertools.product(range(SHARDS, 10 * SHARDS), ("tar", "parquet")):
        (folder / f"{shard}.{kind}").symlink_to(f"{shard % SHARDS}.{kind}")


def _serve(folder: Path, connection: Any) -> None:
    with serving(folder, DELAY) as server:
        connection.send(server.url)
        connection.recv()


@contextlib.contextmanager
def slow_server(folder: Path) -> Iterator[str]:
    """In a process of its own, so that it does not share our GIL."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=_serve, args=(folder, theirs), daemon=True).start()
    yield ours.recv()
    ours.send(None)


def ours(root: object, kind: str, shards: int = SHARDS) -> Epoch:
    readers: dict[str, Any] = {"tar": gv.data.WebDataset, "parquet": gv.data.Parquet}
    source = readers[kind](_names(root, kind, shards)) if kind in readers else gv.data.ImageFolder(f"{root}/folder")
    options: dict[str, Any] = {"shuffle": True, "shuffle_buffer": BUFFER, "layout": "CHW", "device": "cpu"}
    return gv.data.Loader(source, _imagenet.our_chain("train"), BATCH, **options).__iter__


def _names(root: object, kind: str, shards: int = SHARDS) -> list[str]:
    return [f"{root}/{shard}.{kind}" for shard in range(shards)]


def theirs(root: object, kind: str) -> Epoch:
    """The workers' buffers add up to ours, and shuffle files that are not yet decoded."""
    import torch
    from torchvision.transforms import v2

    warnings.filterwarnings("ignore", module="torch")
    to_float = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    chain, workers = v2.Compose([*_imagenet.geometry(v2, "train"), *to_float]), gv.get_num_threads()

    def prepare(data: bytes) -> Any:
        return chain(Image.open(io.BytesIO(data)).convert("RGB"))

    if kind == "tar":
        import webdataset

        shards = webdataset.WebDataset(_names(root, kind), shardshuffle=SHARDS).shuffle(BUFFER // workers)
        samples = shards.to_tuple("jpg", "cls").map_tuple(prepare, int)
    else:
        import datasets

        rows = datasets.IterableDataset.from_parquet(_names(root, kind)).shuffle(buffer_size=BUFFER // workers)

        class Samples(torch.utils.data.IterableDataset):  # Its own `map` would put each tensor through Arrow.
            def __iter__(self) -> Iterator[Any]:
                return ((prepare(row["image"]["bytes"]), row["label"]) for row in rows)

        samples = Samples()
    return torch.utils.data.DataLoader(samples, BATCH, num_workers=workers, persistent_workers=True).__iter__


def builders(folder: Path, url: str) -> dict[str, Callable[[], Epoch]]:
    """The peers come first, since their workers must fork before our threads start."""
    places, peers = {"local": folder, "server": url}, {"tar": "webdataset", "parquet": "datasets"}
    return {
        **{f"{peers[kind]}, {place}": partial(theirs, places[place], kind) for kind in peers for place in places},
        "folder": partial(ours, folder, "folder"),
        **{f"{kind}, {place}": partial(ours, places[place], kind) for kind in peers for place in places},
    }
