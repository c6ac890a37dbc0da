"""Gradient-boosted trees, by LightGBM, for any task's loss. They are stored in LightGBM's text format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.evaluation.tasks import Task

MOST_ROUNDS = 1000
LEAST_GAIN = 3e-3  # of the held-out loss, within as many rounds as make one whole step
NEGLIGIBLE_LOSS = 1e-3
MANY_ROWS = 2**15

Fold = tuple[np.ndarray, np.ndarray]  # the rows that a model learns from, and those that it is tested on


def _as_outputs(raw: np.ndarray, width: int) -> Tensor:
    """Two classes need only one set of trees, for the second's log odds."""
    columns = torch.from_numpy(raw.reshape(len(raw), -1)).float()
    return torch.nn.functional.pad(columns, (width - columns.shape[1], 0))


@dataclass(frozen=True)
class Trees:
    """What some trees add to a model's outputs."""

    text: str
    width: int

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def __call__(self, rows: np.ndarray) -> Tensor:
        raw = self._booster.predict(rows, raw_score=True, num_threads=torch.get_num_threads())
        return _as_outputs(raw, self.width)

    def contributions(self, rows: np.ndarray) -> np.ndarray:
        """What each input adds to each output, by TreeSHAP (Lundberg et al. 2020): rows × outputs × inputs."""
        found = self._booster.predict(rows, pred_contrib=True, num_threads=torch.get_num_threads())
        found = found.reshape(len(rows), -1, rows.shape[1] + 1)[:, :, :-1]
        return np.pad(found, [(0, 0), (self.width - found.shape[1], 0), (0, 0)])


def _parameters(rows: np.ndarray, outputs: int) -> dict[str, Any]:

    is_large = len(rows) >= MANY_ROWS
    return {
        "objective": "none",
        "num_class": outputs,
        "feature_pre_filter": False,
        "learning_rate": 0.1 if outputs == 1 else 0.2,
        "num_leaves": 63 if is_large else 10,
        "min_data_in_leaf": 50 if is_large else 15,
        "lambda_l2": 5,
        "feature_fraction": min(1, 3 / rows.shape[1] ** 0.5),
        "max_bin": 63,
        "metric": "none",
        "force_col_wise": True,
        "deterministic": True,
        "verbosity": -1,
        "num_threads": torch.get_num_threads(),
    }


def boost(
    task: Task, rows_of: Callable[[int], np.ndarray], truth: np.ndarray, prior: Tensor, folds: Sequence[Fold]
) -> list[Trees]:
    """Trees for each fold's rows, which add to the outputs `prior`. All stop at the best round over the folds."""
    import lightgbm

    outputs = 1 if task.is_binary else task.width
    encoded = torch.from_numpy(task.encoded(truth))

    def state(raw: np.ndarray, data: Any) -> tuple[np.ndarray, Tensor]:
        """LightGBM takes one number as a row's label, so it has been given the row's place."""
        return data.get_label().astype(np.int64), prior + _as_outputs(raw, task.width)

    def derivatives(raw: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        places, values = state(raw, data)
        expected = task.expected(values)
        both = expected - encoded[places], task.curvature(expected)
        gradient, curvature = (each[:, -outputs:].contiguous().numpy().reshape(raw.shape) for each in both)
        return gradient, curvature

    def loss(raw: np.ndarray, data: Any) -> tuple[str, float, bool]:
        places, values = state(raw, data)
        return "loss", task.loss(truth[places], values) / len(places), False

    boosters = []
    for number, (train, test) in enumerate(folds):
        rows = rows_of(number)
        parameters = _parameters(rows, outputs)
        data = lightgbm.Dataset(rows[train], train, params=parameters)
        booster = lightgbm.Booster(parameters, data)
        boosters.append(booster.add_valid(data.create_valid(rows[test], test, params=parameters), "tested"))

    patience = round(1 / parameters["learning_rate"])
    least = np.inf
    best = 0
    for done in range(1, MOST_ROUNDS + 1):
        for booster in boosters:
            booster.update(fobj=derivatives)
        value = np.mean([booster.eval_valid(loss)[0][2] for booster in boosters]) + NEGLIGIBLE_LOSS
        if value < (1 - LEAST_GAIN) * least:
            least = value
            best = done
        if done - best >= patience:
            break
    return [Trees(booster.model_to_string(best), task.width) for booster in boosters]
