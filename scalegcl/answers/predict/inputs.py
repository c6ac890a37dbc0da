"""What a predictor knows of a node beside its vector: its columns, its neighbours' columns, and their labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from scalegcl.answers.predict.known import FOLDS, Known
from scalegcl.answers.predict.spreading import WHO, Route, Spreader
from scalegcl.answers.table import Table
from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.base.sizes import Usage
from scalegcl.evaluation.tasks import Classes, Task
from scalegcl.graph.directions import DIRECTION_COLUMNS, direction_columns
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import summary_names
from scalegcl.kernels.jit import serial
from scalegcl.model.raw import Reader
from scalegcl.planning.disk import LARGER_CACHE, Cost, check_disk
from scalegcl.storage.location import Location
from scalegcl.storage.npy import allocate, write_rows

NEAR: Route = ("any",)
FAR: Route = ("any", "any")
DIRECTED: list[Route] = [("out",), ("in",)]
MOST_CLASSES = 64  # The rarer ones' labels are not spread.
CLASSES_AT_ONCE = 8
LARGEST = 1e4  # in standard deviations. Half precision holds it.


@serial
def _extremes(indptr: np.ndarray, indices: np.ndarray, x: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The highest of each column among each node's neighbours, and then the lowest. Without any, they are 0."""
    width = x.shape[1]
    out = np.zeros((len(nodes), 2 * width), np.float32)
    for i in range(len(nodes)):
        start = indptr[nodes[i]]
        stop = indptr[nodes[i] + 1]
        if start < stop:
            out[i, :width] = -np.inf
            out[i, width:] = np.inf
        for edge in range(start, stop):
            for c in range(width):
                out[i, c] = max(out[i, c], x[indices[edge], c])
                out[i, width + c] = min(out[i, width + c], x[indices[edge], c])
    return out


@dataclass(frozen=True)
class Group:
    """Some inputs of one kind."""

    names: list[str]  # in the user's words
    rows: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Recipe:
    """What the training day has fixed of the inputs, so that a newer graph's mean the same."""

    table: Table
    is_directed: bool
    is_weighted: bool

    @classmethod
    def of(cls, graph: Graph, settings: dict[str, Any]) -> Self:
        """The recipe for a graph, by a run's `inputs` settings."""
        table = Table.of(graph, only_numbers=settings["columns"] != "all")
        return cls(table, graph.is_directed, settings["weights"] and graph.weights is not None)

    def for_graph(self, graph: Graph) -> "Recipe":
        """The same for a newer graph, which must have all that it takes."""
        if self.is_directed and not graph.is_directed:
            raise InputError(f"The predictor takes directions, and {graph.name} has none. Prepare it with --directed.")
        if self.is_weighted and graph.weights is None:
            raise InputError(
                f"The predictor takes weights, and {graph.name} has none. Prepare it with --weight-column."
            )
        return Recipe(self.table.for_graph(graph), self.is_directed, self.is_weighted)


def _spread_outputs(task: Task) -> np.ndarray:
    """The outputs whose labels are spread. One of two classes says it all."""
    if not isinstance(task, Classes):
        return np.arange(task.width)
    if task.is_binary:
        return np.array([task.positive])
    return np.sort(np.argsort(-task.counts, kind="stable")[:MOST_CLASSES])


