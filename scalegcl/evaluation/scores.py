"""The scores of predicted classes."""

import numpy as np

CURVE_POINTS = 50


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean of the classes' F1 scores. The arguments hold classes, or a flag for each class."""
    if truth.ndim > 1:
        hits = (truth & predicted).sum(0)
        seen = truth.sum(0) + predicted.sum(0)
    else:
        size = max(truth.max(), predicted.max()) + 1
        hits = np.bincount(truth[truth == predicted], minlength=size)
        seen = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[seen > 0] / seen[seen > 0]))


def balanced_accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean of the classes' recalls."""
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, truth == predicted)[counts > 0] / counts[counts > 0]))


def _found_so_far(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives, and the others, that score at least each distinct value, from the highest down."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = positive[order].cumsum()[ends]
    return hits, ends + 1 - hits


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The chance that a positive scores above a negative, if there are both."""
    hits, misses = _found_so_far(positive, scores)
    area = np.trapezoid(np.append(0.0, hits), np.append(0, misses))
    if hits[-1] and misses[-1]:
        return float(area / hits[-1] / misses[-1])
    return None


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The area under the precision-recall curve, if there are positives."""
    hits, misses = _found_so_far(positive, scores)
    if hits[-1]:
        return float(np.diff(hits, prepend=0) @ (hits / (hits + misses)) / hits[-1])
    return None


def precision_recall(positive: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    """(recall, precision), where recall first reaches each of some even steps."""
    hits, misses = _found_so_far(positive, scores)
    places = np.unique(np.searchsorted(hits, np.linspace(0, hits[-1], CURVE_POINTS + 1)[1:]))
    if hits[-1]:
        return np.stack([hits / hits[-1], hits / (hits + misses)], 1)[places].round(4).tolist()
    return []
