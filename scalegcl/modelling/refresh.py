"""Fitting a model's vectors to those of the run that it started from, and measuring how well they fit."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.progress import quiet, say
from scalegcl.exports.earlier import BLOCK_VALUES, Finder, matched, rows_of
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import unit_rows
from scalegcl.model.alignment import Alignment, rotation_between
from scalegcl.modelling.spectra import in_basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.report.verdict import LEAST_OVERLAP
from scalegcl.storage.exports import blocks_of, key_at, manifest_at
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import Refresh
from scalegcl.vectors.model import Model

FITTED_A_COLUMN = 8
LEAST_FITTED = 4096
TOP = 10
MOST_QUERIES = 1000
LEAST_QUERIES = 32
SEARCH_PRODUCTS = 2**37


def _shared(source: Location, graph: Graph, count: int, seed: int) -> tuple[np.ndarray, Tensor, float]:
    """Of about `count` old rows, those that the graph has: their nodes, their vectors, and their share."""
    rng = np.random.default_rng(seed)
    chance = count / manifest_at(source)["rows"]
    nodes = []
    rows = []
    drawn = 0
    for block in matched(source, Finder(graph)):
        chosen = rng.random(len(block.ids)) < chance
        kept = np.flatnonzero(chosen & (block.nodes >= 0))
        drawn += int(chosen.sum())
        nodes.append(block.nodes[kept])
        rows.append(block.vectors(kept))
    return np.concatenate(nodes), torch.cat(rows), sum(map(len, nodes)) / max(drawn, 1)


def _overlap(source: Location, old: Tensor, new: Tensor) -> float:
    """The share of each node's ten nearest old vectors that its new vector finds too.

    A row that ties with the tenth counts as found. A node's own old row is in neither list.
    """
    old = unit_rows(old)
    new = unit_rows(new)
    wanted, by_new, by_old = (old.new_empty(len(old), 0) for _ in range(3))
    for _, read in blocks_of(source, min(BLOCK_VALUES, old.shape[1] * 2**12)):
        rows = unit_rows(torch.from_numpy(read().astype(np.float32))).T
        before = old @ rows
        count = min(TOP + 1, wanted.shape[1] + rows.shape[1])
        wanted = torch.cat([wanted, before], 1).topk(count).values
        by_new, places = torch.cat([by_new, new @ rows], 1).topk(count)
        by_old = torch.cat([by_old, before], 1).gather(1, places)
    found = (by_old >= wanted[:, -1:] - 1e-6).sum(1) - 1
    return float(found.clamp(min=0).float().mean()) / max(wanted.shape[1] - 1, 1)


def aligned(space: Workspace, model: Model) -> tuple[Model, Refresh]:
    """Rotate the model's vectors onto its source run's, and measure the fit. Every worker calls it, with all edges."""
    workers = space.workers
    source = Location(space.settings.train.init_from)
    refresh = Refresh(source=str(source), shared=0, drift=None, overlap=None)
    if workers.on_rank_0(lambda: key_at(source)) is None:  # Nothing was measured, so it fits no index that we know of.
        return replace(model, alignment=model.alignment and replace(model.alignment, fits=[])), refresh
    say(f"Aligning the vectors to those of {source}")
    manifest = workers.on_rank_0(lambda: manifest_at(source))
    model = replace(model, alignment=None)
    fitted = max(LEAST_FITTED, FITTED_A_COLUMN * manifest["width"])
    asked = min(max(SEARCH_PRODUCTS // (manifest["rows"] * manifest["width"]), LEAST_QUERIES), MOST_QUERIES)
    nodes, old, refresh["shared"] = workers.on_rank_0(lambda: _shared(source, space.graph, fitted, 0))
    queries, old_queries, _ = workers.on_rank_0(lambda: _shared(source, space.graph, asked, 1))
    content = ["aligning", model.id, space.settings.embed.model_dump()]
    with quiet(), in_basis(space, model.basis).vectors(model, content) as vectors:
        if vectors.width != manifest["width"] or not len(nodes) or not len(queries):
            return model, refresh
        new = rows_of(vectors, nodes)
        new_queries = rows_of(vectors, queries)
    rotation = workers.on_rank_0(lambda: rotation_between(new, old))
    new_queries = new_queries @ rotation
    refresh["drift"] = float((unit_rows(new_queries) - unit_rows(old_queries)).square().sum(1).mean() / 2)
    refresh["overlap"] = overlap = workers.on_rank_0(lambda: _overlap(source, old_queries, new_queries))
    return replace(
        model, alignment=Alignment(rotation, [manifest["model"]] if overlap >= LEAST_OVERLAP else [])
    ), refresh
