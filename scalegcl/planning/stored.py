"""The sizes of what is stored, and of building a store."""

from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.graph.sorting import BUCKETS, keys_at_once
from scalegcl.graph.store import Shape
from scalegcl.machine.host import Host
from scalegcl.model.shapes import layer_shapes

CHUNK_KEYS = 2**22  # about what a source's chunk of edges becomes


def graph_bytes(shape: Shape) -> int:
    return 8 * (shape.nodes + 1) + shape.edge_bytes


def feature_bytes(shape: Shape) -> int:
    return shape.nodes * shape.features * shape.feature_bytes


def store_bytes(shape: Shape) -> int:
    labels = 5 * shape.nodes if shape.labelled else 0
    return graph_bytes(shape) + feature_bytes(shape) + labels


def encoder_bytes(shape: Shape, settings: Settings) -> int:
    return sum(layer.weight_bytes for layer in layer_shapes(settings.encoder, shape.features))


def export_bytes(shape: Shape, settings: Settings) -> int:
    return shape.nodes * (8 + settings.encoder.width * (2 if settings.embed.precision == "float16" else 4))


def plan_prepare(shape: Shape, host: Host) -> Usage:
    keys = min(keys_at_once(host), max(min(shape.edges, CHUNK_KEYS), shape.edges // BUCKETS))
    # The sorted edges replace their 8-byte keys on disk before the features arrive.
    return Usage(0, min(23 * keys * (host.threads + 2), host.memory), max(8 * shape.edges, store_bytes(shape)))
