"""Refusing a label that the graph also holds as a feature, which would give a perfect score and no prediction."""

from collections.abc import Iterator
from shlex import quote

import numpy as np

from scalegcl.answers.predict.known import Known
from scalegcl.base.errors import InputError
from scalegcl.columns.names import folded
from scalegcl.evaluation.scores import balanced_accuracy
from scalegcl.graph.plain import base_name
from scalegcl.graph.store import Graph

LEAST_COMPARED = 30  # Among fewer nodes, a column may match the label by chance.
MOST_COMPARED_VALUES = 2**22
NEARLY_ALL = 0.99
MOST_OF_A_CLASS = 0.9
SAME = 0.9999  # a correlation


def _columns(graph: Graph, kind: str | None, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each of a type's columns, with a number for each of these nodes. Equal cells get equal numbers."""
    numbers = graph.features[nodes]
    for place, column in enumerate(graph.dense_columns):
        if column["type"] == kind:
            yield column["name"], numbers[:, place].astype(np.float64)
    items = graph.sparse_rows(nodes)
    for column in graph.fields:
        if column["type"] == kind and column["encoding"] != "matrix":
            is_own = items.are_of(column["name"])
            yield column["name"], np.bincount(items.rows()[is_own], items.keys[is_own] % 2**31, len(nodes))


def _restates(values: np.ndarray, truth: np.ndarray) -> bool:
    if len(truth) < LEAST_COMPARED:
        return False
    if truth.dtype.kind == "f":
        is_filled = ~np.isnan(values)
        if 2 * is_filled.sum() < len(values) or not np.ptp(values[is_filled]) or not np.ptp(truth[is_filled]):
            return False
        return abs(np.corrcoef(values[is_filled], truth[is_filled])[0, 1]) > SAME
    distinct, cells = np.unique(values, return_inverse=True)
    labels = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
    return 1 < len(distinct) == labels.max() + 1 == len(np.unique(cells * len(truth) + labels))


def _nearly_gives(values: np.ndarray, truth: np.ndarray) -> bool:
    """Whether a column of a few values gives nearly every node's class."""
    distinct, cells = np.unique(values, return_inverse=True)
    if truth.dtype != np.int64 or len(distinct) * LEAST_COMPARED > len(truth):
        return False
    counts = np.zeros((len(distinct), truth.max() + 1))
    np.add.at(counts, (cells, truth), 1)
    is_right = counts.argmax(1)[cells] == truth
    return is_right.mean() >= NEARLY_ALL and balanced_accuracy(truth, counts.argmax(1)[cells]) >= MOST_OF_A_CLASS


def refuse_leaks(graph: Graph, kind: str | None, known: Known, column: str) -> list[str]:
    """Raise an error if a feature has the name of the labels' column, or says the same in other words.

    Return a warning for each one that comes close to that, since it may also be a true cause.
    """
    warnings = []
    step = len(known.nodes) * max(graph.features.shape[1], 64) // MOST_COMPARED_VALUES + 1
    places = np.arange(0, len(known.nodes), step)
    if known.truth.dtype == np.int64:  # A rare class must be among them.
        places = np.union1d(places, np.unique(known.truth, return_index=True)[1])
    for name, values in _columns(graph, kind, known.nodes[places]):
        own = name.removeprefix(f"{kind}.")
        if folded(own) == folded(column):
            cause = f"{own} is the label, and also a feature of {graph.name}"
        elif _restates(values, known.truth[places]):
            cause = f"The feature {own} of {graph.name} says the same as the label {column}"
        else:
            if _nearly_gives(values, known.truth[places]):
                warnings.append(
                    f"{own} alone gives nearly every {column}. If it is only known afterwards, the scores flatter: "
                    f"prepare the graph with --ignore-columns {quote(own)}."
                )
            continue
        fix = f"with --ignore-columns {quote(own)}"
        if base_name(own) != own:
            fix = "without that column"
        raise InputError(f"{cause}, so a model would only read it back. Prepare the graph {fix}, and run it again.")
    return warnings
