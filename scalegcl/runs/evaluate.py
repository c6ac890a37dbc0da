"""The evaluation stage: the run's embeddings and the controls, scored alike, then metrics.json and the report."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from scalegcl.base.progress import say
from scalegcl.base.version import VERSION
from scalegcl.evaluation.classification import classify
from scalegcl.evaluation.links import by_cosine, by_popularity, predict_links
from scalegcl.graph.splits import choose_split
from scalegcl.inference import embedding
from scalegcl.inference.embedding import Rows
from scalegcl.inference.engine import Engine
from scalegcl.machine.device import HOST
from scalegcl.model import model_file
from scalegcl.model.model_file import Model
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.planning.job import STAGES
from scalegcl.report.figures import loss_curve, map_points
from scalegcl.report.summary import CONTROLS
from scalegcl.runs.folder import RunFolder, metrics_key
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.exports import manifest_at, read_rows
from scalegcl.storage.formats import digest, read_manifest, write_manifest
from scalegcl.storage.location import Location, cache_root

Score = Callable[[Rows], dict[str, Any]]


def _exported(run: RunFolder) -> Rows:
    return lambda nodes: torch.from_numpy(read_rows(run.embeddings.vectors, nodes))


def _score(space: Workspace, key: str, make: Callable[[Engine], embedding.Embedding], score: Score) -> dict[str, Any]:
    with space.engine(key) as engine:
        return space.team.lead(partial(score, make(engine).take))


def _score_controls(space: Workspace, run: RunFolder, score: Score) -> dict[str, Any]:
    if not space.settings.evaluate.controls:
        return dict.fromkeys(CONTROLS)
    with space.team.together():
        initial = Model.read(run.initial)
    encoder, x, settings = initial.encoder, space.graph.x, space.settings.embed
    scaling = [encoder.scaling.mode, encoder.scaling.shift.tolist(), encoder.scaling.gain.tolist()]
    controls: dict[str, tuple[Callable[[Engine], embedding.Embedding], object]] = {
        "features": (lambda engine: embedding.scaled_features(engine, encoder, x), scaling),
        "propagated": (
            lambda engine: embedding.propagated_features(engine, encoder, x, settings),
            [scaling, len(encoder.layers), settings.hops, settings.precision],
        ),
        "untrained": (
            lambda engine: embedding.embed(engine, encoder, x, settings),
            [initial.id, settings.model_dump()],
        ),
    }
    scores = {}
    for name, (make, depends_on) in controls.items():
        # Runs that differ in seed, method or epochs share some of their controls.
        key = digest(VERSION, name, depends_on, space.graph.fingerprint, space.settings.evaluate.model_dump())
        memo = Location(cache_root()) / "controls" / f"{key}.json"
        known = space.team.lead(partial(read_manifest, "metrics", memo))
        if known is None:
            say(f"Control: {name}")
            known = {"scores": _score(space, key, make, score)}
            space.team.lead(partial(write_manifest, "metrics", memo, known))
        scores[name] = known["scores"]
    return scores


def _probe_device(space: Workspace) -> torch.device:
    sizes = space.graph.shape, space.settings, space.resources
    fits = plan_probe(*sizes, plan_inference(*sizes, space.team.size).held).gpu > 0
    return space.resources.device.place if fits else HOST


def _classification(space: Workspace, run: RunFolder, warnings: list[str]) -> dict[str, Any]:
    graph, settings = space.graph, space.settings.evaluate
    split = choose_split(graph, settings)
    if min(split.sizes.values()) == 0:
        warnings.append(f"The {split.name} split has a part without labelled nodes, so accuracy is not measured.")
        return {}
    threshold = graph.shape.tail_threshold if settings.tail_threshold == "auto" else settings.tail_threshold
    score = partial(classify, graph=graph, split=split, tail_threshold=threshold, device=_probe_device(space))
    scores = space.team.lead(lambda: score(_exported(run)))
    controls = _score_controls(space, run, score)
    if not all(each["probe"]["converged"] for each in (scores, *controls.values()) if each):
        warnings.append("A probe stopped short of convergence, so its accuracy may be understated.")
    return {"split": {"name": split.name, **split.sizes}, **scores, "controls": controls}


def _link_prediction(space: Workspace, run: RunFolder, warnings: list[str]) -> dict[str, Any] | None:
    """On embeddings made without the held-out edges. The run's own export has used them all."""
    reduced, holdout = space.for_training()
    assert holdout is not None
    popularity = space.team.lead(
        lambda: (
            predict_links(by_popularity(reduced.graph), space.graph, holdout)
            if min(map(len, (holdout.valid, holdout.test)))
            else {}
        )
    )
    if not (popularity.get("valid") and popularity.get("test")):
        warnings.append("The graph has too few edges or non-edges for link prediction.")
        return None

    def score(rows: Rows) -> dict[str, Any]:
        return predict_links(by_cosine(rows), space.graph, holdout)

    with space.team.together():
        model = Model.read(run.model)
    make = partial(embedding.embed, encoder=model.encoder, x=space.graph.x, settings=space.settings.embed)
    scores = _score(reduced, digest(model.id, space.settings.embed.model_dump()), make, score)
    controls = _score_controls(reduced, run, score) | {"popularity": popularity}
    return {"held_out": len(holdout.valid) + len(holdout.test), **scores, "controls": controls}


def evaluate(space: Workspace, run: RunFolder) -> None:
    started, graph, settings = time.monotonic(), space.graph, space.settings
    warnings: list[str] = []
    scores: dict[str, Any] = dict.fromkeys(("split", "probe", "valid", "test", "fairness", "link_prediction"))
    scores["controls"] = dict.fromkeys(CONTROLS)
    if settings.evaluate.enabled and graph.labels is not None:
        scores |= _classification(space, run, warnings)
    if settings.evaluate.enabled and settings.train.holdout:
        scores["link_prediction"] = _link_prediction(space, run, warnings)

    def write() -> None:
        from scalegcl.runs.reports import report_on

        manifest, exported = run.add_seconds("evaluate", time.monotonic() - started), manifest_at(run.root) or {}
        metrics = {
            "key": metrics_key(manifest, settings),
            "method": settings.method,
            "seed": settings.seed,
            "graph": {"name": graph.name, "nodes": graph.num_nodes, "edges": graph.shape.edges // 2},
            "synthetic": graph.manifest["notes"].get("synthetic", False),
            "steps": manifest["model"]["steps"],
            "seconds": {stage: manifest["seconds"].get(stage) for stage in STAGES},
            "training_memory": manifest["memory"],
            "warnings": [*graph.manifest["notes"].get("warnings", []), *exported["warnings"], *warnings],
            **scores,
        }
        losses = (
            model_file.read("checkpoint", run.checkpoint)[0]["losses"] if run.checkpoint.exists() else torch.empty(0)
        )
        figures = {
            "loss": loss_curve(losses.numpy()),
            "map": map_points(_exported(run), graph),
        }
        write_manifest("figures", run.figures, figures)
        report_on([run], run.report, metrics)
        write_manifest("metrics", run.metrics, metrics)  # Last, because it marks the stage as done.

    space.team.lead(write)
