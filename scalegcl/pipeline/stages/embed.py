"""From a model to the run's own embeddings.npy."""

import time
from collections.abc import Mapping
from typing import Any

from scalegcl.base.settings import Settings
from scalegcl.base.strict import heed
from scalegcl.exports.content import Content
from scalegcl.exports.kept import KeptRows
from scalegcl.exports.npy import id_warnings, write_npy
from scalegcl.graph.store import Graph
from scalegcl.modelling.spectra import in_basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.stages.base import Sizes, Stage
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning import cache
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import eigenvector_usage, export_bytes, plan_inference
from scalegcl.report.figures import has_examples, needed_nodes
from scalegcl.storage.exports import NpyFiles, key_at, manifest_at
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import Provenance
from scalegcl.storage.migrations.runs import released_embedding_key
from scalegcl.vectors.model import Model

MORE_DISK = "choose another --out, set embed.precision=float16, or raise --memory so that the tiles stay in RAM"


def embedding_key(model_id: str, fingerprint: str, settings: Settings) -> str:
    """What identifies the vectors that a model gives a graph."""
    return digest(model_id, fingerprint, settings.embed.identity())


def provenance(space: Workspace, model: Model, key: str, warnings: list[str]) -> Provenance:
    """The record of what made an export."""
    record: Provenance = {
        "key": key,
        "model": model.id,
        "method": space.settings.method,
        "graph": {"name": space.graph.name, "fingerprint": space.graph.fingerprint, "folder": str(space.graph.folder)},
        "embed": space.settings.embed.model_dump(),
        "warnings": warnings,
    }
    if model.alignment:
        record["fits"] = model.alignment.fits
    return record


class Embed(Stage):
    """The stage that computes every node's vector, and writes embeddings.npy."""

    name = "embed"
    title = "Computing the vectors"
    needs = ("train",)

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self.export = NpyFiles.at(run.root / "embeddings.npy")

    @property
    def files(self) -> list[Location]:
        return [self.export.vectors, self.export.ids, self.export.manifest]

    @property
    def stale_files(self) -> list[Location]:
        return []

    def keys(self, settings: Settings) -> tuple[str, str]:
        """The wanted embeddings' key, and the key that they have if an earlier release wrote them."""
        manifest = self.folder.started()
        assert manifest["model"] is not None
        made_from = manifest["model"]["id"], manifest["graph"]["fingerprint"]
        return embedding_key(*made_from, settings), released_embedding_key(*made_from, settings)

    def is_current(self, settings: Settings) -> bool:
        return key_at(self.export.vectors) in self.keys(settings)

    def cost(self, sizes: Sizes) -> Cost:
        plan = plan_inference(sizes.shape, sizes.settings, sizes.resources, sizes.workers.size)
        written = export_bytes(sizes.shape, sizes.settings)
        usage = plan.with_export(written) | eigenvector_usage(
            sizes.shape, sizes.settings, sizes.resources, sizes.workers.size
        )
        cached = cache.for_embedding(sizes.shape, sizes.settings, sizes.resources, self._kept_rows(sizes))
        return Cost(self.name, usage, written, self.folder.root, MORE_DISK, cached)

    def _kept_rows(self, sizes: Sizes) -> int:
        shape = sizes.shape
        needs_all = has_examples(shape.nodes, sizes.settings.encoder.width) or shape.labelled == shape.nodes
        if not needs_all:
            return shape.labelled
        if self.folder.root.remote:
            return shape.nodes
        return 0

    def rows_to_keep(self, graph: Graph, width: int) -> KeptRows:
        """A holder for the rows that scoring and the report will read."""
        return KeptRows(needed_nodes(graph, width), graph.num_nodes, self.export.vectors)

    def run(self, space: Workspace) -> None:
        started = time.monotonic()
        settings = space.settings.embed
        with space.workers.shared_errors():
            model = Train(self.folder).finished_model()
        key = embedding_key(model.id, space.graph.fingerprint, space.settings)
        space = in_basis(space, model.basis)
        with space.vectors(model, key) as embedding:
            content = Content(
                embedding, space.graph, settings.precision, provenance(space, model, key, embedding.warnings())
            )
            content.record["warnings"] += space.workers.on_rank_0(lambda: id_warnings(content))
            space.workers.on_rank_0(lambda: heed(content.record["warnings"]))
            space.kept[key] = self.rows_to_keep(space.graph, embedding.width)
            write_npy(content, self.export, space.workers, space.kept[key])
        space.workers.on_rank_0(lambda: self.folder.add_seconds(self.name, time.monotonic() - started))

    def result(self) -> Mapping[str, Any]:
        return manifest_at(self.export.vectors)
