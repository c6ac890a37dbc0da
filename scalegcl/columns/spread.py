"""How a model should take a column of numbers: as they are, by their logarithm, or as codes."""

from dataclasses import dataclass, field

import numpy as np

from scalegcl.columns.names import CODE_WORDS, last_word
from scalegcl.columns.sketch import Sketch

HEAVY_RATIO = 8
MOST_CODES = 64
ROWS_A_CODE = 10


@dataclass
class Spread:
    """A numeric column's values, as they are stored."""

    sizes: np.ndarray = field(default_factory=lambda: np.zeros(2**11, np.int64))  # in eighths of an octave
    values: Sketch = field(default_factory=Sketch)
    whole: bool = True
    gaps: bool = False

    def add(self, values: np.ndarray) -> None:
        """Take note of some rows, in float32."""
        known = values[~np.isnan(values)]
        self.gaps |= len(known) < values.size
        if values.shape[1] > 1:
            return
        self.sizes += np.bincount(np.abs(known[known != 0]).view(np.uint32) >> 20, minlength=len(self.sizes))
        self.whole = self.whole and bool((known == known.round()).all())
        if self.whole:  # Multiplying by an odd number shuffles 32 bits.
            self.values.add(known.clip(-(2**31), 2**31).astype(np.int64) * 2654435761 & (2**32 - 1))

    def encoding(self, name: str, few_columns: bool) -> str:
        """The encoding that suits them. Many columns of small whole numbers hold counts, and a few may hold codes."""
        codes = self.values
        if self.whole and last_word(name) in CODE_WORDS and codes.distinct > 2 and codes.mostly_shared:
            return "category"
        running = self.sizes.cumsum()
        median, top = np.searchsorted(running, np.array([0.5, 0.99]) * running[-1])
        if running[-1] >= 20 and top - median >= 8 * np.log2(HEAVY_RATIO):
            return "amount"
        are_few = 2 < codes.distinct <= min(MOST_CODES, codes.total / ROWS_A_CODE)
        return "number and category" if self.whole and are_few and few_columns else "number"
