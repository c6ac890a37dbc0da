"""The public functions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scalegcl import config as configuration
from scalegcl.api.inputs import Given, calling, overrides_of
from scalegcl.api.model import Model
from scalegcl.api.performing import absolute_root, perform
from scalegcl.base.progress import detailed
from scalegcl.base.strict import heed, warn, watching
from scalegcl.machine.host import host_share
from scalegcl.pipeline.job import EmbedJob, RunJob
from scalegcl.report.graphs import graph_summary
from scalegcl.sources import prepare as preparing
from scalegcl.storage.cache import LastingFolder, temporary_folder
from scalegcl.storage.location import Location, PathLike

# Whatever needs torch is imported where it is used, so that preparing a graph does not wait for it.
if TYPE_CHECKING:
    from scalegcl.exports.loading import Embeddings
    from scalegcl.methods.base import Method
    from scalegcl.model.pyg_model import PygEncoder


@dataclass(frozen=True, repr=False)
class PreparedGraph:
    """A graph store, which `prepare` returns. It stands for its `path` wherever a graph is wanted.

    Printing it shows how each column was read, and `manifest` has the same as a dict.

    >>> import pandas as pd, scalegcl
    >>> edges = pd.DataFrame({"source": ["ann", "bob", "dee", "eva"], "target": ["bob", "cem", "eva", "fay"]})
    >>> print(scalegcl.prepare(edges))
    Prepared DataFrame in ...
    Nodes: 6, of which 0 isolated
    ...
    """

    path: str
    manifest: dict[str, Any]

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return "\n".join(graph_summary(self.manifest, self.path))


def prepare(
    source: Any,
    nodes: Any = None,
    *,
    out: PathLike | None = None,
    data_root: PathLike | None = None,
    memory: str | int | None = None,
    overwrite: bool = False,
    strict: bool = False,
    verbose: bool | None = None,
    **options: Any,
) -> PreparedGraph:
    """Read tables into a graph store, as `scalegcl prepare` does.

    Args:
        source: The edges, as a DataFrame of pandas, Polars or Arrow, or as a file. It may also be a SciPy sparse
            matrix, a NetworkX graph, a PyG `Data` or `HeteroData`, a GRAPH.toml or a graph's name.
        nodes: A table with a row for each node: its id, and any columns and label. For several types of node, give
            a dict with a table for each type.
        out: The folder or URL to write. Without it, the store goes into the cache.
        data_root: Where named graphs are, as ogb and PyG lay them out.
        memory: The budget of RAM, such as "4GB".
        overwrite: Replace another graph in `out`.
        strict: Fail on any warning.
        verbose: Show every step's progress.
        **options: The command's options for tables, with underscores, such as `label_column="churned"`,
            `source_type="user"` or `directed=True`. `features` may be an array or a sparse matrix.

    Raises:
        InputError: The input is bad, or has two readings. The message says which option settles it.

    >>> import pandas as pd, scalegcl
    >>> edges = pd.DataFrame({"source": ["ann", "bob", "dee", "eva"], "target": ["bob", "cem", "eva", "fay"]})
    >>> nodes = pd.DataFrame({"id": ["ann", "bob", "cem", "dee", "eva", "fay"], "age": [23, 25, 40, 58, 61, 40]})
    >>> scalegcl.prepare(edges, nodes=nodes, directed=False).manifest["feature_names"]
    ['age']
    """
    with calling(), watching(strict):
        asked = configuration.resources_of(overrides_of(None, None, memory=memory, verbose=verbose))
        found = Given(source, options | {"nodes": nodes}).origin(absolute_root(data_root))
        with detailed(asked.verbose):
            if out:
                graph = preparing.prepare(found, Location(out), host_share(asked), overwrite)
            else:
                graph = preparing.load(found, host_share(asked))
        warnings = graph.manifest["notes"].get("warnings", [])
        heed(warnings)
        for warning in warnings:
            warn(warning)
        return PreparedGraph(str(Location(out or graph.folder)), dict(graph.manifest))


def run(
    source: Any,
    out: PathLike,
    *,
    nodes: Any = None,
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
    precision: str | None = None,
    data_root: PathLike | None = None,
    config: PathLike | None = None,
    settings: dict[str, Any] | None = None,
    overwrite: bool = False,
    strict: bool = False,
    accept_drift: Sequence[str] = (),
    verbose: bool | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Prepare, train, embed and score, as `scalegcl run` does, and return the content of metrics.json.

    The same call resumes a run that was stopped, and returns at once if it has finished.

    Args:
        source: What `prepare` takes, or what it returns.
        out: The run's folder or URL.
        nodes: The table of nodes, as for `prepare`.
        method: "ggd", "spectral", "grade", another of the manual's, or a subclass of `Method`.
        epochs: Exactly so many passes over the nodes.
        seed: Decides every random choice.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: The number of Ray Train workers.
        memory: Each worker's budget of RAM, such as "4GB".
        gpu_memory: Its budget of GPU memory.
        split: Which labels score the vectors: "public", "random", "supervised" or "semi-supervised".
        controls: Whether to score the baselines too.
        test_edges: A file of edges that the vectors should find.
        precision: "float32" or "float16", for the vectors.
        data_root: Where named graphs are.
        config: A TOML file of settings.
        settings: Settings by their keys, as in `{"encoder.width": 128}`.
        overwrite: Replace another run in `out`.
        strict: Fail on any warning, and on a loss to a baseline.
        accept_drift: The columns that may be far from those of the run that `train.init_from` names.
        verbose: Show every step's progress.
        **options: `prepare`'s options for tables.

    Raises:
        InputError: The input is bad, or has two readings.

    >>> import scalegcl
    >>> metrics = scalegcl.run("demo@0.05", "runs/demo", epochs=1, controls=False)
    >>> 0 < metrics["test"]["accuracy"] <= 1
    True
    """
    with calling():
        overrides = overrides_of(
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
            precision=precision,
            verbose=verbose,
        )
        graph = Given(source, options | {"nodes": nodes}).as_source(overrides)
        root = absolute_root(data_root)
        metrics = perform(RunJob(str(Location(out)), graph, root, overrides, overwrite, strict, accept_drift))
        metrics.pop("job_warnings", None)
        return metrics


