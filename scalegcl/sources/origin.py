"""A source that has been found but not read, and the key under which its store is cached."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from scalegcl.graph.source import Source
from scalegcl.graph.store import Shape
from scalegcl.machine.host import Host
from scalegcl.storage.cache import Cache
from scalegcl.storage.checksums import file_digest
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location

REMEMBER_FROM_BYTES = 2**27


@dataclass(frozen=True)
class Download:
    """An archive that is still to be fetched."""

    folder: Path
    archive_bytes: int


@dataclass(frozen=True)
class Origin:
    """How to identify a source, and how to read it."""

    key: Callable[[], str]
    read: Callable[[Path, Host], Source]  # given a work folder that is removed afterwards
    shape: Callable[[], Shape] | None = None  # for a plan, where the sizes are known without reading
    download: Callable[[], Download | None] = lambda: None  # what `key` and `read` would fetch first


def _remembered_digest(path: Path) -> str:
    """A file's digest, which the cache keeps for a large one. Any write changes a file's ctime."""
    status = path.stat()
    if status.st_size < REMEMBER_FROM_BYTES:
        return file_digest(path)
    identity = str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = Location(Cache.DIGESTS.entry(identity))
    if not note.exists():
        note.write_bytes(file_digest(path).encode())
    return note.read_bytes().decode()


def content_key(name: str, files: Iterable[Path]) -> str:
    """A digest of a name and the content of some files."""
    return digest(name, [_remembered_digest(path) for path in files])
