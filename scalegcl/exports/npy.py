"""An export as embeddings.npy and its ids. The old export stays until the new one is written out."""

import os
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.base.sizes import human
from scalegcl.exports.content import Content
from scalegcl.exports.kept import KeptRows
from scalegcl.machine.workers import WorkerGroup
from scalegcl.storage.checksums import Checksum, ChecksumWriter, piece, trust
from scalegcl.storage.exports import PARQUET_MANIFEST, NpyFiles, gone_files
from scalegcl.storage.ids import id_text, ids_to_numpy
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT, ExportFiles
from scalegcl.storage.npy import header, raw
from scalegcl.storage.uncached import let_go

# Even ids of one length take four times their text.
PADDED_FROM_BYTES = 2**23
PADDED_FROM_RATIO = 20
UNCACHED_FROM = 2**30  # bytes. A smaller export stays in the page cache, for whoever reads it next.


def _own_gone_files(files: NpyFiles) -> list[Location]:
    """The files of gone ids that belong to the export at this place."""
    gone = gone_files(files.vectors, is_parquet=False)
    if EXPORT.is_damaged(files.manifest):
        return list(gone.values()) if b'"changes"' in files.manifest.read_bytes() else []
    manifest = EXPORT.read(files.manifest)
    if manifest is None or "changes" not in manifest:
        return []
    return [file for name, file in gone.items() if name in manifest.get("checksums", gone)]


def check_target(files: NpyFiles, has_changes: bool) -> None:
    """Refuse a place where an .npy export would replace or join files that are not its own."""
    folder = files.vectors.parent
    if (folder / PARQUET_MANIFEST).exists():
        raise InputError(f"{folder} is a Parquet export, which can hold nothing else. Choose another --out.")
    if not EXPORT.is_damaged(files.manifest):
        EXPORT.claim(files.manifest, lambda name: name not in (files.vectors.name, files.ids.name))
    own = [file.url for file in _own_gone_files(files)]
    for file in gone_files(files.vectors, is_parquet=False).values() if has_changes else ():
        if file.exists() and file.url not in own:
            raise InputError(f"{file} exists, and is not part of an export. Choose another --out, or remove it.")


def id_warnings(content: Content) -> list[str]:
    """Warn if padding the ids to one length would waste much disk."""
    if pa.types.is_integer(content.graph.ids(0, 1).type) or not content.blocks:
        return []
    lengths = [pc.utf8_length(id_text(content.ids(block))).to_numpy() for block in content.blocks]
    longest = max(int(each.max()) for each in lengths)
    text = sum(int(each.sum()) for each in lengths)
    size = 4 * longest * content.shape[0]
    if size < max(PADDED_FROM_BYTES, PADDED_FROM_RATIO * text):
        return []
    return [
        f"An .npy file pads every id to the longest, which has {longest:,} characters, so the ids take {human(size)}. "
        "Parquet does not: export with scalegcl embed RUN --format parquet."
    ]


def _write_ids(content: Content, file: ChecksumWriter) -> None:
    kinds = (ids_to_numpy(content.ids(block)).dtype for block in content.blocks)
    dtype = max(kinds, key=lambda kind: kind.itemsize, default=ids_to_numpy(content.graph.ids(0, 1)).dtype)
    file.write(header(content.shape[:1], dtype))
    for block in content.blocks:
        file.write(raw(ids_to_numpy(content.ids(block)).astype(dtype)))


def write_npy(content: Content, files: NpyFiles, workers: WorkerGroup, kept: KeptRows | None = None) -> None:
    """Write the export. A worker that writes all of it also offers its rows to `kept`."""
    start = header(content.shape, content.precision)
    row_bytes = content.shape[1] * np.dtype(content.precision).itemsize
    vectors = files.vectors.resolved()
    pieces: dict[int, str] = {}  # by their first node
    is_large = not vectors.remote and content.shape[0] * row_bytes >= UNCACHED_FROM

    def publish(stack: ExitStack, checksum: Checksum) -> None:
        """Write the ids, and mark the export as changing while `stack` swaps the files in."""
        ids = ChecksumWriter(stack.enter_context(files.ids.resolved().writing()))
        _write_ids(content, ids)
        stale = _own_gone_files(files)
        EXPORT.write(files.manifest, content.manifest(complete=False))
        for file in stale:
            file.remove()
        for name, data in content.gone.items():
            gone_files(files.vectors, is_parquet=False)[name].write_bytes(data)
        stack.close()
        trust(vectors, checksum)
        stored = ExportFiles(id_bytes=ids.size, vector_bytes=len(start) + content.shape[0] * row_bytes)
        stored["checksums"] = {"ids": ids.checksum, "vectors": checksum}
        EXPORT.write(files.manifest, content.manifest(**stored))

    def clear() -> None:
        for file in (vectors, files.ids, files.manifest):
            file.parent.remove_partials(f"{file.name}.")

    workers.on_rank_0(clear)
    # An object cannot be written in pieces by several hosts. Nor can a file on NFS, which writes whole pages.
    if vectors.remote or workers.local_size < workers.size or workers.size == 1:
        with ExitStack() as stack:
            with workers.shared_errors():
                file = None
                if workers.is_rank_0:
                    file = stack.enter_context(vectors.writing())
                if file:
                    file.write(start)
            for block, rows in content.gathered():
                with workers.shared_errors():
                    if file:
                        file.write(raw(rows))
                        pieces[block[0]] = piece(raw(rows))
                        if kept:
                            kept.offer(block, rows)
                        if is_large:
                            let_go(file)
            workers.on_rank_0(lambda: publish(stack, [piece(start), *pieces.values()]))
        return

    def create() -> str:
        os.makedirs(vectors.parent, exist_ok=True)
        partial = vectors.partial()
        with open(partial, "wb") as stream:
            stream.write(start)
        return partial.name

    def swap() -> None:
        with ExitStack() as stack:
            stack.push(lambda failed, *_: None if failed else os.replace(partial, vectors))
            publish(stack, [piece(start), *(pieces[first] for first in sorted(pieces))])

    partial = vectors.parent / workers.on_rank_0(create)
    try:
        with workers.shared_errors(), open(partial, "r+b") as file:
            for block, rows in content.vectors(content.blocks_of(workers.rank)):
                file.seek(len(start) + content.position(block[0]) * row_bytes)
                file.write(raw(rows))
                pieces[block[0]] = piece(raw(rows))
                if is_large:
                    let_go(file)
            file.flush()
            os.fsync(file.fileno())
        for theirs in workers.all_gather(pieces):
            pieces |= theirs
        workers.on_rank_0(swap)
    finally:
        if workers.is_rank_0:
            partial.remove()
