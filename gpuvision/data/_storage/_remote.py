"""Requests to URLs. fsspec does the transport; this adds time limits and retries, and never trusts a cached listing."""

import fnmatch
import operator
import re
import zipfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..._base._errors import DecodeError, SourceError, without_secrets
from ..._base._folders import is_litter
from ._ahead import map_ahead, pass_closed, unless_closed
from ._urls import base_name, is_web, is_well_quoted, protocols_in, readable, shown, sibling

RETRIES = 6
BLOCK = 1 << 22  # bytes of a shard in one request
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0  # seconds, doubling
_TIMEOUT = 20.0  # seconds that a server may be silent
_FILES_AT_ONCE = 64
_RECENT_FILES, _FEWEST_JUDGED, _MOST_REFUSED = 1000, 20, 0.9
_FINAL = (FileNotFoundError, PermissionError, IsADirectoryError, ImportError, LookupError, TypeError, ValueError)


class _RefusedError(SourceError):
    """The server has answered, and will not give this file."""


class _RefusedFileError(DecodeError, ConnectionError):
    """One sample's file is refused. It can be skipped, and handlers written for either type catch it."""


def _status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, gcsfs, huggingface_hub or s3fs."""
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden: "):  # gcsfs says it only in words.
        return 403
    for each in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(each, name, None), int) and status >= 400:
                return status
    return None


def _final_error(url: str, error: Exception, attempt: int, is_last: bool) -> Exception | None:
    """What to raise for a failed request, or None if it is worth asking again."""
    # fsspec reports any failure to learn an HTTP file's size as a missing file, with the true error as its cause.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    status = _status_of(cause)
    is_network = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError | ConnectionError)
    if status in (404, 410) or (isinstance(error, FileNotFoundError) and status is None and not is_network):
        return FileNotFoundError(f"there is no file at {shown(url)}; check the URL")
    is_refused = status is not None and status < 500 and status not in (408, 425, 429)
    is_hopeless = isinstance(cause, (*_FINAL, MemoryError, zipfile.BadZipFile)) or "Credentials" in type(cause).__name__
    if not (is_refused or is_last or (is_hopeless and status is None)):
        return None
    fix = (
        "check storage_options and your rights"
        if is_refused
        else "check the connection and storage_options, or pass a larger retries="
    )
    message = f"cannot read {url!r} after {attempt} retries ({type(cause).__name__}: {cause}); {fix}"
    return (_RefusedError if is_refused else SourceError)(without_secrets(message))


def _default_options(protocol: str, url: str) -> dict[str, Any]:
    if protocol in ("http", "https"):
        import aiohttp

        timeout = aiohttp.ClientTimeout(None, sock_connect=_TIMEOUT, sock_read=_TIMEOUT)
        # Quoting a URL afresh would change the text that its signature is for.
        return {"encoded": is_well_quoted(url), "client_kwargs": {"timeout": timeout, "requote_redirect_url": False}}
    if protocol in ("s3", "s3a"):
        # Its retries would multiply ours, and its concurrency costs a request for each file's size.
        config = {"max_pool_connections": _FILES_AT_ONCE, "retries": {"total_max_attempts": 1}}
        return {"config_kwargs": config, "max_concurrency": 1}
    return {}


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, also inside a setting that is itself a dict."""
    merged: dict[str, Any] = {}
    for name, value in (item for layer in layers for item in layer.items()):
        are_dicts = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | value if are_dicts else value
    return merged


def _fsspec(url: str) -> Any:
    try:
        import fsspec
    except ImportError as error:
        raise ImportError(f"reading {shown(url)} needs fsspec; install gpuvision's remote extra") from error
    for protocol in protocols_in(url):
        fsspec.get_filesystem_class(protocol)  # Its error names the package to install.
    return fsspec


def cat_file(system: Any, path: str, **span: int) -> bytes:
    from fsspec import AbstractFileSystem

    # That method goes through a buffered file, which would fetch megabytes beyond the end.
    is_buffered = type(system).cat_file is AbstractFileSystem.cat_file and not system.async_impl
    return system.cat_file(path, **span, **({"cache_type": "none"} if is_buffered else {}))


