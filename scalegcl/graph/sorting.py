"""A sort that outgrows memory: chunks are dealt into files by ranges of their keys, and each file is sorted alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import ordered_map, spans
from scalegcl.machine.host import Host
from scalegcl.storage.npy import raw

BUCKETS = 128
BYTES_PER_KEY = 48  # the key, and the copies that sorting and splitting it make
MOST_KEYS = 2**24  # Larger runs sort no faster.


def keys_at_once(host: Host) -> int:
    """How many keys one thread may sort at a time."""
    return min(max(host.memory // (BYTES_PER_KEY * (host.threads + 2)), 256), MOST_KEYS)


@dataclass(frozen=True)
class Sorter:
    """Sorts int64 keys, or records whose first field is one, through files."""

    dtype: np.dtype
    tidy: Callable[[np.ndarray], np.ndarray]  # sorts a chunk, and may drop what it repeats
    folder: Path
    host: Host

    @property
    def capacity(self) -> int:
        """How many items are sorted at a time."""
        return 8 * keys_at_once(self.host) // self.dtype.itemsize + 1

    def _read(self, path: Path) -> Iterator[np.ndarray]:
        for start, stop in spans(path.stat().st_size // self.dtype.itemsize, self.capacity):
            yield np.fromfile(path, self.dtype, stop - start, offset=self.dtype.itemsize * start)
        path.unlink()

    def runs(self, chunks: Iterable[np.ndarray], low: int, high: int) -> Iterator[np.ndarray]:
        """Yield the items in order, with all of a key's in one run. The keys lie in range(low, high)."""
        bounds = sorted({low + (high - low) * i // BUCKETS for i in range(BUCKETS + 1)})
        paths = [self.folder / f"{start}-{stop}.keys" for start, stop in zip(bounds, bounds[1:], strict=False)]
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for items in ordered_map(self.tidy, chunks, self.host.threads):
                if self.dtype.names:
                    keys = items[self.dtype.names[0]]
                else:
                    keys = items
                for file, part in zip(files, np.split(items, np.searchsorted(keys, bounds[1:-1])), strict=True):
                    file.write(raw(part))

        def finish(bucket: int) -> Iterable[np.ndarray]:
            path = paths[bucket]
            start = bounds[bucket]
            stop = bounds[bucket + 1]
            if path.stat().st_size <= self.capacity * self.dtype.itemsize:
                return list(map(self.tidy, self._read(path)))
            if stop - start > 1:
                return self.runs(self._read(path), start, stop)
            return [self.tidy(np.concatenate(list(map(self.tidy, self._read(path)))))]

        for runs in ordered_map(finish, range(len(paths)), self.host.threads):
            yield from runs
