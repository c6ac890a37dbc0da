"""From a source to a graph store. It comes before any run, so it is no `Stage`, but it states the same facts."""

from pathlib import Path

from scalegcl.base.sizes import Usage
from scalegcl.graph.store import MANIFEST, Graph, Shape
from scalegcl.machine.host import Host
from scalegcl.pipeline.job import Job
from scalegcl.planning.disk import Cost, check_disk
from scalegcl.planning.stored import plan_prepare, store_bytes
from scalegcl.sources import prepare
from scalegcl.sources.origin import Origin
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH, GraphManifest
from scalegcl.storage.migrations.graphs import upgrade_graph


class Prepare:
    """Finds a job's source, and builds or opens its store."""

    name = "prepare"

    def __init__(self, job: Job) -> None:
        assert job.source is not None
        self.job = job
        self.found = prepare.find(job.source, job.data_root)

    @property
    def store(self) -> Path:
        """Where this host keeps the graph: a folder that is named by a key of the source's content."""
        return prepare.cached_at(self.found)

    def stored(self) -> GraphManifest | None:
        """The store's manifest, if this host has it already."""
        if prepare.is_built(self.store):
            return GRAPH.read(Location(self.store / MANIFEST))
        return None

    def shape(self) -> Shape | None:
        """The sizes of the graph as a model would see it, if they can be had without reading it."""
        if isinstance(self.found, Origin):
            if self.found.shape:
                return self.found.shape()
            return None
        manifest = GRAPH.read(self.found / MANIFEST)
        if manifest is None:
            return None
        shape = Shape(**upgrade_graph(manifest)["shape"])
        is_encoded = manifest.keys() & {"types", "columns", "fields", "edge_tables"} or not shape.features
        if is_encoded or shape.weighted:
            return None
        return shape

    def cost(self, shape: Shape, host: Host, folder: Location) -> Cost:
        """The memory and disk that building or copying the store takes."""
        advice = "set SCALEGCL_CACHE, or prepare --out, to a larger disk"
        is_a_copy = isinstance(self.found, Location)
        if is_a_copy:
            usage = Usage(disk=store_bytes(shape))
        else:
            usage = plan_prepare(shape, host)
        return Cost(self.name, usage, store_bytes(shape), folder, advice)

    def download_costs(self) -> list[Cost]:
        """The disk that any download takes. Its archive stays until it has been unpacked."""
        if not isinstance(self.found, Origin) or not (download := self.found.download()):
            return []
        size = download.archive_bytes
        advice = "choose another --data-root"
        return [Cost("download", Usage(disk=2 * size), size, Location(download.folder), advice)]

    def load(self, host: Host) -> Graph:
        """Open the store, after building it in the cache if need be."""
        return prepare.load(self.found, host)

    def write(self, host: Host) -> GraphManifest:
        """Build the store in the job's own folder."""
        out = Location(self.job.folder)
        if not out.remote and (shape := self.shape()):
            check_disk([*self.download_costs(), self.cost(shape, host, out)])
        return prepare.prepare(self.found, out, host, self.job.overwrite).manifest
