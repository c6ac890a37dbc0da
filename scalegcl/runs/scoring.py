"""The run's embeddings and the controls, scored alike."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from scalegcl.base.errors import InputError
from scalegcl.evaluation.classification import Classification
from scalegcl.evaluation.links import LinkPrediction, Ranker
from scalegcl.evaluation.verdict import LEAST_POSITIVES, LEAST_TESTED, bare, judge
from scalegcl.graph.splits import folds_of
from scalegcl.inference.embedding import Rows
from scalegcl.machine.device import HOST
from scalegcl.model.model_file import Model
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.summary import CONTROLS
from scalegcl.runs.controls import Scorer, score_controls
from scalegcl.runs.spectra import in_basis
from scalegcl.runs.stages.train import Train
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.checksums import content_of
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import Scores


def _controls(space: Workspace, trained: Train, scorer: Scorer, warnings: list[str]) -> dict[str, Any]:
    if not space.settings.evaluate.controls:
        return dict.fromkeys(CONTROLS)
    with space.team.together():
        initial = trained.initial_model()
    return score_controls(in_basis(space, initial.basis), initial, scorer, warnings)


def _probe_device(space: Workspace) -> torch.device:
    sizes = space.graph.shape, space.settings, space.resources
    fits = plan_probe(*sizes, plan_inference(*sizes, space.team.size).held).gpu > 0
    return space.resources.device.place if fits else HOST


def _with_the_table(space: Workspace, trained: Train, rows: Rows, classify: Classification) -> dict[str, Any] | None:
    """The nodes' own columns alone, and beside the embeddings, with the two scaled to one size."""
    graph, scaling = space.graph, trained.initial_model().encoder.scaling
    columns, sizes = space.encoding.own_columns(graph), (graph.shape, space.settings, space.resources)
    try:
        plan_probe(*sizes, width=len(columns) + space.settings.encoder.width)
    except InputError:
        return None

    def table(nodes: np.ndarray) -> torch.Tensor:
        return scaling(torch.tensor(graph.features[nodes]))[:, columns]

    train = classify.folds[0].train
    some = train[:: -(-len(train) // 2**11)]
    own, theirs = (float(each(some).var(0, correction=0).sum().sqrt().clamp(min=1e-6)) for each in (table, rows))
    alone = classify(table, unit=False)
    both = classify(lambda nodes: torch.cat([table(nodes) / own, rows(nodes) / theirs], 1), unit=False)
    gain = judge(classify.task.score, both, {"table": alone}, True)
    found = {key: gain.get(key) for key in ("margin", "margin_interval")}
    return found | {"alone": bare(alone), "with_embeddings": bare(both)}


def score_classification(space: Workspace, trained: Train, rows: Rows, warnings: list[str]) -> Scores:
    graph, settings = space.graph, space.settings.evaluate
    folds = folds_of(graph, settings)
    if min(size for fold in folds for size in fold.sizes.values()) == 0:
        warnings.append(f"The {folds[0].name} split has a part without labelled nodes, so accuracy is not measured.")
        return {}
    threshold = graph.shape.tail_threshold if settings.tail_threshold == "auto" else settings.tail_threshold
    classify = Classification(graph, folds, threshold, _probe_device(space))
    task, names = classify.task, graph.manifest["class_names"]
    if len(task.present) < 2:
        warnings.append("The nodes that the probe would learn from all have one class, so accuracy is not measured.")
        return {}
    scores = space.team.lead(lambda: classify(rows))
    scorer = Scorer(lambda vectors, to_beat: classify(vectors.take, to_beat), task.score, "labels")
    scorer = replace(scorer, nodes=classify.nodes)
    if quick := classify.quick():
        scorer = replace(scorer, quick=lambda vectors: quick(vectors.take, 2)["valid"][task.score] or 0)
    controls = _controls(space, trained, scorer, warnings)
    if not all(each["probe"]["converged"] for each in (scores, *controls.values()) if each):
        warnings.append("A probe stopped short of convergence, so its accuracy may be understated.")
    positives = (graph.truth(classify.tested) == task.rarest).sum() if task.is_binary else LEAST_POSITIVES
    verdict = judge(task.score, scores, controls, len(classify.tested) >= LEAST_TESTED and positives >= LEAST_POSITIVES)
    if "precision_recall" in scores:
        share = float(task.counts[task.rarest] / task.counts.sum())
        verdict["rarest"] = {"name": names[task.rarest] if names else str(task.rarest), "share": share}
    if verdict["outcome"] == "chance" and task.has_rare_class:
        warnings.append("The vectors tell the classes apart no better than chance, whatever the accuracy says.")
    table = None
    # An array of features, such as OGB's, is no user's table, and "features alone" scores it already.
    is_table = graph.stored.feature_names is not None or bool(graph.fields)
    if settings.controls and is_table and len(space.encoding.own_columns(graph)):
        seen = in_basis(space, space.team.lead(trained.initial_model).basis)
        table = space.team.lead(lambda: _with_the_table(seen, trained, rows, classify))
    return cast(Scores, bare(scores)) | {
        "split": {"name": folds[0].name, **folds[0].sizes, "test": len(classify.tested)},
        "controls": {name: bare(each) for name, each in controls.items()},
        "table": table,
        "verdict": verdict,
    }


def score_links(space: Workspace, trained: Train, warnings: list[str]) -> dict[str, Any] | None:
    """On embeddings made without the held-out edges. The run's own export has used them all."""
    from scalegcl.sources.tables.lookups import read_pairs

    graph, settings, file = space.graph, space.settings, space.settings.evaluate.test_edges
    with space.team.together():
        given = read_pairs(graph, file, space.resources, warnings) if file else None
        record = trained.folder.started()["model"]
        was_hidden = bool(file and record and record.get("hidden") == content_of(Location(file)))
    reduced, holdout = space.without(given)
    if given is not None and not was_hidden and (seen := int(graph.has_edges(given).sum())):
        warnings.append(
            f"Training saw {seen:,} of the edges in {file}, which flatters its scores. "
            "Start the run with --test-edges to keep them from it."
        )
    predict = LinkPrediction(graph, holdout.valid, holdout.test, settings.evaluate.top_k, given is not None)
    popularity = space.team.lead(lambda: predict(Ranker.by_popularity(reduced.graph)))
    if not popularity["test"] or not (popularity["valid"] or given is not None):
        warnings.append("The graph has too few edges or non-edges for link prediction.")
        return None

    with space.team.together():
        model = Model.read(trained.model)
    with in_basis(reduced, model.basis).vectors(model, [model.id, settings.embed.model_dump()]) as vectors:
        scores = space.team.collect(predict(Ranker.of(vectors)))[0]
    relations = graph.manifest.get("relations", [])
    scorer = Scorer(
        lambda vectors, to_beat: predict(Ranker.of(vectors), to_beat),
        "recall",
        [holdout.key, relations],
        between_types=any(source != target for source, target in relations),
        validated=popularity["valid"] is not None,
    )
    controls = _controls(reduced, trained, scorer, warnings) | {"popularity": popularity}
    return (bare(scores) or {}) | {
        "held_out": len(holdout.valid) + len(holdout.test),
        "chosen": "by the user" if file else "latest" if settings.train.holdout_by == "time" else "at random",
        "k": settings.evaluate.top_k,
        "controls": {name: bare(each) for name, each in controls.items()},
        "verdict": judge("recall", scores, controls, scores["queries"] >= LEAST_TESTED),
    }
