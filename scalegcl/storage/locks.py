"""File locks. The kernel releases them when their process dies, so a killed job leaves none."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from scalegcl.base.errors import InputError
from scalegcl.base.progress import say
from scalegcl.storage.location import Location

WAIT_SECONDS = 6 * 3600  # Long enough for a neighbour to download and prepare papers100M.


def acquire(path: Path, seconds: float) -> FileLock | None:
    """Take a lock within so many seconds, or return None."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout, FileNotFoundError):  # The last holder may have tidied the folder away.
            lock = FileLock(path)
            lock.acquire(timeout=1)
            return lock
    return None


@contextmanager
def held(lock: FileLock, tidy: bool) -> Iterator[None]:
    """Release a lock that we have. With `tidy`, its folder goes too, if it holds nothing else."""
    file = Location(lock.lock_file)
    try:
        yield
    finally:
        empty = tidy and file.parent.names() == [file.name]
        if empty:
            file.remove()
        lock.release()
        if empty:
            with suppress(OSError):  # Only now: NFS keeps a removed file under another name for as long as it is open.
                os.rmdir(file.parent)


@contextmanager
def waiting_lock(path: Path, holder: str, tidy: bool = False) -> Iterator[None]:
    """Hold a lock for the block, after waiting for any `holder`."""
    lock = acquire(path, 1)
    if lock is None:
        say(f"Waiting up to {WAIT_SECONDS // 3600} hours for {holder}")
        lock = acquire(path, WAIT_SECONDS)
        if lock is None:
            raise InputError(f"Gave up waiting for {holder}. Stop it, or try again later.")
    with held(lock, tidy):
        yield
