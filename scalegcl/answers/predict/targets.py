"""A run's targets by name, and which of them a command means."""

from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from scalegcl.answers.predict.predictor import Predictor
from scalegcl.base.errors import Damaged, InputError, suggestion
from scalegcl.columns.names import folded
from scalegcl.pipeline.finding import stored_graph
from scalegcl.pipeline.folder import RunFolder
from scalegcl.sources.tables.late_labels import Labels
from scalegcl.sources.tables.node_roles import LABEL_NAMES
from scalegcl.storage.location import Location
from scalegcl.storage.migrations.classifiers import unnamed_classifier
from scalegcl.storage.predictors import named_predictors, predictor_file

THE_GRAPH = "the graph"  # as the source of labels
A_FRAME = "a DataFrame"


def _stem(path: str) -> str:
    return Location(path).name.partition(".")[0].casefold() or "label"


def _whole(file: Location | None) -> Predictor | None:
    """A damaged predictor is as good as none to a command that brings labels."""
    try:
        return Predictor.read(file) if file else None
    except Damaged:
        return None


@dataclass(frozen=True)
class Targets:
    """What a run has learnt to predict, and what it could learn from its graph."""

    run: RunFolder

    @cached_property
    def of_graph(self) -> str | None:
        """The name of the graph's own label, if it has one and is at hand."""
        graph = stored_graph(self.run.root, self.run.trained()["graph"]["fingerprint"])
        if graph and graph.shape.labelled:
            return graph.label_name.strip().casefold()
        return None

    @cached_property
    def files(self) -> dict[str, Location]:
        """The stored predictors."""
        files = named_predictors(self.run.root)
        unnamed = unnamed_classifier(self.run.root)
        if not unnamed.exists():
            return files
        stored = _whole(unnamed)
        if stored and stored.about["labels"] != THE_GRAPH:
            return {_stem(stored.about["labels"]): unnamed} | files
        return {self.of_graph or "label": unnamed} | files

    def meant(self, target: str | None, is_own_graph: bool) -> str | None:
        """The target of a command that brings no labels. None is the graph's label, which has not been learnt yet."""
        names = list(self.files)
        if self.of_graph and self.of_graph not in names and (target or is_own_graph):
            names.append(self.of_graph)
        if target:
            name = target.strip().casefold()
            if name not in names:
                advice = suggestion(name, names) if names else "Give its labels with --labels."
                raise InputError(f"{self.run.root} has no target {target}. {advice}")
            return name
        if names[1:]:
            raise InputError(f"{self.run.root} has the targets {', '.join(names)}. Say which with --target.")
        return next(iter(names), None)

    def _is_free(self, name: str, labels: Labels, key: str, is_telling: bool) -> bool:
        """Whether these labels would replace nothing but an earlier form of themselves."""
        stored = self.replaceable(name)
        if stored is None:
            return is_telling or name != self.of_graph
        about = stored.about
        is_alike = about["type"] == labels.kind and bool(about["classes"]) == bool(labels.names)
        has_same_file = about["labels"] == labels.source != A_FRAME
        return about["key"] == key or (is_alike and is_telling) or has_same_file

    def name_for(self, labels: Labels, key: str) -> str:
        """The name for labels from a file: their column's. If that is only `label` and is taken, it is the file's."""
        name = labels.column.strip().casefold()
        is_telling = folded(name) not in LABEL_NAMES and not name.startswith("column ")
        if self._is_free(name, labels, key, is_telling):
            return name
        if not is_telling and labels.source != A_FRAME and self._is_free(_stem(labels.source), labels, key, False):
            return _stem(labels.source)
        raise InputError(
            f"{self.run.root} has another target called {name}. Give these labels a name with --target, "
            f"or add --target {quote(name)} to replace it."
        )

    def replaceable(self, name: str) -> Predictor | None:
        """The predictor that has this name, if it is whole."""
        return _whole(self.files.get(name))

    def keep(self, name: str, predictor: Predictor) -> None:
        """Store a predictor, in place of any earlier one for its target."""
        predictor.write(predictor_file(self.run.root, name))
        unnamed = unnamed_classifier(self.run.root)
        if not unnamed.exists():
            return
        old = _whole(unnamed)
        is_same = old and (old.about["labels"], old.about["classes"]) == (
            predictor.about["labels"],
            predictor.about["classes"],
        )
        if is_same or (name in self.files and self.files[name].url == unnamed.url):
            unnamed.remove()
