"""From labels to a predictor, and from a predictor to its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import torch
import xxhash

from scalegcl.answers.predict.inputs import Builder, Inputs, Recipe
from scalegcl.answers.predict.known import Known
from scalegcl.answers.predict.leaks import refuse_leaks
from scalegcl.answers.predict.learning import Learner
from scalegcl.answers.predict.predictor import Predictor
from scalegcl.answers.predict.reasons import reason_columns
from scalegcl.answers.predict.scoring import held_out_arrays, scores_of
from scalegcl.answers.scored import Scored
from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.base.strict import heed
from scalegcl.columns.labels import YES
from scalegcl.evaluation.tasks import Classes, Task, task_of
from scalegcl.sources.tables.late_labels import Labels
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import type_named
from scalegcl.storage.manifests import ClassifierManifest
from scalegcl.storage.npy import raw


def key_of(scored: Scored, labels: Labels) -> str:
    """What identifies a predictor: the vectors and the labels that it is fitted on."""
    hasher = xxhash.xxh3_128(raw(labels.nodes))
    hasher.update(raw(labels.truth))
    return digest("blend", scored.export.manifest["key"], labels.names, labels.source, hasher.hexdigest())


def posed(labels: Labels) -> tuple[Labels, Task]:
    """The labels without any class that no node has, and their task. Of yes and no, yes is looked for."""
    if not len(labels.nodes):
        raise InputError(f"No node has a label in {labels.source}. Give a table of ids and labels with --labels.")
    task = task_of(labels.truth, len(labels.names))
    if not task.varies:
        raise InputError(f"Every label in {labels.source} is the same. It takes at least two classes, or two numbers.")
    if not isinstance(task, Classes):
        return labels, task
    if labels.truth.ndim > 1:
        truth = labels.truth[:, task.present]
    else:
        truth = np.searchsorted(task.present, labels.truth)
    names = [labels.names[each] for each in task.present]
    yes = [place for place, name in enumerate(names) if name.casefold() in YES]
    is_yes_or_no = task.is_binary and len(yes) == 1 and "2" not in names
    task = replace(task, counts=task.counts[task.present], wanted=yes[0] if is_yes_or_no else None)
    task = replace(task, by_accuracy=not task.is_binary)  # That is what the likeliest class is best for.
    return replace(labels, truth=truth, names=names), task


@dataclass(frozen=True)
class Applied:
    """A predictor with its inputs for one graph."""

    predictor: Predictor
    scored: Scored
    known: Known | None
    inputs: Inputs | None

    @classmethod
    def learnt(cls, labels: Labels, name: str, scored: Scored, warnings: list[str], work: Path) -> Self:
        """Learn from these labels."""
        key = key_of(scored, labels)
        labels, task = posed(labels)
        graph = scored.graph
        memory = scored.question.resources().memory
        known = Known.dealt(labels.nodes, labels.truth, task)
        warnings = warnings + refuse_leaks(graph, labels.kind, known, labels.column)
        heed(warnings)
        recipe = Recipe.of(graph, scored.question.run.trained()["settings"]["inputs"])
        builder = Builder(graph, recipe, graph.range_of(labels.kind), memory, work)
        inputs = Inputs.built(builder, known, task, name, labels.names, learns=True)
        blend, held_out = Learner(task, known, scored.vectors, inputs, memory).learn()
        manifest = scored.export.manifest
        about = ClassifierManifest(
            key=key,
            model=manifest["model"],
            embed=manifest["embed"],
            type=labels.kind,
            classes=labels.names,
            several=labels.truth.ndim > 1,
            labels=labels.source,
            graph=manifest["graph"],
            labelled=len(labels.nodes),
            scores=scores_of(task, held_out) if held_out else None,
            warnings=warnings,
        )
        predictor = Predictor(about, task, blend, recipe, known.arrays(graph), held_out_arrays(task, held_out))
        return cls(predictor, scored, known, inputs)

    @classmethod
    def of(cls, predictor: Predictor, name: str, scored: Scored, work: Path) -> Self:
        """Compute a finished predictor's inputs."""
        if predictor.recipe is None:
            return cls(predictor, scored, None, None)
        graph = scored.graph
        known = Known.restored(predictor.known, graph)
        wanted = graph.range_of(predictor.about["type"])
        builder = Builder(graph, predictor.recipe.for_graph(graph), wanted, scored.question.resources().memory, work)
        return cls(
            predictor, scored, known, Inputs.built(builder, known, predictor.task, name, predictor.about["classes"])
        )

    def _columns(self, rows: np.ndarray, threshold: float | None, explain: bool) -> dict[str, pa.Array]:
        predictor = self.predictor
        vectors = torch.from_numpy(np.asarray(self.scored.export.vectors[rows])).float()
        inputs = np.empty((len(rows), 0), np.float32)
        if self.inputs:
            inputs = self.inputs(self.scored.nodes_of(rows))
        outputs = predictor.blend.outputs(vectors, inputs)
        columns = predictor.task.columns(outputs, predictor.about["classes"], threshold)
        if self.known:
            columns["learnt_from"] = pa.array(self.known.places_of(self.scored.nodes_of(rows)) >= 0)
        if explain and self.inputs:
            columns |= reason_columns(predictor.blend, predictor.task, self.inputs.names, vectors, inputs, outputs)
        return columns

    def tables(self, threshold: float | None, explain: bool) -> Iterator[pa.Table]:
        """Predict the nodes of the labels' type, a table at a time."""
        export = self.scored.export
        blend = self.predictor.blend
        kind = None
        first = 0
        last = len(export.vectors)
        if self.predictor.about["type"]:
            kind = type_named(export.manifest.get("types", []), self.predictor.about["type"], "The export")
            first = kind["start"]
            last = kind["stop"]
        width, outputs = blend.weights.shape[1:]
        values = width + 4 * outputs + explain * len(blend.centre) * outputs
        size = max(1, min(self.scored.question.resources().memory // 128, 2**22) // values)
        with track("Predicting", last - first, "nodes") as meter:
            for start, stop in spans(last - first, size) or [(0, 0)]:
                rows = np.arange(first + start, first + stop)
                columns = {"id": export.ids(rows, [kind])} | self._columns(rows, threshold, explain)
                if kind:
                    columns["type"] = pa.repeat(kind["name"], len(rows))
                yield pa.table(columns)
                meter.advance(len(rows))
