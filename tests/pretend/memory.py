"""A model of torch's caching allocator: what is in use, what is reserved, and when a request finds no room."""

from collections import Counter
from dataclasses import dataclass, field

import torch

MIB = 2**20


def _rounded(size, unit):
    return -(-size // unit) * unit


@dataclass(eq=False)
class Segment:
    """One request to the driver. It goes back only when nothing in it is used."""

    size: int
    small: bool
    pool: object
    used: dict = field(default_factory=dict)  # sizes by offset

    def gaps(self):
        end = 0
        for start, size in [*sorted(self.used.items()), (self.size, 0)]:
            if start > end:
                yield start - end, end
            end = start + size


class Memory:
    def __init__(self, total, shrink=1):
        """`shrink` divides the allocator's own sizes, so that a small graph fragments as a large one would."""
        self.limit = total
        self.mib = MIB // shrink
        self.segments = []
        self.graphs = Counter()  # each pool's living graphs
        self.live = Counter()  # by pool, where None is the ordinary one
        self.high = Counter()
        self.peak = self.peak_reserved = 0

    @property
    def in_use(self):
        """A graph's pool stays as large as it ever was."""
        pools = (pool for pool in self.high if pool is not None)
        return self.live[None] + sum(self.high[pool] if self.graphs[pool] else self.live[pool] for pool in pools)

    @property
    def reserved(self):
        return sum(segment.size for segment in self.segments)

    def reset_peaks(self):
        self.peak = self.in_use
        self.peak_reserved = self.reserved

    def empty_cache(self):
        self.segments = [segment for segment in self.segments if segment.used or self.graphs[segment.pool]]

    def _new_segment(self, size, small, pool):
        mib = self.mib
        if small:
            size = 2 * mib
        else:
            if size < 10 * mib:
                size = 20 * mib
            else:
                size = _rounded(size, 2 * mib)
        if self.reserved + size > self.limit and pool is None:  # Nothing can be given back during a capture.
            self.empty_cache()
        if self.reserved + size > self.limit:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Wanted {size} bytes, with {self.in_use} in use and {self.reserved} reserved."
            )
        self.segments.append(segment := Segment(size, small, pool))
        return segment

    def allocate(self, size, pool=None):
        """Take the smallest gap that fits. Returns the function that frees it."""
        if not size:
            return lambda: None
        taken = _rounded(size, max(1, 512 * self.mib // MIB))
        small = taken <= self.mib
        kindred = [each for each in self.segments if (each.small, each.pool) == (small, pool)]
        gaps = [(room, offset, each) for each in kindred for room, offset in each.gaps() if room >= taken]
        if gaps:
            _, offset, segment = min(gaps, key=lambda gap: gap[0])
        else:
            offset = 0
            segment = self._new_segment(taken, small, pool)
        segment.used[offset] = taken
        self.live[pool] += size
        self.high[pool] = max(self.high[pool], self.live[pool])
        self.peak = max(self.peak, self.in_use)
        self.peak_reserved = max(self.peak_reserved, self.reserved)

        def free():
            del segment.used[offset]
            self.live[pool] -= size

        return free
