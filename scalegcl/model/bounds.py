"""The range to which a model clips each numeric column, so that no wild value can flatten a column or a vector."""

import numpy as np

from scalegcl.graph.outliers import bounds_of, distinct_values, ordinary_span
from scalegcl.graph.plain import Bounds, PlainFeatures
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import TIMES, summary_names
from scalegcl.model.encoding import Encoding
from scalegcl.model.raw import Reader

LARGEST = float(np.finfo(np.float32).max)


def _extremes(graph: Graph) -> dict[str, tuple[float, float]]:
    """Each column's lowest and highest value, where the store knows them. Within bounds, it then needs no copy."""
    plain = PlainFeatures(graph)
    if not plain.are_stored:
        return {}
    return dict(zip(plain.numbers, map(tuple, graph.column_statistics[2:].T), strict=True))


def _of_amounts(distinct: np.ndarray, unit: float) -> tuple[float, float]:
    """An amount is wild by its ratio to the others."""
    with np.errstate(over="ignore"):
        low, high = unit * np.sinh(bounds_of(np.arcsinh(distinct / unit)))
    return low, high


def fit_bounds(encoding: Encoding, graph: Graph, keeps_all: bool = False) -> Bounds:
    """Find the bounds of the columns that an encoding takes. With `keeps_all`, none of the graph's values is wild."""
    read = Reader(graph, encoding.levels)
    units = dict(zip(encoding.numbers, encoding.units, strict=True))
    extremes = _extremes(graph)
    times = [name for name in summary_names(graph) if name.endswith(TIMES)]
    bounds = {}
    for name, values in read.sampled_numbers(encoding.numeric_inputs(graph)):
        is_matrix = name not in read.places
        if is_matrix:
            values = np.append(values, 0)
        distinct = distinct_values(values)
        if len(distinct) < 2:
            continue
        if name in times:  # Ages only grow, and a model knows nothing of any beyond its oldest.
            low, high = ordinary_span(distinct)
        elif units.get(name):
            low, high = _of_amounts(distinct, units[name])
        elif name in extremes:
            low, high = bounds_of(distinct, extremes=extremes[name])
        else:
            low, high = bounds_of(distinct)
        kept = [low, high]
        if keeps_all:
            kept += [distinct[0], distinct[-1]]
        if is_matrix:
            kept.append(0)
        bounds[name] = np.clip([min(kept), max(kept)], -LARGEST, LARGEST).tolist()
    return bounds
