"""The Python interface, and the choice of who does a job."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scalegcl import config as configuration
from scalegcl.base.errors import explained
from scalegcl.base.strict import warn, watching
from scalegcl.distributed import in_cluster, require_ray
from scalegcl.machine.host import host_share
from scalegcl.methods import registry
from scalegcl.pipeline.job import EmbedJob, Job, PrepareJob, RunJob
from scalegcl.pipeline.stages.prepare import Prepare
from scalegcl.sources.prepare import data_root as find_data_root
from scalegcl.sources.prepare import is_named, load, prepare
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import temporary_folder, using_cache
from scalegcl.storage.location import Location, PathLike

# Whatever needs torch is imported where it is used, so that preparing a graph does not wait for it.
if TYPE_CHECKING:
    import torch

    from scalegcl.exports.loading import Embeddings
    from scalegcl.methods.base import Method


def absolute(source: PathLike | Tables | None) -> str | Tables | None:
    """Make a source's path absolute, since workers and later commands have other working directories."""
    if source is None or isinstance(source, Tables) or (isinstance(source, str) and is_named(source)):
        return source
    if "/" in os.fspath(source) or Location(source).exists():
        return str(Location(source))
    return os.fspath(source)


def absolute_root(root: PathLike | None) -> str | None:
    """The data root as an absolute path: the given one, or else `SCALEGCL_DATA`."""
    found = find_data_root(os.fspath(root) if root else None)
    return str(found) if found else None


def perform(job: Job) -> dict[str, Any]:
    """Do the job here, or on Ray workers if it asks for several or we are in a cluster."""
    with explained(), using_cache():
        given = configuration.flatten(job.overrides)
        paths = {key: str(Location(value)) for key, value in given if key in configuration.PATHS and value}
        job = replace(job, overrides=configuration.merge(job.overrides, paths))
        asked = configuration.resources_of(job.overrides)
        clustered = in_cluster()
        alone = not clustered and asked.workers == 1
        if alone and isinstance(job, PrepareJob):
            with watching(job.strict):
                return dict(Prepare(job).write(host_share(asked)))

        from scalegcl.machine.workers import WorkerGroup
        from scalegcl.pipeline import execution

        if "method" in job.overrides:
            registry.load(job.overrides["method"])
        if alone:
            return dict(execution.execute(job, WorkerGroup()))
        result = execution.finished(job, data_is_here=not clustered)
        if result is not None:
            return dict(result)
        require_ray()
        from scalegcl.distributed.train import launch

        return launch(job)


def _overrides(config: PathLike | None, settings: dict[str, Any] | None, **flags: Any) -> configuration.Tree:
    return configuration.gather(os.fspath(config) if config else None, settings or {}, **flags)


def _stored(source: Any, overrides: configuration.Tree, folder: Path | None = None) -> PathLike:
    """A Python object becomes a store, in this folder or else in the cache."""
    if isinstance(source, str | os.PathLike):
        return source
    from scalegcl.sources import objects

    found = objects.find(source)
    host = host_share(configuration.resources_of(overrides))
    return (prepare(found, Location(folder), host, False) if folder else load(found, host)).folder


def run(
    source: Any,
    out: PathLike,
    *,
    method: "str | type[Method] | None" = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    split: str | None = None,
    controls: bool | None = None,
    test_edges: PathLike | None = None,
    data_root: PathLike | None = None,
    config: PathLike | None = None,
    settings: dict[str, Any] | None = None,
    overwrite: bool = False,
    strict: bool = False,
    accept_drift: Sequence[str] = (),
) -> dict[str, Any]:
    """Prepare, train, embed and evaluate, as `scalegcl run` does, and return the content of metrics.json.

    `source` is a name, a prepared graph, a GRAPH.toml, a PyG `Data` or `HeteroData`, a DataFrame of edges, a SciPy
    sparse matrix or a NetworkX graph. `settings` stands for --set, as in `{"encoder.width": 128}`.
    Bad input raises InputError.
    """
    with explained(), using_cache():
        overrides = _overrides(
            config,
            settings,
            method=method,
            epochs=epochs,
            seed=seed,
            device=device,
            workers=workers,
            memory=memory,
            gpu_memory=gpu_memory,
            split=split,
            controls=controls,
            test_edges=os.fspath(test_edges) if test_edges else None,
        )
        source = absolute(_stored(source, overrides))
        root = absolute_root(data_root)
        metrics = perform(RunJob(str(Location(out)), source, root, overrides, overwrite, strict, accept_drift))
        metrics.pop("job_warnings", None)
        return metrics


def embed(
    source: Any,
    *,
    method: "str | type[Method] | None" = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    data_root: PathLike | None = None,
    config: PathLike | None = None,
    settings: dict[str, Any] | None = None,
    strict: bool = False,
) -> "Embeddings":
    """Train as `run` does, and return the vectors in memory. Nothing is scored, and no run is kept."""
    from scalegcl.exports.loading import load_embeddings

    flags = {"method": method, "epochs": epochs, "seed": seed, "device": device, "workers": workers}
    with explained(), using_cache(), temporary_folder() as work:
        asked = _overrides(config, settings, **flags, memory=memory, gpu_memory=gpu_memory)
        overrides = configuration.merge(asked, {"evaluate.enabled": False})
        source = absolute(_stored(source, overrides, Path(work, "graph")))
        folder = f"{work}/run"
        for warning in perform(EmbedJob(folder, source, absolute_root(data_root), overrides, strict=strict))[
            "warnings"
        ]:
            warn(warning)
        mapped = load_embeddings(folder)
        return replace(mapped, ids=np.array(mapped.ids), vectors=np.array(mapped.vectors))


def to_pyg(run: PathLike) -> "torch.nn.Module":
    """A run's trained encoder as PyG layers. `model(x, edge_index, edge_weight)` gives H, the output before Âⁿ."""
    from scalegcl.model.pyg_input import PygInput
    from scalegcl.model.pyg_model import PygEncoder
    from scalegcl.modelling.spectra import structure_for
    from scalegcl.pipeline.folder import RunFolder
    from scalegcl.pipeline.graphs import folder_of_graph
    from scalegcl.vectors.model import Model

    with explained():
        model = Model.of_run(run)
        encode = None
        if not (model.encoding.is_plain or model.encoding.projection):
            folder = RunFolder(os.fspath(run))
            fingerprint = folder.started()["graph"]["fingerprint"]
            encode = PygInput(model.encoding, folder_of_graph(folder), fingerprint, partial(structure_for, model))
        return PygEncoder(model.encoder, model.encoding, model.feature_names, encode)
