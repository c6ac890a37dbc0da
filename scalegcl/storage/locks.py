"""File locks. The kernel releases them when their process dies, so a killed job leaves none."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from scalegcl.errors import InputError
from scalegcl.progress import say
from scalegcl.storage.location import Location
from scalegcl.team import Team

LOCK = ".lock"
WAIT_SECONDS = 6 * 3600  # Long enough for a neighbour to download and prepare papers100M.


@contextmanager
def waiting_lock(path: Path, holder: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting up to {WAIT_SECONDS // 3600} hours for {holder}")
        try:
            lock.acquire(timeout=WAIT_SECONDS)
        except Timeout:
            raise InputError(f"Gave up waiting for {holder}. Stop it, or try again later.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusive(folder: Location, team: Team) -> Iterator[None]:
    """One job at a time in this folder. The team's first member holds the lock."""
    with ExitStack() as stack:
        team.lead(lambda: stack.enter_context(_file_lock(folder)))
        yield


@contextmanager
def _file_lock(folder: Location) -> Iterator[None]:
    existed = folder.exists()
    os.makedirs(folder, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        raise InputError(f"Another job is writing {folder}. Wait for it or stop it, or choose another --out.") from None
    try:
        yield
    finally:
        if not existed and folder.names() == [LOCK]:
            folder.remove()
        lock.release()
