"""The choices that need no labels. They are made on a sample of edges that training does not see."""

from dataclasses import dataclass, replace

import numpy as np

from scalegcl.base.progress import detail, quiet
from scalegcl.evaluation.holdout import Selection
from scalegcl.evaluation.links import LinkPrediction, Ranker
from scalegcl.graph.store import Graph
from scalegcl.modelling.workspace import Workspace
from scalegcl.storage.manifests import Check
from scalegcl.vectors.model import Model
from scalegcl.vectors.part import find
from scalegcl.vectors.ranking import RankingColumns

SURE = 3  # standard errors
LEAST_HARM = 0.005  # AUC
LIST_LENGTH = 20
LEAST_RANK = 16


@dataclass(frozen=True)
class EdgeValidator:
    """Scores models on a sample of edges that training has not seen."""

    whole: Graph  # with the sampled edges
    pairs: np.ndarray

    def scores(self, space: Workspace, model: Model, lists: bool) -> np.ndarray:
        """Each query's NDCG if `lists`, and otherwise each pair's AUC."""
        predict = LinkPrediction(self.whole, self.pairs[:0], self.pairs, LIST_LENGTH)
        with quiet(), space.vectors(model, ["check", model.id, space.settings.embed.model_dump()]) as vectors:
            ranker = Ranker.of(vectors)
            return space.workers.all_gather(predict.each_ndcg(ranker) if lists else predict.each_auc(ranker))[0]

    def best_rank(self, space: Workspace, model: Model, ranking: RankingColumns) -> RankingColumns:
        """Halve the number of ranking columns until two in a row have been worse, and return the best."""
        scores: list[float] = []
        tried: list[RankingColumns] = []
        while len(scores) < 3 or max(scores[-2:]) > max(scores[:-2]):
            tried.append(ranking)
            scores.append(float(self.scores(space, model.with_part(ranking), True).mean()))
            ranking = replace(ranking, count=ranking.count // 2)
            if ranking.count < LEAST_RANK:
                break
        best = tried[np.argmax(scores)]
        detail(f"Held-out edges chose rank {best.count}")
        return best

    def check(self, space: Workspace, trained: Model, untrained: Model) -> Check | None:
        """Compare the trained model with the untrained one.

        Users and items get the better lists. Elsewhere edges are only a proxy, so harm must be sure, and large.
        """
        lists = find(untrained.parts, RankingColumns) is not None
        detail("Checking what training bought, on held-out edges")
        ours, theirs = (self.scores(space, model, lists) for model in (trained, untrained))
        if not len(ours):
            return None
        error = (ours - theirs).std() / np.sqrt(len(ours) / 2)  # A pair is scored both ways.
        doubt = 0.0
        if not lists:
            doubt = max(SURE * error, LEAST_HARM)
        return Check(
            score="ndcg" if lists else "auc",
            trained=float(ours.mean()),
            untrained=float(theirs.mean()),
            harms=bool(ours.mean() < theirs.mean() - doubt),
        )


def with_validator(space: Workspace) -> tuple[Workspace, EdgeValidator | None]:
    """The workspace less the validator's edges, and the validator. A graph with too few edges gets none."""
    selection = Selection.for_check(space.settings, space.graph)
    if not selection:
        return space, None
    reduced, holdout = space.without(selection, [])
    return reduced, EdgeValidator(space.graph, np.concatenate([holdout.valid, holdout.test]))
