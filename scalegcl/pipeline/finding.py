"""Finding a run's graph again."""

import copy
from contextlib import suppress
from itertools import chain
from pathlib import Path

from scalegcl.base.errors import InputError
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.machine.host import Host
from scalegcl.pipeline.folder import RunFolder
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH, RunManifest
from scalegcl.storage.migrations.runs import may_be_of_first_release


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
