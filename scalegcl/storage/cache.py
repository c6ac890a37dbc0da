"""The lock by which jobs share the cache, and `scalegcl clean` has it alone."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from scalegcl.storage.location import cache_root


def _lock_file() -> IO[bytes]:
    cache_root().mkdir(parents=True, exist_ok=True)
    return (cache_root() / ".in-use").open("a+b")


@contextmanager
def using_cache() -> Iterator[None]:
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
