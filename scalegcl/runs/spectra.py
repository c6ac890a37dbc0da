"""A graph's eigenvectors, which the whole team finds, and each host keeps in its cache."""

import copy
import shutil
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from scalegcl.base.errors import InputError
from scalegcl.base.progress import quiet
from scalegcl.base.settings import EvaluateSettings, ResourceSettings, Settings
from scalegcl.base.sizes import Usage
from scalegcl.base.strict import warn
from scalegcl.config.recipes.default import HALF_TILES_FROM_NODES
from scalegcl.graph.derived import derived
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.spectral import top_vectors
from scalegcl.machine.device import HOST
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.basis import Basis
from scalegcl.model.model_file import Model
from scalegcl.planning.inference import Matrices, plan_inference
from scalegcl.planning.stored import HALF_SPECTRUM_ABOVE
from scalegcl.runs.stages.base import Sizes
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.cache import using_cache
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root
from scalegcl.storage.npy import header, raw
from scalegcl.storage.spill import temporary_file

DAMPING = 0.5


def _with_own_precision(settings: Settings, nodes: int) -> Settings:
    """Whatever the export's is, or that would change what the model is fed."""
    precision = {"precision": "float32", "half_tiles": nodes >= HALF_TILES_FROM_NODES}
    return settings.model_copy(update={"embed": settings.embed.model_copy(update=precision)})


def usage_for(sizes: Sizes) -> Usage:
    settings, count = sizes.settings, max(sizes.shape.spectral, sizes.settings.output.spectral)
    if not count:
        return Usage()
    settings = _with_own_precision(settings, sizes.shape.nodes)
    return plan_inference(
        sizes.shape, settings, sizes.resources, sizes.team.size, matrices=Matrices(count, count)
    ).usage


def _find(space: Workspace, count: int, damping: float, folder: Path, writes: bool) -> None:
    team, graph = space.team, space.graph
    dtype = np.dtype(np.float16 if graph.num_nodes * count > HALF_SPECTRUM_ABOVE else np.float32)
    settings = _with_own_precision(space.settings, graph.num_nodes)
    with ExitStack() as stack:
        engine = stack.enter_context(
            replace(space, settings=settings).engine(folder.name, None, None, Matrices(count, count))
        )
        found = top_vectors(engine, graph, count, damping)
        vectors = Embedding.of(engine, found.vectors)
        with team.together():
            file = stack.enter_context(temporary_file())
            file.write(header((graph.num_nodes, count), dtype))
        for block in engine.blocks:
            rows = torch.zeros(block[1] - block[0], count)
            if engine.owner(block) == team.rank:
                rows = engine.device.put(vectors.block(block), HOST)
            rows = team.add_up(rows)
            with team.together():
                file.write(raw(rows.numpy().astype(dtype)) if writes else b"")

        def keep(work: Path) -> None:
            file.seek(0)
            with (work / "vectors.npy").open("wb") as target:
                shutil.copyfileobj(file, target)
            np.save(work / "values.npy", found.values.numpy())

        with team.together():
            if writes:
                derived(folder, keep)


def eigenvectors(space: Workspace, count: int, damping: float) -> dict[str, np.ndarray]:
    """Their `vectors` and `values`. Every member of the team calls it."""
    graph, team = space.graph, space.team
    folder = cache_root() / "spectra" / digest(graph.fingerprint, graph.shape.weighted, count, damping)
    lacking = team.collect(None if (folder / MANIFEST).exists() else (socket.gethostname(), str(folder)))
    if any(lacking):
        own = lacking[team.rank]
        _find(space, count, damping, folder, own is not None and lacking.index(own) == team.rank)

    def gone(_: Path) -> None:
        raise InputError(f"{folder} is gone. Do not clear the cache during a job, and give each host its own name.")

    with team.together():
        return derived(folder, gone)


def damping_of(graph: Graph, share: float) -> float:
    """τ, as a share of the mean degree."""
    return float(f"{share * max(float(graph.adjacency.degrees().mean()), 1e-6):.2g}")


def new_basis(space: Workspace, count: int) -> Basis:
    damping = damping_of(space.graph, DAMPING)
    found = eigenvectors(space, count, damping)
    return space.team.lead(lambda: Basis.of(space.graph, found["vectors"], found["values"], damping))


def in_basis(space: Workspace, basis: Basis | None) -> Workspace:
    """With the graph's spectral columns in a model's space, among the features too if the model takes them."""
    if basis is None:
        return space
    vectors = eigenvectors(space, basis.count, basis.damping)["vectors"]
    with space.team.together():
        graph, spectral = space.graph, basis.aligned(space.graph, vectors)
        if space.encoding.spectral:
            graph = space.encoding.view(graph.stored, space.resources, spectral)
    return replace(space, graph=graph, spectral=spectral)


@using_cache()
def structure_for(model: Model, graph: Graph | None, nodes: int, edge_index: torch.Tensor) -> np.ndarray:
    """The spectral columns that a PyG model takes. Without a stored graph, the nodes' ids are their numbers."""
    assert model.basis is not None
    resources = Resources.of(ResourceSettings(device="cpu"))
    if graph is None or len(graph.indices) != edge_index.shape[1]:
        from torch_geometric.data import Data

        from scalegcl.sources import prepare, pyg_data

        given = prepare.load(pyg_data.find(Data(x=torch.zeros(nodes, 1), edge_index=edge_index.cpu())), resources)
        if graph is None:
            warn("These are not the run's nodes, so row i is taken for id i. Give the whole graph.")
            graph = given
        else:  # Its nodes with other edges, such as a split's training edges
            graph = copy.copy(graph)
            graph.indptr, graph.indices, graph.weights = given.indptr, given.indices, None
            graph.fingerprint = digest(graph.fingerprint, given.fingerprint)
    graph = graph.seen_with(np.empty((0, 1), np.float32), graph.column_statistics, None, model.encoding.weighted)
    with tempfile.TemporaryDirectory() as scratch, quiet():
        settings = Settings(evaluate=EvaluateSettings(enabled=False))
        spectral = in_basis(Workspace(graph, settings, resources, Team(), Location(scratch)), model.basis).spectral
    assert spectral is not None
    return model.encoding.structure(graph, spectral)(0, nodes)
