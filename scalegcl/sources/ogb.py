"""The three OGB graphs (Hu et al. 2020), read from their raw files.

ogb's own data set classes fail on current torch, prompt on stdin and need over 256 GB for papers100M.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.features import check_row_count
from scalegcl.graph.source import SPLITS, UNLABELLED, EdgeChunk, Source
from scalegcl.graph.store import Shape
from scalegcl.machine.host import Host
from scalegcl.sources import synthetic
from scalegcl.sources.download import destination, download, find_or_fetch, present, require, unpack
from scalegcl.sources.npz import Member
from scalegcl.sources.numeric_csv import read_numbers
from scalegcl.sources.origin import Download, Origin, content_key

NAMES = ("ogbn-arxiv", "ogbn-products", "ogbn-papers100M")
MAX_CLASSES = 2**16
# Roughly. The files in an archive are compressed already, so they take as much again.
ARCHIVE_BYTES = {"ogbn-arxiv": 10**8, "ogbn-products": 15 * 10**8, "ogbn-papers100M": 56 * 2**30}


def catalogue(name: str) -> dict[str, str]:
    """The data set's column of ogb's master.csv. Importing ogb for it would start an online version check."""
    spec = find_spec("ogb")
    if spec is None or spec.origin is None:
        raise InputError(f"{name} needs the package ogb. Install it with: pip install ogb")
    with Path(spec.origin).with_name("nodeproppred").joinpath("master.csv").open(newline="") as file:
        return {row[""]: row[name] for row in csv.DictReader(file)}


class _Files:
    def __init__(self, name: str, root: Path | None) -> None:
        facts = catalogue(name)

        def fetch(work: Path) -> Path:
            archive = work / f"{facts['download_name']}.zip"
            download(facts["url"], archive)
            unpack(archive, work)
            return work / facts["download_name"]

        def by_hand(folder: Path) -> str:
            return f"Unpack {facts['url']}, and move its folder {facts['download_name']} to {folder}."

        folder = find_or_fetch(name.replace("-", "_"), root, fetch, by_hand)
        self.name = name
        self.raw = folder / "raw"
        self.binary = facts["binary"] == "True"
        self.splits = {part: folder / "split" / facts["split"] / f"{part}.csv.gz" for part in SPLITS}
        tables = [f"{table}.csv.gz" for table in ("edge", "node-feat", "node-label", "num-node-list")]
        raw = [self.raw / file for file in (["data.npz", "node-label.npz"] if self.binary else tables)]
        self.all = require([*raw, *self.splits.values()], by_hand(folder))
        self.edge_count = self.raw / "num-edge-list.csv.gz"
        if self.edge_count.exists():
            self.all += [self.edge_count]


def _count(path: Path) -> int:
    numbers = [number for chunk in read_numbers(path, pa.int64(), 1) for number in chunk[:2, 0]]
    if len(numbers) != 1:
        raise InputError(f"{path}, row {len(numbers[:1]) + 1}: the file must hold one number. Download it again.")
    return int(numbers[0])


def _labels(chunks: Iterable[np.ndarray], file: str) -> Iterator[np.ndarray]:
    rows = 0
    for chunk in chunks:
        labels = np.where(np.isnan(chunk[:, 0]), UNLABELLED, chunk[:, 0])
        wrong = np.flatnonzero((labels != np.round(labels)) | (labels < UNLABELLED) | (labels >= MAX_CLASSES))
        if len(wrong):
            raise InputError(f"{file}, row {rows + wrong[0] + 1}: {labels[wrong[0]]} is not a class number.")
        rows += len(labels)
        yield labels


def _split(files: dict[str, Path], nodes: int) -> Iterator[np.ndarray]:
    split = np.zeros(nodes, np.int8)
    for part, path in files.items():
        ids = np.concatenate([np.empty((0, 1), np.int64), *read_numbers(path, pa.int64(), 1)])[:, 0]
        outside = (ids < 0) | (ids >= nodes)
        wrong = np.flatnonzero(outside if outside.any() else split[ids])
        if len(wrong):
            if outside.any():
                cause = f"out of range; ids run from 0 to {nodes - 1}"
            else:
                cause = "in two parts of the split"
            raise InputError(f"{path}, row {wrong[0] + 1}: node id {ids[wrong[0]]} is {cause}.")
        split[ids] = SPLITS[part]
    yield split


def _read_tables(files: _Files) -> Source:
    edge_file, feature_file, label_file, node_count = files.all[:4]
    expected = None
    if files.edge_count.exists():
        expected = _count(files.edge_count)

    def edges() -> Iterator[EdgeChunk]:
        rows = 0
        for chunk in read_numbers(edge_file, pa.int64(), 2):
            rows += len(chunk)
            yield chunk[:, 0], chunk[:, 1]
        check_row_count(str(edge_file), rows, rows if expected is None else expected)

    first = next(read_numbers(feature_file, pa.float32()), None)
    nodes = _count(node_count)
    if first is None:
        raise InputError(f"{feature_file} is empty at row 1. Download it again.")
    return Source(
        files.name,
        nodes,
        first.shape[1],
        edges,
        features=lambda: read_numbers(feature_file, pa.float32()),
        labels=lambda: _labels(read_numbers(label_file, pa.float64(), 1), str(label_file)),
        num_edges=expected,
        edge_file=str(edge_file),
        feature_file=str(feature_file),
        label_file=str(label_file),
    )


def _read_archives(files: _Files, work: Path) -> Source:
    edges = Member(files.raw / "data.npz", "edge_index")
    features = Member(files.raw / "data.npz", "node_feat")
    labels = Member(files.raw / "node-label.npz", "node_label")
    if len(features.shape) != 2:
        raise InputError(f"{features} must be nodes × columns, but has shape {features.shape}.")
    return Source(
        files.name,
        features.shape[0],
        features.shape[1],
        lambda: edges.pairs(work),
        features=lambda: features.rows(work),
        labels=lambda: _labels(labels.rows(work), str(labels)),
        num_edges=edges.shape[-1],
        edge_file=str(edges),
        feature_file=str(features),
        label_file=str(labels),
    )


def find(name: str, root: Path | None) -> Origin:
    """The origin of an OGB graph, which is downloaded if the data root lacks it."""

    def read(work: Path, _: Host) -> Source:
        files = _Files(name, root)
        if files.binary:
            source = _read_archives(files, work)
        else:
            source = _read_tables(files)
        check_sizes(name, source.num_nodes, source.num_features)
        source.split = lambda: _split(files.splits, source.num_nodes)
        source.recipe = name
        source.notes = {"ogb": name}
        source.has_separate_streams = True
        return source

    def shape() -> Shape:
        """The published sizes, or the files' own if they are here. Duplicates are not known yet."""
        spec = synthetic.SPECS[name.replace("ogbn-", "synthetic:")]
        if present(name.replace("-", "_"), root):
            source = read(Path(), Host(1, 0))
            edges = source.num_edges or 0
            spec = replace(spec, nodes=source.num_nodes, edges=edges, features=source.num_features)
        return synthetic.shape_of(spec)

    def missing() -> Download | None:
        folder = name.replace("-", "_")
        if present(folder, root):
            return None
        return Download(destination(folder, root).parent, ARCHIVE_BYTES[name])

    return Origin(lambda: content_key(name, _Files(name, root).all), read, shape, missing)
