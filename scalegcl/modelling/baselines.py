"""The baselines' scores. Runs that differ in seed, method or epochs share most of them, through the cache."""

import math
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.progress import detail, quiet
from scalegcl.base.sizes import Usage
from scalegcl.inference import baselines
from scalegcl.inference.baselines import Candidates, Scored
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.engine import Engine
from scalegcl.modelling.spectra import damping_of, eigenvectors
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.baselines import baseline_cache_bytes, own_matrices, too_costly
from scalegcl.planning.disk import LARGER_CACHE, Cost, check_disk
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.summary import BASELINES
from scalegcl.storage.cache import Cache, cache_root
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import BASELINE, BaselineScores
from scalegcl.vectors.model import Model

# Raise it when a baseline's score changes, so that none comes from the cache. A test holds the scores to it.
SCORES_VERSION = 2
GIVE_UP_BEHIND = 0.02  # the share of the best validation score by which a deeper candidate must fall short
USUAL = {"depth": 2}, {"rank": baselines.RANKS[-1]}  # without validation data


@dataclass(frozen=True)
class Scorer:
    """How an embedding is scored: on labels, or on held-out edges."""

    score: Callable[[Embedding, float], dict[str, Any]]  # given the validation score to beat
    name: str  # of the score that decides
    about: object  # all else that the scores depend on
    between_types: bool = False
    validated: bool = True
    quick: Callable[[Embedding], float] | None = None  # a cheaper validation score, to choose among candidates
    nodes: Scored = None


def _refusal(space: Workspace, name: str) -> str | None:
    """Why a baseline does not fit, if it needs more room than the run itself."""
    shape = space.graph.shape
    matrices = own_matrices(shape).get(name)
    if matrices is None:
        return None
    sizes = shape, space.settings, space.resources
    try:
        plan = plan_inference(*sizes, space.workers.size, matrices=matrices)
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
            scores = vectors.engine.workers.all_gather(scorer.score(vectors, highest))[0]
            value = (scores["valid"] or {}).get(scorer.name) or 0
            if "test" in scores:
                best = scores | choice
                highest = value if scorer.validated else -1
            if value < highest - GIVE_UP_BEHIND * abs(highest) or (choice in USUAL and not scorer.validated):
                break
    return best


def _best_by_sample(candidates: Candidates, quick: Callable[[Embedding], float]) -> Candidates:
    """The last candidate before a cheap score falls. Each must stay usable while the next is made."""
    highest = -math.inf
    with closing(candidates), quiet():
        for choice, vectors in candidates:
            value = vectors.engine.workers.all_gather(quick(vectors))[0]
            if value < highest:
                break
            best = choice, vectors
            highest = value
    yield best


def _scored(space: Workspace, make: Callable[[Engine], Candidates], scorer: Scorer, name: str) -> dict[str, Any]:
    # A candidate's tiles are gone once the next is made, so a killed job cannot go on from them.
    fresh = space.workers.on_rank_0(lambda: uuid.uuid4().hex)
    with space.engine(fresh, matrices=own_matrices(space.graph.shape).get(name)) as engine:
        candidates = make(engine)
        if scorer.quick and name in ("propagated", "spectral"):
            candidates = _best_by_sample(candidates, scorer.quick)
        return _best(candidates, scorer)


def _remembered(memo: Location) -> BaselineScores | None:
    with suppress(Damaged):
        return BASELINE.read(memo)
    return None


def score_baselines(space: Workspace, initial: Model, scorer: Scorer, warnings: list[str]) -> dict[str, Any]:
    """Score each baseline, or take its scores from the cache. Every worker calls it."""
    graph = space.graph
    scaling = initial.encoder.scaling
    settings = space.settings.embed
    inputs: list[object] = [
        space.encoding.id,
        scaling.mode,
        scaling.shift.tolist(),
        scaling.gain.tolist(),
        settings.tile_precision,
    ]
    inputs.append(initial.basis.id if initial.basis and space.encoding.spectral else None)

    def untrained(engine: Engine) -> Candidates:
        yield {}, initial.vectors(engine, graph, space.spectral, settings)

    def of_edges() -> Callable[[Engine], Candidates]:
        damping = damping_of(graph, 1)
        found = eigenvectors(space, baselines.spectral_width(graph.num_nodes), damping)
        if scorer.between_types:
            return partial(
                baselines.singular, graph=graph, damping=damping, vectors=found["vectors"], values=found["values"]
            )
        return partial(baselines.spectral, vectors=found["vectors"], nodes=scorer.nodes)

    def of_features(baseline: Callable[..., Candidates]) -> Callable[[], Callable[[Engine], Candidates]]:
        return lambda: partial(baseline, scaling=scaling, graph=graph, nodes=scorer.nodes)

    makers: dict[str, tuple[Callable[[], Callable[[Engine], Candidates]], object]] = {
        "features": (of_features(baselines.features), inputs),
        "propagated": (of_features(baselines.propagated), inputs),
        "stack": (of_features(baselines.stack), inputs),
        "spectral": (of_edges, settings.tile_precision),
        "untrained": (lambda: untrained, [initial.id, settings.model_dump()]),
    }
    scores: dict[str, Any] = dict.fromkeys(BASELINES)
    for name, (make, depends_on) in makers.items():
        if name in too_costly(graph.shape, space.settings):
            continue
        edges = graph.fingerprint, graph.manifest["fingerprint"], graph.shape.weighted
        key = digest(SCORES_VERSION, name, depends_on, edges, scorer.about, space.settings.evaluate.model_dump())
        memo = Location(Cache.BASELINES.folder / f"{key}.json")
        known = space.workers.on_rank_0(partial(_remembered, memo))
        if known is None:
            refusal = space.workers.on_rank_0(partial(_refusal, space, name))
            if refusal:
                warnings.append(f"The baseline {BASELINES[name]} is left out. {refusal}")
                continue
            detail(f"Baseline: {name}")
            known = {"scores": _scored(space, make(), scorer, name)}
            space.workers.on_rank_0(partial(BASELINE.write, memo, known))
        scores[name] = known["scores"]
    return scores
