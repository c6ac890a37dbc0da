"""Which graph a job works on, and how its model sees it."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.machine.host import Host
from scalegcl.model.encoding import Encoding
from scalegcl.model.fitting import fit_encoding
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import Job
from scalegcl.pipeline.newer import encoding_for_newer
from scalegcl.pipeline.stages.train import Train
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage import run_files
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH, RUN, RunManifest
from scalegcl.storage.migrations.runs import may_be_of_first_release
from scalegcl.vectors.model import Model


def as_known_to(manifest: RunManifest | None, graph: Graph, host: Host) -> Graph:
    """The graph under the fingerprint that the run knows it by, which an earlier release may have given it."""
    if manifest is None or manifest["graph"]["nodes"] != graph.num_nodes:
        return graph
    known = manifest["graph"]["fingerprint"]
    if known == graph.fingerprint or not is_known_as(known, graph, host, may_be_of_first_release(manifest["settings"])):
        return graph
    graph = copy.copy(graph)
    graph.fingerprint = known
    graph.stored = graph
    return graph


def has_graph(folder: Path, fingerprint: str) -> bool:
    """Whether the folder is a store with this fingerprint."""
    with suppress(InputError, OSError):
        manifest = GRAPH.read(Location(folder / MANIFEST))
        return manifest is not None and manifest["fingerprint"] == fingerprint
    return False


def folder_of_graph(run: RunFolder) -> Path:
    """The folder of a run's graph. If the two have moved together, the end of its old path lies above the run."""
    known = run.started()["graph"]
    was = Path(known["folder"])
    above = []
    if not run.root.remote:
        above = [Path(run.root), *Path(run.root).parents]
    moved = (folder.joinpath(*was.parts[start:]) for folder in above for start in range(1, len(was.parts)))
    return next((folder for folder in chain([was], moved) if has_graph(folder, known["fingerprint"])), was)


def stored_graph(run: Location, fingerprint: str) -> Graph | None:
    """A run's graph, if its store is at hand and has this fingerprint. Nothing is built or downloaded."""
    folder = folder_of_graph(RunFolder(run.url))
    if has_graph(folder, fingerprint):
        return Graph(folder)
    return None


def graph_of_run(run: RunFolder, data_root: str | None, host: Host) -> Graph:
    """Open the graph that a run was trained on. One that has changed since is refused."""
    manifest = run.trained()
    folder = folder_of_graph(run)
    known = manifest["graph"]
    source: str | Tables
    if isinstance(known["source"], str):
        source = known["source"]
    else:
        source = Tables(**known["source"])
    was_prepared = source == known["folder"]
    with_graph = f"scalegcl embed {run.root} --graph {folder} --out PATH"
    if prepare.is_built(folder) and (was_prepared or not data_root):
        graph = Graph(folder)
    elif was_prepared:
        raise InputError(
            f"{folder}, the graph of {run.root}, is gone. Put it back, or say where it is now: "
            f"scalegcl embed {run.root} --graph FOLDER --out PATH"
        )
    else:
        graph = prepare.load(prepare.find(source, data_root or known["data_root"]), host)
    graph = as_known_to(manifest, graph, host)
    if graph.fingerprint == known["fingerprint"]:
        return graph
    if was_prepared:
        raise InputError(
            f"The graph in {folder} was replaced after {run.root} was trained on it. To embed the new one: {with_graph}"
        )
    if isinstance(source, str):
        name = source
    else:
        name = known["name"]
    raise InputError(
        f"{name} has changed since {run.root} was trained on it. Restore it, or embed it as it is now with --graph."
    )


def encoding_of(run: RunFolder, model: Model, graph: Graph, accepted: Sequence[str]) -> Encoding:
    """The encoding of a run's model, for the run's own graph or for another."""
    manifest = RUN.read(run.root / run_files.MANIFEST)
    if manifest and manifest["graph"]["fingerprint"] == graph.fingerprint:
        return model.encoding
    trained_on = None
    if manifest and model.encoding.usual is None:
        trained_on = stored_graph(run.root, manifest["graph"]["fingerprint"])
    return encoding_for_newer(model, trained_on, graph, accepted)


def new_encoding(overrides: config.Tree, graph: Graph, accepted: Sequence[str] = ()) -> Encoding:
    """The encoding of a new run: that of `train.init_from`, or else one fitted to the graph."""
    start = overrides.get("train", {}).get("init_from")
    if start:
        return encoding_of(RunFolder(start), Model.of_run(start), graph, accepted)
    return fit_encoding(graph, config.inputs_for(overrides, graph.shape))


def encoding_for(job: Job, run: RunFolder, graph: Graph) -> Encoding:
    """The encoding that a job works with: the run's own, once it has one."""
    manifest = run.manifest()
    train = Train(run)
    if manifest is None or job.overwrite:
        return new_encoding(job.overrides, graph, job.accept_drift)
    if manifest["graph"]["fingerprint"] != graph.fingerprint:
        return Encoding()  # The job is about to be refused.
    if not manifest["clearing"] and train.finished_steps() is not None:
        return train.finished_model().encoding
    if not manifest["clearing"] and train.initial.exists():
        return train.initial_model().encoding
    return new_encoding(manifest["settings"], graph, job.accept_drift)
