"""The sizes of what is stored, and of building a store."""

from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.graph.sorting import BUCKETS, keys_at_once
from scalegcl.graph.store import Shape
from scalegcl.machine.host import Host
from scalegcl.model.shapes import layer_shapes

CHUNK_KEYS = 2**22  # about what a source's chunk of edges becomes
HALF_SPECTRUM_ABOVE = 2**21  # values


def graph_bytes(shape: Shape) -> int:
    """The size of the edges and their offsets."""
    return 8 * (shape.nodes + 1) + shape.edge_bytes


def feature_bytes(shape: Shape) -> int:
    """The size of the features."""
    return shape.nodes * shape.features * shape.feature_bytes


def store_bytes(shape: Shape) -> int:
    """The size of a whole store."""
    labels = 5 * shape.nodes if shape.labelled else 0
    return graph_bytes(shape) + feature_bytes(shape) + labels


def spectrum_bytes(nodes: int, count: int) -> int:
    """Eigenvectors, and the copy that they have while they enter the cache."""
    values = nodes * count
    return 2 * values * (2 if values > HALF_SPECTRUM_ABOVE else 4)


def encoder_bytes(shape: Shape, settings: Settings) -> int:
    """The size of the encoder's weights."""
    return sum(layer.weight_bytes for layer in layer_shapes(settings.encoder, shape.features))


def plan_prepare(shape: Shape, host: Host) -> Usage:
    """The memory and disk that building a store takes."""
    keys = min(keys_at_once(host), max(min(shape.edges, CHUNK_KEYS), shape.edges // BUCKETS))
    # Each stored edge has a key of 8 bytes until it is sorted. An archive's sources add 2, and features may be there.
    unsorted = 10 * shape.edges + feature_bytes(shape)
    return Usage(0, min(23 * keys * (host.threads + 2), host.memory), max(unsorted, store_bytes(shape)))
