"""What each node's edges say of it: counts, sums, means and times, by direction.

As a graph grows, all its times and counts rise, though no node has changed in kind. So a model takes them at a fixed
*level*, which is two numbers for each table: the time of its latest row, and its mean number of rows for each node.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.graph.derived import derived
from scalegcl.graph.edge_rows import CHUNK_ROWS, ends_of
from scalegcl.graph.outliers import latest_of
from scalegcl.graph.store import Graph
from scalegcl.kernels.jit import serial
from scalegcl.storage.cache import Cache
from scalegcl.storage.manifests import EdgeTable
from scalegcl.storage.npy import allocate, write_rows

DAY = 86_400
TIMES = "first time", "last time"
# A table without times keeps its counts as they are up to this change in their mean. Then a vector moves only if
# the graph changes near its node.
SAME_LEVEL_RATIO = 1.1

Levels = Mapping[str, Sequence[float]]  # by the table's name. A table without one stays at its own.


def _ways(table: EdgeTable) -> list[str]:
    if table["directed"]:
        return [" out", " in"]
    return [""]


def _told(graph: Graph) -> Iterator[tuple[int, EdgeTable]]:
    tables = enumerate(graph.manifest.get("edge_tables", []))
    return ((number, table) for number, table in tables if table["directed"] or table["time"] or table["numbers"])


def summary_names(graph: Graph) -> list[str]:
    """The names of the columns that the edges give each node."""
    names = []
    for _, table in _told(graph):
        each_way = ["count", *(f"{kind} of {name}" for kind in ("sum", "mean") for name in table["numbers"])]
        own = [f"{name}{way}" for way in _ways(table) for name in each_way] + list(TIMES if table["time"] else ())
        names += [f"{table['name']}: {name}" for name in own]
    return names


def growing_names(graph: Graph) -> list[str]:
    """Those of `summary_names` that rise as a graph grows: all but the means."""
    return [name for name in summary_names(graph) if ": mean of " not in name]


@serial
def _add(totals: np.ndarray, nodes: np.ndarray, ways: np.ndarray, values: np.ndarray) -> None:
    """For each node and way: the rows, then each column's sum, then how many values that has."""
    width = values.shape[1]
    for i in range(len(nodes)):
        totals[nodes[i], ways[i], 0] += 1
        for c in range(width):
            if not np.isnan(values[i, c]):
                totals[nodes[i], ways[i], 1 + c] += values[i, c]
                totals[nodes[i], ways[i], 1 + width + c] += 1


class _Totals:
    def __init__(self, table: EdgeTable, nodes: int, stem: Path) -> None:
        self.table = table
        self.width = len(table["numbers"])
        self.sums = allocate(stem.with_suffix(".sums"), (nodes, len(_ways(table)), 1 + 2 * self.width), np.float64)
        self.times = allocate(stem.with_suffix(".times"), (2 if table["time"] else 0, nodes), np.float64)
        self.times[:] = np.nan

    def add(self, rows: np.ndarray) -> None:
        values = np.empty((len(rows), self.width))
        for column in range(self.width):
            values[:, column] = rows[f"value {column}"]
        for nodes, is_target in zip(ends_of(rows), (rows["reversed"], ~rows["reversed"]), strict=True):
            _add(self.sums, nodes, (is_target & bool(self.table["directed"])).astype(np.int8), values)
            for keep, times in zip((np.fmin, np.fmax), self.times, strict=False):
                keep.at(times, nodes, np.array(rows["time"]))

    @cached_property
    def level(self) -> tuple[float, float]:
        """The table's own level, once all its rows have been added."""
        rows = linked = 0
        latest = []
        for start, stop in spans(len(self.sums), 2**20):
            counts = self.sums[start:stop, :, 0].sum(1)
            rows += int(counts.sum())
            linked += int(np.count_nonzero(counts))
            times = self.times[-1:, start:stop].ravel()
            if not np.isnan(times).all():
                latest.append(latest_of(times))
        return max(latest, default=0.0), max(rows / max(linked, 1), 1)

    def block(self, start: int, stop: int, levels: Levels) -> np.ndarray:
        """The summaries of a run of nodes."""
        own_latest, own_rows = self.level
        latest, rows = levels.get(self.table["name"], self.level)
        columns = np.array(self.sums[start:stop])
        sums, counts = np.split(columns[:, :, 1:], 2, axis=2)
        counts[:] = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
        if self.table["time"] or max(rows / own_rows, own_rows / rows) > SAME_LEVEL_RATIO:
            columns[:, :, : 1 + self.width] *= rows / own_rows
        days = (self.times[:, start:stop].T + (latest - own_latest)) / DAY
        return np.hstack([columns.reshape(stop - start, -1), days]).clip(-1e37, 1e37)


def _totals(graph: Graph, work: Path) -> list[_Totals]:
    assert graph.edge_rows is not None
    totals = {number: _Totals(table, graph.num_nodes, work / str(number)) for number, table in _told(graph)}
    for start, stop in spans(len(graph.edge_rows), CHUNK_ROWS):
        rows = np.asarray(graph.edge_rows[start:stop])
        if len(graph.indices) < graph.shape.edges:
            rows = rows[graph.has_edges(np.stack(ends_of(rows), 1))]
        for number, total in totals.items():
            total.add(rows[rows["table"] == number])
    return list(totals.values())


def summaries(graph: Graph, levels: Levels) -> np.ndarray:
    """A column for each of `summary_names`, with NaN where there is no row to tell. Held-out edges do not count."""
    width = len(summary_names(graph))
    if not width:
        return np.empty((graph.num_nodes, 0), np.float32)

    def build(work: Path) -> None:
        totals = _totals(graph, work)
        blocks = (np.hstack([each.block(*run, levels) for each in totals]) for run in spans(graph.num_nodes, 2**16))
        write_rows(work / "summaries.npy", blocks, np.float32, (width,))

    return derived(Cache.FEATURES.entry("summaries", graph.fingerprint, levels), build)["summaries"]


def own_levels(graph: Graph) -> Levels:
    """The levels that a graph's tables have."""
    names = [table["name"] for _, table in _told(graph)]
    if not names:
        return {}

    def build(work: Path) -> None:
        np.save(work / "levels.npy", [each.level for each in _totals(graph, work)])

    levels = derived(Cache.FEATURES.entry("levels", graph.fingerprint), build)["levels"]
    return dict(zip(names, levels.tolist(), strict=True))


def relative_levels(graph: Graph) -> Levels:
    """The levels that a new model takes. The latest time is 0 there, so a time is its age with a minus sign."""
    return {name: [0.0, rows] for name, (_, rows) in own_levels(graph).items()}
