"""The Python interface, and the choice of who does a job."""

import os
from dataclasses import replace
from typing import Any

import torch

from scalegcl import config as configuration
from scalegcl.base.errors import explained
from scalegcl.distributed import in_cluster, require_ray
from scalegcl.distributed.train import launch
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.model_file import Model
from scalegcl.runs import pipeline
from scalegcl.runs.job import Job
from scalegcl.sources import pyg_data
from scalegcl.sources.prepare import data_root as find_data_root
from scalegcl.sources.prepare import is_named, load
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location, PathLike


def absolute(source: PathLike | Tables | None) -> str | Tables | None:
    """Workers and later commands have other working directories."""
    if source is None or isinstance(source, Tables) or (isinstance(source, str) and is_named(source)):
        return source
    return str(Location(source)) if "/" in os.fspath(source) or Location(source).exists() else os.fspath(source)


def absolute_root(root: PathLike | None) -> str | None:
    found = find_data_root(os.fspath(root) if root else None)
    return str(found) if found else None


def perform(job: Job) -> dict[str, Any]:
    """Do the job here, or on Ray workers if it asks for several or we are in a cluster."""
    with explained():
        if start := job.overrides.get("train", {}).get("init_from"):
            job = replace(job, overrides=configuration.merge(job.overrides, {"train.init_from": str(Location(start))}))
        clustered = in_cluster()
        if not clustered and configuration.resources_of(job.overrides).workers == 1:
            return pipeline.execute(job, Team())
        if pipeline.finished(job, data_is_here=not clustered):
            return pipeline.result(job)
        require_ray()
        return launch(job)


def run(
    source: Any,
    out: PathLike,
    *,
    method: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    split: str | None = None,
    controls: bool | None = None,
    data_root: PathLike | None = None,
    config: PathLike | None = None,
    settings: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Prepare, train, embed and evaluate, as `scalegcl run` does, and return the content of metrics.json.

    `source` is a name, a prepared graph or a PyG `Data`. `settings` stands for --set, as in `{"encoder.width": 128}`.
    Bad input raises InputError.
    """
    with explained():
        overrides = configuration.gather(
            os.fspath(config) if config else None, settings or {}, method=method, epochs=epochs, seed=seed,
            device=device, workers=workers, memory=memory, gpu_memory=gpu_memory, split=split, controls=controls,
        )  # fmt: skip
        if not isinstance(source, str | os.PathLike):
            resources = Resources.of(configuration.resources_of(overrides).model_copy(update={"device": "cpu"}))
            source = load(pyg_data.find(source), resources).folder
        return perform(Job("run", str(Location(out)), absolute(source), absolute_root(data_root), overrides, overwrite))


def to_pyg(run: PathLike) -> torch.nn.Module:
    """A run's trained encoder as PyG layers. `model(x, edge_index)` gives H, the output before Âⁿ and unit rows."""
    from scalegcl.model.pyg_model import PygEncoder

    with explained():
        return PygEncoder(Model.of_run(run).encoder)
