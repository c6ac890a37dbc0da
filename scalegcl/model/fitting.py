"""A new model's encoding, from a sample of each type's nodes. docs/own-graph.md gives the rules."""

from dataclasses import replace

import numpy as np

from scalegcl.base.settings import InputSettings
from scalegcl.graph.plain import PlainFeatures
from scalegcl.graph.sparse import ITEM, field_key
from scalegcl.graph.store import STRUCTURAL_NAMES, Graph
from scalegcl.graph.summaries import relative_levels, summary_names
from scalegcl.model.bags import Bag, vocabulary
from scalegcl.model.bounds import fit_bounds
from scalegcl.model.drift import distributions
from scalegcl.model.encoding import Encoding, squashed
from scalegcl.model.projection import Projection
from scalegcl.model.raw import Reader
from scalegcl.storage.manifests import Column

MOST_FLAGS = 64  # A column with more categories is compressed.
# A sparse matrix up to these sizes is taken as it is.
DENSE_VALUES = 2**27
DENSE_COLUMNS = 2**13
LEAST_NOISE = 128


def _unit(values: np.ndarray) -> float:
    """The size above which a column's amounts count by their ratios."""
    sizes = np.abs(values[~np.isnan(values) & (values != 0)])
    if len(sizes):
        return float(np.quantile(sizes, 0.1))
    return 0.0


def with_numbers(encoding: Encoding, read: Reader, columns: list[Column], kind: str | None) -> Encoding:
    """Add a type's numeric columns."""
    samples = dict(read.sampled_numbers([column["name"] for column in columns]))
    for column in columns:
        name = column["name"]
        values = samples[name]
        unit = 0.0
        if column["encoding"] == "amount":
            unit = _unit(values)
        known = squashed(values[~np.isnan(values)][:, None], np.array([unit]))
        encoding.numbers.append(name)
        encoding.units.append(unit)
        encoding.medians.append(float(np.median(known)) if len(known) else 0.0)
        if len(known) < len(values) and column["encoding"] not in ("vector", "array") and column["width"]:
            encoding.gaps.append((name, kind))
    return encoding


def _with_bags(encoding: Encoding, read: Reader, columns: list[Column], kind: str | None, width: int) -> Encoding:
    """Add a type's sparse columns: the narrow ones as flags, and the wide ones compressed together."""
    sample = read.sampled_items(kind, encoding.codes)
    keys, counts = vocabulary(sample, 2)
    narrow, wide = np.zeros((2, len(keys)), bool)
    for column in columns:
        own = keys & ~ITEM == field_key(column["name"])
        most = {"text": 0, "matrix": width}.get(column["encoding"], MOST_FLAGS)
        (narrow if own.sum() <= most else wide)[own] = True
    bags = []
    if narrow.any():
        bags = [Bag(keys[narrow])]
    if wide.any():
        bags += [Bag.compressing(sample, keys[wide], counts[wide], width)]
    return replace(encoding, bags=encoding.bags + bags)


def _is_plain(graph: Graph) -> bool:
    """Whether there is nothing to do but scale the columns."""
    plain = PlainFeatures(graph)
    if graph.types or summary_names(graph) or len(graph.fields) > bool(plain.matrix):
        return False
    if graph.is_featureless:
        return True
    if plain.matrix:
        small = plain.width <= DENSE_COLUMNS and plain.width * graph.num_nodes <= DENSE_VALUES
        return small and not graph.dense_columns
    return plain.are_stored and all(each["encoding"] in ("number", "vector", "array") for each in graph.dense_columns)


def _of_columns(graph: Graph, settings: InputSettings, spectral: int) -> Encoding:
    """The encoding of a graph whose columns are not plain. `spectral` is the number that the user has asked for."""
    encoding = Encoding(levels=relative_levels(graph))
    read = Reader(graph, encoding.levels)
    dense = graph.dense_columns
    coded = [column for column in dense if "category" in column["encoding"]]
    numbers = [column for column in dense if column["encoding"] != "category"]
    encoding = replace(
        encoding,
        codes=[column["name"] for column in coded],
        kinds=[(field["name"], field["encoding"]) for field in graph.fields],
        given=[column["name"] for column in dense if column["plain"]],
    )
    for kind in graph.kinds:
        own = [column for column in numbers if column["type"] == kind]
        if own:
            encoding = with_numbers(encoding, read, own, kind)
        own = [column for column in (*coded, *graph.fields) if column["type"] == kind]
        if own:
            encoding = _with_bags(encoding, read, own, kind, settings.compressed_width)
    # They have no width in the store, and need no flag: their counts say where they are missing.
    told = [Column(name=name, encoding="amount", width=0, type=None, plain=False) for name in summary_names(graph)]
    if told:
        encoding = with_numbers(encoding, read, told, None)
    if numbers or any(bag.axes is not None or bag.width > MOST_FLAGS for bag in encoding.bags):
        return replace(encoding, spectral=spectral)
    # A few flags and counts cannot tell the nodes apart.
    if settings.spectral:
        return replace(encoding, spectral=spectral or graph.shape.usual_spectral)
    return replace(encoding, noise=max(len(STRUCTURAL_NAMES) - len(encoding.names), LEAST_NOISE))


def fit_encoding(graph: Graph, settings: InputSettings) -> Encoding:
    """Decide how a new model encodes this graph's columns, and record what they look like."""
    asked = 0
    if settings.spectral != "auto":
        asked = settings.spectral
    wants_spectral = asked or (settings.spectral == "auto" and graph.is_featureless)
    takes_all = settings.columns == "all"
    graph.check()
    encoding = Encoding()
    if takes_all and (wants_spectral or not _is_plain(graph)):
        encoding = _of_columns(graph, settings, asked)
    encoding = replace(encoding, weighted=settings.weights and graph.weights is not None)
    if settings.bounded:
        encoding = replace(encoding, bounds=fit_bounds(encoding, graph))
    plain = PlainFeatures(graph, encoding.bounds)
    is_wide = 0 < settings.projected_width < plain.width and not graph.is_featureless
    if takes_all and encoding.is_plain and is_wide:
        encoding = replace(encoding, given=plain.names or [], projection=Projection.of(plain, settings.projected_width))
    return replace(encoding, usual=distributions(encoding, graph))
