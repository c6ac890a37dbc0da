"""The run's embeddings and the baselines, scored alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import torch

from scalegcl.base.errors import InputError
from scalegcl.evaluation.classification import Classification
from scalegcl.evaluation.holdout import Selection
from scalegcl.evaluation.links import LinkPrediction, Ranker
from scalegcl.evaluation.tasks import Classes
from scalegcl.evaluation.verdict import LEAST_TESTED, bare, compare_with_baselines
from scalegcl.graph.splits import folds_of
from scalegcl.inference.embedding import Rows
from scalegcl.machine.device import HOST
from scalegcl.model.whole_table import WholeTable
from scalegcl.modelling.baselines import Scorer, score_baselines
from scalegcl.modelling.spectra import in_basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.summary import BASELINES
from scalegcl.storage.manifests import Scores
from scalegcl.vectors.model import Model

LARGEST_TABLE = 2**12  # rows or columns, whichever are fewer. The probe takes time by the cube of that.


@dataclass(frozen=True)
class RunModels:
    """How to read a run's two models."""

    initial: Callable[[], Model]
    trained: Callable[[], Model]
    is_trained: bool

    def rivals(self, baselines: dict[str, Any]) -> dict[str, Any]:
        """The baselines that a verdict may go by. An untrained run is its own untrained baseline."""
        return {name: each for name, each in baselines.items() if self.is_trained or name != "untrained"}


def _baselines(space: Workspace, models: RunModels, scorer: Scorer, warnings: list[str]) -> dict[str, Any]:
    if not space.settings.evaluate.controls:
        return dict.fromkeys(BASELINES)
    with space.workers.shared_errors():
        initial = models.initial()
    return score_baselines(in_basis(space, initial.basis), initial, scorer, warnings)


def _probe_device(space: Workspace) -> torch.device:
    sizes = space.graph.shape, space.settings, space.resources
    fits = plan_probe(*sizes, plan_inference(*sizes, space.workers.size).held).gpu > 0
    if fits:
        return space.resources.device.place
    return HOST


