"""A graph's vectors, as a function of the rows of a few tiled matrices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Span, Tiles, new_tile
from scalegcl.kernels import cpu
from scalegcl.machine.device import HOST

COLLAPSED_BELOW = 2e-3  # the mean squared distance of unit rows from their centre
ONE_DIRECTION_ABOVE = 0.9999  # the share of their variance that lies along one line

Rows = Callable[[np.ndarray], Tensor]  # the vectors of some nodes, given in ascending order


def unit_rows(rows: Tensor) -> Tensor:
    """Scale each row to length 1. Zero rows stay zero, and huge ones do not overflow."""
    rows = rows / rows.abs().amax(1, keepdim=True).clamp(min=1e-30)
    return rows.div_(rows.norm(dim=1, keepdim=True).clamp(min=1e-30))


def softly_capped(rows: Tensor) -> Tensor:
    """Shrink long rows, so that length 1 stays 1 and none exceeds √2. Unlike unit rows, they keep their order."""
    return rows * (2 / (1 + rows.square().sum(1, keepdim=True))).sqrt_()


@dataclass(frozen=True)
class Embedding:
    """Every node's vector, as a function of that node's rows in a few matrices."""

    engine: Engine
    matrices: tuple[Tiles, ...]
    width: int
    join: Callable[..., Tensor]
    normalised: bool = False

    def __post_init__(self) -> None:
        if not self.engine.device.is_gpu:
            self.engine.rest()  # Whatever reads the rows needs that memory.

    @classmethod
    def of(cls, engine: Engine, matrix: Tiles, normalised: bool = False) -> "Embedding":
        """The embedding whose vectors are one matrix's rows."""
        return cls(engine, (matrix,), matrix.width, lambda rows: rows, normalised)

    @torch.no_grad()
    def block(self, block: Span, only: Tensor | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
        """The vectors of a block of nodes, or just of its rows `only`, on the device."""
        pieces = map(self.join, *(self.engine.pieces(matrix, block, only=only) for matrix in self.matrices))
        if only is None:
            count = block[1] - block[0]
        else:
            count = len(only)
        done = 0
        out = new_tile((count, self.width), dtype, self.engine.device.place)
        for rows in pieces:
            if self.normalised:
                out[done : done + len(rows)] = unit_rows(rows)
            else:
                out[done : done + len(rows)] = rows
            done += len(rows)
        return out

    def own_blocks(self, span: Span) -> Iterator[tuple[int, Tensor]]:
        """This worker's share of a run of rows, in pieces, each with its first node."""
        for start, stop in self.engine.blocks_of(self.engine.workers.rank):
            low = max(start, span[0])
            high = min(stop, span[1])
            if low < high:
                yield low, self.block((start, stop))[low - start : high - start]

    def take(self, nodes: np.ndarray) -> Tensor:
        """The rows of these nodes, which are in ascending order. Every worker must ask, and every one gets them all."""
        workers = self.engine.workers
        out = cpu.empty((len(nodes), self.width), torch.float32, HOST)
        if workers.size > 1:
            out.zero_()
        for block in self.engine.blocks_of(workers.rank):
            low, high = np.searchsorted(nodes, block)
            if low < high:
                self.engine.device.copy(out[low:high], self.block(block, torch.from_numpy(nodes[low:high] - block[0])))
        self.engine.device.settle()
        return workers.all_reduce(out)

    def warnings(self) -> list[str]:
        """Warn if a sample of the vectors has collapsed. Every worker calls it."""
        nodes = np.unique(np.linspace(0, self.engine.num_nodes - 1, 512).astype(np.int64))
        rows = unit_rows(self.take(nodes)).nan_to_num_()
        variances = torch.linalg.svdvals(rows - rows.mean(0)).square() / len(rows)
        on_a_line = min(rows.shape) > 8 and variances[0] > ONE_DIRECTION_ABOVE * variances.sum()
        if len(rows) > 1 and (variances.sum() < COLLAPSED_BELOW or on_a_line):
            return [
                "The embeddings have collapsed: they hardly differ, or differ along one line only. "
                "Check that the features vary, and try encoder.scaling=auto or a lower train.learning_rate."
            ]
        return []