def fit(source: Any, nodes: Any = None, *, out: PathLike | None = None, **options: Any) -> Model:
    """Learn a vector for each node, and return the model, which can then predict and recommend.

    Args:
        source: The edges, or anything else that `run` takes.
        nodes: The table of nodes, as for `prepare`.
        out: The run's folder or URL. Without it, the run lasts as long as the model does, or until `Model.save`.
        **options: Those of `run` and of `prepare`, such as `epochs=1` or `label_column="churned"`.

    Raises:
        InputError: The input is bad, or has two readings. The message says which option settles it.

    >>> import pandas as pd, scalegcl
    >>> edges = pd.DataFrame({"source": ["ann", "bob", "dee", "eva"], "target": ["bob", "cem", "eva", "fay"]})
    >>> model = scalegcl.fit(edges, epochs=1, controls=False)
    >>> model.embeddings().ids.tolist()
    ['ann', 'bob', 'cem', 'dee', 'eva', 'fay']
    """
    keeper = None
    if out is None:
        keeper = LastingFolder()
        out = keeper.path / "run"
    for warning in run(source, out, nodes=nodes, **options)["warnings"]:
        warn(warning)
    return Model(out, keeper)


def load(run: PathLike) -> Model:
    """Open a run that `fit` or the command line has written.

    Args:
        run: Its folder or URL.

    Raises:
        InputError: It holds no run whose training has finished.

    >>> import scalegcl
    >>> _ = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
    >>> scalegcl.load("runs/demo").metrics["method"]
    'ggd'
    """
    return Model(run)


def embed(
    source: Any,
    *,
    nodes: Any = None,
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
    verbose: bool | None = None,
    **options: Any,
) -> "Embeddings":
    """Train as `run` does, and return the vectors in memory. Nothing is scored, and no run is kept.

    The arguments are those of `run`.

    Raises:
        InputError: The input is bad, or has two readings.

    >>> import pandas as pd, scalegcl
    >>> edges = pd.DataFrame({"source": ["ann", "bob", "dee", "eva"], "target": ["bob", "cem", "eva", "fay"]})
    >>> len(scalegcl.embed(edges, epochs=1).vectors)
    6
    """
    from scalegcl.exports.loading import load_embeddings

    flags = {"method": method, "epochs": epochs, "seed": seed, "device": device, "workers": workers}
    with calling(), temporary_folder() as work:
        asked = overrides_of(config, settings, **flags, memory=memory, gpu_memory=gpu_memory, verbose=verbose)
        overrides = configuration.merge(asked, {"evaluate.enabled": False})
        graph = Given(source, options | {"nodes": nodes}).as_source(overrides, Path(work, "graph"))
        folder = f"{work}/run"
        result = perform(EmbedJob(folder, graph, absolute_root(data_root), overrides, strict=strict))
        for warning in result["warnings"]:
            warn(warning)
        mapped = load_embeddings(folder)
        return replace(mapped, ids=np.array(mapped.ids), vectors=np.array(mapped.vectors))


def to_pyg(run: PathLike) -> "PygEncoder":
    """A run's trained encoder as a torch module of PyG's layers, for fine-tuning.

    `module(x, edge_index, edge_weight)` gives the encoder's output for each node, before it is spread over the graph
    and joined with the vector's other parts. `module.data` is the run's graph as a PyG `Data`, whose `x` it takes
    whole or in a `NeighborLoader`'s batches.

    Args:
        run: The run's folder or URL, or a `Model`.

    >>> import scalegcl
    >>> module = scalegcl.to_pyg(scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False))
    >>> len(module(module.data.x, module.data.edge_index))
    250
    """
    from scalegcl.pipeline.pyg import pyg_encoder

    with calling():
        return pyg_encoder(os.fspath(run))
