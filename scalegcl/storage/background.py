"""Writing many files without waiting for the disk after each."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from scalegcl.storage.location import Location, publish_now

WRITERS, PUBLISHERS = 2, 4  # A writer holds a copy of its file. A publisher only waits for the disk.

Write = Callable[[Location, bytes], None]


@contextmanager
def writing_behind() -> Iterator[Write]:
    """Like `Location.write_bytes`, but a file may wait in the page cache, and appear as late as the block's end."""
    writes: deque[Future[None]] = deque()
    published: list[Future[None]] = []

    def write_now(file: Location, data: bytes) -> None:
        with file.writing(lambda *paths: published.append(publishers.submit(publish_now, *paths))) as stream:
            stream.write(data)

    def write(file: Location, data: bytes) -> None:
        if len(writes) >= WRITERS:
            writes.popleft().result()
        writes.append(writers.submit(write_now, file, bytes(data)))

    with ThreadPoolExecutor(PUBLISHERS) as publishers, ThreadPoolExecutor(WRITERS) as writers:
        yield write
    for each in (*writes, *published):
        each.result()
