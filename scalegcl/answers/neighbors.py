"""`scalegcl neighbors`: the nodes whose vectors are nearest to a node's."""

from typing import Any

from scalegcl import config
from scalegcl.answers.names import names_of
from scalegcl.base.errors import InputError
from scalegcl.base.strict import warn
from scalegcl.exports import lists, neighbors
from scalegcl.exports.answers import check_answers
from scalegcl.exports.approximate import faiss_module
from scalegcl.exports.mapped import Mapped
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.store import Graph
from scalegcl.machine.gpus import warn_if_passed_over
from scalegcl.machine.host import Host, host_share
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.graphs import graph_of_run, stored_graph
from scalegcl.pipeline.locking import exclusive
from scalegcl.sources import prepare
from scalegcl.storage.cache import using_cache
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.location import PARTIAL, Location
from scalegcl.storage.manifests import ExportManifest
from scalegcl.storage.run_files import is_run


def _linked(path: Location, source: str | None, root: str | None, host: Host) -> Graph:
    """The graph whose edges --unlinked leaves out."""
    if not source and not is_run(path):
        raise InputError(f"{path} is an export, so --unlinked needs its graph. Name that with --graph.")
    if source:
        graph = prepare.load(prepare.find(source, root), host)
    else:
        graph = graph_of_run(RunFolder(path.url), root, host)
    manifest = manifest_at(path)
    if manifest["rows"] != graph.num_nodes or not is_known_as(manifest["graph"]["fingerprint"], graph, host):
        raise InputError(f"--unlinked needs the vectors of all the nodes of {graph.name}, and {path} has others.")
    return graph


def _at_hand(path: Location, manifest: ExportManifest) -> Graph | None:
    """The graph of a run, or of a whole export in a run's folder, if its store is there."""
    run = next(filter(is_run, (path, path.parent)), None)
    graph = run and stored_graph(run, manifest["graph"]["fingerprint"])
    if graph and graph.num_nodes == manifest["rows"]:
        return graph
    return None


def _named(found: list[dict[str, Any]], graph: Graph | None) -> list[dict[str, Any]]:
    names = {}
    if graph and found:
        names = names_of(graph.manifest, found[0].get("type"), [each["id"] for each in found])
    if not names:
        return found
    return [each | {"name": names.get(str(each["id"]))} for each in found]


def _approximately(search: neighbors.Search, width: int, resources: Resources, exact: bool | None) -> bool:
    if exact or (exact is None and not lists.is_too_slow(search, width, resources)):
        return False
    try:
        return bool(faiss_module())
    except InputError as error:
        if exact is not None:
            raise
        warn(f"An exact search of this size is slow. {error}")
        return False


@using_cache()
def find_neighbors(
    path: Location,
    wanted: str | Location,
    count: int,
    types: tuple[str | None, str | None],
    unlinked: tuple[str | None, str | None] | None,
    exact: bool | None,
    overrides: config.Tree,
) -> Any:
    """Find one node's nearest nodes, or write every node's.

    `wanted` is one node's id, or the file for every node's list. `unlinked` has any graph's source and data root.
    """
    asked = config.resources_of(overrides)
    manifest = manifest_at(path)
    searches = neighbors.searches(manifest, *types)
    host = host_share(asked)
    graph = _linked(path, *unlinked, host) if unlinked else _at_hand(path, manifest)
    if isinstance(wanted, str):
        found = neighbors.nearest(path, wanted, searches, count, host.memory, graph, bool(unlinked))
        return _named(found, graph)
    check_answers(wanted, "neighbors")
    resources = Resources.of(asked)
    work = wanted.parent / f"._{wanted.name}{PARTIAL}"
    warn_if_passed_over(asked)
    roughly = [_approximately(search, manifest["width"], resources, exact) for search in searches]
    with resources.in_use(), exclusive(work, WorkerGroup()), Mapped.opened(path) as export:
        each = [
            lists.Lists(export, search, min(count, manifest["rows"]), graph, bool(unlinked), resources, approximate)
            for search, approximate in zip(searches, roughly, strict=True)
        ]
        result = lists.write_lists(each, wanted, work)
    work.remove()
    return result
