"""`scalegcl predict`: choose or fit a classifier, and write what it says of each node."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from scalegcl import config
from scalegcl.answers.classifier import FILE, Classifier
from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.parallel import spans
from scalegcl.base.strict import heed
from scalegcl.evaluation.classifier import fit_classifier
from scalegcl.exports.loading import load_embeddings
from scalegcl.exports.mapped import Mapped, check_answers, write_answers
from scalegcl.machine.host import Host
from scalegcl.machine.resources import Resources
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.graphs import graph_of_run
from scalegcl.sources.tables.lookups import Labels, read_labels
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import using_cache
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import type_named
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ClassifierManifest, ExportManifest
from scalegcl.storage.npy import raw
from scalegcl.storage.run_files import is_run


def _graphs_labels(run: RunFolder, root: str | None, host: Host) -> Labels | None:
    graph = graph_of_run(run, root, host)
    if graph.targets is not None:
        raise InputError(
            f"The label of {graph.name} is a number, and predict learns classes. "
            "Give classes with --labels, or prepare the graph with --task classes."
        )
    if graph.labels is None or not graph.shape.labelled:
        return None
    nodes = np.flatnonzero(graph.labels >= 0)
    names = graph.manifest["class_names"]
    names = names or list(map(str, range(graph.shape.classes)))
    return Labels(graph.labelled_type, nodes, lambda places: graph.truth(nodes[places]), names)


def _files_labels(
    run: RunFolder, export: Mapped, spec: Tables, root: str | None, host: Host, warnings: list[str]
) -> Labels:
    types = export.manifest.get("types", [])
    usual = None
    if spec.node_type:
        types = [type_named(types, spec.node_type, "The export")]
    if types[1:]:
        with suppress(InputError):  # The graph may be gone.
            usual = graph_of_run(run, root, host).labelled_type
    ranges: dict[str | None, tuple[int, int]] = {kind["name"]: (kind["start"], kind["stop"]) for kind in types}
    ranges = ranges or {None: (0, len(export.vectors))}
    return read_labels(spec, lambda start, stop: export.ids(slice(start, stop)), ranges, usual, warnings)


def _key(manifest: ExportManifest, labels: Labels) -> str:
    hasher = xxhash.xxh3_128(raw(labels.nodes))
    for span in spans(len(labels.nodes), 2**16):
        hasher.update(raw(labels.truth(np.arange(*span))))
    return digest(manifest["key"], labels.names, hasher.hexdigest())


def _stored(file: Location, replaceable: bool) -> Classifier | None:
    try:
        if file.exists():
            return Classifier.read(file)
        return None
    except Damaged:
        if not replaceable:
            raise
    return None


def for_export(
    run: RunFolder, export: Mapped, is_other: bool, spec: Tables | None, root: str | None, host: Host
) -> Classifier:
    """Return the classifier for an export: the stored one if it is current, or else a newly fitted one.

    Labels from a file come first. Another export then gets the stored classifier, and the run its graph's labels.
    """
    file = run.root / FILE
    warnings = list[str]()
    stored = _stored(file, spec is not None)
    manifest = export.manifest
    vectors = export.vectors
    model = run.trained()["model"]
    if model is None or manifest["model"] != model["id"]:
        advice = f"Export again with scalegcl embed {run.root}"
        raise InputError(f"The embeddings come from another model than the one in {run.root}. {advice}.")
    if spec:
        labels: Labels | None = _files_labels(run, export, spec, root, host, warnings)
    else:
        usable = None
        if stored and stored.takes(manifest):
            usable = stored
        if usable and is_other:
            labels = None
        else:
            labels = _graphs_labels(run, root, host)
        if usable and not labels:
            return usable
    if not spec and is_other:
        manifest = manifest_at(run.root)
        vectors = load_embeddings(run.root).vectors
    if labels is None:
        raise InputError(f"The graph of {run.root} has no labels. Give a table of ids and labels with --labels.")
    if stored and stored.about["key"] == _key(manifest, labels):
        classifier = stored
    else:
        nodes = labels.nodes
        classes = len(labels.names)
        probe, scores = fit_classifier(
            lambda places: vectors[nodes[places]], labels.truth, len(nodes), classes, host.memory
        )
        if not probe.converged:
            warnings += ["The classifier stopped short of convergence."]
        about = ClassifierManifest(
            key=_key(manifest, labels),
            model=manifest["model"],
            embed=manifest["embed"],
            type=labels.kind,
            classes=labels.names,
            several=labels.truth(np.arange(1)).ndim > 1,
            labels=str(spec.nodes) if spec else "the graph",
            graph=manifest["graph"],
            labelled=len(nodes),
            penalty=probe.penalty,
            scores=scores,
            warnings=warnings,
        )
        classifier = Classifier(probe, about, is_stored=False)
    if not classifier.takes(export.manifest):
        raise InputError(f"The export has other embed settings than {run.root}. Export it again without them.")
    return classifier


@using_cache()
def predict(
    run: RunFolder,
    out: Location,
    labels: Tables | None,
    other: Location | None,
    root: str | None,
    overrides: config.Tree,
) -> dict[str, Any]:
    """Write each node's likeliest class to `out`, and return a summary.

    `other` is an export to score in place of the run's own embeddings.
    """
    if not is_run(run.root):
        raise InputError(
            f"{run.root} is not a run. To score an export, write: scalegcl predict RUN --embeddings EXPORT"
        )
    check_answers(out, "predict")
    resources = Resources.of(config.resources_of(config.merge(overrides, {"resources.device": "cpu"})))
    with resources.in_use(), Mapped.opened(other or run.root) as export:
        classifier = for_export(run, export, other is not None, labels, root, resources)
        about = classifier.about
        heed(about["warnings"])
        kind = None
        if about["type"]:
            kind = type_named(export.manifest.get("types", []), about["type"], "The export")
        written: dict[str, Any] = dict(about) | {"predicted_graph": export.manifest["graph"]}
        rows = write_answers(out, classifier.tables(export, kind, resources.memory), json.dumps(written))
    if not classifier.is_stored:
        classifier.write(run.root / FILE)
    return written | {"out": str(out), "rows": rows, "classifier": str(run.root / FILE)}
