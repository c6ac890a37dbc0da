"""Link prediction, which needs no labels: does a held-out edge's far end outrank nodes that are not neighbours?"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.graph.holdout import Holdout
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows, unit_rows
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key

MOST_PAIRS, NEGATIVES = 2500, 1000
TIE = 1e-6

# From sources, their true targets and the candidates: a score for each true pair, and for each source and candidate.
Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[Tensor, Tensor]]


def by_cosine(rows: Rows) -> Scorer:
    def score(*groups: np.ndarray) -> tuple[Tensor, Tensor]:
        nodes = np.unique(np.concatenate(groups))
        vectors = unit_rows(rows(nodes))
        sources, targets, candidates = (vectors[np.searchsorted(nodes, group)] for group in groups)
        return (sources * targets).sum(1), sources @ candidates.T

    return score


def by_popularity(graph: Graph) -> Scorer:
    def score(sources: np.ndarray, targets: np.ndarray, candidates: np.ndarray) -> tuple[Tensor, Tensor]:
        true, others = (torch.from_numpy(graph.degrees(nodes)).float() for nodes in (targets, candidates))
        return true, others.expand(len(sources), -1)

    return score


def ranking_scores(true: Tensor, others: Tensor, usable: Tensor) -> dict[str, float] | None:
    """A tie counts as a coin toss: as half in the AUC, and as the mean over its places in the MRR."""
    margins, counts = others - true[:, None], usable.sum(1)
    above, tied = ((usable & test).sum(1)[counts > 0] for test in (margins > TIE, margins.abs() <= TIE))
    if not len(above):
        return None
    harmonic = torch.cat([torch.zeros(1), 1 / torch.arange(1, others.shape[1] + 2)]).double().cumsum(0)
    return {
        "auc": float(1 - ((above + tied.double() / 2) / counts[counts > 0]).mean()),
        "mrr": float(((harmonic[above + tied + 1] - harmonic[above]) / (tied + 1)).mean()),
    }


def predict_links(scorer: Scorer, graph: Graph, holdout: Holdout) -> dict[str, Any]:
    """`graph` has all the edges, so no edge, held out or not, is ever taken for a negative."""
    first = torch.arange(min(NEGATIVES, graph.num_nodes), dtype=torch.int32)
    candidates, scores = cpu.permute(first, graph.num_nodes, Key.of(0).child("negatives")).long().numpy(), {}
    for part, pairs in (("valid", holdout.valid[:MOST_PAIRS]), ("test", holdout.test[:MOST_PAIRS])):
        sources, targets = np.concatenate([pairs, pairs[:, ::-1]]).T
        usable = sources[:, None] != candidates
        for row, v in zip(usable, sources, strict=True):
            if len(neighbours := graph.indices[graph.indptr[v] : graph.indptr[v + 1]]):
                row &= neighbours[np.searchsorted(neighbours, candidates).clip(max=len(neighbours) - 1)] != candidates
        scores[part] = ranking_scores(*scorer(sources, targets, candidates), torch.from_numpy(usable))
    return scores
