"""The whole job's plan: what `scalegcl plan` prints, and what a run checks before it starts."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage, require
from scalegcl.graph.store import MANIFEST, Shape
from scalegcl.machine.cards import warn_if_passed_over
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.planning.stored import export_bytes, graph_bytes, plan_prepare, store_bytes
from scalegcl.planning.training import plan_training
from scalegcl.sources import prepare
from scalegcl.sources.origin import Origin
from scalegcl.storage.formats import read_manifest
from scalegcl.storage.location import Location, cache_root

STAGES = ("prepare", "train", "embed", "evaluate")


def _training_usage(shape: Shape, settings: Settings, resources: Resources, team: Team) -> Usage:
    plan = plan_training(shape, settings, resources, team.neighbours)
    if (held := plan.while_encoding) is None:
        return plan.usage
    rest = resources.less(held.gpu, held.ram)
    return plan.usage | (held + plan_inference(shape, settings, rest, team.size, plan.graph == "gpu").usage)


def plan_stages(
    shape: Shape, settings: Settings, resources: Resources, team: Team, stages: Sequence[str]
) -> dict[str, Usage]:
    """Each stage's peaks, with the disk that it adds. A stage that cannot fit in memory is refused."""
    plans = {}
    if "prepare" in stages:
        plans["prepare"] = plan_prepare(shape, resources)
    if "holdout" in stages and settings.train.holdout:
        # The graph is built again without the held-out edges, beside a hash and a scale for each node.
        plans["holdout"] = Usage(0, plan_prepare(shape, resources).ram + 12 * shape.nodes, 8 * shape.edges)
    if "train" in stages:
        plans["train"] = _training_usage(shape, settings, resources, team)
    if "embed" in stages or "evaluate" in stages:
        inference = plan_inference(shape, settings, resources, team.size)
    if "embed" in stages:
        usage = inference.usage
        plans["embed"] = Usage(
            usage.gpu, usage.ram, max(usage.disk, inference.held.disk + export_bytes(shape, settings))
        )
    if "evaluate" in stages:
        probe = plan_probe(shape, settings, resources, inference.held)
        controls = inference.usage if settings.evaluate.controls and probe != Usage() else Usage()
        plans["evaluate"] = Usage(max(probe.gpu, controls.gpu), max(probe.ram, controls.ram), controls.disk)
    return plans


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def check_disk(plans: dict[str, Usage], shape: Shape, settings: Settings | None, store: Path, run: Location) -> None:
    """Walk through the stages, adding up what each leaves on each disk."""
    kept: Counter[int] = Counter()
    for stage, usage in plans.items():
        stores = {"prepare": store, "holdout": cache_root() / "holdouts"}
        if stage not in stores and run.remote:
            continue
        folder = stores.get(stage) or Path(run)
        # What a killed attempt left is either kept and counted already, or about to be removed.
        leftovers = (
            file for pattern in ("scratch/**/*", ".*.partial", ".*.partial/*") for file in folder.glob(pattern)
        )
        disk, free = (
            os.stat(_existing(folder)).st_dev,
            free_bytes(folder) + sum(file.stat().st_size for file in leftovers),
        )
        advice = {
            "prepare": "set SCALEGCL_CACHE, or prepare --out, to a larger disk",
            "holdout": "set SCALEGCL_CACHE to a larger disk, or set train.holdout=0",
        }.get(stage, "choose another --out")
        if stage in ("embed", "evaluate"):
            advice += ", set embed.precision=float16, or raise --memory so that the tiles stay in RAM"
        require(f"The {stage} stage", kept[disk] + usage.disk, free, f"disk in {folder}", f"Free some, or {advice}")
        if stage == "prepare":
            kept[disk] += store_bytes(shape)
        elif stage == "holdout":
            kept[disk] += graph_bytes(shape)
        elif stage == "embed" and settings:
            kept[disk] += export_bytes(shape, settings)


def shape_before_preparing(found: Origin | Location) -> Shape | None:
    """The graph's sizes, if they can be had without reading it."""
    if isinstance(found, Origin):
        return found.shape() if found.shape else None
    manifest = read_manifest("graph", found / MANIFEST)
    return Shape(**manifest["shape"]) if manifest else None


def describe(source: str, root: str | None, overrides: config.Tree, cached: bool | None = None) -> dict[str, Any]:
    asked = config.resources_of(overrides)
    team, found = Team(0, asked.workers, asked.workers), prepare.find(source, root)
    resources = Resources.of(asked, team.neighbours)
    warn_if_passed_over(asked)
    shape = shape_before_preparing(found) or prepare.load(found, resources).shape
    settings = config.resolve(overrides, shape)
    cached = not isinstance(found, Origin) if cached is None else cached
    plans = plan_stages(shape, settings, resources, team, ["holdout", *STAGES[cached:]])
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
        "stages": {name: asdict(usage) for name, usage in plans.items()},
        "store_bytes": store_bytes(shape),
        "export_bytes": export_bytes(shape, settings),
    }
