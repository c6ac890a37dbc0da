"""When glibc keeps freed memory, and when it gives it back."""

import ctypes
import gc
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

# glibc's numbers for them
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_GLIBC = platform.libc_ver()[0] == "glibc"

Item = TypeVar("Item")


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory within the block. Faulting its pages in again can take most of a step."""
    if not _GLIBC:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The values that glibc's own tuning reaches in a program with large arrays.
        for option, value in ((_MMAP_MAX, 2**16), (_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(option, value)


def release_memory() -> None:
    """Return freed memory to the system, so that one stage's does not count against the next one's budget."""
    gc.collect()
    trim()


def trimming(items: Iterable[Item]) -> Iterator[Item]:
    """Pass items on, and trim the heap now and then. In a loop of large temporaries it would otherwise grow."""
    for number, item in enumerate(items, 1):
        yield item
        if number % 8 == 0:
            trim()


def trim() -> None:
    """Return the heap's free pages to the system."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
