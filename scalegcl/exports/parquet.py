"""An export as a folder of Parquet shards, each with `id` and `embedding`. It is staged, then published whole."""

import json
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalegcl.base.parallel import spans
from scalegcl.exports.content import Content
from scalegcl.inference.tiles import Span
from scalegcl.machine.team import Team
from scalegcl.storage.exports import PARQUET_MANIFEST
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT

SHARD_BYTES = 2**28
SUCCESS = "_SUCCESS"


def check_target(folder: Location) -> dict[str, int]:
    """The folder is replaced whole, so it may hold nothing but an export of ours. Return that one's shards."""
    manifest = EXPORT.claim(folder / PARQUET_MANIFEST, lambda _: False, lambda ours: {*ours["shards"], SUCCESS})
    return manifest["shards"] if manifest else {}


def _write_shard(content: Content, blocks: Sequence[Span], file: Location) -> None:
    vector = pa.list_(pa.from_numpy_dtype(np.dtype(content.precision)), content.shape[1])
    record = {"scalegcl": json.dumps(content.record)}
    schema = pa.schema([("id", content.ids(blocks[0]).type), ("embedding", vector)], record)
    options = {"compression": {"id": "zstd"}, "use_dictionary": False, "write_statistics": ["id"]}
    with file.writing() as stream, pq.ParquetWriter(stream, schema, **options) as writer:
        for block, rows in content.vectors(blocks):
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), type=vector)
            writer.write_batch(pa.record_batch([content.ids(block), vectors], schema))


def write_parquet(content: Content, folder: Location, work: Location, team: Team) -> None:
    """`work` is a folder of ours beside `folder`."""
    blocks, staged = content.blocks, work / "staged"
    block_bytes = content.embedding.engine.layout.rows * content.shape[1] * np.dtype(content.precision).itemsize
    groups = spans(len(blocks), max(1, min(SHARD_BYTES // block_bytes, -(-len(blocks) // team.size))))
    names = [f"part-{number:05}.parquet" for number in range(len(groups))]
    team.lead(staged.remove)
    with team.together():
        for name, (start, stop) in team.share(list(zip(names, groups, strict=True))):
            _write_shard(content, blocks[start:stop], staged / name)

    def commit(target: Location) -> None:
        EXPORT.write(target / PARQUET_MANIFEST, content.manifest(shards=sizes))
        (target / SUCCESS).write_bytes(b"")

    def swap_folders() -> None:
        commit(staged)
        (work / "old").remove()
        if folder.exists():
            os.rename(folder, work / "old")
        os.rename(staged, folder)

    def move_objects() -> None:
        # An object store cannot rename a folder, so the markers say when the export is whole.
        (folder / SUCCESS).remove()
        EXPORT.write(folder / PARQUET_MANIFEST, content.manifest(False, shards=old | sizes))
        for name in old:
            (folder / name).remove()
        for name in names:
            folder.fs.cp_file((staged / name).url, (folder / name).url)
        commit(folder)

    old, sizes = team.lead(lambda: (check_target(folder), {name: (staged / name).size() for name in names}))
    team.lead(move_objects if folder.remote else swap_folders)
