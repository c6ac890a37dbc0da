"""From a run's embeddings to its scores, beside the baselines', and to its report."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from scalegcl import config
from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage
from scalegcl.evaluation.holdout import Selection
from scalegcl.exports.kept import KeptRows
from scalegcl.model import tensor_files
from scalegcl.modelling.scoring import RunModels, score_classification, score_links
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.stages.base import Sizes, Stage
from scalegcl.pipeline.stages.embed import MORE_DISK, Embed
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning import cache
from scalegcl.planning.baselines import too_costly
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import plan_inference, plan_probe
from scalegcl.report.figures import examples, loss_curve, scatter_points
from scalegcl.report.page import Evaluated, write_report
from scalegcl.report.summary import BASELINES, is_trained
from scalegcl.report.verdict import model_warnings
from scalegcl.storage.exports import finished_manifest
from scalegcl.storage.formats import Content, Foreign, Format, digest
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import FIGURES, METRICS, Figures, Metrics, Scores
from scalegcl.storage.migrations.runs import released_metrics_key
from scalegcl.storage.run_files import read_checked, rewriting

TIMED = ("prepare", "train", "embed", "evaluate")


class Evaluate(Stage):
    """The stage that scores the vectors, and writes metrics.json and the report."""

    name = "evaluate"
    title = "Scoring the vectors, and writing the report"
    needs = "embed", "holdout"

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self.metrics = run.root / "metrics.json"
        self.figures = run.root / "figures.json"
        self.report = run.root / "report.html"

    @property
    def files(self) -> list[Location]:
        return [self.metrics, self.figures, self.report]

    def keys(self, settings: Settings) -> tuple[str, str]:
        """The wanted scores' key, and the key that they have if an earlier release wrote them."""
        also: list[object] = []
        test_edges = Selection.for_scoring(settings).file_digests()
        if test_edges:
            also.append(test_edges)
        model = self.folder.trained()["model"]
        if model and model.get("check"):  # More steps may end in the same untrained model, with another check.
            also.append(model["check"])
        vectors, released_vectors = Embed(self.folder).keys(settings)
        key = digest(vectors, settings.evaluate.identity(), *also)
        return key, released_metrics_key(released_vectors, settings, also)

    def is_current(self, settings: Settings) -> bool:
        try:
            return self.result().get("key") in self.keys(settings)
        except Damaged:
            return False

    def cost(self, sizes: Sizes) -> Cost:
        inference = plan_inference(sizes.shape, sizes.settings, sizes.resources, sizes.workers.size)
        usage = plan_probe(sizes.shape, sizes.settings, sizes.resources, inference.held)
        scores_links = sizes.settings.evaluate.enabled and Selection.for_scoring(sizes.settings)
        if scores_links or (sizes.settings.evaluate.controls and usage != Usage()):
            usage |= inference.usage
        cached = cache.for_scoring(sizes.shape, sizes.settings, sizes.resources)
        return Cost(self.name, usage, 0, self.folder.root, MORE_DISK, cached)

    def run(self, space: Workspace) -> None:
        started = time.monotonic()
        settings = space.settings
        train = Train(self.folder)
        record = space.workers.on_rank_0(self.folder.trained)["model"]
        assert record is not None
        models = RunModels(train.initial_model, train.finished_model, is_trained(record))
        embed = Embed(self.folder)
        exported = space.workers.on_rank_0(lambda: finished_manifest(embed.export.vectors))
        rows = space.kept.pop(exported["key"], None) or embed.rows_to_keep(space.graph, exported["width"])
        warnings: list[str] = []
        scores = Scores(split=None, probe=None, valid=None, test=None, fairness=None, link_prediction=None)
        scores |= {"controls": dict.fromkeys(BASELINES), "table": None, "verdict": None}
        if settings.evaluate.enabled and space.graph.has_labels:
            scores |= score_classification(space, models, rows, warnings)
        if settings.evaluate.enabled and Selection.for_scoring(settings):
            scores["link_prediction"] = score_links(space, models, warnings)
        space.workers.on_rank_0(lambda: self._write(space, rows, scores, warnings, time.monotonic() - started))

    def _write(self, space: Workspace, rows: KeptRows, scores: Scores, warnings: list[str], seconds: float) -> None:
        graph = space.graph
        settings = space.settings
        manifest = self.folder.add_seconds(self.name, seconds)
        exported = finished_manifest(rows.export)
        assert manifest["model"] is not None
        steps = manifest["model"]["steps"]
        asked = Train(self.folder).wanted_steps(manifest, settings)
        if steps != asked:
            warnings.append(
                f"These scores are of the model at step {steps}. The settings are those of an extension to step "
                f"{asked}, which has not finished."
            )
        losses = self._losses(warnings)[:steps]
        metrics: Metrics = {
            "key": self.keys(settings)[0],
            "method": settings.method,
            "seed": settings.seed,
            "graph": {"name": graph.name, "nodes": graph.num_nodes, "edges": graph.shape.edges // 2},
            "synthetic": graph.manifest["notes"].get("synthetic", False),
            "steps": steps,
            "check": manifest["model"].get("check"),
            "refresh": manifest["model"].get("refresh"),
            "seconds": {stage: manifest["seconds"].get(stage) for stage in TIMED},
            "training_memory": manifest["memory"],
            "warnings": [*graph.manifest["notes"].get("warnings", []), *exported["warnings"], *dict.fromkeys(warnings)]
            + model_warnings(manifest["model"]),
            **scores,
        }
        if settings.evaluate.controls and (metrics["test"] or metrics["link_prediction"]):
            metrics["left_out"] = [*too_costly(graph.shape, settings), *scores.get("left_out", [])]
        if "fine_tuning" in manifest["model"]:
            metrics["fine_tuning"] = manifest["model"]["fine_tuning"]
        has_short_batch = graph.num_nodes % settings.batch_size(graph.num_nodes) > 0
        curve = loss_curve(losses, has_short_batch * settings.steps_per_epoch(graph.num_nodes))
        figures = Figures(loss=curve, map=scatter_points(rows, graph))
        figures["neighbours"] = examples(rows, graph, exported["width"])
        with rewriting(self.folder.root, self.figures, self.metrics):
            FIGURES.write(self.figures, figures)
            write_report([self.evaluated(metrics)], self.report, ours=True)
            METRICS.write(self.metrics, metrics)  # Last, because it marks the stage as done.

    def _losses(self, warnings: list[str]) -> np.ndarray:
        checkpoint = Train(self.folder).checkpoint
        try:
            if checkpoint.exists():
                return tensor_files.read_checkpoint(checkpoint)[0]["losses"].numpy()
            return np.empty(0)
        except InputError:
            warnings.append(
                "The checkpoint is damaged, so the report has no loss curve, and training cannot go on from it."
            )
            return np.empty(0)

    def _read(self, format: Format[Content], file: Location) -> Content | None:
        if not file.exists():
            return None
        try:
            return format.parse(read_checked(file, "Run scalegcl evaluate again"), file)
        except Damaged:
            with suppress(Damaged, Foreign):
                format.read(file)  # A newer format is refused as such, and is not replaced.
            raise

    def evaluated(self, metrics: Metrics | None = None) -> Evaluated:
        """What a report shows of the run."""
        root = self.folder.root
        settings = dict(config.flatten(self.folder.started()["settings"]))
        metrics = metrics or self._read(METRICS, self.metrics)
        figures = self._read(FIGURES, self.figures)
        if metrics is None or figures is None:
            raise InputError(f"{root} has not been evaluated. Run scalegcl evaluate {root} first.")
        return Evaluated(self.folder.home, settings, dict(metrics), figures)

    def result(self) -> Mapping[str, Any]:
        return self._read(METRICS, self.metrics) or {}
