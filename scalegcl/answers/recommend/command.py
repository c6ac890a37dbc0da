"""`scalegcl recommend`: learn a ranker for a graph, and write lists or the scores of given pairs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from scalegcl.answers.names import names_of
from scalegcl.answers.recommend.learning import learn
from scalegcl.answers.recommend.recommender import Moment, Weights
from scalegcl.answers.recommend.vectors import Embedder
from scalegcl.answers.scored import Question
from scalegcl.base.errors import InputError
from scalegcl.base.progress import quiet
from scalegcl.base.sizes import require
from scalegcl.base.strict import heed, warn
from scalegcl.evaluation.holdout import Selection
from scalegcl.exports.answers import check_answers, write_answers
from scalegcl.exports.neighbors import Search
from scalegcl.exports.rows import list_table, resumable
from scalegcl.exports.selection import select_known
from scalegcl.graph.derived import derived
from scalegcl.graph.store import Graph
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.finding import graph_of_run
from scalegcl.pipeline.locking import exclusive
from scalegcl.sources import prepare
from scalegcl.sources.tables.lookups import find_nodes, read_ends
from scalegcl.storage.cache import Cache, using_cache
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import type_named
from scalegcl.storage.location import PARTIAL, Location
from scalegcl.storage.npy import raw

RANKER_VERSION = 2  # Raise it when the signals change, so that no ranker comes from the cache.
MOST_COUNT = 1000
LISTS_A_PART = 2**18  # rows
BYTES_A_NODE = 100
BYTES_AT_LEAST = 2**26


@dataclass(frozen=True)
class Request:
    """What `recommend` is asked for, beside the graph."""

    source: str | None = None
    target: str | None = None
    count: int = 10
    repeats: bool = False
    among: str | None = None


def _search(graph: Graph, request: Request) -> Search:
    """Which type asks for which. By default, an edge table's source asks for its targets."""
    source, target = (
        type_named(graph.types, name, graph.name)["name"] if name else None for name in (request.source, request.target)
    )
    if not graph.types:
        return Search(None, None, graph.num_nodes)
    relations = [tuple(ends) for ends in graph.manifest.get("relations", [])]
    for possible in (relations, [ends[::-1] for ends in relations]):
        fitting = [ends for ends in dict.fromkeys(possible) if source in (None, ends[0]) and target in (None, ends[1])]
        if fitting[1:]:
            options = " or ".join(f"--from {one} --to {other}" for one, other in fitting)
            raise InputError(f"{graph.name} has several kinds of link. Say which to recommend: {options}.")
        if fitting:
            return Search(*(type_named(graph.types, name, graph.name) for name in fitting[0]), graph.num_nodes)  # type: ignore[call-arg, arg-type]
    raise InputError(
        f"No edge of {graph.name} joins {source or 'a node'} to {target or 'a node'}, so nothing can be learnt. "
        "For similar nodes, use scalegcl neighbors."
    )


