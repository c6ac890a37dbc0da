"""How good a predictor is, by what it said of nodes that it had not learnt from."""

from typing import Any

import numpy as np
import torch

from scalegcl.answers.predict.learning import HeldOut
from scalegcl.answers.predict.predictor import Predictor
from scalegcl.evaluation.tasks import Classes, Task
from scalegcl.evaluation.verdict import compare_with_baselines

CUT_OFFS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9)
# The folds' models share most of their labels, so their errors are not independent (Nadeau and Bengio 2003).
WIDER = 1.5


def _widened(interval: list[float], value: float, task: Task, count: int) -> list[float]:
    low, high = (value + WIDER * (end - value) for end in interval)
    low = min(low, 1 - 3 / count)  # Without one error in n, a rate of 3 / n is still likely enough.
    return [max(low, 0) if isinstance(task, Classes) else low, min(high, 1)]


def _cut_offs(is_positive: np.ndarray, shares: np.ndarray, cuts: list[float]) -> list[dict[str, Any]]:
    rows = []
    for cut in cuts:
        flagged = is_positive[shares >= cut]
        precision = float(flagged.mean()) if len(flagged) else None
        recall = float(flagged.sum() / max(is_positive.sum(), 1))
        rows.append({"threshold": cut, "flagged": len(flagged) / len(shares), "precision": precision, "recall": recall})
    return rows


def scores_of(task: Task, held_out: HeldOut, threshold: float | None = None) -> dict[str, Any]:
    """The scores of the predictions that a file would hold, beside those of trees on the table alone."""
    truth = held_out.truth
    answers = task.written(truth, held_out.outputs, threshold)
    ours = {"test": task.scores(answers)} | task.evidence(answers)
    scores: dict[str, Any] = {"nodes": len(truth), "cross_validated": ours["test"], "table_alone": None}
    rivals = {}
    if held_out.table_alone is not None:
        alone = task.written(truth, held_out.table_alone, threshold)
        scores["table_alone"] = task.scores(alone)
        rivals["table"] = {"valid": None, "test": scores["table_alone"]} | task.evidence(alone)
    scores["verdict"] = compare_with_baselines(task.score, ours, rivals, task.is_enough(truth))
    if "interval" in scores["verdict"]:
        value = scores["cross_validated"][task.score]
        scores["verdict"]["interval"] = _widened(scores["verdict"]["interval"], value, task, len(truth))
    if isinstance(task, Classes) and task.is_binary:
        shares = task.expected(held_out.outputs)[:, task.positive].numpy()
        cuts = sorted({*CUT_OFFS, 0.5 if threshold is None else threshold})
        scores["positive"] = task.positive
        scores["cut_offs"] = _cut_offs(truth == task.positive, shares, cuts)
    return scores


def held_out_arrays(task: Task, held_out: HeldOut | None) -> dict[str, np.ndarray]:
    """What a predictor must keep to score any threshold later."""
    if held_out is None or not task.takes_threshold:
        return {}
    return {name: np.asarray(each) for name, each in vars(held_out).items() if each is not None}


def scores_at(predictor: Predictor, threshold: float | None) -> dict[str, Any] | None:
    """A predictor's scores at a threshold."""
    arrays = predictor.held_out
    if threshold is None or not arrays:
        return predictor.about["scores"]
    alone = torch.from_numpy(arrays["table_alone"]) if "table_alone" in arrays else None
    return scores_of(predictor.task, HeldOut(arrays["truth"], torch.from_numpy(arrays["outputs"]), alone), threshold)
