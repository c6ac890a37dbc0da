"""Every node's nearest nodes, as a file. Finished parts stay in a work folder, so a killed job resumes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.base.parallel import power_of_two, spans
from scalegcl.exports.answers import write_answers
from scalegcl.exports.approximate import Index
from scalegcl.exports.mapped import Mapped
from scalegcl.exports.neighbors import Search, is_arbitrary
from scalegcl.exports.rows import Found, list_table, resumable
from scalegcl.graph.store import Graph
from scalegcl.inference.ranking import SCORES_AT_ONCE, Pairs, Ranking, links_of, with_selves
from scalegcl.machine.resources import Resources
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location

MOST_QUERIES = 2**13  # in a part
EXACT_PRODUCTS = 2**43  # for each thread: about five minutes
GPU_THREADS = 500  # A GPU multiplies about as fast as so many.
CHECKED = 500
WANTED_RECALL = 0.95


def is_too_slow(search: Search, width: int, resources: Resources) -> bool:
    """Whether an exact search of this size takes so long that an approximate one is the default."""
    (a, b), (c, d) = map(search.span, (search.source, search.target))
    return (b - a) * (d - c) * width > EXACT_PRODUCTS * (GPU_THREADS if resources.device.is_gpu else resources.threads)


@dataclass(frozen=True)
class Lists:
    """One search for every node's nearest nodes, exact or approximate."""

    export: Mapped
    search: Search
    count: int
    graph: Graph | None  # the export's, if it is at hand
    unlinked: bool  # whether its edges are barred
    resources: Resources
    approximate: bool
    askers: np.ndarray | None = None  # None is all the nodes of the type that asks.

    @property
    def _values(self) -> int:
        """The most values that one array may hold."""
        return max(min(self.resources.memory, self.resources.gpu_room or 2**62) // 64, 1)

    def _rows(self, nodes: np.ndarray | slice) -> Tensor:
        return torch.from_numpy(self.search.prepared(self.export.vectors[nodes]))

    def _barred(self, nodes: np.ndarray) -> Pairs:
        return with_selves(nodes, links_of(self.graph, nodes) if self.graph and self.unlinked else None)

    def _exact(self, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        device = self.resources.device
        first, last = self.search.span(self.search.target)
        at_once = max(min(SCORES_AT_ONCE, self._values // device.grain), 1)
        ranking = Ranking(self._rows(nodes), self.count, self._barred(nodes), device, at_once)
        for start, stop in spans(last - first, max(1, min(self._values, 2**23) // self.export.manifest["width"])):
            ranking.offer(first + start, self._rows(slice(first + start, first + stop)))
        return ranking.result()

    @cached_property
    def _index(self) -> tuple[Index, float]:
        """Build the approximate index, and measure its recall.

        One sample of queries sets how far it looks, and another measures its recall.
        """
        index = Index(
            self._rows, self.search.span(self.search.target), self.export.manifest["width"], self.resources.memory
        )
        samples = np.random.default_rng(0).integers(*self.search.span(self.search.source), (2, CHECKED))
        truths = [self._exact(nodes)[1] for nodes in samples]

        def recall(sample: int) -> float:
            found = self._through(index, samples[sample])[1]
            truth = truths[sample]
            return float((truth[:, :, None] == found[:, None]).any(2)[truth >= 0].float().mean().nan_to_num(1))

        while index.probes < index.lists and recall(0) < WANTED_RECALL:
            index.probes *= 2
        return index, recall(1)

    def _through(self, index: Index, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        scores, found = index.search(self._rows(nodes), self.count, self._barred(nodes))
        short = found[:, -1] < 0
        if short.any():
            scores[short], found[short] = self._exact(nodes[short.numpy()])
        return scores, found

    @property
    def recall(self) -> float | None:
        """The share of the exact neighbours that an approximate search finds."""
        if self.approximate:
            return self._index[1]
        return None

    def _find(self, nodes: np.ndarray) -> Found:
        scores, found = self._through(self._index[0], nodes) if self.approximate else self._exact(nodes)
        return scores.numpy(), found.numpy()

    def parts(self, work: Location) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Search a few queries at a time, and yield them with their scores and their nodes."""
        if self.askers is not None:
            return iter([(self.askers, *self._find(self.askers))])
        width = self.export.manifest["width"]
        size = min(MOST_QUERIES, power_of_two(self._values // (width + 8 * self.count)))
        about = self.export.manifest["key"], self.search.source, self.search.target, self.count, self.approximate
        folder = work / digest(about, self.unlinked)
        return resumable(self._find, self.search.span(self.search.source), size, folder, "Searching")


def write_lists(lists: list[Lists], out: Location, work: Location) -> dict[str, Any]:
    """Run the searches, write their lists to one file, and return a summary."""
    export = lists[0].export
    ids = partial(export.ids, kinds=[each.search.source for each in lists])
    found_ids = partial(export.ids, kinds=[each.search.target for each in lists])
    without_list = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal without_list
        for own in lists:
            for nodes, scores, found in own.parts(work):
                is_found = found >= 0
                arbitrary = is_arbitrary(nodes, np.where(is_found, scores, 0), own.graph) & is_found.any(1)
                without_list += int(arbitrary.sum())
                found[arbitrary] = -1
                yield list_table(nodes, scores, found, own.search, ids, found_ids)

    described = [
        {
            "from": each.search.source and each.search.source["name"],
            "to": each.search.target and each.search.target["name"],
            "measure": each.search.measure,
            "exact": not each.approximate,
            "recall": each.recall,
        }
        for each in lists
    ]
    about = {"model": export.manifest["model"], "unlinked": lists[0].unlinked, "searches": described}
    written = write_answers(out, tables(), json.dumps(about))
    return about | {"out": str(out), "rows": written, "without_list": without_list}
