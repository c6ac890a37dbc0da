"""The choices that need no labels. They are made on a sample of edges that training does not see."""

from dataclasses import dataclass, replace

import numpy as np

from scalegcl.base.progress import quiet, say
from scalegcl.evaluation.links import LinkPrediction, Ranker
from scalegcl.graph.store import Graph
from scalegcl.model.model_file import Model
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.manifests import Check

SAMPLED_SHARE, MOST_PAIRS, LEAST_PAIRS = 0.03, 3000, 100
SURE, LEAST_HARM = 3, 0.005  # standard errors; AUC
LIST_LENGTH, LEAST_RANK = 20, 16


@dataclass(frozen=True)
class Judge:
    whole: Graph  # with the sampled edges
    pairs: np.ndarray

    def scores(self, space: Workspace, model: Model, lists: bool) -> np.ndarray:
        """Each query's NDCG if `lists`, and otherwise each pair's AUC."""
        predict = LinkPrediction(self.whole, self.pairs[:0], self.pairs, LIST_LENGTH)
        with quiet(), space.vectors(model, ["check", model.id, space.settings.embed.model_dump()]) as vectors:
            ranker = Ranker.of(vectors)
            return space.team.collect(predict.each_ndcg(ranker) if lists else predict.each_auc(ranker))[0]

    def best_rank(self, space: Workspace, model: Model) -> Model:
        """From the highest down, until two in a row have been worse."""
        assert model.readout is not None
        tried: list[tuple[float, Model]] = []
        rank = model.readout.spectral
        while len(tried) < 3 or max(score for score, _ in tried[-2:]) > max(score for score, _ in tried[:-2]):
            lower = replace(model, readout=replace(model.readout, spectral=rank))
            tried.append((float(self.scores(space, lower, True).mean()), lower))
            if (rank := rank // 2) < LEAST_RANK:
                break
        best = max(tried, key=lambda each: each[0])[1]
        assert best.readout is not None
        say(f"Held-out edges chose rank {best.readout.spectral}")
        return best

    def check(self, space: Workspace, trained: Model, untrained: Model) -> Check | None:
        """Users and items get the better lists. Elsewhere edges are only a proxy, so harm must be sure, and large."""
        lists = bool(untrained.readout and untrained.readout.ranking)
        say("Checking what training bought, on held-out edges")
        ours, theirs = (self.scores(space, model, lists) for model in (trained, untrained))
        if not len(ours):
            return None
        error = (ours - theirs).std() / np.sqrt(len(ours) / 2)  # A pair is scored both ways.
        doubt = 0 if lists else max(SURE * error, LEAST_HARM)
        return Check(
            score="ndcg" if lists else "auc",
            trained=float(ours.mean()),
            untrained=float(theirs.mean()),
            harms=bool(ours.mean() < theirs.mean() - doubt),
        )


def with_judge(space: Workspace) -> tuple[Workspace, Judge | None]:
    """The workspace less the judge's edges. A graph with too few has no judge."""
    edges = len(space.graph.indices) // 2
    share = min(SAMPLED_SHARE, float(f"{MOST_PAIRS / max(edges, 1):.2g}"))
    if not space.settings.train.check or share * edges < LEAST_PAIRS:
        return space, None
    reduced, holdout = space.less(share, "check")
    return reduced, Judge(space.graph, np.concatenate([holdout.valid, holdout.test]))
