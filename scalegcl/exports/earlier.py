"""An earlier export beside today's graph: which of its nodes are still there, and which have moved."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.graph.hashes import node_hashes, typed_hashes
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.storage.exports import blocks_of, manifest_at
from scalegcl.storage.ids import type_names
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest

BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Matched:
    """A block of the export."""

    start: int
    ids: np.ndarray
    nodes: np.ndarray  # each row's node in the graph, or -1
    read: Callable[[], np.ndarray]

    def vectors(self, rows: np.ndarray) -> Tensor:
        """These rows of the block, in float32."""
        return torch.from_numpy(self.read()[rows].astype(np.float32))


def matched(path: Location, graph: Graph) -> Iterator[Matched]:
    """Read an export a block at a time, and find each row's node in the graph."""
    hashes = np.concatenate([node_hashes(graph, *span) for span in spans(graph.num_nodes, 2**20)])
    order = hashes.argsort().astype(np.int32)
    types = manifest_at(path).get("types", [])
    start = 0
    hashes.sort()
    for ids, read in blocks_of(path, BLOCK_VALUES):
        wanted = typed_hashes(pa.array(ids), types, start)
        places = np.searchsorted(hashes, wanted).clip(max=len(hashes) - 1)
        yield Matched(start, ids, np.where(hashes[places] == wanted, order[places], -1), read)
        start += len(ids)


def rows_of(embedding: Embedding, nodes: np.ndarray) -> Tensor:
    """The vectors of these nodes, which may be in any order."""
    order = nodes.argsort()
    return embedding.take(nodes[order].astype(np.int64))[order.argsort()]


def whole_manifest(path: Location) -> ExportManifest:
    """An export's manifest. One that holds only changes is refused."""
    manifest = manifest_at(path)
    if "changes" in manifest:
        raise InputError(f"{path} holds only changes, so it cannot say what is new. Give the last whole export.")
    return manifest


@dataclass(frozen=True)
class Changes:
    """Which nodes are new, have moved or have gone since an export."""

    new: np.ndarray  # a flag for each node
    moved: np.ndarray
    gone: pa.Table

    def gone_as_csv(self) -> bytes:
        """The ids that have gone, as a CSV file."""
        text = io.BytesIO()
        pyarrow.csv.write_csv(self.gone, text)
        return text.getvalue()


def _drift(then: Tensor, now: Tensor) -> Tensor:
    """1 less the cosine, for rows of one length. A change of length adds to it, since it changes inner products."""
    lengths = (then.norm(dim=1) * now.norm(dim=1)).clamp(min=1e-100)
    return ((then - now).square().sum(1) / (2 * lengths)).clamp(max=2)


def changes_since(path: Location, embedding: Embedding, graph: Graph, min_cosine: float) -> Changes:
    """Compare today's vectors with an earlier export. Every worker calls it."""
    manifest = whole_manifest(path)
    if manifest["width"] != embedding.width:
        raise InputError(
            f"{path} has {manifest['width']} columns and these vectors have {embedding.width}, so all have changed. "
            "Leave --changed-since out."
        )
    new = np.ones(graph.num_nodes, bool)
    moved = np.zeros(graph.num_nodes, bool)
    gone = []
    for block in matched(path, graph):
        kept = np.flatnonzero(block.nodes >= 0)
        lost = np.flatnonzero(block.nodes < 0)
        then = block.vectors(kept)
        now = rows_of(embedding, block.nodes[kept])
        drift = _drift(then.double(), now.double())
        new[block.nodes[kept]] = False
        moved[block.nodes[kept]] = (drift > max(1 - min_cosine, 1e-12)).numpy()
        if "types" in manifest:
            types = {"type": type_names(manifest["types"], block.start + lost)}
        else:
            types = {}
        gone.append(pa.table({"id": block.ids[lost], **types}))
    return Changes(new, moved, pa.concat_tables(gone))
