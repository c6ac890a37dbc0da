"""How a model turns what a store holds into its dense input. It is saved with the weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.base.progress import stage
from scalegcl.graph.derived import derived
from scalegcl.graph.features import stored_bytes, write_features
from scalegcl.graph.hashes import node_hashes, structural_features
from scalegcl.graph.plain import Bounds, PlainFeatures, clipped_entries, column_order, limits
from scalegcl.graph.source import Source
from scalegcl.graph.sparse import ITEM, SparseRows
from scalegcl.graph.store import STRUCTURAL_NAMES, Graph
from scalegcl.graph.summaries import Levels
from scalegcl.kernels import cpu
from scalegcl.machine.host import Host
from scalegcl.model.bags import Bag
from scalegcl.model.basis import Spectral
from scalegcl.model.projection import Projection
from scalegcl.model.raw import Raw, Reader
from scalegcl.storage.cache import Cache
from scalegcl.storage.formats import digest

CHUNK_VALUES = 2**20
BESIDE = 0.25  # a structural column's deviation beside others, which hundreds of full ones would drown
ROLES = "log degree", "neighbours' log degree"


def folder_of(graph: Graph, *what: object) -> Path:
    """Where the cache keeps features that were made from this graph."""
    return Cache.FEATURES.entry(graph.fingerprint, *what)


@dataclass(frozen=True)
class Encoding:
    """Makes a model's input from numbers, flags for gaps, bags and structure. With none, it is the plain features."""

    weighted: bool = False
    numbers: list[str] = field(default_factory=list)
    units: list[float] = field(default_factory=list)  # A number x becomes asinh(x / unit), unless its unit is 0.
    medians: list[float] = field(default_factory=list)  # of that. They are subtracted, so a gap can be 0.
    gaps: list[tuple[str, str | None]] = field(default_factory=list)  # with the types that have those columns
    codes: list[str] = field(default_factory=list)  # numeric columns whose values are categories
    kinds: list[tuple[str, str]] = field(default_factory=list)  # each sparse column, and how it must have been read
    noise: int = 0
    spectral: int = 0  # They come with two columns of degrees.
    given: list[str] = field(default_factory=list)  # the plain features' names, which `to_pyg` takes as x
    levels: Levels = field(default_factory=dict)  # at which it takes the edges' summaries
    bounds: Bounds = field(default_factory=dict)
    fills: dict[str, float] = field(default_factory=dict)  # for gaps in plain features
    usual: dict[str, Any] | None = None  # each input's distribution on the training day, for `drift`
    bags: list[Bag] = field(default_factory=list)
    projection: Projection | None = None  # of the plain features. It is then the whole input.

    @property
    def is_plain(self) -> bool:
        """Whether the input is just the plain features."""
        return not (self.numbers or self.bags or self.noise or self.spectral or self.projection)

    @property
    def names(self) -> list[str]:
        """The names of the input's columns."""
        if self.projection:
            return [f"compressed[{i}]" for i in range(self.projection.axes.shape[1])]
        flags = [f"{name} is missing" for name, _ in self.gaps]
        bags = [f"bag {number}[{i}]" for number, bag in enumerate(self.bags) for i in range(bag.width)]
        return [*self.numbers, *flags, *bags, *STRUCTURAL_NAMES[: self.noise], *self._spectral_names]

    @property
    def _spectral_names(self) -> list[str]:
        if self.spectral:
            return [*(f"spectral[{i}]" for i in range(self.spectral)), *ROLES]
        return []

    def numeric_inputs(self, graph: Graph) -> list[str]:
        """The names of the numeric columns and the sparse matrices that it takes of a store."""
        if self.is_plain or self.projection:
            return PlainFeatures(graph, fills=self.fills).numbers
        return self.numbers + self._matrices

    @property
    def _matrices(self) -> list[str]:
        return [name for name, kind in self.kinds if kind == "matrix"]

    def known_columns(self, graph: Graph) -> np.ndarray:
        """The columns of a view that its tables gave, and that are not made up from its structure."""
        others = {*STRUCTURAL_NAMES, *self._spectral_names}
        names = graph.feature_names
        if names:
            return np.flatnonzero([name not in others for name in names])
        return np.arange(graph.shape.features)

    def _unscaled(self) -> np.ndarray:
        """The columns whose sizes are meant as they are. Standardising principal axes would raise the faintest."""
        sizes = [len(self.numbers) + len(self.gaps), *(bag.width for bag in self.bags), self.noise + self.spectral]
        unscaled = np.repeat([False, *(bag.axes is not None for bag in self.bags), True], sizes)
        return np.append(unscaled, np.full(len(self.names) - len(unscaled), bool(self.projection)))

    def description(self) -> dict[str, Any]:
        """What a model's file stores of it as JSON."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in ("bags", "projection")}

    def arrays(self) -> dict[str, np.ndarray]:
        """What a model's file stores of it as arrays."""
        named = (
            (f"{i}.{each.name}", getattr(bag, each.name)) for i, bag in enumerate(self.bags) for each in fields(bag)
        )
        own = {}
        if self.projection:
            own = vars(self.projection)
        return {name: array for name, array in named if array is not None} | own

    @classmethod
    def restored(cls, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoding":
        """The encoding that has this description and these arrays."""
        count = sum(name.endswith(".keys") for name in arrays)
        bags = [Bag(arrays[f"{i}.keys"], arrays.get(f"{i}.rarity"), arrays.get(f"{i}.axes")) for i in range(count)]
        projection = None
        if "axes" in arrays:
            projection = Projection(arrays["shift"], arrays["axes"])
        return cls(**description, bags=bags, projection=projection)

    @cached_property
    def id(self) -> str:
        """A digest of the encoding, under which the cache keeps what it makes."""
        arrays = {name: xxhash.xxh3_128_hexdigest(array.tobytes()) for name, array in self.arrays().items()}
        return digest(self.description(), arrays)

    @cached_property
    def _limits(self) -> np.ndarray:
        return limits(self.bounds, self.numbers)

    def _bounded(self, items: SparseRows) -> SparseRows:
        values = items.values.copy()
        for name in self._matrices:
            is_own = items.are_of(name)
            values[is_own] = clipped_entries(self.bounds, name, items.keys[is_own] & ITEM, values[is_own])
        return replace(items, values=values)

    def encode(self, raw: Raw, hashes: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Encode some nodes' raw columns.

        `inside` says, for each node and each of `gaps`, whether the column is its type's.
        """
        bounded = raw.columns(self.numbers).clip(*self._limits)
        numbers = np.nan_to_num(squashed(bounded, np.array(self.units)) - self.medians)
        flags = np.isnan(raw.columns([name for name, _ in self.gaps])) & inside
        items = self._bounded(raw.items(self.codes))
        parts = [numbers, flags, *(bag.encode(items) for bag in self.bags)]
        if self.noise:
            parts.append(structural_features(hashes, self.noise) * (BESIDE if self.numbers or self.bags else 1))
        return np.hstack(parts, dtype=np.float32)

    def structure(self, graph: Graph, spectral: Spectral) -> Callable[[int, int], np.ndarray]:
        """The last columns of the input, for a run of nodes."""
        degrees = torch.from_numpy(np.diff(graph.indptr)).float().log1p_()[:, None]
        means = replace(graph.adjacency, weights=None).normalised("mean")
        near = cpu.propagate(means, degrees, None, torch.empty_like(degrees))
        gain = self.spectral**0.5 * (BESIDE if self.numbers or self.bags else 1)

        def rows(start: int, stop: int) -> np.ndarray:
            own = slice(start, stop)
            return np.hstack([gain * spectral.unit_rows(own, self.spectral), degrees[own].numpy(), near[own].numpy()])

        return rows

    def rows(self, graph: Graph, raw: Raw, start: int, stop: int) -> np.ndarray:
        """A run of nodes' input, without the spectral and degree columns."""
        nodes = np.arange(start, stop)[:, None]
        low, high = np.array([graph.range_of(kind) for _, kind in self.gaps]).reshape(-1, 2).T
        if self.noise:
            hashes = node_hashes(graph, start, stop)
        else:
            hashes = np.empty(0)
        return self.encode(raw, hashes, (low <= nodes) & (nodes < high))

    def check(self, graph: Graph) -> None:
        """Refuse a graph that lacks a column which it takes."""
        places = Reader(graph, self.levels).places
        kinds = {each["name"]: each["encoding"] for each in graph.fields}
        lacking = [name for name in (*self.numbers, *self.codes) if name not in places]
        if lacking:
            new = [name for name in places if name not in {*self.numbers, *self.codes, *graph.empty_columns}]
            if new:
                adds = f" and adds {', '.join(new[:5])}"
            else:
                adds = ""
            raise InputError(
                f"The features of {graph.name} are not the model's: it lacks {', '.join(lacking[:5])}{adds}. "
                "Prepare it with the same tables and columns in the same roles, and with --directed if the model "
                "counts edges in and out. `prepare --dry-run` shows the roles."
            )
        for name, kind in self.kinds:
            if kinds.get(name) != kind and name not in graph.empty_columns:
                if kind == "matrix":
                    fix = "that file of features"
                else:
                    fix = f"that column, and --encode {name}={kind}"
                raise InputError(
                    f"The model takes {name} as a {kind}, and {graph.name} has none. Prepare it with {fix}."
                )

    def _write_projected(self, projection: Projection, plain: PlainFeatures, folder: Path, host: Host) -> None:
        graph = plain.graph
        width = len(self.names)
        order = column_order(self.given or None, len(projection.axes), plain.names, plain.width, graph.name)
        if order:
            project = projection.with_columns(order)
        else:
            project = projection
        blocks = spans(graph.num_nodes, max(1, CHUNK_VALUES // (width if plain.matrix else plain.width)))

        def chunks() -> Iterator[np.ndarray]:
            return (project(plain.rows(np.arange(*block))) for block in blocks)

        write_features(Source(graph.name, graph.num_nodes, width, list, chunks), folder, host)

    @stage("Encoding the columns")
    def _write(self, graph: Graph, folder: Path, host: Host, spectral: Spectral | None) -> None:
        if self.projection:
            self._write_projected(self.projection, PlainFeatures(graph, self.bounds, self.fills), folder, host)
            return
        read = Reader(graph, self.levels)
        width = len(self.names)
        if spectral:
            structure = self.structure(graph, spectral)
        else:
            structure = None
        size = max(1, CHUNK_VALUES // max(width, read.summaries.shape[1] + graph.features.shape[1]))

        def block(span: tuple[int, int]) -> np.ndarray:
            rows = self.rows(graph, read(np.arange(*span)), *span)
            if structure:
                return np.hstack([rows, structure(*span)])
            return rows

        def chunks() -> Iterator[np.ndarray]:
            threads = max(1, min(host.threads, host.memory // (128 * CHUNK_VALUES)))
            return ordered_map(block, spans(graph.num_nodes, size), threads)

        write_features(Source(graph.name, graph.num_nodes, width, list, chunks), folder, host)

    def view(self, graph: Graph, host: Host, spectral: Spectral | None = None) -> Graph:
        """A store as the model sees it. Features that the store does not hold as they are go into the cache.

        If it takes spectral columns and is not given them, the view has the right shape, and no rows yet.
        """
        if self.weighted and graph.weights is None:
            raise InputError(
                f"The model was trained on weighted edges, and {graph.name} has no weights. "
                "Prepare it with --weight-column, and with no weight below 0."
            )
        plain = PlainFeatures(graph, self.bounds, self.fills)
        if self.is_plain and plain.are_stored and plain.is_within_bounds:
            return graph.seen_with(graph.features, graph.column_statistics, plain.names, self.weighted)
        graph.check()
        if self.is_plain:
            arrays = derived(folder_of(graph, "plain", self.bounds, self.fills), lambda work: plain.write(work, host))
            return graph.seen_with(arrays["features"], np.array(arrays["columns"]), plain.names, self.weighted)
        self.check(graph)
        if self.spectral and spectral is None:
            waiting = np.empty((0, len(self.names)), f"f{stored_bytes(graph.num_nodes, len(self.names))}")
            return graph.seen_with(waiting, waiting, self.names, self.weighted, self.spectral)
        folder = folder_of(graph, self.id, spectral and spectral.basis.id)
        arrays = derived(folder, lambda work: self._write(graph, work, host, spectral))
        statistics = np.array(arrays["columns"])
        statistics[1:3, self._unscaled()] = [[1], [-np.inf]]  # a deviation of 1, and nothing like a rare flag
        return graph.seen_with(arrays["features"], statistics, self.names, self.weighted, self.spectral)


def squashed(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Take asinh of the columns that have a unit. It is a logarithm that takes 0 and negative amounts too."""
    values = values.astype(np.float64)
    heavy = units > 0
    values[:, heavy] = np.arcsinh(values[:, heavy] / units[heavy])
    return values
