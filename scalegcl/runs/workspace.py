"""What every stage of a job works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.exports.kept import KeptRows
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.holdout import Holdout, hold_out
from scalegcl.graph.order import Renumbered, bytes_to_renumber, renumbered
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import summary_names
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.engine import PASSES_VERSION, Engine, clear_scratch
from scalegcl.inference.parts import vectors_of
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.basis import Spectral
from scalegcl.model.encoding import Encoding
from scalegcl.model.model_file import Model
from scalegcl.planning.disk import Cost, check_disk
from scalegcl.planning.inference import InferencePlan, Matrices, is_ordered, plan_inference
from scalegcl.planning.stored import export_bytes
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root


@dataclass(frozen=True)
class Workspace:
    graph: Graph
    settings: Settings
    resources: Resources
    team: Team
    scratch: Location
    encoding: Encoding = field(default_factory=Encoding)  # by which `graph` is a view
    spectral: Spectral | None = None  # once a model's basis is known
    kept: dict[str, KeptRows] = field(default_factory=dict)  # of the export that this job wrote, by its key

    def for_training(self) -> "Workspace":
        """This workspace on the edges that training may see."""
        if not (file := self.settings.train.hidden_edges):
            return self.without(None)[0] if self.settings.train.holdout else self
        from scalegcl.sources.tables.lookups import read_pairs

        with self.team.together():
            given = read_pairs(self.graph, file, self.resources, [])
        return self.without(given)[0]

    def without(self, given: np.ndarray | None) -> tuple["Workspace", Holdout]:
        """This workspace less the held-out edges and the `given` ones."""
        return self.less(float(self.settings.train.holdout), self.settings.train.holdout_by, given)

    def less(self, share: float, by: str, given: np.ndarray | None = None) -> tuple["Workspace", Holdout]:
        graph, encoding = self.graph, self.encoding
        with self.team.together():
            holdout = hold_out(graph.stored, share, by, given)
            # Held-out edges must not show in the features.
            if encoding.spectral or (summary_names(graph) and not encoding.is_plain):
                reduced = encoding.view(holdout.graph, self.resources)
            else:
                features = graph.features, graph.column_statistics, graph.feature_names
                reduced = holdout.graph.seen_with(*features, graph.shape.weighted)
        return replace(self, graph=reduced, spectral=None), holdout

    def _order(self, plan: InferencePlan) -> Renumbered | None:
        """The order only saves time, so it leaves the disk to the tiles and the export."""
        if added := bytes_to_renumber(self.graph):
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
        resources = (self.resources.less(taken.gpu, taken.ram) if taken else self.resources).common_to(self.team)
        there = adjacency is not None and resources.device.holds(adjacency.indptr)
        plan = plan_inference(self.graph.shape, self.settings, resources, self.team.size, there, matrices)
        layout = plan.layout
        cuts = layout.rows, layout.columns, str(layout.dtype)
        own = self.scratch / "tiles" / digest(PASSES_VERSION, content, self.graph.fingerprint, *cuts)

        def clear_others() -> None:
            for name in set(own.parent.names()) - {own.name}:
                clear_scratch(own.parent / name)

        self.team.lead(clear_others)
        with self.team.together():
            ordered = self._order(plan) if is_ordered(self.graph.shape, resources) else None
        yield Engine(adjacency or self.graph.adjacency, layout, resources.device, self.team, own, ordered)
        self.team.collect(None)  # Nobody may still be reading.
        self.team.lead(lambda: clear_scratch(own))

    @contextmanager
    def vectors(self, model: Model, content: object) -> Iterator[Embedding]:
        with self.engine(content) as engine:
            yield vectors_of(engine, model, self.graph, self.spectral, self.settings.embed)
