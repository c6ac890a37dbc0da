"""Generated graphs of OGB's sizes: heavy-tailed degrees, planted classes, and ids that say nothing of either.

A node has a hidden rank. Edge ends fall on rank N·U² for uniform U, so degrees follow a power law of exponent 3,
and the first rank is a hub with about 2E/√N neighbours. A node's class is its rank modulo the number of classes.
The `local-` graphs also have communities within the classes, as real ones do: ranks modulo a multiple of that number.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numba import uint64

from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.features import stored_bytes
from scalegcl.graph.hashes import noise
from scalegcl.graph.source import UNLABELLED, EdgeChunk, Source
from scalegcl.graph.store import Shape
from scalegcl.kernels.hashing import feistel_sides, mix
from scalegcl.kernels.jit import serial
from scalegcl.kernels.numba_draws import draw, shuffled
from scalegcl.machine.host import Host
from scalegcl.sources.origin import Origin
from scalegcl.storage.formats import digest

GENERATOR_VERSION = 1
HOMOPHILY = 0.65
COMMUNITIES = {64: 0.4, 2048: 0.6}  # by their nodes, the share of the edges that lie within them
CLASS_DISTANCE = 1.6  # between the origin and a class's mean, in standard deviations of the noise
CHUNK_VALUES = 2**21
_IDS, _EDGES, _NOISE, _MEANS, _SPLIT = (np.uint64(mix(purpose)) for purpose in range(1, 6))

Chunk = TypeVar("Chunk")


@dataclass(frozen=True)
class Spec:
    """The sizes of a generated graph."""

    nodes: int
    edges: int
    features: int
    classes: int
    split: tuple[float, float, float]
    recipe: str
    local: bool = False

    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """How many there are of each size, from the smallest up, and the share of the edges within them."""
        counts = [self.classes]
        shares = [HOMOPHILY]
        for size in sorted(COMMUNITIES, reverse=True) if self.local else ():
            counts.insert(0, counts[0] * max(self.nodes // size // counts[0], 1))
            shares.insert(0, COMMUNITIES[size])
        return np.array(counts), np.array(shares)


SPECS = {
    "demo": Spec(5_000, 20_000, 32, 8, (0.2, 0.2, 0.6), "default"),
    "synthetic:arxiv": Spec(169_343, 1_166_243, 128, 40, (0.537, 0.176, 0.287), "ogbn-arxiv"),
    "synthetic:products": Spec(2_449_029, 61_859_140, 100, 47, (0.08, 0.016, 0.904), "ogbn-products"),
    "synthetic:papers100M": Spec(111_059_956, 1_615_685_872, 128, 172, (0.0109, 0.0011, 0.0019), "ogbn-papers100M"),
}
SPECS |= {name.replace(":", ":local-"): replace(spec, local=True) for name, spec in SPECS.items() if ":" in name}


@serial
def _unit(key: int, first: int, second: int) -> float:
    return np.float64(draw(key, first, second) >> uint64(11)) / 2.0**53


@serial
def _edges(
    start: int, stop: int, nodes: int, rows: int, columns: int, groups: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    out = np.empty((2, stop - start), np.int64)
    for e in range(start, stop):
        high = e >> 20
        low = (e & 0xFFFFF) * 4
        u = int(nodes * _unit(_EDGES, high, low) ** 2)
        v = int(nodes * _unit(_EDGES, high, low + 1) ** 2)
        level = np.searchsorted(shares, _unit(_EDGES, high, low + 2), side="right")
        if level < len(groups):
            mate = v - v % groups[level] + u % groups[level]
            if mate < nodes:
                v = mate
        out[0, e - start] = shuffled(u, nodes, rows, columns, _IDS)
        out[1, e - start] = shuffled(v, nodes, rows, columns, _IDS)
    return out


@serial
def _classes(nodes: int, rows: int, columns: int, classes: int) -> np.ndarray:
    out = np.empty(nodes, np.uint8)
    for rank in range(nodes):
        out[shuffled(rank, nodes, rows, columns, _IDS)] = rank % classes
    return out


@serial
def _parts(start: int, stop: int, limits: np.ndarray) -> np.ndarray:
    out = np.empty(stop - start, np.int8)
    for node in range(start, stop):
        place = _unit(_SPLIT, node, 0)
        if place < limits[0]:
            out[node - start] = 1
        else:
            if place < limits[1]:
                out[node - start] = 2
            else:
                out[node - start] = 3 if place < limits[2] else 0
    return out


def generate(name: str, spec: Spec, threads: int) -> Source:
    """The source of a generated graph."""
    check_sizes(name, spec.nodes, spec.features)
    grid = spec.nodes, *feistel_sides(spec.nodes), spec.classes
    classes = _classes(*grid)
    limits = np.cumsum(spec.split)
    means = noise(_MEANS, np.arange(spec.classes), spec.features) * np.float32(CLASS_DISTANCE / spec.features**0.5)

    def chunked(make: Callable[[int, int], Chunk], total: int, width: int = 1) -> Callable[[], Iterator[Chunk]]:
        return lambda: ordered_map(lambda span: make(*span), spans(total, CHUNK_VALUES // width), threads)

    def edges(start: int, stop: int) -> EdgeChunk:
        sources, targets = _edges(start, stop, *grid[:3], *spec.groups())
        return sources, targets

    def features(start: int, stop: int) -> np.ndarray:
        return noise(_NOISE, np.arange(start, stop), spec.features) + means[classes[start:stop]]

    def labels(start: int, stop: int) -> np.ndarray:
        return np.where(_parts(start, stop, limits) > 0, classes[start:stop].astype(np.int32), UNLABELLED)

    return Source(
        name,
        spec.nodes,
        spec.features,
        chunked(edges, spec.edges),
        chunked(features, spec.nodes, spec.features),
        chunked(labels, spec.nodes),
        chunked(lambda start, stop: _parts(start, stop, limits), spec.nodes),
        num_edges=spec.edges,
        recipe=spec.recipe,
        notes={"synthetic": True},
    )


def is_generated(source: str) -> bool:
    """Whether this names a generated graph."""
    return source.lower().partition("@")[0] == "demo" or source.lower().startswith("synthetic:")


def parse(text: str) -> Spec:
    """The sizes that a name such as `synthetic:arxiv@0.1` stands for."""
    name, scaled, fraction = text.partition("@")
    spec = {known.lower(): spec for known, spec in SPECS.items()}.get(name.lower())
    if spec is None:
        raise InputError(f"There is no generated graph named {name}. {suggestion(name, SPECS)}")
    try:
        scale = float(fraction) if scaled else 1.0
        spec = replace(spec, nodes=round(spec.nodes * scale), edges=round(spec.edges * scale))
    except (ValueError, OverflowError):
        raise InputError(f"{text}: the size after @ must be a number, as in {name}@0.1.") from None
    check_sizes(text, spec.nodes, spec.features)
    return spec


def shape_of(spec: Spec) -> Shape:
    """A generated graph's shape, before duplicate edges are removed."""
    labelled, fitted = (round(spec.nodes * sum(parts)) for parts in (spec.split, spec.split[:2]))
    value_bytes = stored_bytes(spec.nodes, spec.features)
    return Shape(spec.nodes, 2 * spec.edges, spec.features, value_bytes, labelled, fitted, spec.classes, spec.recipe)


def find(text: str) -> Origin:
    """The origin of a generated graph."""
    spec = parse(text)

    def read(_: Path, host: Host) -> Source:
        return generate(text, spec, host.threads)

    return Origin(lambda: digest(GENERATOR_VERSION, astuple(spec)), read, lambda: shape_of(spec))
