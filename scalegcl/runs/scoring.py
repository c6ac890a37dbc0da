"""The run's embeddings and the controls, scored alike."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import torch

from scalegcl.base.errors import Damaged
from scalegcl.base.progress import say
from scalegcl.evaluation import classification, fairness, links, probe
from scalegcl.evaluation.classification import classify
from scalegcl.evaluation.links import by_cosine, by_popularity, predict_links
from scalegcl.graph import splits
from scalegcl.graph.splits import choose_split
from scalegcl.inference import embedding
from scalegcl.inference.embedding import Rows
from scalegcl.inference.engine import Engine
from scalegcl.machine.device import HOST
from scalegcl.model.model_file import Model
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.summary import CONTROLS
from scalegcl.runs.stages.train import Train
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root
from scalegcl.storage.manifests import CONTROL, ControlScores, Scores

Score = Callable[[Rows], dict[str, Any]]


def _scoring_code() -> str:
    """A digest of the code that makes a control's score, so that no remembered one outlives a change to it."""
    modules = classification, fairness, links, probe, splits, embedding
    return digest([inspect.getsource(module) for module in modules])


def _score(space: Workspace, key: str, make: Callable[[Engine], embedding.Embedding], score: Score) -> dict[str, Any]:
    with space.engine(key) as engine:
        # Every worker holds some of the rows, so all take part.
        return space.team.collect(score(make(engine).take))[0]


def _remembered(memo: Location) -> ControlScores | None:
    with suppress(Damaged):
        return CONTROL.read(memo)
    return None


def _score_controls(space: Workspace, trained: Train, score: Score) -> dict[str, Any]:
    if not space.settings.evaluate.controls:
        return dict.fromkeys(CONTROLS)
    with space.team.together():
        initial = trained.initial_model()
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
        graph = space.graph.fingerprint, space.graph.manifest["fingerprint"], space.encoding.id
        key = digest(_scoring_code(), name, depends_on, graph, space.settings.evaluate.model_dump())
        memo = Location(cache_root()) / "controls" / f"{key}.json"
        known = space.team.lead(partial(_remembered, memo))
        if known is None:
            say(f"Control: {name}")
            known = {"scores": _score(space, key, make, score)}
            space.team.lead(partial(CONTROL.write, memo, known))
        scores[name] = known["scores"]
    return scores


def _probe_device(space: Workspace) -> torch.device:
    sizes = space.graph.shape, space.settings, space.resources
    fits = plan_probe(*sizes, plan_inference(*sizes, space.team.size).held).gpu > 0
    return space.resources.device.place if fits else HOST


def score_classification(space: Workspace, trained: Train, rows: Rows, warnings: list[str]) -> Scores:
    graph, settings = space.graph, space.settings.evaluate
    split = choose_split(graph, settings)
    if min(split.sizes.values()) == 0:
        warnings.append(f"The {split.name} split has a part without labelled nodes, so accuracy is not measured.")
        return {}
    threshold = graph.shape.tail_threshold if settings.tail_threshold == "auto" else settings.tail_threshold
    score = partial(classify, graph=graph, split=split, tail_threshold=threshold, device=_probe_device(space))
    scores = space.team.lead(lambda: score(rows))
    controls = _score_controls(space, trained, score)
    if not all(each["probe"]["converged"] for each in (scores, *controls.values()) if each):
        warnings.append("A probe stopped short of convergence, so its accuracy may be understated.")
    return {"split": {"name": split.name, **split.sizes}, **cast(Scores, scores), "controls": controls}


def score_links(space: Workspace, trained: Train, warnings: list[str]) -> dict[str, Any] | None:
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
        model = Model.read(trained.model)
    make = partial(embedding.embed, encoder=model.encoder, x=reduced.graph.x, settings=space.settings.embed)
    scores = _score(reduced, digest(model.id, space.settings.embed.model_dump()), make, score)
    controls = _score_controls(reduced, trained, score) | {"popularity": popularity}
    return {"held_out": len(holdout.valid) + len(holdout.test), **scores, "controls": controls}
