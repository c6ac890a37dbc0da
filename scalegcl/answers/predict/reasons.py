"""Why a node got its prediction: the inputs that moved it furthest from the usual one."""

from collections import Counter

import numpy as np
import pyarrow as pa
from torch import Tensor

from scalegcl.answers.predict.model import Blend
from scalegcl.answers.table import GAP
from scalegcl.evaluation.tasks import Task

REASONS = 3
PLACE = "place in the graph"


def contributions(blend: Blend, vectors: Tensor, inputs: np.ndarray, toward: np.ndarray) -> np.ndarray:
    """What the vector, and then each input, adds to a weighted sum of each row's outputs. `toward` has the weights."""
    rows = blend.linear_rows(vectors, inputs)
    rows[:, : vectors.shape[1]] -= blend.vector_centre
    linear = rows.numpy() * (toward @ blend.weights.mean(0).numpy().T) * float(blend.shares[0])
    found = np.hstack([linear[:, : vectors.shape[1]].sum(1, keepdims=True), linear[:, vectors.shape[1] :]])
    if blend.trees:
        added = np.einsum("nc,ncd->nd", toward, blend.trees[0].contributions(blend.tree_rows(vectors, inputs)))
        added *= float(blend.shares[1])
        found[:, 0] += added[:, : blend.axes.shape[1]].sum(1)
        found[:, 1:] += added[:, blend.axes.shape[1] :]
    if blend.table_trees:
        columns = blend.table_columns.numpy()
        added = np.einsum("nc,ncd->nd", toward, blend.table_trees[0].contributions(inputs[:, columns]))
        found[:, 1 + columns] += float(blend.shares[2]) * added
    return found


def reason_columns(
    blend: Blend, task: Task, names: list[str], vectors: Tensor, inputs: np.ndarray, outputs: Tensor
) -> dict[str, pa.Array]:
    """The largest reasons of each row, in the words of `names`. One that speaks against the prediction is left out."""
    distinct, firsts, groups = np.unique([PLACE, *names], return_index=True, return_inverse=True)
    sums = np.zeros((len(distinct), len(inputs)))
    np.add.at(sums, groups, contributions(blend, vectors, inputs, task.departure(outputs)).T)
    largest = np.argsort(-sums, 0, kind="stable")[:REASONS]

    # The flags of a category and the axes of a text share a name, and are neither high nor low.
    counts = Counter(names)
    is_amount = np.array([counts[name] == 1 and not name.startswith(GAP) for name in distinct])
    phrases = pa.array([f"{name}{level}" for level in ("", " (low)", " (high)") for name in distinct])
    is_high = inputs > blend.centre.numpy()
    rows = np.arange(len(inputs))
    columns = {}
    for rank, chosen in enumerate(largest, 1):
        level = is_amount[chosen] * (1 + is_high[rows, firsts[chosen] - 1])
        columns[f"reason_{rank}"] = phrases.take(pa.array(level * len(distinct) + chosen, mask=sums[chosen, rows] <= 0))
    return columns
