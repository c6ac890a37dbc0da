"""`scalegcl predict`: choose or learn a predictor, and write what it says of each node."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scalegcl.answers.predict import labels as sources
from scalegcl.answers.predict.fitting import Applied, key_of, posed
from scalegcl.answers.predict.predictor import Predictor
from scalegcl.answers.predict.scoring import scores_at
from scalegcl.answers.predict.targets import A_FRAME, THE_GRAPH, Targets
from scalegcl.answers.scored import Question, Scored
from scalegcl.base.errors import InputError
from scalegcl.base.strict import heed
from scalegcl.evaluation.tasks import Numbers, Task
from scalegcl.exports.answers import check_answers, write_answers
from scalegcl.sources.tables.late_labels import Labels
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import temporary_folder, using_cache
from scalegcl.storage.exports import finished_manifest
from scalegcl.storage.location import Location
from scalegcl.storage.predictors import predictor_file
from scalegcl.vectors.space import Space


@dataclass(frozen=True)
class Request:
    """What `predict` is asked for, beside the nodes."""

    labels: Tables | None = None  # whose `nodes` is the file
    target: str | None = None
    task: str | None = None
    threshold: float | None = None
    explain: bool = False
    is_frame: bool = False  # whether the file only stands for a DataFrame

    def check(self) -> None:
        """Refuse what is wrong whatever the run holds."""
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold {self.threshold} must be a probability between 0 and 1, such as 0.2.")
        if self.task not in (None, "classes", "number"):
            raise InputError(f"--task {self.task} must be classes or number.")
        if self.labels and not Location(str(self.labels.nodes)).exists():
            raise InputError(f"{self.labels.nodes} does not exist. Check --labels.")

    def check_task(self, task: Task, name: str) -> None:
        """Refuse a threshold that the target has no use for."""
        if self.threshold is not None and not task.takes_threshold:
            raise InputError(
                f"--threshold is for two classes or several labels a node, and {name} is neither. Leave it out."
            )


@dataclass(frozen=True)
class Choice:
    """The target of a command, and its predictor."""

    name: str
    applied: Applied
    is_new: bool


@dataclass(frozen=True)
class Chooser:
    """Finds the predictor that a command means, and learns it if the run has none that is current."""

    request: Request
    scored: Scored
    targets: Targets
    work: Path

    def _kept(self, name: str, predictor: Predictor) -> Choice:
        self.request.check_task(predictor.task, name)
        if predictor.recipe is None and (self.request.explain or self.request.threshold is not None):
            raise InputError(
                f"{self.targets.files[name]} is an earlier release's, which takes no --explain or --threshold. "
                "Remove it, and run this again with the same labels."
            )
        heed(predictor.about["warnings"])
        return Choice(name, Applied.of(predictor, name, self.scored, self.work), is_new=False)

    def _learnt(self, name: str, labels: Labels, scored: Scored, warnings: list[str], work: Path) -> Choice:
        predictor_file(self.targets.run.root, name)
        self.request.check_task(posed(labels)[1], name)
        return Choice(name, Applied.learnt(labels, name, scored, warnings, work), is_new=True)

    def from_file(self, spec: Tables) -> Choice:
        """The predictor for the labels in a file."""
        warnings: list[str] = []
        target = self.request.target
        labels = sources.of_file(replace(spec, task=self.request.task), target, self.scored, warnings)  # type: ignore[arg-type]
        if self.request.is_frame:
            labels = replace(labels, source=A_FRAME)
        key = key_of(self.scored, labels)
        name = target.strip().casefold() if target else self.targets.name_for(labels, key)
        stored = self.targets.replaceable(name)
        if stored and stored.about["key"] == key and set(warnings) <= set(stored.about["warnings"]):
            return self._kept(name, stored)
        return self._learnt(name, labels, self.scored, warnings, self.work)

    def _is_current(self, stored: Predictor) -> bool:
        manifest = self.scored.export.manifest
        is_of_task = self.request.task in (None, "number" if isinstance(stored.task, Numbers) else "classes")
        fitted_on = stored.about.get("graph", manifest["graph"])["fingerprint"]
        has_newer_labels = stored.about["labels"] == THE_GRAPH and fitted_on != manifest["graph"]["fingerprint"]
        is_outdated = has_newer_labels and self.scored.question.is_own and bool(self.targets.of_graph)
        return stored.takes(manifest) and is_of_task and not is_outdated

    def _learnt_on(self, own: Scored, name: str | None, stored: Predictor | None, work: Path) -> Choice:
        """Learn on the run's own graph, from its labels or else from those that the target has kept."""
        graph = own.graph
        task = self.request.task
        is_graphs = stored is None or stored.about["labels"] == THE_GRAPH
        if is_graphs and graph.shape.labelled and name in (None, self.targets.of_graph):
            return self._learnt(graph.label_name.strip().casefold(), sources.of_graph(graph, task), own, [], work)
        if name and stored and stored.known:
            return self._learnt(name, sources.of_predictor(stored, name, graph, task), own, [], work)
        raise InputError(
            f"The graph of {self.targets.run.root} has no labels. Give a table of ids and labels with --labels."
        )

    def from_run(self, name: str | None) -> Choice:
        """The predictor for a target that the run knows."""
        question = self.scored.question
        stored = None
        if name and name in self.targets.files:
            stored = Predictor.read(self.targets.files[name])
            if self._is_current(stored):
                return self._kept(name, stored)
        if question.is_own:
            return self._learnt_on(self.scored, name, stored, self.work)
        own_space = Space.of_export(finished_manifest(question.run.root))
        if own_space.difference_from(Space.of_export(self.scored.export.manifest)):
            raise InputError(
                f"The export has other embed settings than {question.run.root}. Export it again without them."
            )
        self.scored.graph.check()  # It may be gone, which should not wait for the learning.
        with temporary_folder() as work, replace(question, graph=None, embeddings=None).opened() as own:
            choice = self._learnt_on(own, name, stored, work)
        return replace(choice, applied=Applied.of(choice.applied.predictor, choice.name, self.scored, self.work))


def _check_model(question: Question) -> None:
    model = question.run.trained()["model"]
    exported = finished_manifest(question.embeddings or question.run.root)
    if model is None or exported["model"] != model["id"]:
        root = question.run.root
        raise InputError(
            f"The embeddings come from another model than the one in {root}. Export again with scalegcl embed {root}."
        )


@using_cache()
def predict(question: Question, request: Request, out: Location) -> dict[str, Any]:
    """Write each node's prediction to `out`, and return a summary. The run changes only if all has gone well."""
    question.check()
    request.check()
    check_answers(out, "predict")
    if question.embeddings or not question.graph:
        _check_model(question)
    targets = Targets(question.run)
    name = None
    if not request.labels:
        name = targets.meant(request.target, question.is_own)
    with question.opened() as scored, temporary_folder() as work:
        chooser = Chooser(request, scored, targets, work)
        choice = chooser.from_file(request.labels) if request.labels else chooser.from_run(name)
        predictor = choice.applied.predictor
        about: dict[str, Any] = {"target": choice.name, "task": predictor.task.name, **predictor.about}
        about["scores"] = scores_at(predictor, request.threshold)
        about["threshold"] = request.threshold
        about["predicted_graph"] = scored.export.manifest["graph"]
        tables = choice.applied.tables(request.threshold, request.explain)
        rows = write_answers(out, tables, json.dumps(about))
    if choice.is_new:
        targets.keep(choice.name, predictor)
    return about | {"out": str(out), "rows": rows, "classifier": str(Targets(question.run).files[choice.name])}
