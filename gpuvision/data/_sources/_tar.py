"""The files in a tar archive, and which of them belong to one sample."""

import posixpath
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._base._folders import is_litter
from ..._base._limits import LIMITS, past_limit
from .._storage._urls import shown

_LONGEST_PADDING = 1 << 21  # bytes. More zeros are a part of the file that was never written.
_MOST_LINKS = 40  # in a row
_FOLLOW_LINKS = "make the shard with tar --dereference --hard-dereference"


class Member(NamedTuple):
    """`problem` says why it cannot be read, and `repeat` counts the earlier members of the same name."""

    name: str
    offset: int
    size: int
    problem: str = ""
    repeat: int = 0
    data: bytes = b""  # only in a stream


class TarSample(NamedTuple):
    key: str
    members: dict[str, Member]  # by extension


class _Header(tarfile.TarInfo):
    """Left to itself, tarfile takes a bad or missing header for the end, and stops at the first of joined archives."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        start, padding = archive.fileobj.tell(), vars(archive).setdefault("padding", [])
        if len(padding) * tarfile.BLOCKSIZE > _LONGEST_PADDING:
            raise tarfile.ReadError(f"it has only zeros before byte {start:,}")
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            padding.append(type(error).__name__ == "EOFHeaderError")
            if padding[0]:
                raise
            raise tarfile.ReadError(f"there is no valid header at byte {start:,}") from None
        if not all(padding):
            raise tarfile.ReadError(f"a header is lost before byte {start:,}")
        padding.clear()
        return header

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header whole, whatever size it claims.
        if self.size < 0 or (not self.isreg() and self.size > min(LIMITS["entry_bytes"], 1 << 24)):
            raise tarfile.ReadError(f"a header has {self.size:,} bytes, {past_limit('entry_bytes')}")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _headers(file: Any, path: str) -> Iterator[tarfile.TarInfo]:
    try:
        archive: Any = tarfile.open(fileobj=file, mode="r:", tarinfo=_Header, ignore_zeros=True)  # noqa: SIM115
        while (header := archive.next()) is not None:
            archive.members.clear()
            if header.isreg() or header.islnk() or header.issym():
                yield header
    except (tarfile.TarError, OverflowError, ValueError, RecursionError) as error:
        raise damaged(path, error) from error


def damaged(path: str, cause: object) -> ValueError:
    return ValueError(f"{shown(path)} is not a tar file, or is damaged or cut short ({cause}); replace it")


def split_name(name: str, split: str) -> tuple[str, str]:
    """The key and the extension, at the "first" or the "last" dot of the last part. Litter has no extension."""
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".") if split == "first" else base.rpartition(".")
    if (
        not stem
        or base[0] == "."
        or (folder and any(part.strip(".") and is_litter(part) for part in folder.split("/")))
    ):
        return name, ""
    return folder + slash + stem, extension.lower()


def _member(header: tarfile.TarInfo) -> Member:
    problem = "it is stored as a sparse file; make the shard without --sparse" if header.issparse() else ""
    return Member(header.name, header.offset_data, header.size, problem)


def _target(link: tarfile.TarInfo) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.name) * link.issym(), link.linkname))


def _with_links_followed(headers: list[tarfile.TarInfo]) -> Iterator[Member]:
    """A link means the latest member of that name before it, or else the first after it."""
    has_links = not all(map(tarfile.TarInfo.isreg, headers))
    by_name = {posixpath.normpath(header.name): header for header in reversed(headers)} if has_links else {}
    for header in headers:
        found: Any = header
        for _ in range(_MOST_LINKS if has_links else 0):
            found = found if found is None or found.isreg() else by_name.get(_target(found))
        if found is None or not found.isreg():
            problem = f"it is a link to {header.linkname!r}, which is not in the shard; {_FOLLOW_LINKS}"
            yield Member(header.name, 0, 0, problem)
        elif has_links:
            by_name[posixpath.normpath(header.name)] = found
            yield _member(found)._replace(name=header.name)
        else:
            yield _member(header)


def list_samples(path: str, split: str) -> list[TarSample]:
    """The samples of a local, uncompressed shard, in the order of their first members."""
    with open(path, "rb") as file:
        headers = list(_headers(file, path))
    samples: dict[tuple[str, int], TarSample] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for member in _with_links_followed(headers):
        key, extension = parts = split_name(member.name, split)
        if extension:
            repeat = seen[parts]
            seen[parts] += 1
            sample = samples.get((key, repeat)) or samples.setdefault((key, repeat), TarSample(key, {}))
            sample.members[extension] = member._replace(repeat=repeat) if repeat else member
    copies = {key: repeat + 1 for key, repeat in samples if repeat}
    for (key, _), sample in samples.items() if copies else ():
        for extension, member in sample.members.items():
            if seen[key, extension] < copies.get(key, 0):
                sample.members[extension] = member._replace(problem=_unpaired(key))
    return list(samples.values())


def _unpaired(key: str) -> str:
    return f"the shard repeats some files of {key!r} but not this one, so they cannot be paired; rename or remove them"


def stream_samples(
    file: Any, path: str, split: str, is_wanted: Callable[[str], bool], is_whole: Callable[[Any], bool]
) -> Iterator[TarSample]:
    """A sample is held until it `is_whole`, since its members may lie apart. Only wanted extensions get their data."""
    waiting: dict[tuple[str, int], TarSample] = {}
    seen: Counter[tuple[str, str]] = Counter()
    given: set[tuple[str, int]] = set()
    last, held = ("", -1), 0
    for header in _headers(file, path):
        key, extension = parts = split_name(header.name, split)
        if not extension:
            continue
        name = key, seen[parts]
        seen[parts] += 1
        if name != last and last in waiting and is_whole(waiting[last].members):
            held -= sum(len(member.data) for member in waiting[last].members.values())
            given.add(last)
            yield _paired(waiting.pop(last), last[1], waiting)
        if (last := name) in given:
            continue
        member = _streamed(file, path, header, name[1], is_wanted(extension))
        (waiting.get(name) or waiting.setdefault(name, TarSample(key, {}))).members[extension] = member
        if (held := held + len(member.data)) > LIMITS["entry_bytes"] and len(waiting) > 1:
            raise ValueError(
                f"in {shown(path)}, the samples that lack a member so far take {held:,} bytes, "
                f"{past_limit('entry_bytes')}, or make the shard with tar --sort=name"
            )
    try:
        file.finish()
    except ValueError as error:
        raise damaged(path, error) from error
    for name in list(waiting):
        yield _paired(waiting.pop(name), name[1], waiting)


def _paired(sample: TarSample, repeat: int, waiting: Any) -> TarSample:
    """Mark the members that came after the sample's key was repeated, since they may belong to the later sample."""
    later = waiting.get((sample.key, repeat + 1))
    if later is None:
        return sample
    start = min(member.offset for member in later.members.values())
    problem = f"the shard repeats {sample.key!r}, and a stream cannot pair the files; make it with other names"
    return TarSample(
        sample.key, {e: m._replace(problem=problem) if m.offset > start else m for e, m in sample.members.items()}
    )


def _streamed(file: Any, path: str, header: tarfile.TarInfo, repeat: int, is_wanted: bool) -> Member:
    size, problem, data = header.size, "", b""
    if not header.isreg():
        problem = f"it is a link to {header.linkname!r}, which a stream cannot follow; {_FOLLOW_LINKS}"
    elif header.issparse():
        problem = _member(header).problem
    elif size > LIMITS["entry_bytes"]:
        problem = f"it has {size:,} bytes, {past_limit('entry_bytes')}"
    elif is_wanted:
        try:
            data = file.read(size)
        except ValueError as error:
            raise damaged(path, error) from error
        if len(data) < size:
            raise damaged(path, f"it ends inside {header.name!r}")
    return Member(header.name, header.offset_data, size, problem, repeat, data)
