"""The nodes most similar to a few nodes, by an exact scan of an export in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.ranking import Ranking, links_of, with_selves
from scalegcl.inference.tiles import Span
from scalegcl.machine.device import CPU
from scalegcl.storage.exports import blocks_of
from scalegcl.storage.ids import type_named, type_numbers
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest, NodeType

NOTHING = 1e-6  # A score below this is only rounding.


@dataclass(frozen=True)
class Search:
    """A search from the nodes of one type to those of one type. Without types, both are None."""

    source: NodeType | None
    target: NodeType | None
    rows: int

    def span(self, kind: NodeType | None) -> Span:
        """The rows of a type, or all rows."""
        if kind:
            return kind["start"], kind["stop"]
        return 0, self.rows

    @property
    def measure(self) -> str:
        """How similarity is measured. Between two types, a vector's length says how popular its node is."""
        if self.source == self.target:
            return "cosine"
        return "inner product"

    def prepared(self, rows: np.ndarray) -> Tensor:
        """The rows in the form whose inner product is that measure."""
        vectors = torch.tensor(rows, dtype=torch.float32)
        if self.measure == "cosine":
            return unit_rows(vectors)
        return vectors


def searches(manifest: ExportManifest, source: str | None, target: str | None) -> list[Search]:
    """A search for each type that asks. Without a target, each type searches itself."""
    types = manifest.get("types", [])
    one, other = (type_named(types, name, "The export") if name else None for name in (source, target))
    asking: list[Any] = [one] if one else [*types] or [None]
    return [Search(kind, other or kind, manifest["rows"]) for kind in asking]


def is_arbitrary(nodes: np.ndarray, scores: np.ndarray, graph: Graph | None) -> np.ndarray:
    """Whether each node's list would be in no real order: its scores are all 0, or the graph says nothing of it."""
    arbitrary = (np.abs(scores) < NOTHING).all(1)
    if graph is None:
        return arbitrary
    described = {column["type"] for column in (*graph.dense_columns, *graph.fields)}
    is_bare = np.array([kind not in described for kind in graph.kinds])[type_numbers(graph.types, nodes)]
    return arbitrary | (is_bare & (graph.degrees(nodes) == 0))


def _blocks(path: Location, span: Span, memory: int) -> Iterator[tuple[int, np.ndarray, Any]]:
    """The blocks that reach into the span: each one's first row, its ids, and a function that gives its vectors."""
    first = 0
    for ids, read in blocks_of(path, min(memory // 32, 2**23)):
        low = max(first, span[0])
        high = min(first + len(ids), span[1])
        if low < high:
            inside = slice(low - first, high - first)
            yield low, ids[inside], lambda read=read, inside=inside: read()[inside]
        first += len(ids)


def _position(ids: np.ndarray, node: str) -> np.ndarray:
    if ids.dtype.kind not in "iu":
        return np.flatnonzero(ids == node)
    canonical = node.removeprefix("-").isdecimal() and str(int(node)) == node
    if canonical:
        return np.flatnonzero(ids == int(node))
    return np.empty(0, int)


def _ranked(path: Location, search: Search, ranking: Ranking, memory: int) -> list[list[dict[str, Any]]]:
    names: dict[int, Any] = {}
    for first, ids, read in _blocks(path, search.span(search.target), memory):
        ranking.offer(first, search.prepared(read()))
        names |= {node: ids[node - first].item() for node in ranking.nodes[ranking.nodes >= first].tolist()}
    typed = {}
    if search.target:
        typed = {"type": search.target["name"], "measure": search.measure}
    return [
        [{"id": names[node], "similarity": score, **typed} for score, node in zip(*row, strict=True) if node >= 0]
        for row in zip(*(each.tolist() for each in ranking.result()), strict=True)
    ]


def nearest(
    path: Location,
    node: str,
    among: list[Search],
    count: int,
    memory: int,
    graph: Graph | None = None,
    unlinked: bool = False,
) -> list[dict[str, Any]]:
    """A node's most similar nodes, best first. `graph` is the export's, if it is at hand."""
    found = [
        (search, first + at[:1], read()[at[:1]])
        for search in among
        for first, ids, read in _blocks(path, search.span(search.source), memory)
        if len(at := _position(ids, node))
    ]
    if not found:
        raise InputError(f"{path} has no node with the id {node}. Ids are matched exactly, as text.")
    if found[1:]:
        kinds = " and ".join(search.source["name"] for search, *_ in found if search.source)
        raise InputError(f"The types {kinds} each have a node {node}. Say which with --from.")
    search, row, vector = found[0]
    barred = with_selves(row, links_of(graph, row) if graph and unlinked else None)
    ranking = Ranking(search.prepared(vector), min(count, search.rows), barred, CPU)
    listed = _ranked(path, search, ranking, memory)[0]
    if is_arbitrary(row, np.array([[each["similarity"] for each in listed]]), graph)[0]:
        return []
    return listed
