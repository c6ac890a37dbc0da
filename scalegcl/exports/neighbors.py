"""The nodes most similar to one node, by an exact scan of an export in blocks. It needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.graph.store import Graph
from scalegcl.storage.exports import blocks_of
from scalegcl.storage.ids import type_named, type_numbers
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest, NodeType

Span = tuple[int, int]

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

    def prepared(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the rows, in the form whose inner product is that measure."""
        vectors = np.array(rows, np.float32)
        if self.measure == "cosine":
            vectors /= np.abs(vectors).max(1, keepdims=True, initial=1e-30)  # The squares must not overflow.
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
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


def asker_of(path: Location, node: str, among: list[Search], memory: int) -> tuple[Search, int, np.ndarray]:
    """The search that a node belongs to, its row and its vector."""
    found = []
    for search in among:
        for first, ids, read in _blocks(path, search.span(search.source), memory):
            places = _position(ids, node)[:1]
            if len(places):
                found.append((search, first + int(places[0]), read()[places]))
    if not found:
        raise InputError(f"{path} has no node with the id {node}. Ids are matched exactly, as text.")
    if found[1:]:
        kinds = " and ".join(search.source["name"] for search, *_ in found if search.source)
        raise InputError(f"The types {kinds} each have a node {node}. Say which with --from.")
    return found[0]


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
    search, row, vector = asker_of(path, node, among, memory)
    query = search.prepared(vector)[0]
    barred = np.array([row])
    if graph and unlinked:
        barred = np.append(barred, graph.indices[graph.edges_of(barred)])
    best: list[tuple[float, Any]] = []
    for first, ids, read in _blocks(path, search.span(search.target), memory):
        scores = search.prepared(read()) @ query
        places = np.flatnonzero(~np.isin(first + np.arange(len(ids)), barred))
        places = places[np.argsort(-scores[places], kind="stable")[:count]]
        best += zip(scores[places].tolist(), ids[places].tolist(), strict=True)
        best = sorted(best, key=lambda each: -each[0])[:count]
    if is_arbitrary(np.array([row]), np.array([[score for score, _ in best]]), graph)[0]:
        return []
    typed = {"type": search.target["name"], "measure": search.measure} if search.target else {}
    return [{"id": other, "similarity": score, **typed} for score, other in best]
