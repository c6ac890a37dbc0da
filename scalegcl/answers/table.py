"""The nodes' columns as answers take them. Unlike a model's input, each stays apart and keeps its name."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from scalegcl.graph.plain import base_name
from scalegcl.graph.sparse import ITEM, field_key
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import relative_levels, summary_names
from scalegcl.model import drift
from scalegcl.model.bags import Bag, vocabulary
from scalegcl.model.bounds import fit_bounds
from scalegcl.model.encoding import Encoding
from scalegcl.model.fitting import with_numbers
from scalegcl.model.pca import principal_axes
from scalegcl.model.raw import Reader
from scalegcl.model.sample import some_nodes
from scalegcl.storage.manifests import Column

GAP = "gap in "  # before a column's name, for the flag that says it is empty
WIDEST = 128  # A column of more numbers or items than this is compressed.
AXES = 32
LEAST_MEMBERS = 5  # of a category, for a flag of its own
SAMPLED_NODES = 2**15


def _bag(read: Reader, column: Column, codes: list[str]) -> Bag:
    """A flag for each common category or item, or the principal axes of a text or of very many items."""
    sample = read.sampled_items(column["type"], codes)
    keys, counts = vocabulary(sample, 2)
    is_own = keys & ~ITEM == field_key(column["name"])
    keys = keys[is_own]
    counts = counts[is_own]
    is_wide = len(keys) > WIDEST and "category" not in column["encoding"]
    if len(keys) > AXES and (is_wide or column["encoding"] == "text"):
        return Bag.compressing(sample, keys, counts, AXES)
    commonest = np.argsort(-counts, kind="stable")[:WIDEST]
    return Bag(np.sort(keys[commonest[counts[commonest] >= LEAST_MEMBERS]]))


def _encoding(graph: Graph, only_numbers: bool, with_edges: bool) -> tuple[Encoding, list[str]]:
    """The encoding, and the table's column that each of its outputs comes from."""
    dense = graph.dense_columns
    fields = list(graph.fields)
    of_edges = [Column(name=name, encoding="amount", width=0, type=None, plain=False) for name in summary_names(graph)]
    if only_numbers:
        dense = [column for column in dense if column["plain"] and column["encoding"] != "category"]
        fields = [column for column in fields if column["encoding"] == "matrix"]
    if only_numbers or not with_edges:
        of_edges = []
    coded = [column for column in dense if "category" in column["encoding"]]
    encoding = Encoding(levels=relative_levels(graph), codes=[column["name"] for column in coded])
    read = Reader(graph, encoding.levels)
    for kind in graph.kinds:
        own = [column for column in dense if column["type"] == kind and column["encoding"] != "category"]
        encoding = with_numbers(encoding, read, own, kind)
    encoding = with_numbers(encoding, read, of_edges, None)
    bags = {column["name"]: _bag(read, column, encoding.codes) for column in (*coded, *fields)}
    bags = {name: bag for name, bag in bags.items() if bag.width}
    kinds = [(column["name"], column["encoding"]) for column in fields if column["name"] in bags]
    encoding = replace(encoding, bags=list(bags.values()), kinds=kinds)
    sources = [*encoding.numbers, *(f"{GAP}{name}" for name, _ in encoding.gaps)]
    sources += [name for name, bag in bags.items() for _ in range(bag.width)]
    if sources:
        encoding = replace(encoding, bounds=fit_bounds(encoding, graph))
        encoding = replace(encoding, usual=drift.distributions(encoding, graph))
    return encoding, sources


def _axes(rows: np.ndarray) -> np.ndarray:
    """The map onto the rows' principal axes, each of which then has a variance of about 1."""
    axes = principal_axes(torch.from_numpy(rows - rows.mean(0)), AXES).numpy()
    return axes / max(float((rows @ axes).std(0).mean()), 1e-6)


