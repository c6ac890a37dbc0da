"""What the baselines cost: their matrices, their files in the cache, and which are not worth computing."""

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.inference import baselines, spectral
from scalegcl.planning.inference import Matrices, eigenvector_count
from scalegcl.planning.stored import spectrum_bytes
from scalegcl.vectors.layout import planned_layout

VERY_LARGE_NODES = 2_000_000  # Below, every baseline takes under a minute or so.


def own_matrices(shape: Shape) -> dict[str, Matrices]:
    """The matrices of the baselines that may not fit wherever the run itself does."""
    stacked = baselines.stack_width(shape.features)
    leading = baselines.spectral_width(shape.nodes)
    return {"stack": Matrices(stacked // 3 + 1, stacked + 1), "spectral": Matrices(leading, leading)}


def _run_work(shape: Shape, settings: Settings) -> int:
    """The columns times the hops of the run's own inference, which is what its time follows."""
    layers = shape.features + sum(settings.encoder.widths[:-1])
    parts = planned_layout(settings, shape).cost(settings).hops
    return layers + parts + eigenvector_count(shape, settings) * spectral.HOPS


def too_costly(shape: Shape, settings: Settings) -> list[str]:
    """The baselines that are left out on a very large graph, since each costs more than the run's own inference."""
    if shape.nodes < VERY_LARGE_NODES:
        return []
    work = {
        "propagated": shape.features * baselines.DEPTHS[-1],
        "spectral": baselines.spectral_width(shape.nodes) * (spectral.HOPS + baselines.MEANS[-1]),
    }
    return [name for name in work if work[name] > _run_work(shape, settings)]


def baseline_cache_bytes(name: str, shape: Shape, settings: Settings) -> int:
    """The most that one baseline adds to the cache: its scored rows at each depth, and its eigenvectors."""
    if settings.embed.tile_precision == "float16":
        value = 2
    else:
        value = 4
    leading = baselines.spectral_width(shape.nodes)
    columns = {
        "propagated": shape.features * len(baselines.DEPTHS),
        "stack": baselines.stack_width(shape.features),
        "spectral": leading * len(baselines.MEANS),
    }
    picked = shape.labelled * columns.get(name, 0) * value
    if name == "spectral":
        return picked + spectrum_bytes(shape.nodes, leading)
    return picked
