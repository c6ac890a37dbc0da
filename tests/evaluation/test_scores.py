import json

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

import scalegcl
from scalegcl.evaluation.intervals import interval, replicates
from scalegcl.evaluation.scores import precision_recall
from scalegcl.evaluation.tasks import task_of
from scalegcl.report.verdict import verdict
from tests.sources.tables.support import load
from tests.support import random_edges, store

SMALL = {"epochs": 1, "settings": {"encoder.width": 8}}


def scored(truth, classes):
    noise = np.random.default_rng(1).normal(size=(len(truth), classes))
    logits = (noise + (truth if truth.ndim > 1 else np.eye(classes)[truth])).round(1).astype(np.float32)
    task = task_of(truth, classes)
    answers = task.answers(truth, torch.from_numpy(logits))
    return task, answers, task.scores(answers)


def test_two_classes_with_ties():
    truth = (np.random.default_rng(0).random(500) < 0.1).astype(int)
    task, answers, scores = scored(truth, 2)
    assert task.score == "auc" and len(np.unique(answers.odds)) < 200
    assert scores == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, answers.predicted),
            "macro_f1": reference.f1_score(truth, answers.predicted, average="macro"),
            "balanced_accuracy": reference.balanced_accuracy_score(truth, answers.even),
            "auc": reference.roc_auc_score(truth, answers.odds),
            "average_precision": reference.average_precision_score(truth, answers.odds),
        }
    )
    precision, recall, _ = reference.precision_recall_curve(truth, answers.odds)
    curve = set(zip(recall.round(4), precision.round(4), strict=True))
    assert set(map(tuple, precision_recall(truth == 1, answers.odds))) <= curve


def test_a_rare_class_among_several():
    truth = np.random.default_rng(0).choice(4, 600, p=[0.5, 0.3, 0.18, 0.02])
    task, answers, scores = scored(truth, 4)
    assert task.score == "balanced_accuracy" and task_of(truth % 3, 3).score == "accuracy"
    assert scores["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(truth, answers.even))


def test_several_labels_a_node():
    truth = np.random.default_rng(0).random((300, 5)) < 0.3
    task, answers, scores = scored(truth, 5)
    assert task.score == "micro_f1" and np.array_equal(answers.predicted.sum(1), truth.sum(1))
    for kind in ("micro", "macro"):
        assert scores[f"{kind}_f1"] == pytest.approx(reference.f1_score(truth, answers.predicted, average=kind))


def test_about_95_in_100_intervals_hold_the_true_value():
    held = 0
    for hits in np.random.default_rng(0).random((400, 300)) < 0.7:
        low, high = interval(hits.mean(), replicates(lambda kept, hits=hits: hits[kept].mean(), np.zeros(300)))
        held += low <= 0.7 <= high
    assert 0.92 < held / 400 < 0.98


def run_on(folder, labels, telling=0):
    x = np.random.default_rng(0).normal(size=(len(labels), 4)) + telling * labels[:, None]
    graph = store(random_edges(len(x), 3 * len(x)), x.astype(np.float32), labels.astype(np.int32))
    return scalegcl.run(graph.folder, folder, **SMALL)


@pytest.mark.parametrize("telling", [0, 2])
def test_a_rare_class_that_the_vectors_cannot_tell_apart_is_called_so(tmp_path, telling):
    metrics = run_on(tmp_path, np.random.default_rng(5).random(3000) < 0.05, telling)
    assert metrics["test"]["accuracy"] > 0.93 and metrics["precision_recall"]
    assert ("cannot tell the classes apart" in verdict(metrics)) == (not telling)
    assert any("no better than chance" in warning for warning in metrics["warnings"]) == (not telling)
    assert (metrics["controls"]["features"]["test"]["auc"] > 0.85) == bool(telling)


def test_few_labels_are_cross_validated(tmp_path):
    metrics = run_on(tmp_path, np.where(np.arange(400) < 100, np.arange(400) % 3, -1), 2)
    assert (metrics["split"]["name"], metrics["split"]["test"]) == ("cross-validated", 100)
    low, high = metrics["verdict"]["interval"]
    assert low < metrics["test"]["accuracy"] < high


@pytest.mark.parametrize("labels", [[0, 1] * 6, [0] * 90 + [1] * 3], ids=["few", "few of one"])
def test_too_few_labels_get_a_verdict_that_says_so(tmp_path, labels):
    metrics = run_on(tmp_path, np.array(labels + [-1] * 50), 2)
    assert metrics["verdict"]["outcome"] == "too few"
    assert verdict(metrics) == "The test cases are too few to tell how good the vectors are."


def test_one_class_is_not_scored(tmp_path):
    metrics = run_on(tmp_path, np.array([1] * 90 + [-1] * 50), 2)
    assert metrics["verdict"] is None and any("one class" in warning for warning in metrics["warnings"])


def test_a_split_without_validation_nodes_is_scored(cli, tmp_path):
    nodes = np.arange(200)
    table = {"id": nodes, "x": nodes % 2 + nodes / 1000, "label": nodes % 2}
    table["split"] = np.where(nodes < 120, "train", "test")
    graph = load("".join(f"{u},{v}\n" for u, v in random_edges(200, 500)), {k: v.tolist() for k, v in table.items()})
    metrics = json.loads(cli("run", graph.folder, "--out", tmp_path, "--epochs", 1, "--json").out)
    assert metrics["split"] == {"name": "public", "train": 96, "valid": 24, "test": 80}
    assert metrics["test"]["auc"] > 0.9