@dataclass(frozen=True)
class Builder:
    """Computes the inputs of one type's nodes, into files in `work`."""

    graph: Graph
    recipe: Recipe
    wanted: tuple[int, int]
    memory: int
    work: Path

    @cached_property
    def _read(self) -> Reader:
        return Reader(self.graph, self.recipe.table.encoding.levels)

    @cached_property
    def _spreader(self) -> Spreader:
        return Spreader(self.graph, self.recipe.is_weighted, self.memory)

    def _table(self, nodes: np.ndarray) -> np.ndarray:
        return self.recipe.table.rows(self._read, nodes)

    def _degrees(self, nodes: np.ndarray) -> np.ndarray:
        return np.log1p(self.graph.degrees(nodes), dtype=np.float32)[:, None]

    def _allocated(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        size = 2 * prod(shape)
        check_disk([Cost("predict", Usage(disk=size), size, Location(self.work), LARGER_CACHE)])
        return allocate(self.work / f"{name}.npy", shape, np.float16)

    def _file(self, name: str, width: int) -> np.ndarray:
        return self._allocated(name, (self.wanted[1] - self.wanted[0], width))

    def _reading(self, file: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda nodes: file[nodes - self.wanted[0]]

    def _means(
        self, rows: Callable[[np.ndarray], np.ndarray], names: list[str], routes: list[Route], kept: list[Route]
    ) -> list[Group]:
        files = {route: self._file("-".join(("mean", *route)), len(names)) for route in kept}
        for route, first, means in self._spreader.spread(rows, len(names), routes, self.wanted):
            if route in files:
                files[route][first - self.wanted[0] :][: len(means)] = means.clip(-LARGEST, LARGEST)
        return [
            Group([f"mean {name} of {WHO[route]}" for name in names], self._reading(file))
            for route, file in files.items()
        ]

    def own(self) -> list[Group]:
        """A node's columns and its degrees."""
        groups = [Group(self.recipe.table.names, self._table), Group(["number of neighbours"], self._degrees)]
        if self.recipe.is_directed:
            names = ["number of links out", "number of links in"]
            names += ["numbers of links in and out of nodes nearby"] * (DIRECTION_COLUMNS - len(names))
            groups.append(Group(names, direction_columns(self.graph).__getitem__))
        return groups

    def summaries(self) -> list[Group]:
        """Every column's mean among neighbours. A wide table's further summaries are of its principal axes."""
        graph = self.graph
        table = self.recipe.table
        names = [*table.brief_names, "number of neighbours"]
        size = max(1, 2**20 // max(len(table.gain), 1))
        blocks = (np.arange(start, stop) for start, stop in spans(graph.num_nodes, size))
        rows = (np.hstack([table.brief(self._table(nodes)), self._degrees(nodes)]) for nodes in blocks)
        write_rows(self.work / "brief.npy", rows, np.float32, (len(names),))
        brief = np.asarray(np.load(self.work / "brief.npy", mmap_mode="r"))

        def whole(nodes: np.ndarray) -> np.ndarray:
            return np.hstack([self._table(nodes), self._degrees(nodes)])

        def extremes(nodes: np.ndarray) -> np.ndarray:
            return _extremes(np.asarray(graph.indptr), np.asarray(graph.indices), brief, nodes)

        further = [FAR, *(DIRECTED if self.recipe.is_directed else [])]
        groups = self._means(whole, [*table.names, "number of neighbours"], [NEAR], [NEAR])
        groups += self._means(brief.__getitem__, names, [NEAR, *further], further)
        titles = [f"{end} {name} among neighbours" for end in ("highest", "lowest") for name in names]
        return [*groups, Group(titles, extremes)]

    def _label_means(
        self, known: Known, task: Task, some: np.ndarray, routes: list[Route]
    ) -> Iterator[tuple[Route, int, np.ndarray]]:
        """For each route, pieces of nodes × folds × (the sums of some outputs' labels, and then of their weights)."""

        def by_fold(nodes: np.ndarray) -> np.ndarray:
            places = known.places_of(nodes)
            (labelled,) = np.nonzero(places >= 0)
            places = places[labelled]
            rows = np.zeros((len(nodes), FOLDS, len(some) + 1), np.float32)
            rows[labelled, known.folds[places], :-1] = task.encoded(known.truth[places])[:, some]
            rows[labelled, known.folds[places], -1] = 1
            return rows.reshape(len(nodes), -1)

        for route, first, means in self._spreader.spread(by_fold, FOLDS * (len(some) + 1), routes, self.wanted):
            yield route, first, means.reshape(len(means), FOLDS, -1)

    def labels(
        self, known: Known, task: Task, target: str, classes: Sequence[str], hidden: Sequence[list[int]]
    ) -> tuple[list[Group], np.ndarray]:
        """The mean of the known labels along each route, and the share of its nodes that have one.

        Each fold is spread apart, and a node adds up the other folds, so its own label never comes back to it.
        Also return the same for the known nodes without each set of `hidden` folds: sets × nodes × inputs. A model
        must learn from those, or it could work a tested label out from a group's total.
        """
        routes = [route for route in WHO if self.recipe.is_directed or not {"in", "out"} & set(route)]
        outputs = _spread_outputs(task)
        usual = task.expected(task.usual[None])[0].numpy()
        width = len(outputs) + 1
        files = {route: self._file("-".join(("labels", *route)), width) for route in routes}
        without = self._allocated("hidden", (len(hidden), len(known.nodes), len(routes), width))
        for start, stop in spans(len(outputs), CLASSES_AT_ONCE):
            some = outputs[start:stop]
            columns = [*range(start, stop), width - 1]
            for route, first, sums in self._label_means(known, task, some, routes):
                sees = known.folds_of(first + np.arange(len(sums)))[:, None] != np.arange(FOLDS)
                files[route][first - self.wanted[0] :][: len(sums), columns] = _shares(sums, sees, usual[some])
                places = slice(*np.searchsorted(known.nodes, [first, first + len(sums)]))
                rows = known.nodes[places] - first
                for number, folds in enumerate(hidden):
                    fewer = sees[rows] & ~np.isin(np.arange(FOLDS), folds)
                    without[number, places, routes.index(route)][:, columns] = _shares(sums[rows], fewer, usual[some])

        def names(who: str) -> list[str]:
            means = [f"share of {who} whose {target} is {classes[each]}" for each in outputs] if classes else []
            return [*(means or [f"mean {target} of {who}"]), f"share of {who} whose {target} is known"]

        groups = [Group(names(WHO[route]), self._reading(file)) for route, file in files.items()]
        return groups, without.reshape(len(hidden), len(known.nodes), len(routes) * width)


def _shares(sums: np.ndarray, sees: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The mean label over the folds that each node sees, and their weight as if it saw all."""
    totals = np.einsum("nf,nfc->nc", sees.astype(np.float32), sums)
    weight = totals[:, -1:]
    means = np.where(weight > 1e-12, totals[:, :-1] / weight.clip(1e-12), usual)
    return np.hstack([means, weight * FOLDS / sees.sum(1, keepdims=True)])


@dataclass(frozen=True)
class Inputs:
    """The groups side by side. Those of the labels come last."""

    groups: list[Group]
    of_edges: set[str]  # the table's columns that summarise an edge table
    without_tested: np.ndarray  # for each model of a cross-validation, the known nodes' inputs from the labels

    @classmethod
    def built(
        cls, builder: Builder, known: Known, task: Task, target: str, classes: Sequence[str], learns: bool = False
    ) -> Self:
        """Compute all the groups, and what a model that `learns` needs too."""
        with track("Summarising the neighbours", 2, "parts") as meter:
            groups = builder.own() + builder.summaries()
            meter.advance()
            of_labels, without = builder.labels(
                known, task, target, classes, known.tested_folds(task) if learns else []
            )
            meter.advance()
        return cls(groups + of_labels, set(summary_names(builder.graph)), without)

    @cached_property
    def names(self) -> list[str]:
        """Each input in the user's words."""
        return [name for group in self.groups for name in group.names]

    @property
    def table_columns(self) -> list[int]:
        """The inputs that come from the node's own row of its table."""
        return [place for place, name in enumerate(self.groups[0].names) if name not in self.of_edges]

    def __call__(self, nodes: np.ndarray) -> np.ndarray:
        return np.hstack([group.rows(nodes) for group in self.groups], dtype=np.float32)
