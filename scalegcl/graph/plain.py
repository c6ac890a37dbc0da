"""A graph as format version 1 had it: its numeric columns, dense, and no weights. That is what its models take."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.graph.features import write_features
from scalegcl.graph.hashes import id_hashes, structural_features
from scalegcl.graph.source import Source
from scalegcl.graph.sparse import ITEM, field_key
from scalegcl.graph.store import STRUCTURAL_NAMES, VERSION_1_FILES, Graph
from scalegcl.machine.host import Host
from scalegcl.storage.checksums import file_digest
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root

CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class PlainFeatures:
    """Some of the dense columns, or a sparse matrix, or else noise."""

    graph: Graph

    @property
    def places(self) -> list[int]:
        return [place for place, column in enumerate(self.graph.dense_columns) if column["plain"]]

    @property
    def matrix(self) -> tuple[str, int] | None:
        """Its name and width."""
        return next(((field["name"], field["width"]) for field in self.graph.fields if field["plain"]), None)

    @property
    def are_stored(self) -> bool:
        """Whether they are just what features.npy holds."""
        return 0 < len(self.places) == self.graph.features.shape[1]

    @property
    def width(self) -> int:
        return self.matrix[1] if self.matrix else len(self.places) or len(STRUCTURAL_NAMES)

    @property
    def names(self) -> list[str] | None:
        if not self.places:
            return None if self.matrix else STRUCTURAL_NAMES
        columns, places = self.graph.dense_columns, self.places
        return None if columns[places[0]]["encoding"] == "array" else [columns[place]["name"] for place in places]

    def _chunks(self) -> Iterator[np.ndarray]:
        graph, places, matrix, width = self.graph, self.places, self.matrix, self.width
        for start, stop in spans(graph.num_nodes, max(1, CHUNK_VALUES // width)):
            if matrix:
                rows, block = graph.sparse_rows(np.arange(start, stop)), np.zeros((stop - start, width), np.float32)
                own = rows.keys & ~ITEM == field_key(matrix[0])
                block[rows.rows()[own], rows.keys[own] & ITEM] = rows.values[own]
                yield block
            elif places:
                yield graph.features[start:stop][:, places]
            else:
                yield structural_features(id_hashes(graph.ids(start, stop)))

    def write(self, folder: Path, host: Host) -> None:
        write_features(Source(self.graph.name, self.graph.num_nodes, self.width, list, self._chunks), folder, host)


def fingerprint_in_version_1(graph: Graph, host: Host) -> str:
    """What a store of the same input had then, which is how a run of that time knows its graph."""
    memo, plain = Location(cache_root() / "digests" / digest("version 1", graph.manifest)), PlainFeatures(graph)
    if not memo.exists():
        memo.parent.fs.makedirs(memo.parent.url, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=memo.parent) as work, quiet():
            plain.write(Path(work), host)
            files = {name: graph.folder / name for name in graph.manifest["files"]}
            files |= {path.name: path for path in Path(work).iterdir()}
            then = graph.manifest.get("version_1", {})
            digests = {name: file_digest(files[name]) for name in VERSION_1_FILES if name in files} | then
        listed = list(filter(None, map(digests.get, VERSION_1_FILES)))
        memo.write_bytes(digest(listed, plain.names, then.get("class_names", graph.manifest["class_names"])).encode())
    return memo.read_bytes().decode()
