"""Which stages a job has to do, and what `scalegcl plan` says of them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.base.settings import Settings
from scalegcl.machine.cards import warn_if_passed_over
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.planning.baselines import too_costly
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import plan_inference
from scalegcl.planning.stored import export_bytes, store_bytes
from scalegcl.planning.training import plan_training
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.job import Job
from scalegcl.runs.stages.base import Sizes, Stage
from scalegcl.runs.stages.embed import Embed
from scalegcl.runs.stages.evaluate import Evaluate
from scalegcl.runs.stages.holdout import HoldOut
from scalegcl.runs.stages.prepare import Prepare
from scalegcl.runs.stages.train import Train
from scalegcl.runs.viewing import new_encoding
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import Location, cache_root

STAGES: list[type[Stage]] = [HoldOut, Train, Embed, Evaluate]


def stages_until(last: type[Stage], run: RunFolder, settings: Settings) -> list[Stage]:
    """In order, and without the holdout if there is none."""
    return [stage(run) for stage in STAGES[: STAGES.index(last) + 1] if stage is not HoldOut or settings.train.holdout]


def pending(stages: list[Stage], settings: Settings) -> list[Stage]:
    """Those that a run that has started still has to do: the first that is not current, and all that follow from it.

    The holdout is only a cache. It is made again if another stage needs it, and makes none of them stale.
    """
    stale: dict[str, Stage] = {}
    for stage in stages:
        if not isinstance(stage, HoldOut) and (stale.keys() & set(stage.needs) or not stage.is_current(settings)):
            stale[stage.name] = stage
    needed = {name for stage in stale.values() for name in stage.needs} - stale.keys()
    return [
        stage for stage in stages if stage.name in stale or (stage.name in needed and not stage.is_current(settings))
    ]


def _peaks(cost: Cost) -> dict[str, int]:
    """A stage's peaks. `disk` is all that it writes, and `cache` the part of that which goes in the cache."""
    beside = cost.cached.needed + cost.cached.optional
    disk = cost.usage.disk + beside
    is_all_cached = Path(cost.folder).is_relative_to(cache_root())
    return asdict(cost.usage) | {"disk": disk, "cache": disk if is_all_cached else beside}


def describe(source: str, root: str | None, overrides: config.Tree, cached: bool | None = None) -> dict[str, Any]:
    asked, prepare = config.resources_of(overrides), Prepare(Job(".", source, root))
    team = Team(0, asked.workers, asked.workers)
    resources = Resources.of(asked, team.neighbours)
    warn_if_passed_over(asked)
    view = None
    if (shape := prepare.shape()) is None:
        with using_cache():
            graph = prepare.load(resources)
            view = new_encoding(overrides, graph).view(graph, resources)
        shape = view.shape
    settings = config.resolve(overrides, shape, view)
    if cached is None:
        cached = isinstance(prepare.found, Location) and prepare.stored() is not None
    costs = [] if cached else [*prepare.download_costs(), prepare.cost(shape, resources, Location(cache_root()))]
    costs += [
        stage.cost(Sizes(shape, settings, resources, team))
        for stage in stages_until(Evaluate, RunFolder("."), settings)
    ]
    training = plan_training(shape, settings, resources, team.neighbours)
    layout = plan_inference(shape, settings, resources, team.size).layout
    return {
        "nodes": shape.nodes,
        "edges": shape.edges,
        "steps": settings.steps(shape.nodes),
        "device": str(resources.device),
        "budgets": {"memory": resources.memory, "gpu_memory": resources.gpu_memory},
        "placement": {"graph": training.graph, "features": training.features, "tiles": layout.tiles},
        "tile": {"rows": layout.rows, "columns": layout.columns, "graph_streamed": layout.streamed_edges > 0},
        "stages": {cost.stage: _peaks(cost) for cost in costs},
        "left_out": too_costly(shape, settings),
        "store_bytes": store_bytes(shape),
        "export_bytes": export_bytes(shape, settings),
    }
