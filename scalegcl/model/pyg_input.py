"""From the `x` that a user gives a PyG model to the input that its encoding makes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.strict import warn
from scalegcl.graph.hashes import id_hashes
from scalegcl.graph.sparse import SparseRows
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.model.encoding import Encoding
from scalegcl.model.raw import Raw, Reader
from scalegcl.sources.pyg_data import sparse_entries


@dataclass(frozen=True)
class PygInput:
    """Makes a PyG model's encoded input.

    x has the plain features. The rest come from the run's graph if x has a row for each of its nodes.
    """

    encoding: Encoding
    folder: Path  # of the run's graph
    fingerprint: str
    # The spectral columns of the run's graph, or else of so many nodes with these edges.
    structure: Callable[[Graph | None, int, Tensor], np.ndarray]

    def _graph(self) -> Graph | None:
        graph = None
        if (self.folder / MANIFEST).exists():
            graph = Graph(self.folder)
        if graph and graph.fingerprint == self.fingerprint:
            return graph
        return None

    @property
    def _matrix(self) -> str | None:
        kinds = self.encoding.kinds
        if not self.encoding.given and kinds and kinds[0][1] == "matrix":
            return kinds[0][0]
        return None

    def _with(self, raw: Raw, x: Tensor | None) -> Raw:
        given = self.encoding.given
        if x is not None and self._matrix and len(self.encoding.kinds) == 1:
            return replace(raw, sparse=sparse_entries(x, self._matrix))
        if x is not None and given:
            if x.shape[1] != len(given):
                raise InputError(f"x has {x.shape[1]} columns, and the model takes {', '.join(given[:12])}.")
            raw.numbers[:, [raw.places[name] for name in given]] = x.detach().to_dense().float().cpu().numpy()
        return raw

    def _of_x_alone(self, x: Tensor | None, count: int) -> np.ndarray:
        encoding = self.encoding
        names = list(dict.fromkeys([*encoding.given, *encoding.numbers, *encoding.codes]))
        if x is None and (encoding.given or self._matrix):
            raise InputError("This is not the run's graph, or that is gone, so the model needs x.")
        if len(names) > len(encoding.given) or len(encoding.kinds) > bool(self._matrix):
            warn("x is not the run's graph, so the columns that it lacks are taken as missing.")
        places = {name: place for place, name in enumerate(names)}
        raw = Raw(np.full((count, len(names)), np.nan, np.float32), places, SparseRows.empty(count))
        return encoding.encode(self._with(raw, x), id_hashes(pa.array(range(count))), np.array(False))

    @cached_property
    def _encoded_width(self) -> int:
        """The width by which an x that `encoded` gave is known. A column of zeros sets it apart from a plain x."""
        graph = self._graph()
        plain = [len(self.encoding.given), *(each["width"] for each in (graph.fields if graph else ()))]
        return next(width for width in itertools.count(len(self.encoding.names)) if width not in plain)

    def encoded(self, graph: Graph, edge_index: Tensor) -> Tensor:
        """An x that holds all of the model's input, so that any of its rows can be given without the rest."""
        raw = Reader(graph, self.encoding.levels)(np.arange(graph.num_nodes))
        x = self._with_structure(self.encoding.rows(graph, raw, 0, graph.num_nodes), graph, edge_index)
        return torch.nn.functional.pad(x, (0, self._encoded_width - x.shape[1]))

    def _with_structure(self, rows: np.ndarray, graph: Graph | None, edge_index: Tensor) -> Tensor:
        if self.encoding.spectral:
            rows = np.hstack([rows, self.structure(graph, len(rows), edge_index)])
        return torch.from_numpy(rows)

    def __call__(self, x: Tensor | None, edge_index: Tensor) -> Tensor:
        if x is not None and not x.is_sparse and x.shape[1] == self._encoded_width:
            return x[:, : len(self.encoding.names)]
        if x is None:
            count = int(edge_index.max()) + 1
        else:
            count = len(x)
        graph = self._graph()
        if graph and (count == graph.num_nodes or (x is None and count < graph.num_nodes)):
            raw = self._with(Reader(graph, self.encoding.levels)(np.arange(graph.num_nodes)), x)
            rows = self.encoding.rows(graph, raw, 0, graph.num_nodes)
        else:
            graph = None
            rows = self._of_x_alone(x, count)
        return self._with_structure(rows, graph, edge_index)
