"""How many different items a column has, and how many of them recur, in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

SKETCHED = 4096


@dataclass
class Sketch:
    """The counts of the smallest hashes, which are a sample of a column's items that no order of rows changes."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    total: int = 0

    def add(self, hashes: np.ndarray) -> None:
        """Count these hashes, which have 32 bits."""
        self.total += len(hashes)
        if len(self.hashes) == SKETCHED:
            hashes = hashes[hashes <= self.hashes[-1]]
        self.hashes, places = np.unique(np.concatenate([self.hashes, hashes]), return_inverse=True)
        self.counts = np.bincount(places, np.concatenate([self.counts, np.ones(len(hashes))]))[:SKETCHED]
        self.hashes = self.hashes[:SKETCHED]

    def _scaled(self, count: int) -> int:
        return int(count) if len(self.hashes) < SKETCHED else round(count * 2**32 / (self.hashes[-1] + 1))

    @property
    def distinct(self) -> int:
        """About how many different items there are."""
        return self._scaled(len(self.hashes))

    @property
    def shared(self) -> int:
        """The items that several nodes have."""
        return self._scaled((self.counts > 1).sum())

    @property
    def mostly_shared(self) -> bool:
        """Whether at least half of all that was added occurs again."""
        return self.total > 0 and 2 * self._scaled((self.counts == 1).sum()) <= self.total
