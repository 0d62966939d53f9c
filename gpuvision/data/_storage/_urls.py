"""The parts of fsspec's URLs. One may be a chain, as in "simplecache::zip://photos/a.jpg::s3://bucket/set.zip"."""

import re
import urllib.parse
from typing import Any

from ..._base._errors import without_secrets

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_CONTAINER = re.compile(r"::(?=(\w+::)*[a-zA-Z][\w+.-]+://).*")
_QUERY = re.compile(r"\?[^/?]*=.*")
_WELL_QUOTED = re.compile(r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*", re.ASCII)


def is_url(path: Any) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def as_local(path: str) -> str:
    """A path, if it is a "file://" URL."""
    return path.removeprefix("file://")


def shown(path: Any) -> str:
    """A path or a URL as messages give it."""
    return without_secrets(repr(path))


def split_container(url: str) -> tuple[str, str]:
    """The URL of a file inside an archive, and the "::..." that names the archive, which most URLs lack."""
    found = _CONTAINER.search(url, url.find("://")) if "::" in url and is_url(url) else None
    return (url, "") if found is None else (url[: found.start()], found[0])


def protocols_in(url: str) -> list[str]:
    inner, container = split_container(url)
    return inner.partition("://")[0].split("::") + (protocols_in(container[2:]) if container else [])


def is_well_quoted(url: str) -> bool:
    return _WELL_QUOTED.fullmatch(url) is not None


def wildcards_in(url: str) -> set[str]:
    """A "?" that is followed by "name=" starts a query, and is no wildcard."""
    path = _QUERY.sub("", split_container(url)[0]).partition("://")[2]
    return set(path.partition("/")[2] if is_web(url) else path) & set("*?[")


def sibling(url: str, system: Any, name: str) -> str:
    """The URL of a `name` that the file system of `url` has listed, which may lack the protocol and the chain."""
    inner, container = split_container(url)
    *wrappers, protocol = inner.partition("://")[0].split("::")
    if not is_url(name):
        name = f"{protocol}://{name}" if container else getattr(system, "fs", system).unstrip_protocol(name)
    return "::".join([*wrappers, name]) + container


def readable(url: str) -> str:
    """With the names that its files have on a disk, and without the archive that they are in."""
    url = split_container(url)[0]
    return urllib.parse.unquote(url) if is_web(url) else url


def base_name(url: str) -> str:
    return readable(url).rstrip("/").rpartition("/")[2]
