"""Classifiers of version 1: logistic regression on the vectors alone, one to a run, and without a name."""

from typing import Any

import numpy as np

from scalegcl.storage.location import Location

FILE = "classifier.safetensors"
UNSEEN = -1e30  # the logit of a class that no label had

Arrays = dict[str, np.ndarray]


def unnamed_classifier(run: Location) -> Location:
    """Where a run of the second release keeps its classifier."""
    return run / FILE


def upgrade_classifier(arrays: Arrays, description: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """A classifier file's arrays and description in today's format: a blend without inputs or trees."""
    if description["version"] >= 2:
        return arrays, description
    classes = len(description["classes"])
    weights = np.zeros((1, len(arrays["weight"]), classes), arrays["weight"].dtype)
    weights[0][:, arrays["classes"]] = arrays["weight"]
    biases = np.full((1, classes), UNSEEN, weights.dtype)
    biases[0, arrays["classes"]] = arrays["bias"]
    blend: Arrays = dict.fromkeys(("vector_centre", "centre", "gain", "axes", "table_columns"), np.empty(0, np.float32))
    blend |= {"weights": weights, "biases": biases}
    blend |= {"shares": np.array([1, 0, 0], np.float32), "offset": np.zeros(classes, np.float32)}
    task = {"name": "several labels" if description["several"] else "classes", "counts": [1] * classes}
    scores = description["scores"]
    if scores:  # Its balanced accuracy was not that of its predictions.
        found = {name: value for name, value in scores["cross_validated"].items() if name != "balanced_accuracy"}
        scores = {"nodes": scores["nodes"], "cross_validated": found}
    upgraded = description | {"task": task, "inputs": None, "scores": scores}
    return {f"blend/{name}": array for name, array in blend.items()}, upgraded
