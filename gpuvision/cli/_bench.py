"""`gpuvision bench`: how fast the loader runs on a folder, and where the time goes."""

import argparse
import importlib
import importlib.util
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from .._base._random import sample_keys
from .._base._threads import get_num_threads
from .._decode._choice import decoder_name
from .._decode._encoded import EncodedBatch, EncodedImage
from .._decode._options import DECODERS
from .._record._input_batch import InputBatch
from .._record._pending import Pending, lift
from .._record._sample import flatten
from .._run._batch import start_batch
from .._run._call import Call
from .._run._failures import Failures
from ..data import Loader
from ..interop._gpu import HOST, Gpu
from ..io import configure_decoder
from ..recipes import IMAGENET_MEAN, IMAGENET_STD
from ..transforms import v2
from ..transforms.v2._transform import record
from ._arguments import ALL_RECIPES, count, load_recipe, pictures_in, printable


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="time the loader on your own images",
        description="Time the loader on a folder of images. If torchvision is installed, time its DataLoader too.",
    )
    parser.add_argument("folder", type=Path, help="a folder of images; its subfolders are searched too")
    parser.add_argument(
        "--recipe",
        default=ALL_RECIPES[0],
        metavar="NAME|module:attr",
        help="the pipeline, given as for preview (default: %(default)s)",
    )
    parser.add_argument("--batch-size", type=count, default=64, help="the images in each batch (default: %(default)s)")
    parser.add_argument(
        "--batches",
        type=count,
        default=20,
        help="the number of batches to time, after a warm-up (default: %(default)s)",
    )
    parser.add_argument("--device", help="cpu or gpu (default: the GPU, if one is usable)")
    parser.add_argument("--decoder", choices=DECODERS, help="the JPEG decoder to use on a GPU (default: auto)")
    parser.add_argument("--fast-decode", action="store_true", help="let the CPU decoder shrink large JPEGs")
    parser.set_defaults(run=_run)


def _seconds(work: Callable[[], object], wait: Callable[[], None]) -> float:
    """The least of three, after one that compiles."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _breakdown(
    chain: v2.Transform, paths: list[str], options: argparse.Namespace, wait: Callable[[], None]
) -> dict[str, float]:
    """Seconds for one batch. Decoding and the kernels share their threads, so the first is found by leaving it out."""
    keys = sample_keys(len(paths), 0, 0, None)

    def new_call() -> Call:
        call = chain._batch_call(None, options.device)
        call.collate = "stack"
        call.fast_decode, call.failures = options.fast_decode, Failures(range(len(paths)))
        return call

    def read() -> InputBatch:
        with new_call().reading():
            return InputBatch.from_columns(EncodedBatch(paths))

    def make(inputs: InputBatch) -> None:
        start_batch(partial(record, chain), inputs, keys, new_call()).finish()

    def plan_only() -> None:
        record(chain, files.groups(keys.copy(), np.arange(len(paths)), together=True), new_call())

    files, arrays = read(), v2.Identity().batch(EncodedBatch(paths), collate="list", device=options.device)
    decoded = InputBatch([list(map(Pending.decoded, arrays))])
    whole, without_decode = _seconds(lambda: make(files), wait), _seconds(lambda: make(decoded), wait)
    planning = _seconds(plan_only, wait)
    return {
        "read": _seconds(read, wait),
        "decode": max(whole - without_decode, 0),
        "plan": planning,
        "kernels": max(without_decode - planning, 0),
    }


def _rate(name: str, batches: Iterable[Any], options: argparse.Namespace, wait: Callable[[], None]) -> float:
    """Images per second. The time starts with the pass, so that no prefetched batch is had for free."""
    done, start = 0, time.perf_counter()
    with tqdm(total=options.batches * options.batch_size, desc=name, unit=" images", leave=False, disable=None) as bar:
        for batch in batches:
            done += (size := len(flatten(batch)[0][0]))
            bar.update(size)
    wait()
    return done / (time.perf_counter() - start)


class _WithPillow:
    def __init__(self, paths: list[str], chain: Any) -> None:
        self.paths, self.chain = paths, chain

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        from PIL import Image

        return self.chain(Image.open(self.paths[index]).convert("RGB"))


def _torchvision_loader(paths: list[str], options: argparse.Namespace) -> Any:
    torch, theirs = importlib.import_module("torch"), importlib.import_module("torchvision.transforms.v2")
    train = [theirs.RandomResizedCrop(224), theirs.RandomHorizontalFlip()]
    steps = train if options.recipe.endswith("train") else [theirs.Resize(256), theirs.CenterCrop(224)]
    steps += [
        theirs.PILToTensor(),
        theirs.ToDtype(torch.float32, True),
        theirs.Normalize(IMAGENET_MEAN, IMAGENET_STD, True),
    ]
    dataset = _WithPillow(paths, theirs.Compose(steps))
    return torch.utils.data.DataLoader(dataset, options.batch_size, num_workers=get_num_threads())


def _run(options: argparse.Namespace) -> int:
    configure_decoder(decoder=options.decoder)
    chain, total = load_recipe(options.recipe), options.batches * options.batch_size
    found = pictures_in(options.folder)
    found = found[:: max(len(found) // total, 1)][:total]
    settings: dict[str, Any] = {
        "device": options.device,
        "fast_decode": options.fast_decode,
        "on_error": "skip",
        "shard": None,
    }
    with Loader(found, chain, options.batch_size, **settings) as loader, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _rate("warming up", loader, options, lambda: None)
    for error in loader.skipped:
        print(printable(f"leaving out {error}"))
    bad = {vars(error)["index"] for error in loader.skipped}
    if not (good := [path for index, path in enumerate(found) if index not in bad]):
        raise ValueError(f"no picture in {str(options.folder)!r} can be read")
    paths = (good * -(-total // len(good)))[:total]
    call, first = chain._batch_call(None, options.device), EncodedImage(good[0])
    device = call.device_for([lift(first)])
    wait = (lambda: None) if device == HOST else Gpu.get(device).synchronize

    with Loader(paths, chain, options.batch_size, **settings) as loader:
        ours = _rate("gpuvision", loader, options, wait)
    where = "the CPU" if device == HOST else Gpu.get(device).name
    print(
        f"{options.recipe} on {where}, {get_num_threads()} threads, {len(good):,} files, which the system has cached "
        f"by now"
    )
    decoder = decoder_name(EncodedBatch(good[:1])._files().file_of(0), call.decoder_options(), device != HOST)
    print(f"the first file is decoded with {decoder}")
    print(f"gpuvision    {ours:9,.0f} images per second")
    if options.recipe.replace("-", "_") in ALL_RECIPES[:2] and importlib.util.find_spec("torchvision"):
        theirs = _rate("torchvision", _torchvision_loader(paths, options), options, lambda: None)
        print(
            f"torchvision  {theirs:9,.0f} images per second, in a DataLoader with a worker per thread: "
            f"{ours / theirs:.1f}x"
        )
    parts = _breakdown(chain, paths[: options.batch_size], options, wait)
    for name, seconds in parts.items():
        print(
            f"  {name:<8}{seconds * 1e6 / options.batch_size:9,.0f} us per image {seconds / sum(parts.values()):5.0%}"
        )
    return 0
