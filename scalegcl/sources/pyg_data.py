"""A PyG `Data` or `HeteroData` as a source."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.graph.features import check_row_count
from scalegcl.graph.source import UNLABELLED, EdgeRows, RowChunk, Source
from scalegcl.graph.sparse import SparseRows, field_key
from scalegcl.sources.origin import Origin
from scalegcl.sources.pyg_labels import array_of, labels_for_migrations, read_labels
from scalegcl.storage.manifests import Column, EdgeTable, NodeType
from scalegcl.storage.npy import raw

CHUNK_VALUES = 2**21


def sparse_entries(x: Tensor, name: str) -> SparseRows:
    """A tensor's non-zero entries, as the sparse column that has this name."""
    entries = x.detach().cpu().to_sparse_coo().coalesce()
    rows, columns = entries.indices().numpy()
    values = entries.values().float().numpy()
    if not np.isfinite(values).all():
        raise InputError("x has a value that is NaN, infinite or beyond float32. Replace it with a finite number.")
    return SparseRows.of(len(x), rows[values != 0], field_key(name) | columns[values != 0], values[values != 0])


def _edges(store: Any, name: str, warnings: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Their ends, and any weights that can be used."""
    adjacency = store.get("adj_t")
    weights = store.get("edge_weight")
    if store.get("edge_index") is not None:
        edges = array_of(store["edge_index"], "edge_index")
    elif isinstance(adjacency, Tensor):
        entries = adjacency.to_sparse_coo().coalesce()
        edges = array_of(entries.indices().flip(0), "adj_t")
        weights = entries.values()
    elif hasattr(adjacency, "coo"):  # torch-sparse's SparseTensor
        targets, sources, weights = adjacency.coo()
        edges = array_of(torch.stack([sources, targets]), "adj_t")
    else:
        raise InputError(f"{name} has neither edge_index nor adj_t. Give it one.")
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu":
        raise InputError(f"edge_index must be 2 × E integers, but is {edges.shape} {edges.dtype}.")
    if store.get("edge_attr") is not None:
        warnings.append("edge_attr is not used. To use it, give the edges as a DataFrame, or set edge_weight.")
    if weights is None:
        return edges, None
    weights = array_of(weights, "edge_weight").astype(np.float64)
    if weights.shape not in (edges.shape[1:], (edges.shape[1], 1)) or not (np.isfinite(weights) & (weights >= 0)).all():
        warnings.append("edge_weight is not used, because it is negative somewhere, or is not a number for each edge.")
        return edges, None
    return edges, None if store.get("edge_index") is None and (weights == 1).all() else weights.ravel()


def _features(store: Any) -> Tensor | None:
    x = store.get("x")
    if x is None:
        return None
    if hasattr(x, "tocoo"):  # SciPy's
        x = x.tocoo()
        x = torch.sparse_coo_tensor(torch.tensor(np.stack([x.row, x.col])), x.data, x.shape, check_invariants=True)
    if isinstance(x, Tensor):
        x = x.detach()
    else:
        x = torch.tensor(array_of(x, "x"))
    if not x.dim() or not x.numel() and x.layout == torch.strided:
        raise InputError(
            f"x must have a row of numbers for each node, but is {tuple(x.shape)}. Mend it, or leave it out."
        )
    if x.layout == torch.strided:
        return x.reshape(len(x), -1)
    return x


@dataclass(frozen=True)
class _Nodes:
    kind: str | None
    store: Any
    x: Tensor | None
    start: int
    count: int

    @property
    def column(self) -> Column:
        assert self.x is not None
        if self.kind:
            name = f"{self.kind.casefold()}.features"
        else:
            name = "features"
        if self.x.layout == torch.strided:
            encoding = "array"
        else:
            encoding = "matrix"
        return Column(name=name, encoding=encoding, width=self.x.shape[1], type=self.kind, plain=not self.kind)


def _count(store: Any, x: Tensor | None, ends: list[np.ndarray]) -> int:
    """A store's number of nodes. PyG would go by the largest id, and miss isolated nodes after it."""
    stated = store.get("num_nodes")
    if stated is not None or x is not None:
        return int(len(x) if stated is None and x is not None else stated)
    y = store.get("y")
    adjacency = store.get("adj_t")
    sizes = [int(end.max(initial=-1)) + 1 for end in ends]
    if adjacency is not None:
        sizes += [adjacency.size(0)]
    by_node = (value for key, value in store.items() if key in ("feat", "pos", "batch", "n_id") or "node" in key)
    sizes += [len(value) for value in by_node if getattr(value, "ndim", 0)]
    of_nodes = np.ndim(y) and all(len(y) != len(end) for end in ends)  # It may as well label the edges.
    return max([*sizes, len(y) if of_nodes else 0])


def _add_features(source: Source, types: list[_Nodes]) -> None:
    given = [each for each in types if each.x is not None]
    for each in given:
        check_row_count(source.feature_file, len(each.x), each.count)  # type: ignore[arg-type]
    dense = [each for each in given if each.column["encoding"] == "array"]
    firsts = dict(
        zip((each.kind for each in dense), np.cumsum([0, *(each.column["width"] for each in dense)]), strict=False)
    )
    width = source.num_features = sum(each.column["width"] for each in dense)

    def features() -> Iterator[np.ndarray]:
        for each in types:
            for start, stop in spans(each.count, max(1, CHUNK_VALUES // max(width, 1))):
                block = np.full((stop - start, width), np.nan, np.float32)
                if each.x is not None and each.kind in firsts:
                    block[:, firsts[each.kind] :][:, : each.x.shape[1]] = each.x[start:stop].float().cpu().numpy()
                yield block

    def sparse() -> Iterator[SparseRows]:
        for each in types:
            has = each.x is not None and each.kind not in firsts
            yield (
                sparse_entries(each.x, each.column["name"])
                if has and each.x is not None
                else SparseRows.empty(each.count)
            )

    source.features = features
    source.fields = [each.column for each in given if each.kind not in firsts]
    source.sparse = sparse if source.fields else None
    if source.types:
        source.columns = [each.column for each in dense]
        source.feature_names = [f"{each['name']}[{i}]" for each in source.columns for i in range(each["width"])]


def _add_labels(source: Source, types: list[_Nodes], warnings: list[str]) -> None:
    found = [(each, read_labels(each.store, each.count)) for each in types]
    warnings += [warning for _, labels in found for warning in labels.warnings]
    if not source.types:
        source.version_1 = labels_for_migrations(types[0].store, source.num_nodes)
    found = [pair for pair in found if pair[1].classes is not None]
    if not found:
        return
    own, labels = found[0]
    if found[1:]:
        warnings.append(f"Several types have y, and only that of {own.kind} is used.")

    def padded(values: np.ndarray | None, absent: int) -> Any:
        if values is None:
            return None
        around = [(own.start, source.num_nodes - own.start - own.count), (0, 0)][: values.ndim]
        return lambda: [np.pad(values, around, constant_values=absent)]

    source.labels = padded(labels.classes, UNLABELLED)
    source.split = padded(labels.split, 0)
    source.memberships = padded(labels.memberships, 0)
    source.class_names = labels.names


def read_data(data: Any, name: str, where: str) -> Source:
    """Turn a PyG object into a source. `where` names it in errors."""
    typed = hasattr(data, "edge_types")
    if not typed and not (hasattr(data, "num_nodes") and hasattr(data, "to_dict")):
        raise InputError(
            "A source is a name, a path, a PyG Data or HeteroData, a DataFrame of edges, a SciPy sparse matrix or a "
            f"NetworkX graph, not a {type(data).__name__}."
        )
    if typed:
        stores = data.to_dict()
    else:
        stores = {None: data.to_dict()}
    if typed:
        relations = {(key[0], key[1], key[2]): stores[key] for key in data.edge_types}
    else:
        relations = {(None,) * 3: stores[None]}
    if not relations:
        raise InputError(f"{where} has no edges. Give it an edge_index for each relation.")
    warnings: list[str] = []
    edges = {key: _edges(store, where, warnings) for key, store in relations.items()}
    kinds = {kind for key in edges for kind in key[::2]} | set(data.node_types if typed else ())
    types: dict[str | None, _Nodes] = {}
    for kind in sorted(kinds, key=lambda kind: str(kind).casefold()):
        store = stores.get(kind, {})
        start = sum(each.count for each in types.values())
        ends = [pairs[side] for key, (pairs, _) in edges.items() for side in (0, 1) if key[2 * side] == kind]
        x = _features(store)
        count = _count(store, x, ends)
        types[kind] = _Nodes(kind, store, x, start, count)
        if typed and (not count or any(len(end) and not 0 <= end.min() <= end.max() < count for end in ends)):
            raise InputError(
                f"{where} has {count} nodes of the type {kind}, and needs one for each of its edges' ends."
            )

    def rows() -> Iterator[RowChunk]:
        for (source, _, target), (pairs, weights) in edges.items():
            for start, stop in spans(pairs.shape[1], CHUNK_VALUES):
                u, v = pairs[:, start:stop].astype(np.int64) + [[types[source].start], [types[target].start]]
                yield RowChunk(0, (u, v), None if weights is None else weights[start:stop])

    source = Source(name, sum(each.count for each in types.values()), 0, lambda: (chunk.ends for chunk in rows()), list)
    source.edge_file = f"{where} (edge_index)"
    source.feature_file = f"{where} (x)"
    if any(weights is not None for _, weights in edges.values()):
        source.edge_rows = EdgeRows([EdgeTable(name="edges", directed=False, time=None, numbers=[])], rows, True)
    if typed:
        source.types = [
            NodeType(name=str(kind), start=each.start, stop=each.start + each.count, integer_ids=True)
            for kind, each in types.items()
        ]
        source.relations = [(str(key[0]), str(key[2])) for key in edges]
        source.ids = pa.table({"id": np.concatenate([np.arange(each.count) for each in types.values()])}).to_reader
    _add_features(source, list(types.values()))
    _add_labels(source, list(types.values()), warnings)
    if warnings:
        source.notes = {"warnings": list(dict.fromkeys(warnings))}
    else:
        source.notes = {}
    return source


def find(data: Any) -> Origin:
    """The origin of a PyG object."""
    if hasattr(data, "edge_types"):
        name = "HeteroData"
    else:
        name = "Data"
    source = read_data(data, name, f"The {name}")

    def key() -> str:
        described = source.num_nodes, source.num_features, source.notes, source.types, source.columns, source.fields
        hasher = xxhash.xxh3_128(repr((described, source.relations, source.class_names, source.version_1)).encode())
        weights = source.edge_rows and (lambda: (chunk.weight for chunk in source.edge_rows.chunks()))
        for chunks in (
            source.edges,
            source.features,
            source.labels,
            source.split,
            source.memberships,
            source.sparse,
            weights,
        ):
            hasher.update(b"|")
            for chunk in chunks() if chunks else ():
                if isinstance(chunk, SparseRows):
                    chunk = astuple(chunk)
                if chunk is None:
                    chunk = np.empty(0)
                for array in chunk if isinstance(chunk, tuple) else [chunk]:
                    hasher.update(array.dtype.str.encode())
                    hasher.update(raw(array))
        return hasher.hexdigest()

    return Origin(key, lambda *_: source)
