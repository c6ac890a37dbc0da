"""Gradient-boosted trees, by LightGBM, for any task's loss. They are stored in LightGBM's text format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.evaluation.tasks import Task

MOST_ROUNDS = 1000
LEAST_GAIN = 3e-3  # of the held-out loss, within as many rounds as make one whole step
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
        "num_class": outputs,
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


def boost(task: Task, rows: np.ndarray, truth: np.ndarray, prior: Tensor, folds: Sequence[Fold]) -> list[Trees]:
    """Trees for each fold, which go on from the outputs `prior`. All stop at the round that is best over the folds."""
    import lightgbm

    outputs = 1 if task.is_binary else task.width
    encoded = torch.from_numpy(task.encoded(truth))

    def state(raw: np.ndarray, data: Any) -> tuple[np.ndarray, Tensor]:
        places = data.get_label().astype(np.int64)
        return places, prior + _as_outputs(raw, task.width)

    def derivatives(raw: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        places, values = state(raw, data)
        expected = task.expected(values)
        both = expected - encoded[places], task.curvature(expected)
        gradient, curvature = (each[:, -outputs:].contiguous().numpy().reshape(raw.shape) for each in both)
        return gradient, curvature

    def loss(raw: np.ndarray, data: Any) -> tuple[str, float, bool]:
        places, values = state(raw, data)
        return "log of the loss", float(np.log(task.loss(truth[places], values) / len(places) + 1e-3)), False

    # LightGBM takes one number as a row's label, so it gets the row's place.
    data = lightgbm.Dataset(rows, np.arange(len(rows)))
    parameters: dict[str, Any] = _parameters(rows, outputs) | {"objective": derivatives, "feature_pre_filter": False}
    stopping = lightgbm.early_stopping(round(1 / parameters["learning_rate"]), verbose=False, min_delta=LEAST_GAIN)
    found: Any = lightgbm.cv(
        parameters, data, MOST_ROUNDS, folds, feval=loss, callbacks=[stopping], return_cvbooster=True
    )
    boosters = found["cvbooster"]
    return [Trees(each.model_to_string(boosters.best_iteration), task.width) for each in boosters.boosters]
