"""Files behind URLs. fsspec does the transport; this adds retries, and checks that nothing is missing."""

import itertools
import operator
import re
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import DecodeError, SourceError
from .._folders import is_litter
from ._ahead import map_ahead

RETRIES = 6
BLOCK, _HEAD = 1 << 22, 512
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0  # seconds, doubling
_BLOCKS_AHEAD, _FILES_AHEAD, _FILES_AT_ONCE = 12, 3, 64
_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")


def is_url(path: Any) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def as_local(path: str) -> str:
    """A path, if it is a "file://" URL."""
    return path.removeprefix("file://")


def _is_final(error: BaseException) -> bool:
    """Whether asking again would only get the same answer."""
    # fsspec reports any failure to learn an HTTP file's size as a missing file, with the true error as its cause.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    if isinstance(status := getattr(cause, "status", None), int) and status >= 400:
        return status < 500 and status not in (408, 425, 429)
    if isinstance(error, FileNotFoundError):
        return not type(cause).__module__.startswith("aiohttp") and not isinstance(
            cause, TimeoutError | ConnectionError
        )
    return isinstance(error, PermissionError | IsADirectoryError | ImportError | TypeError | MemoryError)


def _is_missing(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) and getattr(error.__cause__, "status", 404) in (404, 410)


class Opened(NamedTuple):
    """A file's size and its first bytes. They are the whole file if its server cannot send a part."""

    url: str
    size: int
    head: bytes


