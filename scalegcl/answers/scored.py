"""The vectors that are scored, together with the graph that they were made from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.strict import warn
from scalegcl.exports.earlier import Finder
from scalegcl.exports.mapped import Mapped
from scalegcl.graph.hashes import typed_hashes
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.store import Graph
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.execution import execute
from scalegcl.pipeline.finding import graph_of_run, has_graph
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import Destination, ExportJob
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import temporary_folder
from scalegcl.storage.location import Location
from scalegcl.storage.run_files import is_run


@dataclass(frozen=True)
class Question:
    """Which nodes an answer is wanted for: the run's own, a newer graph's, or an export's."""

    run: RunFolder
    graph: str | Tables | None = None
    embeddings: Location | None = None
    data_root: str | None = None
    overrides: config.Tree | None = None
    accept_drift: Sequence[str] = ()

    @property
    def is_own(self) -> bool:
        """Whether it is about the run's own nodes."""
        return not (self.graph or self.embeddings)

    def resources(self) -> Resources:
        """What the work on the CPU may use."""
        return Resources.of(config.resources_of(config.merge(self.overrides or {}, {"resources.device": "cpu"})))

    def check(self) -> None:
        """Refuse a folder that is no finished run."""
        if not is_run(self.run.root):
            raise InputError(f"{self.run.root} is not a run. Give the folder that scalegcl run wrote.")
        self.run.trained()

    @contextmanager
    def opened(self) -> Iterator["Scored"]:
        """The vectors. A newer graph's are computed for the length of the block."""
        with temporary_folder() as work:
            path = self.embeddings or self.run.root
            if self.graph and not self.embeddings:
                path = Location(work / "vectors.npy")
                job = ExportJob(
                    str(self.run.root),
                    self.graph,
                    self.data_root,
                    self.overrides or {},
                    accept_drift=self.accept_drift,
                    export=Destination(str(path)),
                )
                for warning in execute(job, WorkerGroup())["warnings"]:
                    warn(warning)
            with self.resources().in_use(), Mapped.opened(path) as export:
                yield Scored(self, export)


@dataclass(frozen=True)
class Scored:
    """An export, which may hold only some of its graph's nodes."""

    question: Question
    export: Mapped

    @cached_property
    def graph(self) -> Graph:
        """The graph that the vectors are of, and never another day's."""
        question = self.question
        recorded = self.export.manifest["graph"]
        host = question.resources()
        if question.graph:
            graph = prepare.load(prepare.find(question.graph, question.data_root), host)
            if not is_known_as(recorded["fingerprint"], graph, host):
                raise InputError(
                    f"The embeddings were not made from {question.graph}. Give their graph, or leave --embeddings out."
                )
        elif "folder" in recorded and has_graph(Path(recorded["folder"]), recorded["fingerprint"]):
            graph = Graph(Path(recorded["folder"]))
        elif recorded["fingerprint"] == question.run.trained()["graph"]["fingerprint"]:
            graph = graph_of_run(question.run, question.data_root, host)
        else:
            raise InputError(
                f"The graph of these embeddings, {recorded.get('folder', recorded['name'])}, is gone or has changed, "
                "and its table and edges are needed too. Say where it is with --graph."
            )
        graph.check()
        return graph

    @cached_property
    def _nodes(self) -> np.ndarray | None:
        """Each row's node, unless they are the same."""
        export = self.export
        if len(export.vectors) == self.graph.num_nodes:
            return None
        return Finder(self.graph)(typed_hashes(pa.array(export.all_ids), export.manifest.get("types", []), 0)).astype(
            np.int64
        )

    def nodes_of(self, rows: np.ndarray) -> np.ndarray:
        """The graph's nodes that these rows are. Both ascend."""
        if self._nodes is None:
            return rows
        return self._nodes[rows]

    def vectors(self, nodes: np.ndarray) -> Tensor:
        """These nodes' vectors."""
        if self._nodes is not None:
            nodes = np.searchsorted(self._nodes, nodes)
        return torch.from_numpy(np.asarray(self.export.vectors[nodes])).float()