@dataclass(frozen=True)
class Table:
    """Turns a store's columns into numbers of about unit variance."""

    encoding: Encoding
    names: list[str]  # of the table's column that each of ours comes from
    centre: np.ndarray
    gain: np.ndarray
    is_wide: np.ndarray  # whether each encoded column is part of a long vector, and so is compressed
    wide_axes: np.ndarray
    brief_axes: np.ndarray  # of all our columns, if they are more than AXES

    @classmethod
    def of(cls, graph: Graph, only_numbers: bool, with_edges: bool = True) -> Self:
        """Fit it to a sample of the graph's nodes. `with_edges` adds the summaries of its edge tables."""
        encoding, sources = _encoding(graph, only_numbers, with_edges)
        none = np.empty((0, 0), np.float32)
        rows = _encoded(encoding, Reader(graph, encoding.levels), some_nodes(graph, len(sources), SAMPLED_NODES))
        bases = np.array([base_name(name) for name in sources], str)
        _, groups, sizes = np.unique(bases, return_inverse=True, return_counts=True)
        is_wide = sizes[groups] > WIDEST
        deviations = rows.std(0, dtype=np.float64)
        gain = (1 / np.where(deviations > 1e-30, deviations, 1)).astype(np.float32)
        gain[is_wide] = 1  # A vector's components share a unit.
        names = [name for name, wide in zip(sources, is_wide, strict=True) if not wide]
        table = cls(encoding, names, rows.mean(0), gain, is_wide, none, none)
        if is_wide.any():
            axes = _axes(rows[:, is_wide])
            table = replace(
                table, names=names + [" and ".join(np.unique(bases[is_wide]))] * axes.shape[1], wide_axes=axes
            )
        if table.width > AXES:
            table = replace(table, brief_axes=_axes(table._scaled(rows)))
        return table

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.names)

    @cached_property
    def brief_names(self) -> list[str]:
        """The names of the columns of `brief`."""
        if self.brief_axes.size:
            return ["columns"] * self.brief_axes.shape[1]
        return self.names

    def for_graph(self, graph: Graph) -> Self:
        """The same for a newer graph, which must have these columns. Its dates may have moved with the clock."""
        self.encoding.check(graph)
        return replace(self, encoding=drift.with_dates_moved(self.encoding, graph))

    def _scaled(self, encoded: np.ndarray) -> np.ndarray:
        rows = (encoded - self.centre) * self.gain
        if not self.is_wide.any():
            return rows
        return np.hstack([rows[:, ~self.is_wide], rows[:, self.is_wide] @ self.wide_axes])

    def rows(self, read: Reader, nodes: np.ndarray) -> np.ndarray:
        """These nodes' columns."""
        return self._scaled(_encoded(self.encoding, read, nodes))

    def brief(self, rows: np.ndarray) -> np.ndarray:
        """Those rows in at most AXES columns."""
        if self.brief_axes.size:
            return rows @ self.brief_axes
        return rows

    def description(self) -> dict[str, Any]:
        """What a predictor's file stores of it as JSON."""
        return {"encoding": self.encoding.description(), "names": self.names}

    def arrays(self) -> dict[str, np.ndarray]:
        """What a predictor's file stores of it as arrays."""
        return self.encoding.arrays() | {name: getattr(self, name) for name in ARRAYS}

    @classmethod
    def restored(cls, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """The table that has this description and these arrays."""
        encoding = Encoding.restored(description["encoding"], arrays)
        return cls(encoding, description["names"], *(arrays[name] for name in ARRAYS))


ARRAYS = "centre", "gain", "is_wide", "wide_axes", "brief_axes"


def _encoded(encoding: Encoding, read: Reader, nodes: np.ndarray) -> np.ndarray:
    low, high = np.array([read.graph.range_of(kind) for _, kind in encoding.gaps]).reshape(-1, 2).T
    is_inside = (low <= nodes[:, None]) & (nodes[:, None] < high)
    return encoding.encode(read(nodes), np.empty(0), is_inside)
