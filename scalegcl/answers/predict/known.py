"""The labels that a predictor has learnt from. It keeps them, since they are inputs for their nodes' neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.evaluation.tasks import Classes, Task
from scalegcl.exports.earlier import Finder
from scalegcl.graph.hashes import node_hashes
from scalegcl.graph.store import Graph

FOLDS = 10
MANY_LABELS = 2**15  # From so many on, one held-out fold says enough.
UNKNOWN = FOLDS  # the fold of a node without a label


@dataclass(frozen=True)
class Known:
    """Some of a graph's nodes, with their labels. A node sees only the labels of the other folds."""

    nodes: np.ndarray  # in ascending order
    truth: np.ndarray
    folds: np.ndarray

    @classmethod
    def dealt(cls, nodes: np.ndarray, truth: np.ndarray, task: Task) -> Self:
        """Deal the nodes into folds that have about the same labels."""
        order = np.random.default_rng(0).permutation(len(nodes))
        order = order[task.strata(truth)[order].argsort(kind="stable")]
        folds = np.empty(len(nodes), np.uint8)
        folds[order] = np.arange(len(nodes)) % FOLDS
        return cls(nodes, truth, folds)

    def tested_folds(self, task: Task) -> list[list[int]]:
        """The folds that each of a cross-validation's models is tested on."""
        count = len(self.nodes)
        if count < FOLDS:
            return []
        if isinstance(task, Classes) and task.is_binary:
            count = min(count, FOLDS * task.counts.min())
        if count >= MANY_LABELS:
            return [[0]]
        return [[fold, fold + FOLDS // 2] for fold in range(FOLDS // 2)]

    def places_of(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's place among ours, or -1."""
        if not len(self.nodes):
            return np.full(len(nodes), -1)
        places = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
        return np.where(self.nodes[places] == nodes, places, -1)

    def folds_of(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's fold."""
        places = self.places_of(nodes)
        folds = np.full(len(nodes), UNKNOWN)
        folds[places >= 0] = self.folds[places[places >= 0]]
        return folds

    def arrays(self, graph: Graph) -> dict[str, np.ndarray]:
        """What a predictor's file stores. The hashes of the ids find the nodes in a newer graph."""
        hashes = np.empty(len(self.nodes), np.uint64)
        for start, stop in spans(graph.num_nodes, 2**20):
            inside = slice(*np.searchsorted(self.nodes, [start, stop]))
            hashes[inside] = node_hashes(graph, start, stop)[self.nodes[inside] - start]
        truth = self.truth
        if truth.dtype == np.int64:
            truth = truth.astype(np.int16)
        return {"hashes": hashes.view(np.int64), "truth": truth, "folds": self.folds}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        """Those of the stored labels whose nodes this graph has."""
        find = Finder(graph)
        hashes = arrays["hashes"].view(np.uint64)
        nodes = np.concatenate([find(hashes[start:stop]) for start, stop in spans(len(hashes), 2**20)])
        order = nodes.argsort()[np.count_nonzero(nodes < 0) :]
        truth = arrays["truth"][order]
        if truth.dtype == np.int16:
            truth = truth.astype(np.int64)
        return cls(nodes[order].astype(np.int64), truth, arrays["folds"][order])
