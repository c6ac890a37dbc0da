"""Checksums of stored files. A checksum lists a digest for each piece of a file, which can be made in parallel."""

import hashlib
import os
from contextlib import suppress
from itertools import accumulate
from typing import Any, cast

import xxhash

from scalegcl.base.errors import Damaged
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.storage.cache import Cache
from scalegcl.storage.location import Location, PathLike

PIECE_BYTES = 2**26
READ_BYTES = 2**20
SMALL_BYTES = 2**26  # Up to this size, a file is checked whenever it is opened.
THREADS = min(os.cpu_count() or 1, 16)

Checksum = list[str]  # each piece's size and digest, as "4096:0123456789abcdef"


def piece(data: Any) -> str:
    """The size and the digest of some bytes."""
    return f"{memoryview(data).nbytes}:{xxhash.xxh3_64_hexdigest(data)}"


def pieces(data: Any) -> Checksum:
    """The checksum of bytes in memory, or of a memory-mapped file."""
    view = memoryview(data)
    return list(ordered_map(lambda span: piece(view[slice(*span)]), spans(len(view), PIECE_BYTES), THREADS))


def _read_pieces(file: Location, sizes: list[int]) -> Checksum:
    def read(place: tuple[int, int]) -> str:
        offset, length = place
        hasher = xxhash.xxh3_64()
        size = 0
        with file.open() as stream:
            stream.seek(offset)
            while size < length and (data := stream.read(min(READ_BYTES, length - size))):
                hasher.update(data)
                size += len(data)
        return f"{size}:{hasher.hexdigest()}"

    return list(ordered_map(read, zip(accumulate(sizes, initial=0), sizes, strict=False), THREADS))


def checksum(file: Location) -> Checksum:
    """Read a file, and return its checksum."""
    return _read_pieces(file, [stop - start for start, stop in spans(file.size(), PIECE_BYTES)])


def file_digest(path: PathLike) -> str:
    """One digest of a whole file, from which fingerprints and the cache's keys are made."""
    with Location(path).open() as file:
        return hashlib.file_digest(cast(Any, file), xxhash.xxh3_128).hexdigest()


def matches(file: Location, expected: Checksum) -> bool:
    """Whether a file has this checksum."""
    sizes = [int(each.partition(":")[0]) for each in expected]
    return file.exists() and file.size() == sum(sizes) and _read_pieces(file, sizes) == expected


def damaged(file: object, advice: str) -> Damaged:
    """The error for a file that does not match its checksum."""
    return Damaged(f"{file} is damaged: it does not match its checksum. {advice}.")


def _passed_marker(file: Location, expected: Checksum) -> Location:
    """Where the cache marks that a file passed its check. Any write changes the file's ctime, and so this path."""
    status = os.stat(file)
    identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return Location(Cache.CHECKED.entry(identity, expected))


def trust(file: Location, expected: Checksum) -> None:
    """Remember that a large local file is right as it is now."""
    if not file.remote and file.size() > SMALL_BYTES:
        with suppress(OSError):  # Without a cache it is only checked more often.
            _passed_marker(file, expected).write_bytes(b"")


def _suspect_marker(file: Location) -> Location:
    return Location(Cache.SUSPECTED.entry(file.resolved().url))


def suspect(file: Location) -> None:
    """Have `seems_whole` read this file until it is right again."""
    with suppress(OSError):
        _suspect_marker(file).write_bytes(b"")


def seems_whole(file: Location, expected: Checksum | None) -> bool:
    """A cheap `matches`. A large file is read only if it is suspected, or is local and has changed since it passed."""
    if expected is None:
        return True
    suspected = _suspect_marker(file).exists()
    if not suspected and file.size() > SMALL_BYTES and (file.remote or _passed_marker(file, expected).exists()):
        return True
    whole = matches(file, expected)
    if whole:
        trust(file, expected)
        if suspected:
            _suspect_marker(file).remove()
    return whole


class ChecksumWriter:
    """A file that is being written, and the checksum of what has gone into it."""

    closed = False  # Arrow asks.

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.hasher = xxhash.xxh3_64()
        self.size = 0

    def write(self, data: Any) -> int:
        """Write more, and add it to the checksum."""
        self.hasher.update(data)
        self.size += memoryview(data).nbytes
        return self.stream.write(data)

    @property
    def checksum(self) -> Checksum:
        """The checksum of what has been written."""
        return [f"{self.size}:{self.hasher.hexdigest()}"]


def content_of(path: Location) -> list[str]:
    """The digests of a file, or of a folder's files."""
    if path.is_file():
        files = [path]
    else:
        files = [path / name for name in path.tree()]
    return [file_digest(file) for file in files if file.is_file()]
