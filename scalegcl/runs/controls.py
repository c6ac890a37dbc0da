"""The controls' scores. Runs that differ in seed, method or epochs share most of them, through the cache."""

import inspect
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.progress import quiet, say
from scalegcl.base.sizes import Usage
from scalegcl.evaluation import classification, fairness, intervals, links, newton, probe, tasks
from scalegcl.graph import splits
from scalegcl.inference import controls, embedding, parts, ranking, spectral
from scalegcl.inference.controls import Candidates, Scored
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.engine import Engine
from scalegcl.model.model_file import Model
from scalegcl.planning.baselines import baseline_cache_bytes, own_matrices, too_costly
from scalegcl.planning.disk import LARGER_CACHE, Cost, check_disk
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.summary import CONTROLS
from scalegcl.runs.spectra import damping_of, eigenvectors
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root
from scalegcl.storage.manifests import CONTROL, ControlScores

GIVE_UP_BEHIND = 0.02  # the share of the best validation score by which a deeper candidate must fall short
USUAL = {"depth": 2}, {"rank": controls.RANKS[-1]}  # without validation data


@dataclass(frozen=True)
class Scorer:
    score: Callable[[Embedding, float], dict[str, Any]]  # given the validation score to beat
    name: str  # of the score that decides
    about: object  # all else that the scores depend on
    between_types: bool = False
    validated: bool = True
    quick: Callable[[Embedding], float] | None = None  # a cheaper validation score, to choose among candidates
    nodes: Scored = None


def _scoring_code() -> str:
    """A digest of the code that makes a control's score, so that no remembered one outlives a change to it."""
    modules = classification, fairness, intervals, links, newton, probe, tasks, splits
    return digest([inspect.getsource(module) for module in (*modules, controls, embedding, parts, ranking, spectral)])


def _refusal(space: Workspace, name: str) -> str | None:
    """Why a baseline does not fit, if it needs more room than the run itself."""
    shape = space.graph.shape
    matrices = own_matrices(shape).get(name)
    if matrices is None:
        return None
    sizes = shape, space.settings, space.resources
    try:
        plan = plan_inference(*sizes, space.team.size, matrices=matrices)
        plan_probe(*sizes, plan.held, matrices.held)
        cached = baseline_cache_bytes(name, shape, space.settings)
        in_cache = Cost("evaluate", Usage(disk=cached), cached, Location(cache_root()), LARGER_CACHE)
        check_disk([in_cache, Cost("evaluate", plan.usage, 0, space.scratch, "choose another --out")])
    except InputError as error:
        return str(error)
    return None


def _best(candidates: Candidates, scorer: Scorer) -> dict[str, Any]:
    best: dict[str, Any] = {}
    highest = -1.0
    with closing(candidates):
        for choice, vectors in candidates:
            # Every worker holds some of the rows, so all take part.
            scores = vectors.engine.team.collect(scorer.score(vectors, highest))[0]
            value = (scores["valid"] or {}).get(scorer.name) or 0
            if "test" in scores:
                best, highest = scores | choice, value if scorer.validated else -1
            if value < highest * (1 - GIVE_UP_BEHIND) or (choice in USUAL and not scorer.validated):
                break
    return best


def _best_by_sample(candidates: Candidates, quick: Callable[[Embedding], float]) -> Candidates:
    """The last candidate before a cheap score falls. Each must stay usable while the next is made."""
    highest = -1.0
    with closing(candidates), quiet():
        for choice, vectors in candidates:
            value = vectors.engine.team.collect(quick(vectors))[0]
            if value < highest:
                break
            best = choice, vectors
            highest = value
    yield best


def _scored(space: Workspace, make: Callable[[Engine], Candidates], scorer: Scorer, name: str) -> dict[str, Any]:
    # A candidate's tiles are gone once the next is made, so a killed job cannot go on from them.
    fresh = space.team.lead(lambda: uuid.uuid4().hex)
    with space.engine(fresh, matrices=own_matrices(space.graph.shape).get(name)) as engine:
        candidates = make(engine)
        if scorer.quick and name in ("propagated", "spectral"):
            candidates = _best_by_sample(candidates, scorer.quick)
        return _best(candidates, scorer)


def _remembered(memo: Location) -> ControlScores | None:
    with suppress(Damaged):
        return CONTROL.read(memo)
    return None


def score_controls(space: Workspace, initial: Model, scorer: Scorer, warnings: list[str]) -> dict[str, Any]:
    graph, scaling, settings = space.graph, initial.encoder.scaling, space.settings.embed
    inputs: list[object] = [
        space.encoding.id,
        scaling.mode,
        scaling.shift.tolist(),
        scaling.gain.tolist(),
        settings.tile_precision,
    ]
    inputs.append(initial.basis.id if initial.basis and space.encoding.spectral else None)

    def untrained(engine: Engine) -> Candidates:
        yield {}, parts.vectors_of(engine, initial, graph, space.spectral, settings)

    def of_edges() -> Callable[[Engine], Candidates]:
        damping = damping_of(graph, 1)
        found = eigenvectors(space, controls.spectral_width(graph.num_nodes), damping)
        if scorer.between_types:
            return partial(
                controls.singular, graph=graph, damping=damping, vectors=found["vectors"], values=found["values"]
            )
        return partial(controls.spectral, vectors=found["vectors"], nodes=scorer.nodes)

    def of_features(control: Callable[..., Candidates]) -> Callable[[], Callable[[Engine], Candidates]]:
        return lambda: partial(control, scaling=scaling, graph=graph, nodes=scorer.nodes)

    makers: dict[str, tuple[Callable[[], Callable[[Engine], Candidates]], object]] = {
        "features": (of_features(controls.features), inputs),
        "propagated": (of_features(controls.propagated), inputs),
        "stack": (of_features(controls.stack), inputs),
        "spectral": (of_edges, settings.tile_precision),
        "untrained": (lambda: untrained, [initial.id, settings.model_dump()]),
    }
    scores: dict[str, Any] = dict.fromkeys(CONTROLS)
    for name, (make, depends_on) in makers.items():
        if name in too_costly(graph.shape, space.settings):
            continue
        edges = graph.fingerprint, graph.manifest["fingerprint"], graph.shape.weighted
        key = digest(_scoring_code(), name, depends_on, edges, scorer.about, space.settings.evaluate.model_dump())
        memo = Location(cache_root()) / "controls" / f"{key}.json"
        if (known := space.team.lead(partial(_remembered, memo))) is None:
            if refusal := space.team.lead(partial(_refusal, space, name)):
                warnings.append(f"The control {CONTROLS[name]} is left out. {refusal}")
                continue
            say(f"Control: {name}")
            known = {"scores": _scored(space, make(), scorer, name)}
            space.team.lead(partial(CONTROL.write, memo, known))
        scores[name] = known["scores"]
    return scores
