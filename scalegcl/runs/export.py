"""Embeddings for somewhere other than the run: another format, some of the nodes, or another graph."""

from dataclasses import replace
from typing import Any

import xxhash

from scalegcl.base.errors import InputError
from scalegcl.exports import npy, parquet
from scalegcl.exports.content import Content
from scalegcl.exports.selection import select
from scalegcl.inference.embedding import embed
from scalegcl.model.model_file import Model
from scalegcl.planning.job import check_disk, plan_stages
from scalegcl.runs.embed import record
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.job import Export
from scalegcl.runs.sharing import exclusive
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.exports import NpyFiles, manifest_at
from scalegcl.storage.formats import digest
from scalegcl.storage.location import PARTIAL, Location


def check_export(request: Export, run: RunFolder) -> None:
    out = Location(request.out)
    if request.format == "parquet":
        parquet.check_target(out)
    elif NpyFiles.at(out).vectors.url == run.embeddings.vectors.url:
        raise InputError(f"{out} is where the run keeps its own embeddings. Choose another --out.")
    else:
        npy.check_target(NpyFiles.at(out))
    if out.remote and "/" not in out.url.partition("://")[2]:
        raise InputError(f"{out} is a whole bucket. Give a folder in it.")


def export(space: Workspace, run: RunFolder, request: Export) -> dict[str, Any]:
    """It only reads the run, so several exports can go on at once."""
    out, team, graph = Location(request.out), space.team, space.graph
    target = out if request.format == "parquet" else NpyFiles.at(out).vectors
    work = target.parent / f"._{target.name}{PARTIAL}"
    with team.together():
        check_export(request, run)
        model = Model.read(run.model)
        encoder = model.encoder_for(graph)
        nodes = select(graph, request.ids) if request.ids else None
    facts = record(space, model)
    key = digest(facts["key"], None if nodes is None else xxhash.xxh3_128_hexdigest(nodes.data))
    if (current := team.lead(lambda: manifest_at(target, quietly=True))) and current["key"] == key:
        return current

    with exclusive(work, team):
        with team.together():
            plans = plan_stages(graph.shape, space.settings, space.resources, team, ["embed"])
            check_disk(plans if nodes is None else {}, graph.shape, space.settings, graph.folder, work)
        with replace(space, scratch=work / "scratch").engine(facts["key"]) as engine:
            embedding = embed(engine, encoder, graph.x, space.settings.embed)
            facts |= {"key": key, "warnings": team.lead(embedding.warnings)}
            content = Content(embedding, graph, space.settings.embed.precision, facts, nodes)
            if request.format == "parquet":
                parquet.write_parquet(content, out, work, team)
            else:
                npy.write_npy(content, NpyFiles.at(out), team)
    team.lead(work.remove)
    return team.lead(lambda: manifest_at(target)) or {}
