"""Writing many files without waiting for the disk after each."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from scalegcl.storage.location import Location, publish_now

THREADS = 4

Write = Callable[[Location, bytes], None]


@contextmanager
def writing_behind() -> Iterator[Write]:
    """Like `Location.write_bytes`, but a file may wait in the page cache, and appear as late as the block's end."""
    pending: list[Future[None]] = []

    def write(file: Location, data: bytes) -> None:
        with file.writing(lambda *paths: pending.append(pool.submit(publish_now, *paths))) as stream:
            stream.write(data)

    with ThreadPoolExecutor(THREADS) as pool:
        yield write
    for published in pending:
        published.result()