class Remote:
    """How to reach URLs: fsspec's `storage_options`, and how many times a failed request is made again."""

    file_count = _FEWEST_JUDGED  # how many files the source has, if it has told

    def __init__(self, storage_options: Mapping[str, Any] | None = None, retries: int = RETRIES) -> None:
        if operator.index(retries) < 0:
            raise ValueError(f"retries must be at least 0, got {retries}")
        self.options, self.retries = dict(storage_options or {}), retries

    def _locate(self, url: str) -> tuple[Any, str]:
        import fsspec

        def options_of(protocol: str, *more: Mapping[str, Any]) -> dict[str, Any]:
            configured = fsspec.config.conf.get(protocol, {})
            return _merged(_default_options(protocol, url), configured, self.options.get(protocol, {}), *more)

        # Options under a protocol's name go to that link of a chain, and the others to the first link.
        first, *others = protocols = protocols_in(url)
        options = options_of(first, {name: value for name, value in self.options.items() if name not in protocols})
        system, path = fsspec.url_to_fs(url, **options, **{name: options_of(name) for name in others})
        if first in ("s3", "s3a"):
            system.retries = 1  # It counts the first try.
        return system, path

    def ask(self, url: str, request: Callable[[Any, str], Any]) -> Any:
        """Call `request` with the file system and the path of `url`, until it succeeds or cannot."""
        _fsspec(url)
        for attempt in range(self.retries + 1):
            try:
                return unless_closed(lambda: request(*self._locate(url)))
            except SourceError:
                raise
            except Exception as error:
                if (final := _final_error(url, error, attempt, attempt == self.retries)) is not None:
                    raise final from None  # The cause would print the URL's secrets.
            unless_closed(partial(pass_closed.get().wait, min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT)))

    def fetch(self, url: str) -> bytes:
        """One sample's file."""
        result = self._try_fetching(url)
        self._watch_refusals([result])
        if isinstance(result, DecodeError):
            raise result
        return result

    def fetch_all(self, urls: Sequence[str]) -> list[bytes | DecodeError]:
        """Many samples' files, all requested at once. Those that fail are then asked for one by one."""
        results: list[Any] = [None] * len(urls)
        joined = "".join(urls)
        if len({url.partition("://")[0] for url in urls}) == 1 and "::" not in joined:
            # They share one file system, which either quotes them all or none.
            rows = [row for row, url in enumerate(urls) if is_well_quoted(url) == is_well_quoted(urls[0])]
            for row, result in zip(rows, self.ask(urls[0], partial(_cat_all, [urls[k] for k in rows])), strict=True):
                results[row] = result
        if rows := [row for row, result in enumerate(results) if not isinstance(result, bytes)]:
            for row, result in zip(rows, map_ahead(self._try_fetching, [urls[k] for k in rows], 16), strict=True):
                results[row] = result
        self._watch_refusals(results)
        return results

    def _try_fetching(self, url: str) -> bytes | DecodeError:
        def request(system: Any, path: str) -> bytes:
            system.invalidate_cache(path)
            return cat_file(system, path)

        try:
            return self.ask(url, request)
        except FileNotFoundError:
            return DecodeError("there is no such file; check the URL", url)
        except _RefusedError as error:
            return _RefusedFileError(str(error).partition(" retries ")[2], url)

    def _watch_refusals(self, results: list[Any]) -> None:
        """A few refused files are bad samples. If nearly all are refused, the credentials are wrong or have expired."""
        recent = vars(self).setdefault("_recent", deque(maxlen=_RECENT_FILES))
        recent += (are_refused := [type(result) is _RefusedFileError for result in results])
        is_enough = len(recent) >= min(self.file_count, _FEWEST_JUDGED)
        if any(are_refused) and is_enough and (count := recent.count(True)) >= _MOST_REFUSED * len(recent):
            example = results[are_refused.index(True)]
            raise SourceError(f"{count} of the last {len(recent)} files were refused, as in: {example}")

    def exists(self, url: str) -> bool:
        try:
            return self.ask(url, fresh_info)["type"] == "file" and not (
                is_web(url) and url.partition("?")[0].endswith("/")
            )
        except FileNotFoundError:
            return False

    def glob(self, pattern: str) -> list[str]:
        """The files that match, by the rules of a local pattern."""

        def request(system: Any, path: str) -> list[str]:
            system.invalidate_cache()
            if is_web(pattern):  # There fsspec knows no "?", and takes a folder that it fails to list for an empty one.
                found = system.glob(re.sub(r"\*?\?[?*]*", "*", path), detail=True, on_error="raise")
            else:
                found = system.glob(path, detail=True)
            return [sibling(pattern, system, name) for name, info in found.items() if info.get("type") == "file"]

        urls, wanted = self.ask(pattern, request), readable(pattern)
        if is_web(pattern) and "?" in pattern:
            urls = [url for url in urls if fnmatch.fnmatchcase(readable(url), wanted)]
        shows_hidden = base_name(pattern).startswith(".")
        return sorted((url for url in urls if shows_hidden or not base_name(url).startswith(".")), key=readable)

    def list_folder(self, url: str) -> tuple[list[str], list[str]]:
        """The URLs of its folders and of its files, without litter."""

        def request(system: Any, path: str) -> list[tuple[str, bool]]:
            folder = path.rstrip("/")
            system.invalidate_cache(folder)
            entries = system.ls(folder + "/" * is_web(url), detail=True)
            named = [(entry["name"].rstrip("/"), entry["type"] == "directory") for entry in entries]
            return [(sibling(url, system, name), is_folder) for name, is_folder in named if name != folder]

        entries = [entry for entry in self.ask(url, request) if not is_litter(base_name(entry[0]))]
        entries.sort(key=lambda entry: base_name(entry[0]))
        folders = [name for name, is_folder in entries if is_folder]
        return folders, [name for name, is_folder in entries if not is_folder]

    def find_files(self, url: str) -> list[str]:
        """The files under a folder at any depth, in the order that a local one gives."""
        found, level = dict[str, list[str]](), [url.rstrip("/")]
        while level:
            listings = list(map_ahead(self.list_folder, level, 8))
            found |= {folder: files for folder, (_, files) in zip(level, listings, strict=True)}
            level = [folder for folders, _ in listings for folder in folders]
        return [file for folder in sorted(found, key=readable) for file in found[folder]]


def fresh_info(system: Any, path: str) -> dict[str, Any]:
    system.invalidate_cache(path)
    return system.info(path)


def _cat_all(urls: list[str], system: Any, _: str) -> list[Any]:
    if not system.async_impl:
        return [None] * len(urls)
    return system.cat_ranges(urls, None, None, batch_size=_FILES_AT_ONCE, on_error="return")
