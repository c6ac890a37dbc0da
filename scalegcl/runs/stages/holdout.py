"""From a graph to a copy of its edges, in the cache, without those that link prediction holds out."""

from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.graph import holdout
from scalegcl.graph.store import MANIFEST
from scalegcl.planning.disk import Cost
from scalegcl.planning.stored import graph_bytes
from scalegcl.runs.stages.base import Sizes, Stage
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RunManifest


class HoldOut(Stage):
    name = "holdout"

    def key(self, manifest: RunManifest, settings: Settings) -> str:
        return holdout.key(manifest["graph"]["fingerprint"], float(settings.train.holdout), settings.train.holdout_by)

    def is_stored(self, key: str) -> bool:
        return (holdout.root() / key / MANIFEST).exists()

    def cost(self, sizes: Sizes) -> Cost:
        shape = sizes.shape
        # A hash for each node, the held-out pairs and their copies, and a chunk of edges.
        held = int(64 * float(sizes.settings.train.holdout) * shape.edges)
        usage = Usage(0, 16 * shape.nodes + held + 48 * min(shape.edges, holdout.CHUNK), graph_bytes(shape))
        advice = "set SCALEGCL_CACHE to a larger disk, or set train.holdout=0"
        return Cost(self.name, usage, graph_bytes(shape), Location(holdout.root()), advice)

    def run(self, space: Workspace) -> None:
        space.for_training()
