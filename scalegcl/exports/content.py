"""What goes into an export: which rows, in which precision, and the record of what made them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np
import pyarrow as pa
import torch

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.tiles import Span
from scalegcl.machine.device import HOST
from scalegcl.storage.checksums import pieces
from scalegcl.storage.ids import type_names
from scalegcl.storage.manifests import ExportFiles, ExportManifest, Provenance


@dataclass(frozen=True)
class Content:
    """The rows that an export holds, and where they come from."""

    embedding: Embedding
    graph: Graph
    precision: str
    record: Provenance
    nodes: np.ndarray | None = None  # in ascending order; None is all of them
    gone: dict[str, bytes] = field(default_factory=dict)  # in an export of changes, what each of `gone_files` holds

    @property
    def blocks(self) -> list[Span]:
        """The blocks that have any exported node."""
        return [block for block in self.embedding.engine.blocks if self.position(block[0]) < self.position(block[1])]

    def blocks_of(self, rank: int) -> list[Span]:
        """Those blocks that this worker holds."""
        return [block for block in self.blocks if self.embedding.engine.owner(block) == rank]

    @property
    def shape(self) -> tuple[int, int]:
        """The export's rows and columns."""
        return self.position(self.graph.num_nodes), self.embedding.width

    def position(self, node: int) -> int:
        """The number of exported rows before this node."""
        if self.nodes is None:
            return node
        return int(np.searchsorted(self.nodes, node))

    def _within(self, block: Span) -> np.ndarray | None:
        if self.nodes is None:
            return None
        return self.nodes[self.position(block[0]) : self.position(block[1])] - block[0]

    def ids(self, block: Span) -> pa.Array:
        """The ids of a block's exported nodes."""
        ids = self.graph.ids(*block)
        only = self._within(block)
        return ids if only is None else ids.take(only)

    def types(self, block: Span) -> pa.Array:
        """The types of a block's exported nodes."""
        only = self._within(block)
        return type_names(self.graph.types, np.arange(*block) if only is None else only + block[0])

    def _largest_input(self) -> str:
        """A sentence about the likeliest cause of an overflow, which has spread to other nodes' vectors."""
        graph = self.graph
        if not len(graph.features):
            return ""
        sizes = [np.abs(graph.features[start:stop]).max(1) for start, stop in spans(graph.num_nodes, 2**12)]
        node = int(np.concatenate(sizes).argmax())
        column = int(np.abs(graph.features[node]).argmax())
        name = graph.feature_names[column] if graph.feature_names else f"column {column + 1}"
        return f"The largest input is {name} of node {graph.ids(node, node + 1)[0]}: {graph.features[node, column]:g}."

    def _vectors(self, block: Span) -> torch.Tensor:
        self.embedding.engine.workers.check_stop()
        # Products round by their shape, so the whole block is computed, and a subset has the same bytes.
        rows = self.embedding.block(block, dtype=getattr(torch, self.precision))
        only = self._within(block)
        if only is not None:
            rows = rows[only]
        if not torch.stack(rows.aminmax()).isfinite().all():
            raise InputError(
                f"The embeddings are not finite in {self.precision}, so nothing was exported. {self._largest_input()} "
                "Mend that, set embed.precision=float32 and embed.half_tiles=false, or train with the default recipe."
            )
        return rows

    def _count(self, block: Span) -> int:
        return self.position(block[1]) - self.position(block[0])

    def _on_host(self, rows: torch.Tensor) -> np.ndarray:
        return self.embedding.engine.device.put(rows, HOST).numpy()

    def vectors(self, blocks: Sequence[Span]) -> Iterator[tuple[Span, np.ndarray]]:
        """Compute the exported rows of blocks that this worker holds."""
        with track("Exporting", sum(map(self._count, blocks)), "rows") as meter:
            for block in blocks:
                yield block, self._on_host(self._vectors(block))
                meter.advance(self._count(block))

    def gathered(self) -> Iterator[tuple[Span, np.ndarray]]:
        """Every block in order. All workers take part, and only the first gets rows."""
        engine = self.embedding.engine
        dtype = getattr(torch, self.precision)
        workers = engine.workers
        with track("Exporting", self.shape[0], "rows") as meter:
            for block in self.blocks:
                owner = engine.owner(block)
                with workers.shared_errors():
                    sent = {}
                    if owner == workers.rank:
                        sent = {0: [self._vectors(block)]}
                wanted = {}
                if workers.is_rank_0:
                    wanted = {owner: [(self._count(block), self.shape[1])]}
                received = workers.exchange(sent, wanted, dtype)
                yield block, self._on_host(received[owner][0]) if workers.is_rank_0 else np.empty(0)
                meter.advance(self._count(block))

    def manifest(self, complete: bool = True, **sizes: Unpack[ExportFiles]) -> ExportManifest:
        """The export's manifest, with these sizes of its files."""
        rows, width = self.shape
        manifest: ExportManifest = {
            "complete": complete,
            "rows": rows,
            "width": width,
            "precision": self.precision,
            **self.record,
            **sizes,
        }
        if self.gone and complete:
            manifest["gone_bytes"] = len(self.gone["gone"])
            manifest["gone_table_bytes"] = len(self.gone["gone table"])
            manifest["checksums"] = manifest["checksums"] | {name: pieces(data) for name, data in self.gone.items()}
        if self.graph.types:
            manifest["types"] = [
                kind | {"start": self.position(kind["start"]), "stop": self.position(kind["stop"])}
                for kind in self.graph.types
            ]
        return manifest
