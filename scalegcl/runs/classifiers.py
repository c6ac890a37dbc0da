"""A run's stored classifier: when it is fitted, and what it says of each node."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
import xxhash

from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.evaluation.classifier import fit_classifier
from scalegcl.evaluation.newton import probabilities
from scalegcl.evaluation.probe import Probe
from scalegcl.exports.loading import load_embeddings
from scalegcl.exports.mapped import Mapped
from scalegcl.machine.host import Host
from scalegcl.model.model_file import read_sealed, write_sealed
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.viewing import graph_of_run
from scalegcl.sources.tables.lookups import Labels, read_labels
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import type_named
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CLASSIFIER, ClassifierManifest, ExportManifest, NodeType
from scalegcl.storage.npy import raw

FILE = "classifier.safetensors"
MOST_COLUMNS = 200  # With more classes, only the predicted one's probability is written.


@dataclass(frozen=True)
class Classifier:
    probe: Probe
    about: ClassifierManifest

    @classmethod
    def read(cls, file: Location) -> "Classifier":
        tensors, about = read_sealed(CLASSIFIER, file, "Remove it, and run scalegcl predict again")
        return cls(Probe(tensors["weight"], tensors["bias"], tensors["classes"], about["penalty"], True), about)

    def write(self, file: Location) -> None:
        write_sealed(
            CLASSIFIER, file, {name: getattr(self.probe, name) for name in ("weight", "bias", "classes")}, self.about
        )

    def takes(self, export: ExportManifest) -> bool:
        """Whether these vectors lie in the space that it was fitted in."""
        same = (
            value == export["embed"].get(key, value) for key, value in self.about["embed"].items() if key != "precision"
        )
        return self.about["model"] == export["model"] and all(same)

    def _columns(self, shares: np.ndarray) -> dict[str, pa.Array]:
        names, best = self.about["classes"], shares.argmax(1)
        whole = all(name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in names)
        classes, rows = pa.array(names).cast(pa.int64() if whole else pa.string()), np.arange(len(shares))
        columns = {"prediction": classes.take(best), "probability": pa.array(shares[rows, best])}
        if self.about["several"]:
            chosen = shares >= 0.5
            chosen[rows, best] = True
            offsets = pa.array(np.append(0, chosen.sum(1).cumsum()), pa.int32())
            listed = classes.take(chosen.nonzero()[1]), pa.array(shares[chosen])
            columns = {
                name: pa.ListArray.from_arrays(offsets, each) for name, each in zip(columns, listed, strict=True)
            }
        each = zip(names, shares.T, strict=True) if len(names) <= MOST_COLUMNS else ()
        return columns | {f"probability_{name}": pa.array(column) for name, column in each}

    def tables(self, export: Mapped, kind: NodeType | None, memory: int) -> Iterator[pa.Table]:
        first, last = (kind["start"], kind["stop"]) if kind else (0, len(export.vectors))
        classes = len(self.about["classes"])
        size = max(1, min(memory // 64, 2**23) // (export.manifest["width"] + 4 * classes))
        with track("Predicting", last - first, "nodes") as meter:
            for start, stop in spans(last - first, size) or [(0, 0)]:
                rows = slice(first + start, first + stop)
                logits = self.probe.of_all(torch.tensor(export.vectors[rows]), classes)
                columns = {"id": export.ids(rows, [kind])} | self._columns(
                    probabilities(logits, self.about["several"]).numpy()
                )
                yield pa.table(columns | ({"type": pa.repeat(kind["name"], stop - start)} if kind else {}))
                meter.advance(stop - start)


def _graphs_labels(run: RunFolder, root: str | None, host: Host) -> Labels | None:
    graph = graph_of_run(run, root, host)
    if graph.labels is None or not graph.shape.labelled:
        return None
    nodes, names = np.flatnonzero(graph.labels >= 0), graph.manifest["class_names"]
    names = names or list(map(str, range(graph.shape.classes)))
    return Labels(graph.labelled_type, nodes, lambda places: graph.truth(nodes[places]), names)


def _files_labels(
    run: RunFolder, export: Mapped, spec: Tables, root: str | None, host: Host, warnings: list[str]
) -> Labels:
    types, usual = export.manifest.get("types", []), None
    types = [type_named(types, spec.node_type, "The export")] if spec.node_type else types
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
        return Classifier.read(file) if file.exists() else None
    except Damaged:
        if not replaceable:
            raise
    return None


def for_export(
    run: RunFolder, export: Mapped, is_other: bool, spec: Tables | None, root: str | None, host: Host
) -> Classifier:
    """Labels from a file come first. Another export then gets the stored classifier, and the run its graph's labels."""
    file, warnings = run.root / FILE, list[str]()
    stored, manifest, vectors = _stored(file, spec is not None), export.manifest, export.vectors
    if (model := run.trained()["model"]) is None or manifest["model"] != model["id"]:
        advice = f"Export again with scalegcl embed {run.root}"
        raise InputError(f"The embeddings come from another model than the one in {run.root}. {advice}.")
    if spec:
        labels: Labels | None = _files_labels(run, export, spec, root, host, warnings)
    else:
        usable = stored if stored and stored.takes(manifest) else None
        labels = None if usable and is_other else _graphs_labels(run, root, host)
        if usable and not labels:
            return usable
    if not spec and is_other:
        manifest, vectors = manifest_at(run.root), load_embeddings(run.root).vectors
    if labels is None:
        raise InputError(f"The graph of {run.root} has no labels. Give a table of ids and labels with --labels.")
    if stored and stored.about["key"] == _key(manifest, labels):
        classifier = stored
    else:
        nodes, classes = labels.nodes, len(labels.names)
        probe, scores = fit_classifier(
            lambda places: vectors[nodes[places]], labels.truth, len(nodes), classes, host.memory
        )
        warnings += [] if probe.converged else ["The classifier stopped short of convergence."]
        about = ClassifierManifest(
            key=_key(manifest, labels),
            model=manifest["model"],
            embed=manifest["embed"],
            type=labels.kind,
            classes=labels.names,
            several=labels.truth(np.arange(1)).ndim > 1,
            labels=str(spec.nodes) if spec else "the graph",
            labelled=len(nodes),
            penalty=probe.penalty,
            scores=scores,
            warnings=warnings,
        )
        (classifier := Classifier(probe, about)).write(file)
    if not classifier.takes(export.manifest):
        raise InputError(f"The export has other embed settings than {run.root}. Export it again without them.")
    return classifier
