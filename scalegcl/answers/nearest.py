"""`scalegcl neighbors` for one node, which must start quickly, and what it shares with the search for many."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from scalegcl import config
from scalegcl.answers.names import names_of
from scalegcl.base.errors import InputError
from scalegcl.exports import neighbors
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.store import Graph
from scalegcl.machine.host import Host, host_share
from scalegcl.pipeline.finding import graph_of_run, stored_graph
from scalegcl.pipeline.folder import RunFolder
from scalegcl.sources import prepare
from scalegcl.storage.cache import using_cache
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest
from scalegcl.storage.run_files import is_run


@dataclass(frozen=True)
class Request:
    """What `neighbors` is asked for, beside the nodes."""

    path: Location  # of a run or an export
    count: int = 10
    source: str | None = None
    target: str | None = None
    unlinked: bool = False
    named_graph: str | None = None
    data_root: str | None = None
    overrides: config.Tree = field(default_factory=dict)

    @cached_property
    def manifest(self) -> ExportManifest:
        """The export's manifest."""
        return manifest_at(self.path)

    @cached_property
    def searches(self) -> list[neighbors.Search]:
        """A search for each type that may ask."""
        if self.count < 1:
            raise InputError(f"--count {self.count} must be at least 1.")
        return neighbors.searches(self.manifest, self.source, self.target)

    @cached_property
    def host(self) -> Host:
        """The threads and the memory."""
        return host_share(config.resources_of(self.overrides))

    def _linked(self) -> Graph:
        path = self.path
        if self.named_graph:
            graph = prepare.load(prepare.find(self.named_graph, self.data_root), self.host)
        elif is_run(path):
            graph = graph_of_run(RunFolder(path.url), self.data_root, self.host)
        else:
            raise InputError(f"{path} is an export, so --unlinked needs its graph. Name that with --graph.")
        is_whole = self.manifest["rows"] == graph.num_nodes
        if not is_whole or not is_known_as(self.manifest["graph"]["fingerprint"], graph, self.host):
            raise InputError(f"--unlinked needs the vectors of all the nodes of {graph.name}, and {path} has others.")
        return graph

    @cached_property
    def graph(self) -> Graph | None:
        """The graph whose edges --unlinked leaves out. Otherwise that of a run's whole export, if it is at hand."""
        if self.unlinked:
            return self._linked()
        run = next(filter(is_run, (self.path, self.path.parent)), None)
        graph = run and stored_graph(run, self.manifest["graph"]["fingerprint"])
        if graph and graph.num_nodes == self.manifest["rows"]:
            return graph
        return None


@using_cache()
def nearest(request: Request, node: str) -> list[dict[str, Any]]:
    """One node's nearest nodes, with their names if their table has any."""
    searches = request.searches
    graph = request.graph
    found = neighbors.nearest(request.path, node, searches, request.count, request.host.memory, graph, request.unlinked)
    names = {}
    if graph and found:
        names = names_of(graph.manifest, found[0].get("type"), [each["id"] for each in found])
    if not names:
        return found
    return [each | {"name": names.get(str(each["id"]))} for each in found]
