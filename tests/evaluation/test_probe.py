from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from scalegcl.evaluation import probe
from scalegcl.evaluation.classification import Classification
from scalegcl.graph.splits import Split
from tests.support import close, random_edges, store


def problem(rows, width):
    generator = torch.Generator().manual_seed(0)
    y = torch.tensor([0, 0, 0, 2, 2, 5])[torch.randint(6, (rows,), generator=generator)]
    x = torch.randn(rows, width, generator=generator) + 2 + torch.randn(6, width, generator=generator)[y] / 2
    return x, y


@pytest.mark.parametrize(("rows", "width", "single"), [(30, 50, False), (600, 10, False), (600, 10, True)])
@pytest.mark.parametrize("penalty", [10.0, 0.001])
def test_it_reaches_scikit_learns_optimum(monkeypatch, rows, width, single, penalty):
    monkeypatch.setattr(probe, "DOUBLE_UP_TO", 0 if single else probe.DOUBLE_UP_TO)
    x, y = problem(rows, width)
    (fitted,) = probe.Problem(x.clone(), y).probes([penalty])
    unit = torch.nn.functional.normalize(x.double())
    unit = (unit - unit.mean(0)) / (unit - unit.mean(0)).square().sum(1).mean().sqrt()
    reference = LogisticRegression(C=1 / penalty, tol=1e-12, solver="newton-cholesky").fit(unit, y)
    assert fitted.converged and fitted.classes.tolist() == [0, 2, 5]
    close(fitted.logits(x).softmax(1), reference.predict_proba(unit), 1e-3)


def test_several_labels_a_node_are_one_regression_each():
    x, y = problem(400, 10)
    flags = torch.stack([y == 0, y == 1, y > 0, x[:, 0] > 2], 1)
    (fitted,) = probe.Problem(x.clone(), flags, unit=False).probes([1.0])
    centred = (x.double() - x.mean(0)) / (x - x.mean(0)).square().sum(1).mean().sqrt()
    assert fitted.classes.tolist() == [0, 2, 3]
    for label in (0, 2, 3):
        reference = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(centred, flags[:, label])
        close(fitted.of_all(x, 4)[:, label].sigmoid(), reference.predict_proba(centred)[:, 1], 1e-3)


def test_rows_that_stream_past_give_the_same_optimum():
    x, y = problem(3000, 10)
    sample = probe.Problem(x[:300].clone(), y[:300])
    chunks = list(zip(sample.centred(x.clone()).split(700), y.split(700), strict=True))
    streamed = sample.on_all(lambda: chunks, len(x), next(sample.probes([0.001])))
    (whole,) = probe.Problem(x.clone(), y).probes([0.001])
    assert streamed.converged
    close(streamed.logits(x).softmax(1), whole.logits(x).softmax(1), 1e-2)


@pytest.mark.parametrize("several", [False, True])
def test_a_large_problem_ends_at_the_same_optimum_even_for_a_class_that_its_sample_misses(several):
    count = 2 * probe.MANY_ROWS
    x, y = problem(count, 70)
    y[-1] = 1
    x[-1, 0] = 9
    if several:
        y = torch.nn.functional.one_hot(y).bool()
    graph = SimpleNamespace(truth=lambda nodes: y.numpy()[nodes], shape=SimpleNamespace(classes=6))
    graph.manifest = {"notes": {}}
    split = Split("public", np.arange(count), np.arange(500), np.arange(500))
    fitted = Classification(graph, [split], 2, x.device)._fit(lambda nodes: x[nodes], split, unit=True)[0]
    (exact,) = probe.Problem(x.double(), y).probes([fitted.penalty])
    assert fitted.converged and fitted.classes.tolist() == [0, 1, 2, 5]
    assert (fitted.logits(x).softmax(1) - exact.logits(x).softmax(1)).abs().max() < 0.01


def test_the_validation_nodes_choose_the_penalty():
    x, y = problem(60, 40)
    y[:] = torch.arange(60) % 3  # Only a weak penalty can learn labels that have nothing to do with the rows.
    smooth = next(probe.Problem(x.clone(), y).probes()).of_all(x, 6).argmax(1)
    split = Split("public", np.arange(60), np.arange(60, 120), np.arange(60, 120))
    penalties = []
    for valid in (y, smooth):
        graph = store(random_edges(120, 200), x.repeat(2, 1).numpy(), torch.cat([y, valid]).numpy())
        scores = Classification(graph, [split], 2, x.device)(lambda nodes: x[nodes % 60])
        penalties.append(scores["probe"]["penalty"])
    assert penalties[0] < penalties[1] == 10


def test_balanced_accuracy_is_right_where_the_training_nodes_are_even_and_the_others_are_not():
    y = torch.cat([torch.arange(60) % 3, torch.tensor([0] * 6 + [1] * 3 + [2]).repeat(60)])
    x = torch.eye(3)[y] + 0.05 * torch.randn(len(y), 3, generator=torch.Generator().manual_seed(0))
    graph = store(random_edges(len(y), 900), x.numpy(), y.numpy())
    split = Split("public", np.arange(60), np.arange(60, 360), np.arange(360, 660))
    scores = Classification(graph, [split], 2, x.device)(lambda nodes: x[nodes])
    assert scores["test"]["accuracy"] == scores["test"]["balanced_accuracy"] == 1


def test_constant_rows_give_the_majority_class():
    fitted = next(probe.Problem(torch.ones(4, 5), torch.tensor([3, 3, 1, 3])).probes())
    assert fitted.of_all(torch.ones(2, 5), 4).argmax(1).tolist() == [3, 3]