def _with_the_table(space: Workspace, rows: Rows, classify: Classification) -> Scores:
    """The nodes' whole table alone, and beside the embeddings, with the two scaled to one size."""
    graph = space.graph
    table = WholeTable.of(graph.stored, space.encoding.levels, classify.nodes)
    if not table.width:
        return {}
    if min(table.width, len(classify.folds[0].train)) > LARGEST_TABLE:
        return {"left_out": ["table"]}
    try:
        plan_probe(graph.shape, space.settings, space.resources, width=table.width + space.settings.encoder.width)
    except InputError:
        return {"left_out": ["table"]}
    train = classify.folds[0].train
    some = train[:: -(-len(train) // 2**11)]
    own, theirs = (float(each(some).var(0, correction=0).sum().sqrt().clamp(min=1e-6)) for each in (table, rows))
    alone = classify(table, unit=False)
    both = classify(lambda nodes: torch.cat([table(nodes) / own, rows(nodes) / theirs], 1), unit=False)
    gain = compare_with_baselines(classify.task.score, both, {"table": alone}, True)
    found = {key: gain.get(key) for key in ("margin", "margin_interval")}
    return {"table": found | {"alone": bare(alone), "with_embeddings": bare(both)}}


def score_classification(space: Workspace, models: RunModels, rows: Rows, warnings: list[str]) -> Scores:
    """Score the run's vectors and the baselines on the graph's labels. Every worker calls it."""
    graph = space.graph
    settings = space.settings.evaluate
    folds = folds_of(graph, settings)
    if min(size for fold in folds for size in fold.sizes.values()) == 0:
        warnings.append(f"The {folds[0].name} split has a part without labelled nodes, so accuracy is not measured.")
        return {}
    if settings.tail_threshold == "auto":
        threshold = graph.shape.tail_threshold
    else:
        threshold = settings.tail_threshold
    classify = Classification(graph, folds, threshold, _probe_device(space))
    task = classify.task
    names = graph.manifest["class_names"]
    if not task.varies:
        warnings.append("The nodes that the probe would learn from all have one class or value, so none is scored.")
        return {}
    scores = space.workers.on_rank_0(lambda: classify(rows))
    scorer = Scorer(lambda vectors, to_beat: classify(vectors.take, to_beat), task.score, "labels")
    scorer = replace(scorer, nodes=classify.nodes)
    quick = classify.quick()
    if quick:
        scorer = replace(scorer, quick=lambda vectors: quick(vectors.take, 2)["valid"][task.score] or 0)
    baselines = _baselines(space, models, scorer, warnings)
    if not all(each["probe"]["converged"] for each in (scores, *baselines.values()) if each):
        warnings.append("A probe stopped short of convergence, so its accuracy may be understated.")
    is_enough = task.is_enough(graph.truth(classify.tested))
    verdict = compare_with_baselines(task.score, scores, models.rivals(baselines), is_enough)
    if isinstance(task, Classes) and "precision_recall" in scores:
        share = float(task.counts[task.positive] / task.counts.sum())
        verdict["rarest"] = {"name": names[task.positive] if names else str(task.positive), "share": share}
    if verdict["outcome"] == "chance" and task.has_rare_class:
        warnings.append("The vectors tell the classes apart no better than chance, whatever the accuracy says.")
    found = cast(Scores, bare(scores))
    # An array of features, such as OGB's, is no user's table, and "features alone" scores it already.
    is_table = graph.stored.feature_names is not None or bool(graph.fields)
    if settings.controls and is_table:
        found |= space.workers.on_rank_0(lambda: _with_the_table(space, rows, classify))
    return found | {
        "split": {"name": folds[0].name, **folds[0].sizes, "test": len(classify.tested)},
        "controls": {name: bare(each) for name, each in baselines.items()},
        "verdict": verdict,
    }


def score_links(space: Workspace, models: RunModels, warnings: list[str]) -> dict[str, Any] | None:
    """Score link prediction, on vectors made without the held-out edges. Every worker calls it."""
    graph = space.graph
    settings = space.settings
    selection = Selection.for_scoring(settings)
    file = selection.file
    reduced, holdout = space.without(selection, warnings)
    predict = LinkPrediction(graph, holdout.valid, holdout.test, settings.evaluate.top_k, bool(file))
    popularity = space.workers.on_rank_0(lambda: predict(Ranker.by_popularity(reduced.graph)))
    if not popularity["test"] or not (popularity["valid"] or file):
        warnings.append("The graph has too few edges or non-edges for link prediction.")
        return None

    with space.workers.shared_errors():
        model = models.trained()
    with in_basis(reduced, model.basis).vectors(model, [model.id, settings.embed.model_dump()]) as vectors:
        scores = space.workers.all_gather(predict(Ranker.of(vectors)))[0]
    relations = graph.manifest.get("relations", [])
    scorer = Scorer(
        lambda vectors, to_beat: predict(Ranker.of(vectors), to_beat),
        "recall",
        [holdout.key, relations],
        between_types=any(source != target for source, target in relations),
        validated=popularity["valid"] is not None,
    )
    baselines = _baselines(reduced, models, scorer, warnings) | {"popularity": popularity}
    rivals = {}
    if settings.evaluate.controls:
        rivals = models.rivals(baselines)
    is_enough = scores["queries"] >= LEAST_TESTED and scores["chance"] < 1  # A list may hold every candidate.
    return (bare(scores) or {}) | {
        "held_out": len(holdout.valid) + len(holdout.test),
        "chosen": "by the user" if file else {"time": "latest", "hash": "at random"}[selection.by],
        "k": settings.evaluate.top_k,
        "controls": {name: bare(each) for name, each in baselines.items()},
        "verdict": compare_with_baselines("recall", scores, rivals, is_enough),
    }
