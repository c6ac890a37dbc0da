"""A PyG `Data` object as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from scalegcl.graph.source import SPLITS, Source
from scalegcl.parallel import spans

_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}


def read_data(data: Any, name: str, where: str) -> Source:
    x, edge_index = data.x, data.edge_index.numpy()

    def features() -> Iterator[np.ndarray]:
        for start, stop in spans(len(x), 2**14):
            yield x[start:stop].numpy()

    source = Source(name, len(x), x.shape[1], lambda: [(edge_index[0], edge_index[1])], features)
    source.edge_file, source.feature_file = f"{where} (edge_index)", f"{where} (x)"
    source.labels = lambda: [data.y.numpy()]
    if all(mask in data for mask in _MASKS.values()):
        split = torch.zeros(len(x), dtype=torch.int8)
        for part, mask in _MASKS.items():
            split[data[mask]] = SPLITS[part]
        source.split = lambda: [split.numpy()]
    return source
