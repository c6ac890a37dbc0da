"""From a graph to a copy of its edges, in the cache, without those that link prediction holds out."""

from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.evaluation.holdout import Selection
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.stages.base import Sizes, Stage
from scalegcl.planning.disk import Cost
from scalegcl.planning.stored import graph_bytes
from scalegcl.storage.cache import Cache
from scalegcl.storage.location import Location


class HoldOut(Stage):
    """The stage that draws the held-out edges. Its result is in the cache, and not in the run."""

    name = "holdout"
    title = "Setting some edges aside to test on"

    def is_current(self, settings: Settings) -> bool:
        return Selection.for_training(settings).is_cached(self.folder.started()["graph"]["fingerprint"])

    def cost(self, sizes: Sizes) -> Cost:
        disk = graph_bytes(sizes.shape)
        usage = Usage(0, Selection.for_training(sizes.settings).usage(sizes.shape), disk)
        advice = "set SCALEGCL_CACHE to a larger disk, or set train.holdout=0"
        return Cost(self.name, usage, disk, Location(Cache.HOLDOUTS.folder), advice)

    def run(self, space: Workspace) -> None:
        space.for_training()
