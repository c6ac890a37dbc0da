"""Building a store from a source. The manifest is written last, so a store is whole or absent."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.base.strict import heed
from scalegcl.graph.csr import write_csr
from scalegcl.graph.edge_rows import WEIGHTS, write_edge_rows
from scalegcl.graph.features import check_row_count, write_features
from scalegcl.graph.plain import is_known_as
from scalegcl.graph.retiring import RETIRED, free_retired, retire
from scalegcl.graph.source import SPLITS, Source
from scalegcl.graph.sparse import SparseWriter
from scalegcl.graph.store import FILES, MANIFEST, MAX_NODES, Graph, Shape
from scalegcl.machine.host import Host
from scalegcl.storage.checksums import checksum, file_digest
from scalegcl.storage.formats import Format, digest, is_transient
from scalegcl.storage.location import LOCK, PARTIAL, Location, sync
from scalegcl.storage.locks import waiting_lock
from scalegcl.storage.manifests import GRAPH, GraphManifest
from scalegcl.storage.migrations.graphs import is_of_first_release
from scalegcl.storage.npy import write_rows

STAGING = f".graph{PARTIAL}"
MAX_FEATURES = 2**17
ID_BATCH = 2**16


def check_sizes(name: str, nodes: int, features: int) -> None:
    """Refuse a graph whose numbers of nodes or features are past our limits."""
    if not 0 < nodes <= MAX_NODES:
        raise InputError(f"{name} has {nodes:,} nodes. A graph needs from 1 to {MAX_NODES:,} (2^31 - 1).")
    if not 0 < features <= MAX_FEATURES:
        raise InputError(f"{name} has {features:,} feature columns. The limit is 1 to {MAX_FEATURES:,}.")


def check_target(target: Location, format: Format[Any] = GRAPH) -> None:
    """Refuse a folder that is not ours. A commit that was cut short leaves a store's files, but no manifest."""

    def harmless(name: str) -> bool:
        # Asked after the listing, and in this order, since another worker may be committing the folder right now.
        return is_transient(name) or name == RETIRED or (target / STAGING).exists() or (target / MANIFEST).exists()

    if target.is_file() or not format.is_damaged(target / MANIFEST):
        format.claim(target / MANIFEST, harmless)


def is_upgrade(graph: Graph, target: Location, host: Host) -> bool:
    """Whether `target` holds the same input, as an earlier release stored it."""
    old = None
    if not GRAPH.is_damaged(target / MANIFEST):
        old = GRAPH.read(target / MANIFEST)
    if not old or old["fingerprint"] == graph.fingerprint or old["shape"]["nodes"] != graph.num_nodes:
        return False
    return is_known_as(old["fingerprint"], graph, host, is_of_first_release(old))


def commit(manifest: GraphManifest, target: Location, overwrite: bool, place: Callable[[str], object]) -> None:
    """Have `place` put each of the manifest's files in `target`."""
    if not overwrite and GRAPH.is_damaged(target / MANIFEST):
        raise InputError(f"{target / MANIFEST} is damaged. Add --overwrite to replace the graph.")
    old = None
    if not overwrite:
        old = GRAPH.read(target / MANIFEST)
    if old and old["fingerprint"] != manifest["fingerprint"]:
        raise InputError(f"{target} holds another graph ({old['name']}). Give a new folder, or add --overwrite.")
    (target / STAGING / "committing").write_bytes(b"")
    (target / MANIFEST).remove()
    if not target.remote:
        retire(Path(target), FILES)
        free_retired(Path(target))
    for name in FILES:
        if name in manifest["files"]:
            place(name)
        else:
            (target / name).remove()
    GRAPH.write(target / MANIFEST, manifest)
    (target / STAGING).remove()


@contextmanager
def staging(folder: Path, format: Format[Any] = GRAPH) -> Iterator[Path]:
    """A work folder inside `folder`, for one process at a time. A failure leaves nothing of it."""
    target = Location(folder)
    existed = Location(folder).exists()
    check_target(target, format)
    with waiting_lock(folder / LOCK, f"another process that is preparing {folder}", tidy=not existed):
        work = target / STAGING
        if not (target / MANIFEST).exists():
            retire(folder, FILES)
        free_retired(folder)
        target.remove_partials()
        os.makedirs(work, exist_ok=True)
        try:
            yield Path(work)
        finally:
            if (target / MANIFEST).exists() or not (work / "committing").exists():
                work.remove()


def _write_split(source: Source, folder: Path) -> np.ndarray | None:
    if source.split is None:
        return None
    check_row_count("The split", write_rows(folder / "split.npy", source.split(), np.int8), source.num_nodes)
    return np.load(folder / "split.npy", mmap_mode="r")


def _count_labelled(source: Source, folder: Path, is_known: Callable[[slice], np.ndarray]) -> dict[str, int]:
    """Write the split, and count the labelled nodes and those that a probe is fitted on."""
    split = _write_split(source, folder)
    labelled = 0
    fitted = 0
    for start, stop in spans(source.num_nodes, 2**22):
        known = is_known(slice(start, stop))
        labelled += int(known.sum())
        if split is not None:
            fitted += int((known & np.isin(split[start:stop], [SPLITS["train"], SPLITS["valid"]])).sum())
    if split is None:
        fitted = labelled // 5  # A random split fits on a fifth.
    return {"labelled": labelled, "fitted": fitted}


