"""The evaluation stage: the run's embeddings and the three controls, through the same probe."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from scalegcl.evaluation.classification import Rows, classify
from scalegcl.evaluation.splits import choose_split
from scalegcl.evaluation.summary import CONTROLS
from scalegcl.exports.reading import read_rows, whole_manifest
from scalegcl.inference import embedding
from scalegcl.inference.engine import Engine
from scalegcl.methods.model_file import Model
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.planning.job import STAGES
from scalegcl.progress import say
from scalegcl.resources import CPU
from scalegcl.runs.folder import RunFolder, metrics_key
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.formats import digest, read_manifest, write_manifest
from scalegcl.storage.location import Location, cache_root
from scalegcl.version import VERSION


def _probe_device(space: Workspace) -> torch.device:
    sizes = space.graph.shape, space.settings, space.resources
    return space.resources.device if plan_probe(*sizes, plan_inference(*sizes, space.team.size).held).gpu else CPU


def _score_controls(space: Workspace, run: RunFolder, score: Callable[[Rows], Any]) -> dict[str, Any]:
    with space.team.together():
        initial = Model.read(run.initial)
    encoder, x, settings = initial.encoder, space.graph.x, space.settings.embed
    makers: dict[str, Callable[[Engine], embedding.Embedding]] = {
        "features": lambda engine: embedding.scaled_features(engine, encoder, x),
        "propagated": lambda engine: embedding.propagated_features(engine, encoder, x, settings),
        "untrained": lambda engine: embedding.embed(engine, encoder, x, settings),
    }
    scaling = [encoder.scaling.mode, encoder.scaling.shift.tolist(), encoder.scaling.gain.tolist()]
    depends_on = {
        "features": [scaling],
        "propagated": [scaling, len(encoder.layers), settings.hops, settings.precision],
        "untrained": [initial.id, encoder.settings.model_dump(), settings.model_dump()],
    }
    scores: dict[str, Any] = {}
    for name, make in makers.items():
        # Runs that differ in seed, method or epochs share some of their controls.
        key = digest(VERSION, name, depends_on[name], space.graph.fingerprint, space.settings.evaluate.model_dump())
        memo = Location(cache_root()) / "controls" / f"{key}.json"
        scores[name] = space.team.lead(partial(read_manifest, "metrics", memo))
        if scores[name] is None:
            say(f"Control: {name}")
            with space.engine(key) as engine:
                scores[name] = space.team.lead(partial(score, make(engine).take))
            space.team.lead(partial(write_manifest, "metrics", memo, scores[name]))
    return {name: {key: own[key] for key in own if key not in ("format", "version")} for name, own in scores.items()}


def evaluate(space: Workspace, run: RunFolder) -> None:
    started, graph, settings = time.monotonic(), space.graph, space.settings.evaluate
    metrics: dict[str, Any] = dict.fromkeys(("split", "valid", "test", "probe", "fairness"))
    metrics |= {"controls": dict.fromkeys(CONTROLS), "warnings": []}

    split = choose_split(graph, settings) if settings.enabled and graph.labels is not None else None
    if split and min(split.sizes.values()) > 0:

        def score(rows: Rows) -> dict[str, Any]:
            threshold = graph.shape.tail_threshold if settings.tail_threshold == "auto" else settings.tail_threshold
            return classify(rows, graph, split, threshold, _probe_device(space))

        metrics |= space.team.lead(lambda: score(partial(read_rows, run.embeddings.vectors)))
        metrics["split"] = {"name": split.name, **split.sizes}
        if settings.controls:
            metrics["controls"] = _score_controls(space, run, score)
        if not all(each["probe"]["converged"] for each in (metrics, *metrics["controls"].values()) if each):
            metrics["warnings"].append("A probe stopped short of convergence, so its accuracy may be understated.")
    elif split:
        metrics["warnings"].append(f"Too few labelled nodes for the {split.name} split, so accuracy is not measured.")

    def write() -> None:
        manifest = run.add_seconds("evaluate", time.monotonic() - started)
        metrics["warnings"] += whole_manifest(run.embeddings.manifest, run.root)["warnings"]
        about = {
            "key": metrics_key(manifest, space.settings),
            "method": space.settings.method,
            "seed": space.settings.seed,
            "graph": {"name": graph.name, "nodes": graph.num_nodes, "edges": graph.shape.edges // 2},
            "synthetic": graph.manifest["notes"].get("synthetic", False),
            "steps": manifest["model"]["steps"],
            "training_memory": manifest["memory"],
            "seconds": {stage: manifest["seconds"].get(stage) for stage in STAGES},
        }
        write_manifest("metrics", run.metrics, about | metrics)

    space.team.lead(write)
