"""A source to a store. The manifest is written last, so a store is whole or absent."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import xxhash

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.graph.csr import write_csr
from scalegcl.graph.features import check_row_count, write_features
from scalegcl.graph.source import SPLITS, Source
from scalegcl.graph.store import MANIFEST, MAX_NODES, Graph, Shape
from scalegcl.machine.host import Host
from scalegcl.storage.checksums import checksum
from scalegcl.storage.formats import Format, digest, is_transient
from scalegcl.storage.location import LOCK, PARTIAL, Location
from scalegcl.storage.locks import waiting_lock
from scalegcl.storage.manifests import GRAPH, GraphManifest
from scalegcl.storage.npy import write_rows

STAGING = f".graph{PARTIAL}"
FILES = ("indptr.npy", "indices.npy", "features.npy", "columns.npy", "labels.npy", "split.npy", "ids.arrow")
MAX_FEATURES = 2**17
ID_BATCH = 2**16


def file_digest(path: Path | Location) -> str:
    with Location(path).open() as file:
        return hashlib.file_digest(cast(Any, file), xxhash.xxh3_128).hexdigest()


def check_sizes(name: str, nodes: int, features: int) -> None:
    if not 0 < nodes <= MAX_NODES:
        raise InputError(f"{name} has {nodes:,} nodes. A graph needs from 1 to {MAX_NODES:,} (2^31 - 1).")
    if not 0 < features <= MAX_FEATURES:
        raise InputError(f"{name} has {features:,} feature columns. The limit is 1 to {MAX_FEATURES:,}.")


def check_target(target: Location, format: Format[Any] = GRAPH) -> None:
    """Refuse a folder that is not ours. A commit that was cut short leaves a store's files, but no manifest."""
    committing = not target.is_file() and (target / STAGING).exists()
    if target.is_file() or not format.is_damaged(target / MANIFEST):
        format.claim(target / MANIFEST, lambda name: committing or is_transient(name))


def commit(manifest: GraphManifest, target: Location, overwrite: bool, place: Callable[[str], object]) -> None:
    """Have `place` put each of the manifest's files in `target`."""
    if not overwrite and GRAPH.is_damaged(target / MANIFEST):
        raise InputError(f"{target / MANIFEST} is damaged. Add --overwrite to replace the graph.")
    old = None if overwrite else GRAPH.read(target / MANIFEST)
    if old and old["fingerprint"] != manifest["fingerprint"]:
        raise InputError(f"{target} holds another graph ({old['name']}). Give a new folder, or add --overwrite.")
    (target / STAGING / "committing").write_bytes(b"")
    (target / MANIFEST).remove()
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
    target, existed = Location(folder), Location(folder).exists()
    check_target(target, format)
    with waiting_lock(folder / LOCK, f"another process that is preparing {folder}", tidy=not existed):
        work = target / STAGING
        if not (target / MANIFEST).exists():
            for name in FILES:
                (target / name).remove()
        target.remove_partials()
        os.makedirs(work, exist_ok=True)
        try:
            yield Path(work)
        finally:
            if (target / MANIFEST).exists() or not (work / "committing").exists():
                work.remove()


def _write_labels(source: Source, folder: Path) -> dict[str, int]:
    counts = {"labelled": 0, "fitted": 0, "classes": 0}
    if source.labels is None:
        return counts
    check_row_count(source.label_file, write_rows(folder / "labels.npy", source.labels(), np.int32), source.num_nodes)
    labels, split = np.load(folder / "labels.npy", mmap_mode="r"), None
    if source.split is not None:
        check_row_count("The split", write_rows(folder / "split.npy", source.split(), np.int8), source.num_nodes)
        split = np.load(folder / "split.npy", mmap_mode="r")
    for start, stop in spans(source.num_nodes, 2**22):
        known = labels[start:stop] >= 0
        fitted = known if split is None else known & np.isin(split[start:stop], [SPLITS["train"], SPLITS["valid"]])
        counts["labelled"] += int(known.sum())
        counts["fitted"] += int(fitted.sum())
        counts["classes"] = max(counts["classes"], int(labels[start:stop].max()) + 1)
    counts["fitted"] //= 5 if split is None else 1  # A random split fits on a fifth.
    return counts


def _write_ids(reader: pa.RecordBatchReader, path: Path) -> None:
    """In batches of one size, so that the file depends on the ids alone."""
    schema, held = pa.schema([("id", reader.schema.field(0).type)]), None
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in reader:
            held = batch.column(0) if held is None else pa.concat_arrays([held, batch.column(0)])
            while len(held) >= ID_BATCH:
                writer.write_batch(pa.record_batch([pa.concat_arrays([held[:ID_BATCH]])], schema))
                held = held[ID_BATCH:]
        if held is not None and len(held):
            writer.write_batch(pa.record_batch([pa.concat_arrays([held])], schema))


def write_store(source: Source, work: Path, host: Host, overwrite: bool = False) -> Graph:
    """Build the store in `work`, which `staging` gave, and move it to the folder around it."""
    check_sizes(source.name, source.num_nodes, source.num_features)
    counts = write_csr(source, work, host)
    feature_bytes = write_features(source, work, host)
    labels = _write_labels(source, work)
    if source.ids is not None:
        _write_ids(source.ids(), work / "ids.arrow")

    paths = [work / name for name in FILES if (work / name).exists()]
    digests = list(ordered_map(_sync_and_digest, paths, host.threads))
    shape = Shape(
        source.num_nodes, counts.pop("edges"), source.num_features, feature_bytes, recipe=source.recipe, **labels
    )
    manifest: GraphManifest = {
        "name": source.name,
        "fingerprint": digest(digests, source.feature_names, source.class_names),
        "shape": asdict(shape),
        "counts": counts,
        "notes": source.notes,
        "files": {path.name: path.stat().st_size for path in paths},
        "checksums": {path.name: checksum(Location(path)) for path in paths},
        "class_names": source.class_names,
        "feature_names": source.feature_names,
    }
    commit(manifest, Location(work.parent), overwrite, lambda name: os.replace(work / name, work.parent / name))
    return Graph(work.parent)


def _sync_and_digest(path: Path) -> str:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return file_digest(path)
