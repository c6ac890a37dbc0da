"""The labels to learn from: a graph's own, a file's, or those that a predictor has kept."""

from dataclasses import replace

import numpy as np

from scalegcl.answers.predict.known import Known
from scalegcl.answers.predict.predictor import Predictor
from scalegcl.answers.predict.targets import THE_GRAPH
from scalegcl.answers.scored import Scored
from scalegcl.base.errors import InputError
from scalegcl.columns.labels import MAX_CLASSES
from scalegcl.graph.store import Graph
from scalegcl.sources.tables.late_labels import Labels, read_labels
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.ids import type_named


def _as_task(labels: Labels, task: str | None) -> Labels:
    """Labels that were stored as classes as numbers, or the other way round, if that is asked for."""
    if task == "classes" and not labels.names:
        values, truth = np.unique(labels.truth, return_inverse=True)
        if len(values) > MAX_CLASSES:
            raise InputError(
                f"{labels.column} has over {MAX_CLASSES:,} values, too many for classes. Leave --task out."
            )
        return replace(labels, truth=truth, names=[f"{value:.15g}" for value in values])
    if task != "number" or not labels.names:
        return labels
    if labels.truth.ndim > 1:
        raise InputError(f"{labels.column} has several labels a node, so it is no numeric target. Leave --task out.")
    try:
        return replace(labels, truth=np.array(labels.names, np.float64)[labels.truth], names=[])
    except ValueError:
        raise InputError(f"{labels.column} holds text, so it is no numeric target. Leave --task out.") from None


def of_graph(graph: Graph, task: str | None) -> Labels:
    """The labels that the graph was prepared with."""
    nodes = graph.labelled_nodes()
    names = graph.manifest["class_names"] or list(map(str, range(graph.shape.classes)))
    return _as_task(Labels(graph.labelled_type, nodes, graph.truth(nodes), names, graph.label_name, THE_GRAPH), task)


def of_predictor(predictor: Predictor, name: str, graph: Graph, task: str | None) -> Labels:
    """The labels that a predictor has kept, as far as this graph has their nodes."""
    about = predictor.about
    known = Known.restored(predictor.known, graph)
    return _as_task(Labels(about["type"], known.nodes, known.truth, about["classes"], name, about["labels"]), task)


def of_file(spec: Tables, target: str | None, scored: Scored, warnings: list[str]) -> Labels:
    """The labels in a file, for the nodes that have vectors."""
    export = scored.export
    types = export.manifest.get("types", [])
    if spec.node_type:
        types = [type_named(types, spec.node_type, "The export")]
    ranges: dict[str | None, tuple[int, int]] = {kind["name"]: (kind["start"], kind["stop"]) for kind in types}
    ranges = ranges or {None: (0, len(export.vectors))}
    usual = scored.graph.labelled_type
    labels = read_labels(spec, target, lambda start, stop: export.ids(slice(start, stop)), ranges, usual, warnings)
    return replace(labels, nodes=scored.nodes_of(labels.nodes))
