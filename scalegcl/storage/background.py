"""Writing many files without waiting for the disk after each."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from scalegcl.storage.location import Location

THREADS = 4

Write = Callable[[Location, bytes], None]


def _publish(partial: Location, file: Location) -> None:
    with open(partial, "rb") as stream:
        os.fsync(stream.fileno())
    os.replace(partial, file)


@contextmanager
def writing_behind() -> Iterator[Write]:
    """Like `Location.write_bytes`, but a file may wait in the page cache, and appear as late as the block's end."""
    pending: list[Future[None]] = []

    def write(file: Location, data: bytes) -> None:
        if file.remote:
            file.write_bytes(data)
            return
        os.makedirs(file.parent, exist_ok=True)
        partial = file.partial()
        try:
            with open(partial, "wb") as stream:
                stream.write(data)
        except BaseException:
            partial.remove()
            raise
        pending.append(pool.submit(_publish, partial, file))

    with ThreadPoolExecutor(THREADS) as pool:
        yield write
    for published in pending:
        published.result()
