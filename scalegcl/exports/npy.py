"""An export as embeddings.npy and its ids. The old export stays until the new one is written out."""

import os
from contextlib import ExitStack
from typing import IO

import numpy as np

from scalegcl.exports.content import Content
from scalegcl.machine.team import Team
from scalegcl.storage.exports import NpyFiles
from scalegcl.storage.ids import ids_to_numpy
from scalegcl.storage.manifests import EXPORT, ExportSizes
from scalegcl.storage.npy import header, raw


def check_target(files: NpyFiles) -> None:
    EXPORT.claim(files.manifest, lambda name: name not in (files.vectors.name, files.ids.name))


def _write_ids(content: Content, file: IO[bytes]) -> int:
    dtype = max((ids_to_numpy(content.ids(block)).dtype for block in content.blocks), key=lambda kind: kind.itemsize)
    size = file.write(header(content.shape[:1], dtype))
    return size + sum(file.write(raw(ids_to_numpy(content.ids(block)).astype(dtype))) for block in content.blocks)


def write_npy(content: Content, files: NpyFiles, team: Team) -> None:
    start, row_bytes = header(content.shape, content.precision), content.shape[1] * np.dtype(content.precision).itemsize
    folder = files.vectors.parent

    def publish(stack: ExitStack) -> ExportSizes:
        """Write the ids, and mark the export as changing just before `stack` swaps the files in."""
        sizes: ExportSizes = {"id_bytes": _write_ids(content, stack.enter_context(files.ids.writing()))}
        sizes["vector_bytes"] = len(start) + content.shape[0] * row_bytes
        EXPORT.write(files.manifest, content.manifest(complete=False))
        return sizes

    def upload() -> None:
        # An object cannot be written in pieces by several hosts, so one worker streams the finished tiles.
        with ExitStack() as stack:
            file = stack.enter_context(files.vectors.writing())
            file.write(start)
            for _, rows in content.vectors(content.blocks):
                file.write(raw(rows))
            sizes = publish(stack)
        EXPORT.write(files.manifest, content.manifest(**sizes))

    def create() -> str:
        os.makedirs(folder, exist_ok=True)
        for file in (files.vectors, files.ids, files.manifest):
            folder.remove_partials(f"{file.name}.")
        with open(partial := files.vectors.partial(), "wb") as stream:
            stream.write(start)
        return partial.name

    def swap() -> None:
        with ExitStack() as stack:
            sizes = publish(stack)
        os.replace(partial, files.vectors)
        EXPORT.write(files.manifest, content.manifest(**sizes))

    if folder.remote:
        team.lead(upload)
        return
    partial = folder / team.lead(create)
    try:
        with team.together(), open(partial, "r+b") as file:
            for block, rows in content.vectors(team.share(content.blocks)):
                file.seek(len(start) + content.position(block[0]) * row_bytes)
                file.write(raw(rows))
            file.flush()
            os.fsync(file.fileno())
        team.lead(swap)
    finally:
        if team.leads:
            partial.remove()
