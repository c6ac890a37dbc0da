"""A PyG `Data` object as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.graph.source import SPLITS, UNLABELLED, Source
from scalegcl.graph.store import STRUCTURAL_NAMES
from scalegcl.sources import structural
from scalegcl.sources.origin import Origin
from scalegcl.storage.npy import raw

_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
CHUNK_VALUES = 2**21


def _edges(data: Any) -> np.ndarray:
    adjacency = getattr(data, "adj_t", None)
    if getattr(data, "edge_index", None) is not None:
        edges = torch.as_tensor(data.edge_index)
    elif isinstance(adjacency, Tensor):
        edges = adjacency.to_sparse_coo().coalesce().indices()
    elif adjacency is not None:
        edges = torch.stack(adjacency.coo()[:2])  # torch-sparse's SparseTensor
    else:
        raise InputError("The Data has neither edge_index nor adj_t. Give it one.")
    if edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point():
        raise InputError(f"edge_index must be 2 × E integers, but is {tuple(edges.shape)} {edges.dtype}.")
    return edges.cpu().numpy()


def _labels(data: Any, nodes: int) -> np.ndarray | None:
    """None unless y is one class for each node. NaN and negative values are unlabelled."""
    y = getattr(data, "y", None)
    if y is None or tuple(y.shape) not in ((nodes,), (nodes, 1)):
        return None
    y = torch.as_tensor(y).detach().cpu().flatten().double().nan_to_num(UNLABELLED).clamp(min=UNLABELLED)
    return y.numpy() if torch.equal(y, y.round()) and y.max() < 2**16 else None


def _left_out(data: Any, labels: np.ndarray | None) -> Iterator[str]:
    if "edge_weight" in data:
        yield "edge_weight is not used: every edge counts the same."
    if labels is None:
        if data.y is not None:
            yield "y is not one class for each node, so the graph is taken as unlabelled."
        return
    if np.unique(labels).tolist() == [-1, 1]:
        yield "-1 in y means no label, which leaves one class. For two classes, number them 0 and 1."
    if 0 < sum(mask in data for mask in _MASKS.values()) < len(_MASKS):
        yield f"The masks are not used, because a split needs all of {', '.join(_MASKS.values())}."


def read_data(data: Any, name: str, where: str) -> Source:
    if hasattr(data, "node_types") or not hasattr(data, "num_nodes"):
        raise InputError(f"A source is a name, a path or a homogeneous PyG Data, not a {type(data).__name__}.")
    edges, nodes = _edges(data), data.num_nodes or 0
    x = None if data.x is None else torch.as_tensor(data.x).detach()
    if x is not None:
        x = x.reshape(len(x), -1) if x.layout == torch.strided else x.to_sparse_coo().coalesce()
    width = structural.WIDTH if x is None else x.shape[1]

    def features() -> Iterator[np.ndarray]:
        for start, stop in spans(nodes if x is None else len(x), max(1, CHUNK_VALUES // width)):
            if x is None:
                yield structural.features(pa.array(np.arange(start, stop)))
            else:
                yield x.narrow_copy(0, start, stop - start).to_dense().float().cpu().numpy()

    source = Source(name, nodes, width, lambda: [(edges[0], edges[1])], features)
    source.edge_file, source.feature_file = f"{where} (edge_index)", f"{where} (x)"
    source.feature_names = STRUCTURAL_NAMES if x is None else None
    labels = _labels(data, nodes)
    if warnings := list(_left_out(data, labels)):
        source.notes = {"warnings": warnings}
    if labels is None:
        return source
    source.labels = lambda: [labels]
    if all(mask in data for mask in _MASKS.values()):
        split = torch.zeros(nodes, dtype=torch.int8)
        for part, mask in _MASKS.items():
            chosen = data[mask].cpu()
            split[chosen[:, 0] if chosen.dim() == 2 else chosen] = SPLITS[part]
        source.split = lambda: [split.numpy()]
    return source


def find(data: Any) -> Origin:
    source = read_data(data, "Data", "The Data")

    def key() -> str:
        hasher = xxhash.xxh3_128(repr((source.num_nodes, source.num_features, source.notes)).encode())
        for chunks in (source.edges, source.features, source.labels, source.split):
            hasher.update(b"|")
            for chunk in chunks() if chunks else ():
                for array in chunk if isinstance(chunk, tuple) else [chunk]:
                    hasher.update(array.dtype.str.encode())
                    hasher.update(raw(array))
        return hasher.hexdigest()

    return Origin(key, lambda *_: source)
