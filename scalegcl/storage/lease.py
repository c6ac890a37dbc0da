"""A lock for object stores, which have none: a file that its holder keeps rewriting."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from scalegcl.base.errors import ScaleGCLError
from scalegcl.base.progress import say
from scalegcl.storage.location import Location

RENEW_SECONDS = 3.0
EXPIRY_BEATS = 5  # A newcomer watches for this many renewals, so clocks need not agree.


def _read(file: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return file.read_bytes()
    return None


def _is_abandoned(file: Location) -> bool:
    seen = _read(file)
    if seen is None:
        return True
    say(f"Waiting up to {EXPIRY_BEATS * RENEW_SECONDS:g} s to see whether the job that held {file.parent} is alive")
    for _ in range(EXPIRY_BEATS):
        time.sleep(RENEW_SECONDS)
        now = _read(file)
        if now != seen:
            return now is None
    return True


@contextmanager
def lease(file: Location, lost: Callable[[], None]) -> Iterator[bool]:
    """Try to hold the lease for the block, and yield whether we do. `lost` is called if another job takes it."""
    owner = uuid.uuid4().hex.encode()
    done = threading.Event()

    def ours() -> bool:
        return (_read(file) or b"").startswith(owner)

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(ScaleGCLError, OSError):  # A hiccup costs one renewal.
                if not ours():
                    return lost()
                file.write_bytes(owner + b" %d" % time.monotonic_ns())
        return None

    if _is_abandoned(file):
        file.write_bytes(owner)
        time.sleep(RENEW_SECONDS / 3)  # Of two jobs that start together, the later write wins.
    if not ours():
        yield False
        return
    keeper = threading.Thread(target=renew, daemon=True)
    keeper.start()
    try:
        yield True
    finally:
        done.set()
        keeper.join()
        with suppress(ScaleGCLError, OSError):
            if ours():
                file.remove()
