"""Large files that are read once at most, past the page cache.

Copying them through it takes longer than a fast disk does, and pushes the mapped graph out of memory.
"""

import fcntl
import mmap
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import IO, Any

import numpy as np

from scalegcl.storage.location import Location, sync
from scalegcl.storage.npy import raw

WRITERS = 4  # Each holds its file's content.
SYNCS_BEHIND = 32
DIRECT_FROM = 2**18
HUGE_PAGE = 2**21


def whole_pages(size: int) -> np.ndarray:
    """Bytes that start on a page, as direct transfers need."""
    room = np.empty(size + mmap.PAGESIZE, np.uint8)
    return room[-room.ctypes.data % mmap.PAGESIZE :][:size]


def own_pages(size: int) -> np.ndarray:
    """Bytes that go back to the system when they are freed, on huge pages, which a disk fills twice as fast."""
    if size < HUGE_PAGE // 2:
        return whole_pages(size)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Not every system has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def _direct(stream: IO[bytes], size: int) -> Any:
    """The same file, with a buffer too small for so many bytes to pass through it."""
    if size >= DIRECT_FROM and size % mmap.PAGESIZE == 0:
        with suppress(AttributeError, OSError):  # Some systems and file systems have only the cached way.
            fcntl.fcntl(stream, fcntl.F_SETFL, os.O_DIRECT)
    return open(stream.fileno(), stream.mode, mmap.PAGESIZE, closefd=False)


def _is_on_disk(file: Location) -> bool:
    """Asking whether it exists makes NFS look again for what another host has written."""
    return not file.remote and file.exists() and file.size() > 0


def read(file: Location) -> np.ndarray:
    """A file's bytes."""
    if not _is_on_disk(file):
        return np.frombuffer(file.read_bytes(), np.uint8)
    data = own_pages(os.path.getsize(file))
    with file.open() as stream, _direct(stream, len(data)) as source:
        return data[: source.readinto(data.data)]


def mapped(file: Location) -> np.ndarray:
    """A file's bytes. Of a local file, only the pages that are used are read."""
    if not _is_on_disk(file):
        return read(file)
    with file.open() as stream:
        pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    pages.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(pages, np.uint8)


def _overwrite(partial: Location, data: np.ndarray) -> None:
    if data.ctypes.data % mmap.PAGESIZE:
        given = data
        data = own_pages(len(data))
        data[:] = given
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
        if os.path.getsize(partial) > len(data):
            stream.truncate(len(data))
        with _direct(stream, len(data)) as target:
            target.write(data.data)


class WritingBehind(AbstractContextManager["WritingBehind"]):
    """Like `Location.write_bytes`, but on other threads, so an array must not change. All is done at the block's end.

    Where the folder `spare` has a file of the same name, that one is taken and overwritten. To free its room on the
    disk and claim it again would take as long as the writing.
    """

    def __init__(self, spare: Location | None = None) -> None:
        self.spare = spare
        self._written = deque[tuple[Location, Location]]()
        self._writers = ThreadPoolExecutor(WRITERS)
        self._writes = deque[Future[None]]()
        self._syncer = ThreadPoolExecutor(1)
        self._syncs = deque[Future[None]]()

    def write(self, file: Location, array: np.ndarray) -> None:
        """Start to write an array to a file."""
        if len(self._writes) >= WRITERS:
            self._writes.popleft().result()
        self._writes.append(self._writers.submit(self._write_now, file, np.asarray(raw(array))))

    def publish(self) -> None:
        """Start to sync the local files that are written, after which they appear. A sync can hold the disk up."""
        if len(self._syncs) >= SYNCS_BEHIND:
            self._syncs.popleft().result()
        self._syncs.append(self._syncer.submit(self._publish_now))

    def _write_now(self, file: Location, data: np.ndarray) -> None:
        if file.remote:
            with file.writing() as upload:
                upload.write(data.data)
            return
        os.makedirs(file.parent, exist_ok=True)
        partial = file.partial()
        if self.spare:
            with suppress(FileNotFoundError):
                os.replace(self.spare / file.name, partial)
        _overwrite(partial, data)
        self._written.append((partial, file))

    def _publish_now(self) -> None:
        batch = [self._written.popleft() for _ in range(len(self._written))]
        for partial, _ in batch:
            sync(partial)
        for partial, file in batch:
            os.replace(partial, file)

    def __exit__(self, failure: object, *_: object) -> None:
        """A job that is stopped keeps what it has written."""
        self._writers.shutdown()
        self._syncs.append(self._syncer.submit(self._publish_now))
        self._syncer.shutdown()
        for each in () if failure else (*self._writes, *self._syncs):
            each.result()


def let_go(stream: IO[bytes]) -> None:
    """Start writing a local file's cached pages out, and drop those that are written."""
    stream.flush()
    with suppress(AttributeError):  # macOS
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
