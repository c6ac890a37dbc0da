"""The embedding stage: from a model to an export."""

import time
from typing import Any

from scalegcl.exports.content import Content
from scalegcl.exports.npy import write_npy
from scalegcl.inference.embedding import embed
from scalegcl.model.model_file import Model
from scalegcl.runs.folder import RunFolder, embedding_key
from scalegcl.runs.workspace import Workspace


def record(space: Workspace, model: Model) -> dict[str, Any]:
    """What an export says of its making."""
    return {
        "key": embedding_key(model.id, space.graph.fingerprint, space.settings),
        "model": model.id,
        "method": space.settings.method,
        "graph": {"name": space.graph.name, "fingerprint": space.graph.fingerprint},
        "embed": space.settings.embed.model_dump(),
    }


def embed_run(space: Workspace, run: RunFolder) -> None:
    """Write the run's own embeddings.npy."""
    started, settings = time.monotonic(), space.settings.embed
    with space.team.together():
        model = Model.read(run.model)
    facts = record(space, model)
    with space.engine(facts["key"]) as engine:
        embedding = embed(engine, model.encoder, space.graph.x, settings)
        facts["warnings"] = space.team.lead(embedding.warnings)
        write_npy(Content(embedding, space.graph, settings.precision, facts), run.embeddings, space.team)
    space.team.lead(lambda: run.add_seconds("embed", time.monotonic() - started))
