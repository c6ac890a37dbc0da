"""What each stage of a run adds to the cache, if that holds nothing of the graph yet."""

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.resources import Resources
from scalegcl.planning.baselines import baseline_cache_bytes, too_costly
from scalegcl.planning.disk import Cached
from scalegcl.planning.inference import export_bytes, is_ordered
from scalegcl.planning.stored import feature_bytes, graph_bytes, spectrum_bytes
from scalegcl.vectors.spectral import eigenvector_count


def _structure_bytes(shape: Shape, settings: Settings) -> int:
    """For one set of edges: its eigenvectors, and the features that are made from them."""
    eigenvectors = spectrum_bytes(shape.nodes, eigenvector_count(shape, settings))
    return eigenvectors + (feature_bytes(shape) if shape.spectral else 0)


def _order_bytes(shape: Shape, resources: Resources) -> int:
    """For one set of edges: its copy in the order by community."""
    if is_ordered(shape, resources):
        return shape.edge_bytes + 16 * shape.nodes
    return 0


def for_training(shape: Shape, settings: Settings, resources: Resources, spilled: int) -> Cached:
    """What training adds. `spilled` is what the method keeps in temporary files."""
    needed = _structure_bytes(shape, settings) + spilled
    if settings.sampler.run_length > 1:
        needed += 4 * shape.nodes
    if settings.train.check:
        needed += graph_bytes(shape)
    has_hops = settings.train.check or eigenvector_count(shape, settings)
    return Cached(needed, _order_bytes(shape, resources) if has_hops else 0)


def for_embedding(shape: Shape, settings: Settings, resources: Resources, kept_rows: int) -> Cached:
    """What embedding adds. `kept_rows` of the export stay in a temporary file, for scoring."""
    needed = export_bytes(shape, settings) * kept_rows // shape.nodes
    trained_on_fewer_edges = settings.train.check or settings.train.holdout
    if trained_on_fewer_edges:
        needed += _structure_bytes(shape, settings)
    return Cached(needed, _order_bytes(shape, resources))


def for_scoring(shape: Shape, settings: Settings, resources: Resources) -> Cached:
    """What scoring adds."""
    if not settings.evaluate.enabled or not (shape.labelled or settings.train.holdout):
        return Cached()
    needed = 0
    optional = 0
    if settings.train.holdout and settings.train.check:  # Scoring then has a third set of edges.
        needed = _structure_bytes(shape, settings)
        optional = _order_bytes(shape, resources)
    if settings.evaluate.controls:
        names = {"propagated", "stack", "spectral"} - set(too_costly(shape, settings))
        optional += max(baseline_cache_bytes(name, shape, settings) for name in names)
    return Cached(needed, optional)
