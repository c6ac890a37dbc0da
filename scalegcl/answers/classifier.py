"""A run's stored classifier, and what it says of each node."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.evaluation.newton import probabilities
from scalegcl.evaluation.probe import Probe
from scalegcl.exports.mapped import Mapped
from scalegcl.model.tensor_files import read_sealed, write_sealed
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CLASSIFIER, ClassifierManifest, ExportManifest, NodeType
from scalegcl.vectors.space import Space

FILE = "classifier.safetensors"
MOST_COLUMNS = 200  # With more classes, only the predicted one's probability is written.


@dataclass(frozen=True)
class Classifier:
    """A fitted linear classifier, with the record of what it was fitted on."""

    probe: Probe
    about: ClassifierManifest
    is_stored: bool = True

    @classmethod
    def read(cls, file: Location) -> "Classifier":
        """Read a classifier's file."""
        tensors, about = read_sealed(CLASSIFIER, file, "Remove it, and run scalegcl predict again")
        return cls(Probe(tensors["weight"], tensors["bias"], tensors["classes"], about["penalty"], True), about)

    def write(self, file: Location) -> None:
        """Write the classifier's file, with a checksum of its own."""
        write_sealed(
            CLASSIFIER, file, {name: getattr(self.probe, name) for name in ("weight", "bias", "classes")}, self.about
        )

    def takes(self, export: ExportManifest) -> bool:
        """Whether these vectors lie in the space that it was fitted in."""
        ours = Space(self.about["model"], self.about["embed"])
        return ours.difference_from(Space.of_export(export)) is None

    def _columns(self, shares: np.ndarray) -> dict[str, pa.Array]:
        names = self.about["classes"]
        best = shares.argmax(1)
        whole = all(name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in names)
        classes = pa.array(names).cast(pa.int64() if whole else pa.string())
        rows = np.arange(len(shares))
        columns = {"prediction": classes.take(best), "probability": pa.array(shares[rows, best])}
        if self.about["several"]:
            chosen = shares >= 0.5
            chosen[rows, best] = True
            offsets = pa.array(np.append(0, chosen.sum(1).cumsum()), pa.int32())
            listed = classes.take(chosen.nonzero()[1]), pa.array(shares[chosen])
            columns = {
                name: pa.ListArray.from_arrays(offsets, each) for name, each in zip(columns, listed, strict=True)
            }
        if len(names) <= MOST_COLUMNS:
            columns |= {f"probability_{name}": pa.array(column) for name, column in zip(names, shares.T, strict=True)}
        return columns

    def tables(self, export: Mapped, kind: NodeType | None, memory: int) -> Iterator[pa.Table]:
        """Predict the nodes of one type, or all nodes, a table at a time."""
        if kind:
            first = kind["start"]
            last = kind["stop"]
        else:
            first = 0
            last = len(export.vectors)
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
