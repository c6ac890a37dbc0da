"""Which labelled nodes train the probe, choose its penalty, and test it."""

from dataclasses import dataclass

import numpy as np
import torch

from scalegcl.base.errors import InputError
from scalegcl.base.settings import EvaluateSettings
from scalegcl.graph.source import SPLITS
from scalegcl.graph.store import Graph
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key

DEGREE_CAP = 50
TEST_NODES = 1000
VALID_NODES = 500
PER_CLASS = 20
FOLDS = 5


@dataclass(frozen=True)
class Split:
    """The training, validation and test nodes, each in ascending order."""

    name: str
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each of the three."""
        return {part: len(getattr(self, part)) for part in SPLITS}


def check_split(graph: Graph, settings: EvaluateSettings) -> None:
    """Refuse the public split for a graph that has none."""
    if settings.split == "public" and graph.split is None:
        raise InputError(f"{graph.name} has no public split. Use --split random.")


def _shuffled(nodes: np.ndarray, settings: EvaluateSettings) -> np.ndarray:
    places = torch.arange(len(nodes), dtype=torch.int32)
    return nodes[cpu.permute(places, max(len(places), 1), Key.of(settings.split_seed).child("split")).numpy()]


def choose_split(graph: Graph, settings: EvaluateSettings) -> Split:
    """Split the labelled nodes. Only the graph and `split_seed` decide, so all methods and seeds share it."""
    labelled = graph.labelled_nodes()
    if settings.split != "auto":
        name = settings.split
    else:
        if graph.split is None:
            name = "random"
        else:
            name = "public"
    if name == "public":
        assert graph.split is not None
        return Split(name, *(labelled[graph.split[labelled] == part] for part in SPLITS.values()))

    nodes = _shuffled(labelled, settings)
    if name == "random":
        tenth = max(1, len(nodes) // 10)
        return Split(name, *map(np.sort, np.split(nodes, [tenth, 2 * tenth])))

    test = nodes[graph.degrees(nodes) < DEGREE_CAP][: min(TEST_NODES, len(nodes) // 2)]
    rest = nodes[~np.isin(nodes, test)]
    if name == "supervised" or graph.labels is None:  # Numbers have no classes to take a few of.
        valid, train = np.split(rest, [max(1, len(rest) // 10)])
    else:
        classes = graph.labels[rest]
        train = np.concatenate([rest[:0], *(rest[classes == label][:PER_CLASS] for label in np.unique(classes))])
        valid = rest[~np.isin(rest, train)][:VALID_NODES]
    return Split(name, np.sort(train), np.sort(valid), np.sort(test))


def folds_of(graph: Graph, settings: EvaluateSettings) -> list[Split]:
    """The splits that a run is scored on. In a cross-validation, each labelled node is tested in one of them."""
    split = choose_split(graph, settings)
    labels = graph.targets if graph.labels is None else graph.labels
    assert labels is not None

    def dealt(nodes: np.ndarray) -> list[np.ndarray]:
        nodes = _shuffled(nodes, settings)
        nodes = nodes[labels[nodes].argsort(kind="stable")]
        return [np.sort(nodes[fold::FOLDS]) for fold in range(FOLDS)]

    if split.name == "public" and not len(split.valid):
        valid = dealt(split.train)[0]
        return [Split(split.name, np.setdiff1d(split.train, valid), valid, split.test)]
    few = FOLDS <= graph.shape.labelled < settings.cross_validate_below
    if settings.split != "auto" or split.name == "public" or not few:
        return [split]
    parts = dealt(graph.labelled_nodes())
    turns = (parts[fold:] + parts[:fold] for fold in range(FOLDS))
    return [Split("cross-validated", np.sort(np.concatenate(rest)), valid, test) for test, valid, *rest in turns]
