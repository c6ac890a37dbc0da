"""Features for a graph that has none: noise seeded by each node's id. Smoothed over the edges, it places the node."""

import numpy as np
import pyarrow as pa

from scalegcl.graph.hashes import id_hashes
from scalegcl.graph.store import STRUCTURAL_NAMES
from scalegcl.sources.synthetic import noise

WIDTH = len(STRUCTURAL_NAMES)


def features(ids: pa.Array) -> np.ndarray:
    return noise(np.uint64(0), id_hashes(ids), WIDTH)
