"""Nearest neighbours through a FAISS index, whose candidates are then scored exactly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.base.sizes import require
from scalegcl.inference.ranking import Pairs, best_of
from scalegcl.inference.tiles import Span

ROWS_A_LIST = 40  # that train the index
SPARE = 4  # candidates for each place of a list, beyond those that are barred


def faiss_module() -> Any:
    """Import FAISS, or say how to install it."""
    try:
        import faiss
    except ImportError as error:
        raise InputError('An approximate search needs FAISS. Install it with: pip install ".[faiss]"') from error
    return faiss


def _code(width: int, room: int) -> str:
    """The finest of FAISS's codes that takes no more than `room` bytes."""
    scalars = {"Flat": 4 * width, "SQ8": width, "SQ4": -(-width // 2)}
    products = {f"PQ{size}": size for size in range(width // 3, 0, -1) if not width % size}
    return next((name for name, size in (scalars | products).items() if size <= room), "PQ1")


class Index:
    """Inverted lists: a query looks only in the `probes` lists whose centres are nearest."""

    def __init__(self, rows: Callable[[np.ndarray], Tensor], span: Span, width: int, memory: int) -> None:
        faiss = faiss_module()
        size = span[1] - span[0]
        require("The index", 4 * 12 * size, memory, "RAM", "Raise --memory, or add --exact")
        self.rows = rows
        self.first = span[0]
        self.probes = 1
        self.lists = max(1, min(int(2 * size**0.5), size // ROWS_A_LIST, memory // (32 * ROWS_A_LIST * width)))
        code = _code(width, memory // 4 // size - 8)  # A list doubles as it grows.
        self.index = faiss.index_factory(width, f"IVF{self.lists},{code}", faiss.METRIC_INNER_PRODUCT)
        faiss.omp_set_num_threads(torch.get_num_threads())
        some = np.random.default_rng(0).choice(size, min(size, max(ROWS_A_LIST * self.lists, 2**10)), replace=False)
        self.index.train(rows(span[0] + np.sort(some)).numpy())
        with track("Indexing", size, "rows") as meter:
            for start, stop in spans(size, max(1, min(memory // 64, 2**23) // width)):
                self.index.add(rows(span[0] + np.arange(start, stop)).numpy())
                meter.advance(stop - start)

    def search(self, queries: Tensor, count: int, barred: Pairs) -> tuple[Tensor, Tensor]:
        """Return what `Ranking.result` would. A query with many barred nodes may get too few."""
        self.index.nprobe = self.probes
        found = self.index.search(queries.numpy(), SPARE * count + min(len(barred[0]) // len(queries), 256) + 1)[1]
        nodes = self.first + found.clip(0)
        unusable = (found < 0) | np.isin(np.arange(len(nodes))[:, None] << 32 | nodes, barred[0] << 32 | barred[1])
        scores = torch.empty(nodes.shape)
        for start, stop in spans(len(nodes), max(1, 2**21 // nodes.shape[1] // queries.shape[1])):
            rows = self.rows(nodes[start:stop].ravel()).view(stop - start, -1, queries.shape[1])
            scores[start:stop] = (rows @ queries[start:stop, :, None])[:, :, 0]
        scores[unusable] = -torch.inf
        nodes[unusable] = -1
        return best_of(scores, torch.from_numpy(nodes), count)
