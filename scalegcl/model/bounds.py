"""The range to which a model clips each numeric column, so that no wild value can flatten a column or a vector."""

from collections.abc import Sequence

import numpy as np

from scalegcl.graph.outliers import NO_EXTREMES, bounds_of, without_wild
from scalegcl.graph.plain import Bounds, PlainFeatures
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import TIMES, summary_names
from scalegcl.model.encoding import Encoding
from scalegcl.model.raw import Reader

LARGEST = float(np.finfo(np.float32).max)
LEAST_ENTRIES = 3  # beyond a sparse matrix's bounds, from which a column of it gets its own


def _extremes(graph: Graph) -> dict[str, tuple[float, float]]:
    """Each column's lowest and highest value, where the store knows them. Within bounds, it then needs no copy."""
    plain = PlainFeatures(graph)
    if not plain.are_stored:
        return {}
    return dict(zip(plain.numbers, map(tuple, graph.column_statistics[2:].T), strict=True))


def _of_amounts(values: np.ndarray, unit: float) -> Sequence[float] | None:
    """An amount is wild by its ratio to the others."""
    found = bounds_of(np.arcsinh(values.astype(np.float64) / unit))
    with np.errstate(over="ignore"):
        return found and (unit * np.sinh(found)).tolist()


def _of_times(values: np.ndarray) -> Sequence[float] | None:
    """Ages only grow, and a model knows nothing of any beyond its oldest."""
    ordinary = without_wild(values)
    return ordinary[[0, -1]].tolist() if len(ordinary) else None


def _holding(found: Sequence[float], values: np.ndarray) -> list[float]:
    """These bounds, widened to hold some values."""
    return np.clip([np.nanmin([*found, *values]), np.nanmax([*found, *values])], -LARGEST, LARGEST).tolist()


def _of_matrix(name: str, columns: np.ndarray, values: np.ndarray, keeps_all: bool) -> Bounds:
    """Bounds for all of a sparse matrix's entries, and their own for the columns that are in a larger unit."""

    def of_entries(entries: np.ndarray) -> list[float]:
        found = bounds_of(np.append(entries, 0)) or (-LARGEST, LARGEST)
        return _holding(found, np.array([0, entries.min(initial=0), entries.max(initial=0)] if keeps_all else [0]))

    bounds = {name: of_entries(values)}
    low, high = bounds[name]
    beyond, counts = np.unique(columns[(values < low) | (values > high)], return_counts=True)
    for column in beyond[counts >= LEAST_ENTRIES].tolist():
        bounds[f"{name}[{column}]"] = of_entries(values[columns == column])
    return bounds


def fit_bounds(encoding: Encoding, graph: Graph, keeps_all: bool = False) -> Bounds:
    """Find the bounds of the columns that an encoding takes. With `keeps_all`, none of the graph's values is wild."""
    read = Reader(graph, encoding.levels)
    inputs = encoding.numeric_inputs(graph)
    units = dict(zip(encoding.numbers, encoding.units, strict=True))
    extremes = _extremes(graph)
    times = [name for name in summary_names(graph) if name.endswith(TIMES)]
    bounds: dict[str, Sequence[float]] = {}
    for name, values in read.sampled_numbers(inputs):
        if name in times:
            found = _of_times(values)
        elif units.get(name):
            found = _of_amounts(values, units[name])
        else:
            found = bounds_of(values, extremes=extremes.get(name, NO_EXTREMES))
        if found:
            bounds[name] = _holding(found, np.array([np.nanmin(values), np.nanmax(values)] if keeps_all else []))
    for name, columns, values in read.sampled_matrices(inputs):
        bounds |= _of_matrix(name, columns, values, keeps_all)
    return bounds
