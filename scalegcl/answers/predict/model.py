"""From a node's vector and inputs to its outputs: a blend of a linear model and boosted trees."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.answers.predict.trees import Trees
from scalegcl.inference.embedding import unit_rows

REACH = 4  # The linear model takes an input as at most this many standard deviations from its mean.
TENSORS = "vector_centre", "centre", "gain", "axes", "weights", "biases", "table_columns", "shares", "offset"
TREES = "trees", "table_trees"


def _mean(models: list[Trees], rows: np.ndarray) -> Tensor:
    return torch.stack([trees(rows) for trees in models]).mean(0)


@dataclass(frozen=True)
class Blend:
    """A linear model, trees on everything, and trees on the table alone, which other inputs cannot lead astray.

    It has one of each for each fold of the cross-validation, and takes their mean.
    """

    vector_centre: Tensor
    centre: Tensor  # of the inputs
    gain: Tensor  # which standardises them
    axes: Tensor  # The trees take the vectors on these few.
    weights: Tensor  # folds × (the vector's columns, then the inputs) × outputs
    biases: Tensor
    trees: list[Trees]
    table_columns: Tensor  # the inputs that the next trees take
    table_trees: list[Trees]
    shares: Tensor  # of the three
    offset: Tensor

    def linear_rows(self, vectors: Tensor, inputs: np.ndarray) -> Tensor:
        """What the linear model takes."""
        standard = (torch.from_numpy(inputs) - self.centre).mul_(self.gain).clamp_(-REACH, REACH)
        return torch.cat([unit_rows(vectors), standard], 1)

    def tree_rows(self, vectors: Tensor, inputs: np.ndarray) -> np.ndarray:
        """What the trees take."""
        return np.hstack([(unit_rows(vectors) @ self.axes).numpy(), inputs])

    def outputs(self, vectors: Tensor, inputs: np.ndarray) -> Tensor:
        """The outputs for these nodes."""
        linear = self.linear_rows(vectors, inputs).to(self.weights) @ self.weights.mean(0) + self.biases.mean(0)
        outputs = self.shares[0] * linear.float() + self.offset
        if self.trees:
            outputs += self.shares[1] * _mean(self.trees, self.tree_rows(vectors, inputs))
        if self.table_trees:
            outputs += self.shares[2] * self.by_table(inputs)
        return outputs

    def by_table(self, inputs: np.ndarray) -> Tensor:
        """What the trees on the table alone add to the usual outputs."""
        return _mean(self.table_trees, inputs[:, self.table_columns.numpy()])

    def of_fold(self, fold: int) -> "Blend":
        """The part of it that has not learnt from this fold."""
        one = slice(fold, fold + 1)
        return replace(self, **{name: getattr(self, name)[one] for name in ("weights", "biases", *TREES)})

    def arrays(self) -> dict[str, np.ndarray]:
        """What a predictor's file stores."""
        arrays = {name: getattr(self, name).numpy() for name in TENSORS}
        for name in TREES:
            for fold, trees in enumerate(getattr(self, name)):
                arrays[f"{name} {fold}"] = np.frombuffer(trees.text.encode(), np.uint8)
        return arrays

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> Self:
        """The blend that has these arrays."""
        fields: dict[str, Any] = {name: torch.from_numpy(arrays[name]) for name in TENSORS}
        for name in TREES:
            texts = (arrays[key].tobytes().decode() for key in sorted(arrays) if key.startswith(f"{name} "))
            fields[name] = [Trees(text, len(arrays["offset"])) for text in texts]
        return cls(**fields)
