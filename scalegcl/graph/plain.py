"""A graph's plain features: its numeric columns as one dense matrix, for a model that encodes nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.graph.features import write_features
from scalegcl.graph.hashes import id_hashes, structural_features
from scalegcl.graph.source import Source
from scalegcl.graph.sparse import ITEM
from scalegcl.graph.store import STRUCTURAL_NAMES, Graph
from scalegcl.machine.host import Host
from scalegcl.storage.migrations.graphs import earlier_fingerprints

CHUNK_VALUES = 2**21

Bounds = Mapping[str, Sequence[float]]  # the lowest and the highest value that a model takes of a column, by its name


def base_name(name: str) -> str:
    """The table's column or the file that an input such as `features[7]` is part of."""
    return re.sub(r"\[\d+\]$", "", name)


def limits(bounds: Bounds, names: Sequence[str]) -> np.ndarray:
    """Two rows: these columns' lowest values, and their highest. A sparse matrix's columns may share the matrix's."""
    found = [bounds.get(name) or bounds.get(base_name(name)) or (-np.inf, np.inf) for name in names]
    with np.errstate(over="ignore"):
        return np.array(found, np.float32).reshape(-1, 2).T


def clipped_entries(bounds: Bounds, matrix: str, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values of a sparse matrix's entries, within their bounds."""
    clipped = values.clip(*limits(bounds, [matrix]))
    is_beyond = clipped != values
    beyond, places = np.unique(columns[is_beyond], return_inverse=True)
    own = limits(bounds, [f"{matrix}[{column}]" for column in beyond.tolist()])
    clipped[is_beyond] = values[is_beyond].clip(*own[:, places])
    return clipped


@dataclass(frozen=True)
class PlainFeatures:
    """Some of the dense columns, or a sparse matrix, or else noise."""

    graph: Graph
    bounds: Bounds = field(default_factory=dict)
    fills: Mapping[str, float] = field(default_factory=dict)  # for the gaps of columns that had none in training

    @cached_property
    def places(self) -> list[int]:
        """Where the plain columns are among the dense ones."""
        columns = enumerate(self.graph.dense_columns)
        return [place for place, column in columns if column["plain"] or column["name"] in self.fills]

    @property
    def numbers(self) -> list[str]:
        """The names by which bounds know them: each column's, or the matrix's."""
        if self.matrix:
            return [self.matrix[0]]
        return [self.graph.dense_columns[place]["name"] for place in self.places]

    @cached_property
    def _limits(self) -> np.ndarray:
        return limits(self.bounds, self.numbers)

    @property
    def is_within_bounds(self) -> bool:
        """Whether features that `are_stored` need no change."""
        lowest, highest = self.graph.column_statistics[2:]
        return bool((self._limits[0] <= lowest).all() and (highest <= self._limits[1]).all())

    @property
    def matrix(self) -> tuple[str, int] | None:
        """The name and the width of the sparse matrix of features, if there is one."""
        return next(((each["name"], each["width"]) for each in self.graph.fields if each["plain"]), None)

    @property
    def are_stored(self) -> bool:
        """Whether they are just what features.npy holds."""
        return 0 < len(self.places) == self.graph.features.shape[1] and not self.fills

    @property
    def width(self) -> int:
        """The number of plain features."""
        if self.matrix:
            return self.matrix[1]
        return len(self.places) or len(STRUCTURAL_NAMES)

    @property
    def names(self) -> list[str] | None:
        """Their names, unless they came as an array."""
        if not self.places:
            if self.matrix:
                return None
            return STRUCTURAL_NAMES
        columns = self.graph.dense_columns
        places = self.places
        if columns[places[0]]["encoding"] == "array":
            return None
        return [columns[place]["name"] for place in places]

    def rows(self, nodes: np.ndarray) -> Any:
        """These nodes' features in float32. A sparse matrix stays SciPy's."""
        matrix = self.matrix
        if not matrix:
            values = self.graph.features[nodes][:, self.places].astype(np.float32)
            if self.fills:
                fills = np.array([self.fills.get(name, 0) for name in self.numbers], np.float32)
                values = np.where(np.isnan(values), fills, values)
            return values.clip(*self._limits)
        from scipy.sparse import csr_array

        rows = self.graph.sparse_rows(nodes)
        own = rows.are_of(matrix[0])
        cells = rows.rows()[own], rows.keys[own] & ITEM
        values = clipped_entries(self.bounds, matrix[0], cells[1], rows.values[own])
        return csr_array((values, cells), shape=(len(nodes), matrix[1]), dtype=np.float32)

    def _chunks(self) -> Iterator[np.ndarray]:
        for start, stop in spans(self.graph.num_nodes, max(1, CHUNK_VALUES // self.width)):
            if self.matrix:
                yield self.rows(np.arange(start, stop)).toarray()
            elif self.places:
                yield self.rows(np.arange(start, stop))
            else:
                yield structural_features(id_hashes(self.graph.ids(start, stop)))

    def write(self, folder: Path, host: Host) -> None:
        """Write them as features.npy and columns.npy."""
        write_features(Source(self.graph.name, self.graph.num_nodes, self.width, list, self._chunks), folder, host)


def column_order(mine: list[str] | None, width: int, theirs: list[str] | None, count: int, graph: str) -> list[int]:
    """Where each of a graph's columns is among a model's. It is empty if they are in one order."""
    if mine and theirs and set(mine) != set(theirs):
        gaps = {"lacks": sorted(set(mine) - set(theirs)), "adds": sorted(set(theirs) - set(mine))}
        found = " and ".join(f"{verb} {', '.join(names[:5])}" for verb, names in gaps.items() if names)
        raise InputError(
            f"The features of {graph} are not the model's: it {found}. Prepare it with the model's --feature-columns."
        )
    if width != count or bool(mine) != bool(theirs):
        kinds = ["named" if names else "unnamed" for names in (theirs, mine)]
        raise InputError(
            f"{graph} has {count} {kinds[0]} feature columns, and the model takes {width} {kinds[1]} ones. "
            "Prepare it from the same kind of file; for JSON features, give --feature-count."
        )
    places = {name: place for place, name in enumerate(mine or [])}
    if theirs and mine != theirs:
        return [places[name] for name in theirs]
    return []


def is_known_as(fingerprint: str, graph: Graph, host: Host, first_release_too: bool = False) -> bool:
    """Whether this is the graph's fingerprint, or one that an earlier release gave the same input."""
    if fingerprint == graph.fingerprint:
        return True
    plain = PlainFeatures(graph)
    write = partial(plain.write, host=host)
    with quiet():
        return fingerprint in earlier_fingerprints(graph.manifest, graph.folder, plain.names, write, first_release_too)