class Remote:
    """How to reach URLs: fsspec's `storage_options`, and how many times a failed request is made again."""

    def __init__(self, storage_options: Mapping[str, Any] | None = None, retries: int = RETRIES) -> None:
        if operator.index(retries) < 0:
            raise ValueError(f"retries must be at least 0, got {retries}")
        self.options, self.retries = dict(storage_options or {}), retries

    def _locate(self, url: str) -> tuple[Any, str]:
        try:
            import fsspec
        except ImportError as error:
            raise ImportError(f"reading {url!r} needs fsspec; install gpuvision's remote extra") from error
        return fsspec.url_to_fs(url, **self.options)

    def _ask(self, url: str, request: Callable[[Any, str], Any]) -> Any:
        (system, path), attempt = self._locate(url), 0
        while True:
            try:
                return request(system, path)
            except Exception as error:
                if _is_final(error) and _is_missing(error):
                    raise FileNotFoundError(f"there is no file at {url!r}; check the URL") from error
                if _is_final(error) or attempt == self.retries:
                    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
                    raise SourceError(
                        f"cannot read {url!r} after {attempt} retries ({type(cause).__name__}: {cause}); "
                        "check the connection and storage_options, or pass a larger retries="
                    ) from error
            time.sleep(min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT))
            attempt += 1

    def fetch(self, url: str) -> bytes:
        """One sample's file."""
        try:
            return self._ask(url, lambda system, path: system.cat_file(path))
        except FileNotFoundError:
            raise DecodeError("there is no such file; check the URL", url) from None

    def fetch_all(self, urls: Sequence[str]) -> list[bytes | DecodeError]:
        """Many requests are under way at once."""
        system, results = self._locate(urls[0])[0], list[Any]([None] * len(urls))
        if system.async_impl and len({url.partition("://")[0] for url in urls}) == 1 and "::" not in urls[0]:
            results = system.cat_ranges(list(urls), None, None, batch_size=_FILES_AT_ONCE, on_error="return")
        if rows := [row for row, result in enumerate(results) if not isinstance(result, bytes)]:
            for row, result in zip(rows, map_ahead(self._try_fetching, [urls[k] for k in rows], 16), strict=True):
                results[row] = result
        return results

    def _try_fetching(self, url: str) -> bytes | DecodeError:
        try:
            return self.fetch(url)
        except DecodeError as error:
            return error

    def open(self, url: str, head: int = _HEAD) -> Opened:
        size = self._ask(url, lambda system, path: system.size(path))
        if size is None:
            data = self._ask(url, lambda system, path: system.cat_file(path))
            return Opened(url, len(data), data)
        return Opened(url, size, self._part(url, size, 0, min(head, size)))

    def read(self, file: Opened, start: int, end: int) -> bytes:
        end = min(end, file.size)
        if end <= len(file.head) or end <= start:
            return file.head[start:end]
        data = self._part(file.url, file.size, start, end)
        return data if len(data) == end - start else data[start:end]

    def _part(self, url: str, size: int, start: int, end: int) -> bytes:
        def request(system: Any, path: str) -> bytes:
            data = system.cat_file(path, start=start, end=end)
            if len(data) not in (end - start, size):
                raise ConnectionError(f"it sent {len(data):,} bytes in place of {end - start:,}")
            return data

        return self._ask(url, request) if start < end else b""

    def stream(self, urls: Iterable[str]) -> Iterator[Iterator[bytes]]:
        """Each file's blocks. The next blocks are fetched meanwhile, on into the next files."""

        def places(number: int, file: Opened) -> Iterator[tuple[int, Opened, int]]:
            return ((number, file, start) for start in range(0, max(file.size, 1), BLOCK))

        def block(place: tuple[int, Opened, int]) -> tuple[int, bytes]:
            number, file, start = place
            return number, self.read(file, start, start + BLOCK)

        files = enumerate(map_ahead(self.open, urls, _FILES_AHEAD))
        blocks = map_ahead(block, itertools.chain.from_iterable(itertools.starmap(places, files)), _BLOCKS_AHEAD)
        return (map(operator.itemgetter(1), own) for _, own in itertools.groupby(blocks, operator.itemgetter(0)))

    def glob(self, pattern: str) -> list[str]:
        def request(system: Any, path: str) -> list[str]:
            system.invalidate_cache()
            # Left to itself, fsspec takes a folder that it fails to list for an empty one.
            found = system.glob(path, detail=True, **({"on_error": "raise"} if _is_web(pattern) else {}))
            return sorted(_as_url(pattern, system, name) for name, info in found.items() if info.get("type") == "file")

        return self._ask(pattern, request)

    def list_folder(self, url: str) -> tuple[list[str], list[str]]:
        """The URLs of its folders and of its files, without litter."""

        def request(system: Any, path: str) -> list[tuple[str, bool]]:
            folder = path.rstrip("/") + "/" * _is_web(url)
            entries = [(e["name"].rstrip("/"), e["type"] == "directory") for e in system.ls(folder, detail=True)]
            return [(_as_url(url, system, name), is_folder) for name, is_folder in entries if name != path.rstrip("/")]

        entries = [entry for entry in self._ask(url, request) if not is_litter(base_name(entry[0]))]
        entries.sort(key=lambda entry: base_name(entry[0]))
        return [name for name, is_folder in entries if is_folder], [
            name for name, is_folder in entries if not is_folder
        ]

    def find_files(self, url: str) -> list[str]:
        """Under a folder at any depth, in the order that a local one gives."""
        found, level = dict[str, list[str]](), [url.rstrip("/")]
        while level:
            listings = list(map_ahead(self.list_folder, level, 8))
            found |= {folder: files for folder, (_, files) in zip(level, listings, strict=True)}
            level = [folder for folders, _ in listings for folder in folders]
        return [file for folder in sorted(found, key=readable) for file in found[folder]]


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _as_url(asked: str, system: Any, name: str) -> str:
    """A listing gives names without their protocol."""
    wrappers = asked[: asked.index("://")].rpartition("::")[0]
    protocol = f"{wrappers}::" if wrappers else ""
    return name if is_url(name) else protocol + getattr(system, "fs", system).unstrip_protocol(name)


def readable(url: str) -> str:
    """With the names that its files have on a disk."""
    return urllib.parse.unquote(url) if _is_web(url) else url


def base_name(url: str) -> str:
    return readable(url).rstrip("/").rpartition("/")[2]
