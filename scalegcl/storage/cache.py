"""The cache: where it is, what it holds, and the lock by which jobs share it."""

import fcntl
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import IO

from scalegcl.storage.formats import digest


def cache_root() -> Path:
    """The cache's folder, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scalegcl"
    return Path(os.environ.get("SCALEGCL_CACHE") or default).expanduser().absolute()


class Cache(StrEnum):
    """The sections of the cache. Their entries can be made again, so `scalegcl clean` frees them."""

    GRAPHS = "graphs"  # stores, built from sources or copied from buckets
    FEATURES = "features"  # a graph's features as a model encodes them
    SPECTRA = "spectra"  # eigenvectors
    ORDERS = "orders"  # nodes and edges in the order by community
    HOLDOUTS = "holdouts"  # graphs less their held-out edges
    BASELINES = "controls"  # the baselines' scores
    RANKERS = "rankers"  # what `recommend` has learnt of a graph
    DIGESTS = "digests"  # of large input files
    CHECKED = "checked"  # a note for each large file that matched its checksum
    SUSPECTED = "suspected"  # a note for each file that did not

    @property
    def folder(self) -> Path:
        """Where the section's entries are."""
        return cache_root() / self.value

    def entry(self, *key: object) -> Path:
        """The file or folder for what `key` identifies."""
        return self.folder / digest(*key)


def downloads_folder() -> Path:
    """Where data sets go if there is no data root. `scalegcl clean` leaves them."""
    return cache_root() / "data"


def _existing_root() -> Path:
    cache_root().mkdir(parents=True, exist_ok=True)
    return cache_root()


def temporary_file() -> IO[bytes]:
    """A file without a name on the cache's disk, so that a kill leaves nothing."""
    return tempfile.TemporaryFile(dir=_existing_root())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder on the cache's disk, which is removed after the block."""
    with tempfile.TemporaryDirectory(dir=_existing_root()) as folder:
        yield Path(folder)


class LastingFolder:
    """A folder on the cache's disk, which is removed once nothing refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_existing_root()))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _lock_file() -> IO[bytes]:
    return (_existing_root() / ".in-use").open("a+b")


@contextmanager
def using_cache() -> Iterator[None]:
    """Keep `scalegcl clean` from the cache within the block."""
    with ExitStack() as stack:
        with suppress(OSError):  # A cache that cannot be written or locked cannot be cleaned either.
            fcntl.flock(stack.enter_context(_lock_file()), fcntl.LOCK_SH)
        yield


@contextmanager
def cache_alone() -> Iterator[bool]:
    """Whether no job is using the cache. If so, none starts to within the block."""
    with _lock_file() as file:
        alone = False
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        yield alone
