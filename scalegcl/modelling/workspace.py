"""What every stage of a job works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.evaluation.holdout import Holdout, Selection, hold_out
from scalegcl.exports.kept import KeptRows
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.order import Renumbered, bytes_to_renumber, renumbered
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import summary_names
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.engine import PASSES_VERSION, Engine, clear_scratch
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.basis import Spectral
from scalegcl.model.encoding import Encoding
from scalegcl.planning.disk import Cost, check_disk
from scalegcl.planning.inference import InferencePlan, Matrices, export_bytes, is_ordered, plan_inference
from scalegcl.storage.cache import cache_root
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model


@dataclass(frozen=True)
class Workspace:
    """A graph as a model sees it, with the settings, budgets and workers of a job."""

    graph: Graph
    settings: Settings
    resources: Resources
    workers: WorkerGroup
    scratch: Location
    encoding: Encoding = field(default_factory=Encoding)  # by which `graph` is a view
    spectral: Spectral | None = None  # once a model's basis is known
    kept: dict[str, KeptRows] = field(default_factory=dict)  # of the export that this job wrote, by its key

    def for_training(self) -> "Workspace":
        """This workspace on the edges that training may see."""
        selection = Selection.for_training(self.settings)
        if selection:
            return self.without(selection, [])[0]
        return self

    def without(self, selection: Selection, warnings: list[str]) -> tuple["Workspace", Holdout]:
        """This workspace less the selected edges, and those edges."""
        graph = self.graph
        encoding = self.encoding
        with self.workers.shared_errors():
            listed = selection.listed_pairs(graph, self.resources, warnings)
            holdout = hold_out(graph.stored, selection.share, selection.by, listed)
            # Held-out edges must not show in the features.
            if encoding.spectral or (summary_names(graph) and not encoding.is_plain):
                reduced = encoding.view(holdout.graph, self.resources)
            else:
                features = graph.features, graph.column_statistics, graph.feature_names
                reduced = holdout.graph.seen_with(*features, graph.shape.weighted)
        return replace(self, graph=reduced, spectral=None), holdout

    def _order(self, plan: InferencePlan) -> Renumbered | None:
        """The edges in the order by community, if the disk has room for them beside the tiles and the export."""
        added = bytes_to_renumber(self.graph)
        if added:
            copy = Cost("order", Usage(disk=added), added, Location(cache_root()), "")
            own = plan.with_export(export_bytes(self.graph.shape, self.settings))
            try:
                check_disk([copy, Cost("embed", own, 0, self.scratch, "")])
            except InputError:
                return None
        return renumbered(self.graph)

    @contextmanager
    def engine(
        self,
        content: object,
        adjacency: Adjacency | None = None,
        taken: Usage | None = None,
        matrices: Matrices | None = None,
    ) -> Iterator[Engine]:
        """An engine for the matrix that `content` identifies, within the budgets less what is `taken`.

        Its files outlive a failure, so that the same call can go on from them. Any other call removes them.
        """
        resources = (self.resources.less(taken.gpu, taken.ram) if taken else self.resources).common_to(self.workers)
        there = adjacency is not None and resources.device.holds(adjacency.indptr)
        plan = plan_inference(self.graph.shape, self.settings, resources, self.workers.size, there, matrices)
        layout = plan.layout
        cuts = layout.rows, layout.columns, str(layout.dtype)
        own = self.scratch / "tiles" / digest(PASSES_VERSION, content, self.graph.fingerprint, *cuts)

        def clear_others() -> None:
            for name in set(own.parent.names()) - {own.name}:
                clear_scratch(own.parent / name)

        self.workers.on_rank_0(clear_others)
        with self.workers.shared_errors():
            ordered = None
            if is_ordered(self.graph.shape, resources):
                ordered = self._order(plan)
        yield Engine(adjacency or self.graph.adjacency, layout, resources.device, self.workers, own, ordered)
        self.workers.all_gather(None)  # Nobody may still be reading.
        self.workers.on_rank_0(lambda: clear_scratch(own))

    @contextmanager
    def vectors(self, model: Model, content: object) -> Iterator[Embedding]:
        """Compute a model's vectors, which last for the block. `content` identifies them, as in `engine`."""
        with self.engine(content) as engine:
            yield model.vectors(engine, self.graph, self.spectral, self.settings.embed)
