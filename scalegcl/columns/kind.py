"""What a kind of column is. Each one looks at a column's cells, says whether they are its own, and reads them."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from scalegcl.graph.sparse import SparseRows


class Values(NamedTuple):
    """Cells that have been read as numbers."""

    numbers: np.ndarray  # a row for each cell, in float64, with NaN for a gap
    unreadable: np.ndarray  # whether each cell holds something else. It then has NaN too.


class Kind(ABC):
    """One column, taken as one kind."""

    encoding: ClassVar[str]  # its name for `--encode`

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def look(self, cells: pa.Array) -> None:
        """Take note of some more of the column's cells."""

    @property
    @abstractmethod
    def fits(self) -> bool:
        """Whether the cells that it has seen are of this kind."""


class DenseKind(Kind):
    """A kind whose cells become a fixed number of numbers."""

    wanted: str  # what a cell must be, for an error

    @property
    def width(self) -> int:
        """The numbers in a cell."""
        return 1

    @abstractmethod
    def read(self, cells: pa.Array) -> Values:
        """Read some cells."""


class SparseKind(Kind):
    """A kind whose cells become counts of items."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of items that several cells share."""

    @abstractmethod
    def read(self, cells: pa.Array, field: int = 0) -> SparseRows:
        """How often each cell has each item, under the field's key."""
