"""Node classification: the probe's scores on a split."""

import sys
from typing import Any

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.evaluation.fairness import fairness
from scalegcl.evaluation.probe import fit_probe
from scalegcl.graph.splits import Split
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows

VALUES_AT_ONCE = 2**23


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    size = max(truth.max(), predicted.max()) + 1
    hits = np.bincount(truth[truth == predicted], minlength=size)
    seen = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[seen > 0] / seen[seen > 0]))


def ogb_accuracy(name: str, truth: np.ndarray, predicted: np.ndarray) -> float:
    # Importing ogb starts an online version check unless this module is missing.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    from ogb.nodeproppred import Evaluator

    return float(Evaluator(name).eval({"y_true": truth[:, None], "y_pred": predicted[:, None]})["acc"])


def classify(rows: Rows, graph: Graph, split: Split, tail_threshold: int, device: torch.device) -> dict[str, Any]:
    assert graph.labels is not None
    truth = {part: np.array(graph.labels[getattr(split, part)], np.int64) for part in split.sizes}
    valid = rows(split.valid)
    probe = fit_probe(rows(split.train).to(device), torch.tensor(truth["train"]), valid, torch.tensor(truth["valid"]))
    chunks = spans(len(split.test), max(1, VALUES_AT_ONCE // valid.shape[1]))
    predicted = {
        "valid": torch.cat([probe.predict(part) for part in valid.split(2**14)]).numpy(),
        "test": torch.cat([probe.predict(rows(split.test[start:stop])) for start, stop in chunks]).numpy(),
    }

    scores: dict[str, Any] = {"probe": {"penalty": probe.penalty, "converged": probe.converged}}
    ogb_name = graph.manifest["notes"].get("ogb")
    for part, guess in predicted.items():
        accuracy = ogb_accuracy(ogb_name, truth[part], guess) if ogb_name else float(np.mean(guess == truth[part]))
        scores[part] = {"accuracy": accuracy, "macro_f1": macro_f1(truth[part], guess)}
    scores["fairness"] = fairness(graph.degrees(split.test), predicted["test"] == truth["test"], tail_threshold)
    return scores
