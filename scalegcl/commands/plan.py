"""`scalegcl plan`: where a run would keep its data, and what each stage would take."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.machine.gpus import warn_if_passed_over
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.drift import EVERYTHING
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.graphs import new_encoding
from scalegcl.pipeline.job import Job
from scalegcl.pipeline.schedule import stages_until
from scalegcl.pipeline.stages.base import Sizes
from scalegcl.pipeline.stages.evaluate import Evaluate
from scalegcl.pipeline.stages.prepare import Prepare
from scalegcl.planning.baselines import too_costly
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import export_bytes, plan_inference
from scalegcl.planning.stored import store_bytes
from scalegcl.planning.training import plan_training
from scalegcl.storage.cache import cache_root, using_cache
from scalegcl.storage.location import Location


def _peaks(cost: Cost) -> dict[str, int]:
    """A stage's peaks. `disk` is all that it writes, and `cache` the part of that which goes in the cache."""
    beside = cost.cached.needed + cost.cached.optional
    disk = cost.usage.disk + beside
    is_all_cached = Path(cost.folder).is_relative_to(cache_root())
    return asdict(cost.usage) | {"disk": disk, "cache": disk if is_all_cached else beside}


def describe(source: str, root: str | None, overrides: config.Tree, cached: bool | None = None) -> dict[str, Any]:
    """Plan a run on this machine. `cached` says whether the graph is prepared already."""
    asked = config.resources_of(overrides)
    prepare = Prepare(Job(".", source, root))
    workers = WorkerGroup(0, asked.workers, asked.workers)
    resources = Resources.of(asked, workers.local_size)
    warn_if_passed_over(asked)
    view = None
    shape = prepare.shape()
    if shape is None:
        with using_cache():
            graph = prepare.load(resources)
            view = new_encoding(overrides, graph, [EVERYTHING]).view(graph, resources)
        shape = view.shape
    settings = config.resolve(overrides, shape, view)
    if cached is None:
        cached = isinstance(prepare.found, Location) and prepare.stored() is not None
    costs = []
    if not cached:
        costs = [*prepare.download_costs(), prepare.cost(shape, resources, Location(cache_root()))]
    costs += [
        stage.cost(Sizes(shape, settings, resources, workers))
        for stage in stages_until(Evaluate, RunFolder("."), settings)
    ]
    training = plan_training(shape, settings, resources, workers.local_size)
    layout = plan_inference(shape, settings, resources, workers.size).layout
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
