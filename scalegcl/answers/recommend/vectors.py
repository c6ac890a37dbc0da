"""Vectors as signals. The ranker must learn from vectors that were made without the edges which it is to find.

So each cut gets eigenvectors of its own. Rotating those onto the run's, as `embed` does, would give the edges away.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl import config
from scalegcl.answers.scored import Question
from scalegcl.base.settings import Settings
from scalegcl.evaluation.holdout import Selection
from scalegcl.exports.neighbors import Search
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import unit_rows
from scalegcl.kernels.numba_candidates import inner_products
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.encoding import Encoding
from scalegcl.modelling.spectra import DAMPING, damping_of, eigenvectors, in_basis, new_basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.graphs import encoding_of
from scalegcl.pipeline.stages.train import Train
from scalegcl.storage.cache import temporary_folder
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model

MOST_PAIRS = 2**31  # of an asker and a target. Comparing all their vectors takes about half a minute.
MOST_NODES = 2**17
RANKS = 16, 64, 256  # The ranker weighs them, since a small graph supports only the first.
BYTES_A_VALUE = 32  # of all the copies that are in memory at once
POPULARITY = 0.25  # the power of its degree by which a node counts more in the search


@dataclass(frozen=True)
class Vectors:
    """Every node's singular vector, and then any vector of the run's model, at length 1."""

    rows: Tensor
    spectral: int  # the number of the first
    sizes: Tensor  # what a target's singular vector is multiplied by in the search

    @property
    def signals(self) -> int:
        """The number of signals: an inner product at each rank, their cosine, and any cosine of the model's vectors."""
        return len(RANKS) + 1 + (self.rows.shape[1] > self.spectral)

    @cached_property
    def _inverse_lengths(self) -> np.ndarray:
        return self.rows[:, : self.spectral].norm(dim=1).clamp(min=1e-12).reciprocal().numpy()

    def searched(self, nodes: np.ndarray) -> list[Tensor]:
        """The targets' rows for each kind of search."""
        spectral, others = self.rows[nodes].tensor_split([self.spectral], 1)
        return [spectral * self.sizes[nodes, None], *([others.contiguous()] if others.shape[1] else [])]

    def scores(self, askers: np.ndarray, searched: list[Tensor]) -> Iterator[Tensor]:
        """Each asker's score with each target, for each kind of search."""
        queries = self.rows[askers].tensor_split([self.spectral], 1)
        return (own @ targets.T for own, targets in zip(queries, searched, strict=False))

    def similarities(self, askers: np.ndarray, ends: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Each candidate's signals."""
        bounds = np.array([0, *np.minimum(RANKS, self.spectral), self.rows.shape[1]])
        products = inner_products(self.rows.numpy(), bounds, askers, ends, nodes)
        by_rank = products[:, :-1].cumsum(1)
        cosine = by_rank[:, -1] * self._inverse_lengths[nodes]
        return np.column_stack([by_rank, cosine, products[:, -1]])[:, : self.signals].clip(0)


@dataclass(frozen=True)
class Embedder:
    """Finds the vectors of a graph, or of that graph less some edges."""

    question: Question
    graph: Graph
    search: Search

    @cached_property
    def _model(self) -> Model | None:
        """The run's model, if it adds the nodes' columns to what the eigenvectors say."""
        if not self.graph.has_node_columns:
            return None
        model = Train(self.question.run).finished_model()
        return None if model.encoding.spectral else model

    @cached_property
    def _settings(self) -> Settings:
        return config.resume(self.question.run.trained()["settings"], self.question.overrides or {})

    @cached_property
    def is_affordable(self) -> bool:
        """Whether every asker can be compared with every target, which is quadratic."""
        askers, targets = (len(range(*self.search.span(kind))) for kind in (self.search.source, self.search.target))
        is_small = askers * targets <= MOST_PAIRS and self.graph.num_nodes <= MOST_NODES
        width = RANKS[-1] + self.graph.has_node_columns * self._settings.encoder.width
        return is_small and BYTES_A_VALUE * self.graph.num_nodes * width <= self.question.resources().memory

    @property
    def identity(self) -> list[Any]:
        """What the vectors depend on, beside the graph."""
        if self.is_affordable and self._model:
            return [self._model.id, self._settings.embed.identity()]
        return [self.is_affordable]

    @contextmanager
    def _workspace(self, view: Graph, encoding: Encoding) -> Iterator[Workspace]:
        with temporary_folder() as work:
            yield Workspace(view, self._settings, self.question.resources(), WorkerGroup(), Location(work), encoding)

    def _singular(self, graph: Graph) -> Tensor:
        view = graph.seen_with(np.empty((0, 1), np.float32), graph.column_statistics, None, weighted=False)
        with self._workspace(view, Encoding()) as space:
            found = eigenvectors(space, min(RANKS[-1], graph.num_nodes), damping_of(view, DAMPING))
        return torch.tensor(found["vectors"]).float() * torch.tensor(found["values"]).float().clamp(min=0).sqrt()

    def _of_model(self, model: Model, selection: Selection) -> Tensor:
        question = self.question
        encoding = encoding_of(question.run, model, self.graph, question.accept_drift)
        with self._workspace(encoding.view(self.graph, question.resources()), encoding) as space:
            if selection:
                space, _ = space.without(selection, [])
            basis = model.basis and new_basis(space, model.basis.count)
            model = replace(model.for_graph(space.graph), basis=basis)
            with in_basis(space, basis).vectors(model, "recommend") as vectors:
                return unit_rows(vectors.take(np.arange(self.graph.num_nodes)))

    def __call__(self, selection: Selection, graph: Graph) -> Vectors | None:
        """The vectors of `graph`, which is ours less the selected edges, if they are affordable."""
        if not self.is_affordable:
            return None
        parts = [self._singular(graph)]
        if self._model:
            parts.append(self._of_model(self._model, selection))
        sizes = torch.from_numpy(np.diff(graph.indptr)).float().add_(1).pow_(POPULARITY)
        return Vectors(torch.cat(parts, 1), parts[0].shape[1], sizes)
