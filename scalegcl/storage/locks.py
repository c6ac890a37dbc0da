"""File locks. The kernel releases them when their process dies, so a killed job leaves none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from scalegcl.base.errors import InputError
from scalegcl.base.progress import say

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
