"""A graph's eigenvectors, which the whole worker group finds, and each host keeps in its cache."""

import copy
import shutil
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.progress import quiet
from scalegcl.base.settings import ResourceSettings
from scalegcl.base.strict import warn
from scalegcl.graph.derived import derived
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.spectral import top_vectors
from scalegcl.machine.device import HOST
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.basis import Basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.inference import Matrices, for_eigenvectors
from scalegcl.planning.stored import HALF_SPECTRUM_ABOVE
from scalegcl.storage.cache import Cache, temporary_file, using_cache
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.storage.npy import header, raw
from scalegcl.vectors.model import Model

DAMPING = 0.5


def _find(space: Workspace, count: int, damping: float, folder: Path, writes: bool) -> None:
    workers = space.workers
    graph = space.graph
    dtype = np.dtype(np.float16 if graph.num_nodes * count > HALF_SPECTRUM_ABOVE else np.float32)
    settings = for_eigenvectors(space.settings, graph.num_nodes)
    with ExitStack() as stack:
        engine = stack.enter_context(
            replace(space, settings=settings).engine(folder.name, None, None, Matrices(count, count))
        )
        found = top_vectors(engine, graph, count, damping)
        vectors = Embedding.of(engine, found.vectors)
        with workers.shared_errors():
            file = stack.enter_context(temporary_file())
            file.write(header((graph.num_nodes, count), dtype))
        for block in engine.blocks:
            rows = torch.zeros(block[1] - block[0], count)
            if engine.owner(block) == workers.rank:
                rows = engine.device.put(vectors.block(block), HOST)
            rows = workers.all_reduce(rows)
            with workers.shared_errors():
                file.write(raw(rows.numpy().astype(dtype)) if writes else b"")

        def keep(work: Path) -> None:
            file.seek(0)
            with (work / "vectors.npy").open("wb") as target:
                shutil.copyfileobj(file, target)
            np.save(work / "values.npy", found.values.numpy())

        with workers.shared_errors():
            if writes:
                derived(folder, keep)


def eigenvectors(space: Workspace, count: int, damping: float) -> dict[str, np.ndarray]:
    """The graph's leading `vectors` and their `values`, from the cache if it has them. Every worker calls it."""
    graph = space.graph
    workers = space.workers
    folder = Cache.SPECTRA.entry(graph.fingerprint, graph.shape.weighted, count, damping)
    lacking = workers.all_gather(None if (folder / MANIFEST).exists() else (socket.gethostname(), str(folder)))
    if any(lacking):
        own = lacking[workers.rank]
        _find(space, count, damping, folder, own is not None and lacking.index(own) == workers.rank)

    def gone(_: Path) -> None:
        raise InputError(f"{folder} is gone. Do not clear the cache during a job, and give each host its own name.")

    with workers.shared_errors():
        return derived(folder, gone)


def damping_of(graph: Graph, share: float) -> float:
    """The damping τ that is this share of the mean degree."""
    return float(f"{share * max(float(graph.adjacency.degrees().mean()), 1e-6):.2g}")


def new_basis(space: Workspace, count: int) -> Basis:
    """Find the graph's eigenvectors, and make them a new model's basis."""
    damping = damping_of(space.graph, DAMPING)
    found = eigenvectors(space, count, damping)
    return space.workers.on_rank_0(lambda: Basis.of(space.graph, found["vectors"], found["values"], damping))


def in_basis(space: Workspace, basis: Basis | None) -> Workspace:
    """The workspace with its eigenvectors aligned to a model's, and among the features if the model takes them."""
    if basis is None:
        return space
    vectors = eigenvectors(space, basis.count, basis.damping)["vectors"]
    with space.workers.shared_errors():
        graph = space.graph
        spectral = basis.aligned(space.graph, vectors)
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
            graph.indptr = given.indptr
            graph.indices = given.indices
            graph.weights = None
            graph.fingerprint = digest(graph.fingerprint, given.fingerprint)
    graph = graph.seen_with(np.empty((0, 1), np.float32), graph.column_statistics, None, model.encoding.weighted)
    with tempfile.TemporaryDirectory() as scratch, quiet():
        settings = config.validate({"evaluate": {"enabled": False}})
        spectral = in_basis(
            Workspace(graph, settings, resources, WorkerGroup(), Location(scratch)), model.basis
        ).spectral
    assert spectral is not None
    return model.encoding.structure(graph, spectral)(0, nodes)
