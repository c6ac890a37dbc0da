"""Cutting work into pieces, and threads for the NumPy work that releases the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like Executor.map, but it takes at most `threads` items ahead, which bounds memory."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def spans(total: int, size: int) -> list[tuple[int, int]]:
    """Cut range(total) into (start, stop) pairs of at most `size`."""
    return [(start, min(start + size, total)) for start in range(0, total, size)]


def power_of_two(most: int) -> int:
    """The largest power of two up to `most`, and at least 1."""
    return 1 << max(most, 1).bit_length() - 1
