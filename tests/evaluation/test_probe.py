import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from scalegcl.evaluation import probe
from scalegcl.evaluation.classification import macro_f1
from tests.support import close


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
    fitted = probe.fit_probe(x.clone(), y, x, y, (penalty,))
    unit = torch.nn.functional.normalize(x.double())
    unit = (unit - unit.mean(0)) / (unit - unit.mean(0)).square().sum(1).mean().sqrt()
    reference = LogisticRegression(C=1 / penalty, tol=1e-12, solver="newton-cholesky").fit(unit, y)
    assert fitted.converged and fitted.classes.tolist() == [0, 2, 5]
    close(fitted.logits(x).softmax(1), reference.predict_proba(unit), 1e-3)


def test_the_validation_rows_choose_the_penalty():
    x, y = problem(60, 40)
    y[:12] = y[:12].roll(1)  # Only a weak penalty can learn these wrong labels.
    weak = probe.fit_probe(x.clone(), y, x, y)
    strong = probe.fit_probe(x.clone(), y, x, probe.fit_probe(x.clone(), y, x, y, (10.0,)).predict(x))
    assert weak.penalty < strong.penalty == 10


def test_constant_rows_give_the_majority_class():
    y = torch.tensor([3, 3, 1, 3])
    assert probe.fit_probe(torch.ones(4, 5), y, torch.ones(4, 5), y).predict(torch.ones(2, 5)).tolist() == [3, 3]


def test_macro_f1():
    truth, predicted = np.array([0, 0, 1, 4, 4, 4]), np.array([0, 1, 1, 4, 2, 0])
    assert macro_f1(truth, predicted) == pytest.approx(f1_score(truth, predicted, average="macro"))