def _write_labels(source: Source, folder: Path) -> dict[str, int]:
    """Write the classes or the numeric target, and return their counts."""
    if source.targets is not None:
        rows = write_rows(folder / "targets.npy", source.targets(), np.float64)
        check_row_count(source.label_file, rows, source.num_nodes)
        targets = np.load(folder / "targets.npy", mmap_mode="r")
        return _count_labelled(source, folder, lambda nodes: ~np.isnan(targets[nodes])) | {"classes": 0}
    if source.labels is None:
        return {"labelled": 0, "fitted": 0, "classes": 0}
    check_row_count(source.label_file, write_rows(folder / "labels.npy", source.labels(), np.int32), source.num_nodes)
    labels = np.load(folder / "labels.npy", mmap_mode="r")
    classes = int(labels.max(initial=-1)) + 1
    if source.memberships is not None:
        classes = len(source.class_names or ())
        packed = (np.packbits(chunk, axis=1) for chunk in source.memberships())
        write_rows(folder / "memberships.npy", packed, np.uint8, (-(-classes // 8),))
    return _count_labelled(source, folder, lambda nodes: labels[nodes] >= 0) | {"classes": classes}


def _write_ids(reader: pa.RecordBatchReader, path: Path) -> None:
    """Write the ids in batches of one size, so that the file depends on them alone."""
    schema = pa.schema([("id", reader.schema.field(0).type)])
    held = None
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in reader:
            if held is None:
                held = batch.column(0)
            else:
                held = pa.concat_arrays([held, batch.column(0)])
            while len(held) >= ID_BATCH:
                writer.write_batch(pa.record_batch([pa.concat_arrays([held[:ID_BATCH]])], schema))
                held = held[ID_BATCH:]
        if held is not None and len(held):
            writer.write_batch(pa.record_batch([pa.concat_arrays([held])], schema))


def _write_edges_and_features(source: Source, work: Path, host: Host) -> tuple[dict[str, Any], int]:
    """Return what `write_csr` and `write_features` return. Reading either is serial, so they overlap if they can."""
    if not source.has_separate_streams or host.threads == 1:
        return write_csr(source, work, host), write_features(source, work, host)
    abandoned = Event()

    def features() -> Iterator[np.ndarray]:
        return takewhile(lambda _: not abandoned.is_set(), source.features())

    def write_and_sync() -> int:
        size = write_features(replace(source, features=features), work, host)
        sync(work / "features.npy")
        return size

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(write_and_sync)
        try:
            return write_csr(source, work, host), written.result()
        finally:
            abandoned.set()


def write_store(source: Source, work: Path, host: Host, overwrite: bool = False) -> Graph:
    """Build the store in `work`, which `staging` gave, and move it to the folder around it."""
    width = source.num_features + sum(field["width"] for field in source.fields)
    check_sizes(source.name, source.num_nodes, max(source.num_features, 1))
    counts, feature_bytes = _write_edges_and_features(source, work, host)
    edge_tables = []
    if source.edge_rows:
        edge_tables = write_edge_rows(source.edge_rows, work, host, counts["duplicates"], counts["edges"] // 2)
    if source.sparse is not None:
        with closing(SparseWriter(work)) as writer:
            writer.write(source.sparse())
        check_row_count(source.feature_file, writer.rows, source.num_nodes)
    labels: dict[str, Any] = _write_labels(source, work)
    if source.ids is not None:
        _write_ids(source.ids(), work / "ids.arrow")
    paths = [work / name for name in FILES if (work / name).exists()]
    digests = list(ordered_map(_sync_and_digest, paths, host.threads))
    shape = Shape(
        source.num_nodes,
        counts.pop("edges"),
        width,
        feature_bytes,
        recipe=source.recipe,
        weighted=work / WEIGHTS in paths,
        **labels,
    )
    more: Any = {"types": source.types, "columns": source.columns, "fields": source.fields, "edge_tables": edge_tables}
    more = {key: value for key, value in more.items() if value}
    manifest: GraphManifest = {
        "name": source.name,
        "fingerprint": digest(digests, source.feature_names, source.class_names, *([more] if more else [])),
        "shape": {key: value for key, value in asdict(shape).items() if key != "spectral"},  # which is a view's
        "counts": counts,
        "notes": source.notes,
        "files": {path.name: path.stat().st_size for path in paths},
        "checksums": {path.name: checksum(Location(path)) for path in paths},
        "class_names": source.class_names,
        "feature_names": source.feature_names,
    }
    manifest |= more
    for ends in source.relations:  # One that only reverses another says nothing new.
        if sorted(ends) not in map(sorted, manifest.setdefault("relations", [])):
            manifest["relations"].append(list(ends))
    if source.version_1:
        manifest["version_1"] = source.version_1
    heed(source.notes.get("warnings", []))
    target = Location(work.parent)
    if not overwrite and (target / MANIFEST).exists():
        GRAPH.write(Location(work / MANIFEST), manifest)
        overwrite = is_upgrade(Graph(work), target, host)
    commit(manifest, target, overwrite, lambda name: os.replace(work / name, work.parent / name))
    return Graph(work.parent)


def _sync_and_digest(path: Path) -> str:
    sync(path)
    return file_digest(path)
