"""What an index must take to be current, given all that it has taken: a whole export, and the changes since."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.exports.earlier import Finder, matched, rows_of
from scalegcl.exports.gone import read_gone
from scalegcl.graph.hashes import id_hashes, type_salt
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.storage.exports import changes_made_file, manifest_at
from scalegcl.storage.ids import id_text, type_names
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CHANGES_MADE, ExportManifest


@dataclass(frozen=True)
class Taken:
    """An export that an index has taken."""

    path: Location
    manifest: ExportManifest

    @property
    def after(self) -> list[str]:
        """For a file of changes, the keys of the exports that came before it."""
        return self.manifest["changes"].get("after", [])


@dataclass(frozen=True)
class History:
    """All that an index has taken, in order."""

    whole: Taken
    changes: list[Taken]

    @classmethod
    def of(cls, paths: Sequence[str]) -> Self:
        """Read the exports that --changed-since names, in any order. A gap among them is refused."""
        named = [Taken(Location(path), manifest_at(Location(path))) for path in paths]
        distinct = {each.manifest["key"]: each for each in named}
        wholes = [each for each in distinct.values() if "changes" not in each.manifest]
        if not wholes:
            raise InputError(
                f"{paths[0]} holds only changes, so it cannot say what is new. "
                "Give the last whole export with --changed-since too."
            )
        if wholes[1:]:
            raise InputError(
                f"{wholes[0].path} and {wholes[1].path} are both whole exports. "
                "Give only the one that your index was last built from, and the changes since."
            )
        changes = [each for each in distinct.values() if "changes" in each.manifest]
        if sum(not each.after for each in changes) > 1:
            raise InputError(
                "Several of these files of changes are from an earlier release, which did not record their order. "
                "Rebuild the index from a whole export."
            )
        for each in changes:
            if not distinct.keys() >= set(each.after):
                raise InputError(
                    f"{each.path} was made after an export that is not named, or that has been replaced. "
                    "Give the last whole export and each file of changes since, each with its own --changed-since."
                )
        return cls(wholes[0], sorted(changes, key=lambda each: len(each.after)))

    @property
    def exports(self) -> list[Taken]:
        """The whole export, and then the changes."""
        return [self.whole, *self.changes]

    @property
    def keys(self) -> list[str]:
        """The keys of `exports`."""
        return [each.manifest["key"] for each in self.exports]

    @property
    def _record(self) -> Location:
        return changes_made_file(self.whole.path, self.whole.manifest)

    def _made(self) -> dict[str, str]:
        record = CHANGES_MADE.read(self._record)
        if record and record["whole"] == self.whole.manifest["key"]:
            return record["made"]
        return {}

    def check_complete(self, key: str) -> None:
        """Refuse to make the changes that have this key, if others were made that are not named."""
        made = self._made()
        unnamed = [path for other, path in made.items() if other not in (*self.keys, key)]
        if unnamed:
            flags = " ".join(f"--changed-since {shlex.quote(path)}" for path in unnamed)
            raise InputError(
                f"Changes were made from {self.whole.path} that are not named, so these would leave an index wrong. "
                f"Add {flags}, and give each night its own --out. If your index never took them, remove {self._record}."
            )
        self._write(made)  # If that is not allowed, fail before any work.

    def _write(self, made: dict[str, str]) -> None:
        CHANGES_MADE.write(self._record, {"whole": self.whole.manifest["key"], "made": made})

    def record(self, key: str, path: Location) -> None:
        """Note that the changes with this key have been written."""
        self._write(self._made() | {key: str(path)})


@dataclass(frozen=True)
class Changes:
    """Which nodes an index lacks, has stale vectors for, or must drop."""

    new: np.ndarray  # a flag for each node
    moved: np.ndarray
    gone: pa.Table


def _drift(then: Tensor, now: Tensor) -> Tensor:
    """1 less the cosine, for rows of one length. A change of length adds to it, since it changes inner products."""
    lengths = (then.norm(dim=1) * now.norm(dim=1)).clamp(min=1e-100)
    return ((then - now).square().sum(1) / (2 * lengths)).clamp(max=2)


def _hashes_of(ids: pa.Table) -> np.ndarray:
    hashes = id_hashes(pa.concat_arrays(ids["id"].chunks or [pa.array([], pa.string())]))
    for name in ids["type"].unique().to_pylist() if "type" in ids.column_names else ():
        hashes[pc.equal(ids["type"], name).to_numpy()] ^= type_salt(name)
    return hashes


def _joined(tables: list[pa.Table]) -> pa.Table:
    """One table of ids. Their type may have changed from night to night."""
    if len({table["id"].type for table in tables}) > 1:
        tables = [table.set_column(0, "id", id_text(table["id"])) for table in tables]
    return pa.concat_tables(tables, promote_options="default")


class _Replay:
    """Goes through an index's exports from the last to the first. The last word on a node is the one that counts."""

    def __init__(self, embedding: Embedding, graph: Graph, min_cosine: float) -> None:
        self.embedding = embedding
        self.find = Finder(graph)
        self.most_drift = max(1 - min_cosine, 1e-12)
        self.is_settled = np.zeros(graph.num_nodes, bool)
        self.is_held = np.zeros(graph.num_nodes, bool)
        self.has_moved = np.zeros(graph.num_nodes, bool)
        self.settled_strangers = np.empty(0, np.uint64)  # the hashes of ids that the graph lacks

    def rows(self, taken: Taken) -> Iterator[pa.Table]:
        """Compare an export's vectors with today's, and yield its ids that have gone."""
        manifest = taken.manifest
        strangers = [self.settled_strangers]
        for block in matched(taken.path, self.find):
            kept = np.flatnonzero((block.nodes >= 0) & ~self.is_settled[block.nodes])
            nodes = block.nodes[kept]
            drift = _drift(block.vectors(kept).double(), rows_of(self.embedding, nodes).double())
            self.has_moved[nodes] = (drift > self.most_drift).numpy()
            self.is_held[nodes] = True
            self.is_settled[nodes] = True
            lost = np.flatnonzero(block.nodes < 0)
            lost = lost[~np.isin(block.hashes[lost], self.settled_strangers)]
            strangers.append(block.hashes[lost])
            columns = {"id": block.ids[lost]}
            if "types" in manifest:
                columns["type"] = type_names(manifest["types"], block.start + lost)
            yield pa.table(columns)
        self.settled_strangers = np.concatenate(strangers)

    def removals(self, taken: Taken) -> None:
        """Note the ids that a file of changes took out of the index."""
        hashes = _hashes_of(read_gone(taken.path, taken.manifest))
        nodes = self.find(hashes)
        self.is_settled[nodes[nodes >= 0]] = True
        self.settled_strangers = np.concatenate([self.settled_strangers, hashes[nodes < 0]])


def changes_since(history: History, embedding: Embedding, graph: Graph, min_cosine: float) -> Changes:
    """Compare today's vectors with what an index holds. Every worker calls it."""
    replay = _Replay(embedding, graph, min_cosine)
    gone: list[pa.Table] = []
    for taken in reversed(history.exports):
        width = taken.manifest["width"]
        if width != embedding.width:
            raise InputError(
                f"{taken.path} has {width} columns and these vectors have {embedding.width}, so all have changed. "
                "Leave --changed-since out."
            )
        gone += replay.rows(taken)
        if "changes" in taken.manifest:
            replay.removals(taken)
    return Changes(~replay.is_held, replay.has_moved, _joined(gone))
