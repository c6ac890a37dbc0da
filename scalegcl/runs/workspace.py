"""What every stage of a job works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.holdout import Holdout, hold_out
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import summary_names
from scalegcl.inference.engine import Engine, clear_scratch
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.encoding import Encoding
from scalegcl.planning.inference import Matrices, plan_inference
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location


@dataclass(frozen=True)
class Workspace:
    graph: Graph
    settings: Settings
    resources: Resources
    team: Team
    scratch: Location
    encoding: Encoding = field(default_factory=Encoding)  # by which `graph` is a view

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
        graph, settings = self.graph, self.settings.train
        with self.team.together():
            holdout = hold_out(graph.stored, float(settings.holdout), settings.holdout_by, given)
            if summary_names(graph) and not self.encoding.is_plain:  # Held-out edges must not show in the features.
                reduced = self.encoding.view(holdout.graph, self.resources)
            else:
                features = graph.features, graph.column_statistics, graph.feature_names
                reduced = holdout.graph.seen_with(*features, graph.shape.weighted)
        return replace(self, graph=reduced), holdout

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
        layout = plan_inference(self.graph.shape, self.settings, resources, self.team.size, there, matrices).layout
        own = (
            self.scratch
            / "tiles"
            / digest(content, self.graph.fingerprint, layout.rows, layout.columns, str(layout.dtype))
        )

        def clear_others() -> None:
            for name in set(own.parent.names()) - {own.name}:
                clear_scratch(own.parent / name)

        self.team.lead(clear_others)
        yield Engine(adjacency or self.graph.adjacency, layout, resources.device, self.team, own)
        self.team.collect(None)  # Nobody may still be reading.
        self.team.lead(lambda: clear_scratch(own))