@dataclass(frozen=True)
class Recommender:
    """A run's ranker for one graph and one kind of link."""

    question: Question
    request: Request

    @cached_property
    def graph(self) -> Graph:
        """The run's graph, or the newer one."""
        question = self.question
        question.check()
        if self.request.count not in range(1, MOST_COUNT + 1):
            raise InputError(f"--count {self.request.count} must be from 1 to {MOST_COUNT:,}.")
        host = question.resources()
        if question.graph:
            graph = prepare.load(prepare.find(question.graph, question.data_root), host)
        else:
            graph = graph_of_run(question.run, question.data_root, host)
        if not graph.shape.edges:
            raise InputError(f"{graph.name} has no edges, so there is nothing to recommend by.")
        require("Recommending", BYTES_AT_LEAST + BYTES_A_NODE * graph.num_nodes, host.memory, "RAM", "Raise --memory")
        graph.check()
        heed(graph.manifest["notes"].get("warnings", []))
        return graph

    @cached_property
    def search(self) -> Search:
        """The two types."""
        return _search(self.graph, self.request)

    @cached_property
    def _among(self) -> np.ndarray | None:
        if not self.request.among:
            return None
        return select_known(self.graph, self.request.among, self.search.target)

    @cached_property
    def _embed(self) -> Embedder:
        return Embedder(self.question, self.graph, self.search)

    def _moment(self, selection: Selection, graph: Graph, among: np.ndarray | None = None) -> Moment:
        request = self.request
        return Moment.of(
            graph,
            self._embed(selection, graph),
            self.search,
            request.count,
            request.repeats,
            self.question.resources(),
            among,
        )

    @cached_property
    def _key(self) -> str:
        asked = self.search.source, self.search.target, self.request.count, self.request.repeats
        return digest(RANKER_VERSION, self.graph.fingerprint, self._embed.identity, asked)

    @cached_property
    def _learnt(self) -> tuple[Weights, dict[str, Any] | None]:
        def build(work: Path) -> None:
            weights, scores = learn(self.graph, self._moment)
            for name, array in vars(weights).items():
                np.save(work / f"{name}.npy", array)
            np.save(work / "scores.npy", np.frombuffer(json.dumps(scores).encode(), np.uint8))

        arrays = {name: np.array(each) for name, each in derived(Cache.RANKERS.entry(self._key), build).items()}
        scores = json.loads(arrays.pop("scores").tobytes())
        return Weights(**arrays), scores

    def _ready(self) -> tuple[Moment, Weights]:
        """Check the rest of the request, and then do the long work."""
        among = self._among
        heed()
        weights = self._learnt[0]
        with quiet():
            return self._moment(Selection(), self.graph, among), weights

    def _about(self) -> dict[str, Any]:
        search = self.search
        return {
            "command": "recommend",
            "graph": {"name": self.graph.name, "fingerprint": self.graph.fingerprint},
            "from": search.source and search.source["name"],
            "to": search.target and search.target["name"],
            "count": self.request.count,
            "repeats": self.request.repeats,
            "among": None if self._among is None else len(self._among),
            "scores": self._learnt[1],
        }

    def _table(self, askers: np.ndarray, scores: np.ndarray, found: np.ndarray) -> pa.Table:
        search = self.search
        ids = (partial(self.graph.ids_of, kind=kind) for kind in (search.source, search.target))
        return list_table(askers, scores, found, search, *ids)

    def some(self, ids: Sequence[str]) -> tuple[pa.Table, dict[str, Any]]:
        """The lists of a few nodes."""
        source = self.search.source
        askers = find_nodes(self.graph.ids, self.search.span(source), pa.array(ids, pa.string()))
        if (askers < 0).any():
            unknown = ids[int(askers.argmin())]
            raise InputError(
                f"{self.graph.name} has no {source['name'] if source else 'node'} with the id {unknown}. "
                "For one that is new, prepare a graph whose node table has it, and give that with --graph."
            )
        moment, weights = self._ready()
        return self._table(askers, *moment.lists(askers, weights)), self._about()

    def every(self, work: Location) -> tuple[Iterator[pa.Table], dict[str, Any]]:
        """Every asker's list. Finished parts stay in `work`."""
        moment, weights = self._ready()
        among = None if self._among is None else xxhash.xxh3_128_hexdigest(raw(self._among))
        size = max(1, min(LISTS_A_PART, moment.host.memory // 1024) // self.request.count)
        span = self.search.span(self.search.source)
        parts = resumable(
            lambda askers: moment.lists(askers, weights), span, size, work / digest(self._key, among), "Recommending"
        )
        return (self._table(*part) for part in parts), self._about()

    def pairs(self, path: str) -> tuple[pa.Table, dict[str, Any]]:
        """The score of each row of a file of pairs, in its order. A pair with an unknown end has none."""
        graph = self.graph
        kinds = self.search.source, self.search.target
        ends = read_ends(graph, path, [kind["name"] for kind in kinds if kind])
        pairs = np.stack(
            [find_nodes(graph.ids, self.search.span(kind), ids) for kind, ids in zip(kinds, ends, strict=True)], 1
        )
        is_known = (pairs >= 0).all(1)
        if not is_known.any():
            raise InputError(
                f"No pair in {path} joins two nodes of {graph.name}. Check its ids, and its columns' order."
            )
        if not is_known.all():
            warn(
                f"{(~is_known).sum():,} of the pairs in {path} have an end that is not in the graph, and get no score."
            )
        moment, weights = self._ready()
        scores = np.zeros(len(pairs), np.float32)
        is_possible = is_known & (pairs[:, 0] != pairs[:, 1])
        scores[is_possible] = moment.pair_scores(pairs[is_possible], weights)
        is_linked = np.zeros(len(pairs), bool)
        is_linked[is_known] = graph.has_edges(pairs[is_known])
        ids, others = (graph.ids_as_stored(texts, kind) for kind, texts in zip(kinds, ends, strict=True))
        return pa.table(
            {"id": ids, "neighbor": others, "score": pa.array(scores, mask=~is_known), "linked": is_linked}
        ), self._about()


@using_cache()
def recommend(
    question: Question, request: Request, ids: Sequence[str], pairs: str | None, out: Location | None
) -> dict[str, Any]:
    """Answer for some ids, for a file of pairs, or else for every node. Without `out`, the result has the rows."""
    if out:
        check_answers(out, "recommend")
    recommender = Recommender(question, request)
    with question.resources().in_use():
        if not ids and not pairs:
            assert out is not None
            work = out.parent / f"._{out.name}{PARTIAL}"
            with exclusive(work, WorkerGroup()):
                tables, about = recommender.every(work)
                rows = write_answers(out, tables, json.dumps(about))
            work.remove()
            return about | {"out": str(out), "rows": rows}
        table, about = recommender.pairs(pairs) if pairs else recommender.some(ids)
    if out:
        return about | {"out": str(out), "rows": write_answers(out, [table], json.dumps(about))}
    names = names_of(recommender.graph.manifest, about["to"], table["neighbor"].unique().to_pylist())
    found = table.to_pylist()
    if names:
        found = [row | {"name": names.get(str(row["neighbor"]))} for row in found]
    return about | {"found": found}
