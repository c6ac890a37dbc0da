"""An export as Parquet shards, with `id`, `embedding` and any `type`. It is staged, then published whole."""

import json
import os
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalegcl.base.parallel import spans
from scalegcl.exports.content import Content
from scalegcl.inference.tiles import Span
from scalegcl.machine.workers import WorkerGroup
from scalegcl.storage.checksums import Checksum, ChecksumWriter, trust
from scalegcl.storage.exports import (
    PARQUET_CHANGES_MADE,
    PARQUET_GONE,
    PARQUET_GONE_FOLDER,
    PARQUET_MANIFEST,
    gone_files,
)
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT

SHARD_BYTES = 2**28
SUCCESS = "_SUCCESS"
BESIDE = SUCCESS, PARQUET_GONE, PARQUET_GONE_FOLDER, PARQUET_CHANGES_MADE


def check_target(folder: Location) -> list[str]:
    """Refuse a folder that holds anything but an export of ours, and return that one's shards."""
    shards = [name for name in ([] if folder.is_file() else folder.names()) if re.fullmatch(r"part-\d+\.parquet", name)]
    if EXPORT.is_damaged(folder / PARQUET_MANIFEST) and set(folder.names()) <= {*shards, *BESIDE, PARQUET_MANIFEST}:
        return shards
    manifest = EXPORT.claim(folder / PARQUET_MANIFEST, lambda _: False, lambda ours: {*ours["shards"], *BESIDE})
    if manifest:
        return list(manifest["shards"])
    return []


def _write_shard(content: Content, blocks: Sequence[Span], file: Location) -> Checksum:
    vector = pa.list_(pa.from_numpy_dtype(np.dtype(content.precision)), content.shape[1])
    record = {"scalegcl": json.dumps(content.record)}
    typed = []
    if content.graph.types:
        typed = [("type", pa.string())]
    schema = pa.schema([("id", content.graph.ids(0, 1).type), ("embedding", vector), *typed], record)
    options = {"compression": {"id": "zstd", "type": "zstd"}, "use_dictionary": False, "write_statistics": ["id"]}
    with file.writing() as stream, pq.ParquetWriter(summing := ChecksumWriter(stream), schema, **options) as writer:
        for block, rows in content.vectors(blocks):
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), type=vector)
            types = [content.types(block)] if typed else []
            writer.write_batch(pa.record_batch([content.ids(block), vectors, *types], schema))
    return summing.checksum


def write_parquet(content: Content, folder: Location, work: Location, workers: WorkerGroup) -> None:
    """Write the export's shards in `work`, a folder of ours beside `folder`, and then publish them."""
    staged = work / "staged"
    block_bytes = content.embedding.engine.layout.rows * content.shape[1] * np.dtype(content.precision).itemsize
    shards = [
        (rank, blocks[start:stop])
        for rank, blocks in enumerate(map(content.blocks_of, range(workers.size)))
        for start, stop in spans(len(blocks), max(1, SHARD_BYTES // block_bytes))
    ] or [(0, [])]  # Without rows, readers still need the columns.
    names = [f"part-{number:05}.parquet" for number in range(len(shards))]
    workers.on_rank_0(staged.remove)
    with workers.shared_errors():
        own = {
            name: _write_shard(content, blocks, staged / name)
            for name, (rank, blocks) in zip(names, shards, strict=True)
            if rank == workers.rank
        }
    checksums = {name: checksum for theirs in workers.all_gather(own) for name, checksum in theirs.items()}

    def commit(target: Location) -> None:
        for name in BESIDE:
            (target / name).remove()
        for name, data in content.gone.items():
            gone_files(target, is_parquet=True)[name].write_bytes(data)
        EXPORT.write(target / PARQUET_MANIFEST, content.manifest(shards=sizes, checksums=checksums))
        (target / SUCCESS).write_bytes(b"")

    def swap_folders() -> None:
        commit(staged)
        (work / "old").remove()
        if folder.exists():
            os.rename(folder, work / "old")
        os.rename(staged, folder)
        for name in names:
            trust(folder / name, checksums[name])

    def move_objects() -> None:
        # An object store cannot rename a folder, so the markers say when the export is whole.
        (folder / SUCCESS).remove()
        EXPORT.write(folder / PARQUET_MANIFEST, content.manifest(False, shards=dict.fromkeys(old, 0) | sizes))
        for name in old:
            (folder / name).remove()
        for name in names:
            (staged / name).copy_within_store(folder / name)
        commit(folder)

    old, sizes = workers.on_rank_0(lambda: (check_target(folder), {name: (staged / name).size() for name in names}))
    workers.on_rank_0(move_objects if folder.remote else swap_folders)
