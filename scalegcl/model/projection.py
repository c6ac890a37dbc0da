"""Wide numeric features as a few hundred columns, by one affine map. docs/methods.md gives the reasons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scalegcl.graph.plain import PlainFeatures
from scalegcl.model.bags import VARIANCE
from scalegcl.model.pca import principal_axes

SAMPLED_NODES = 2**15
SAMPLED_VALUES = 2**24
SPARSE_BELOW = 0.1  # the share of a matrix's values that are not 0


def _shifted(rows: Any, shift: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    if not isinstance(rows, np.ndarray):
        return rows - csr_array(np.ones((rows.shape[0], 1), np.float32)) @ csr_array(shift[None])
    rows = rows - shift
    if np.count_nonzero(rows) < SPARSE_BELOW * rows.size:
        return csr_array(rows)
    return rows


@dataclass(frozen=True)
class Projection:
    """An affine map onto the leading principal axes' span, in a random basis that gives each column one size."""

    shift: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, plain: PlainFeatures, width: int) -> "Projection":
        """Fit the map to a sample of the nodes."""
        random = np.random.default_rng(0)
        nodes = plain.graph.num_nodes
        count = min(nodes, SAMPLED_NODES, SAMPLED_NODES if plain.matrix else max(SAMPLED_VALUES // plain.width, width))
        rows = plain.rows(np.sort(random.choice(nodes, count, replace=False)))
        if plain.matrix:
            shift = np.zeros(plain.width, np.float32)
        else:
            shift = np.quantile(rows, 0.5, 0, method="lower")
        rows = _shifted(rows, shift).astype(np.float64)
        # A column's values get a usual size of 1, and count for more the fewer nodes have one.
        having = (rows != 0).sum(0)
        squares = (rows * rows).sum(0)
        gain = np.log1p(count / having.clip(1)) * np.sqrt(having / np.where(squares > 1e-60, squares, np.inf))
        rows = (rows * gain).astype(np.float32)
        if not isinstance(rows, np.ndarray):
            rows = rows.tocsr()
        axes = principal_axes(rows, width).numpy()
        turn = torch.linalg.qr(torch.from_numpy(random.standard_normal((width, axes.shape[1]), np.float32))).Q
        axes = axes @ turn.numpy().T
        variance = (rows[:: max(1, count // 2**11)] @ axes).var(0).sum()
        return cls(shift, (gain[:, None] * axes * np.sqrt(VARIANCE / max(variance, 1e-4))).astype(np.float32))

    def with_columns(self, order: list[int]) -> "Projection":
        """The same map for features in another order."""
        return Projection(self.shift[order], self.axes[order])

    def __call__(self, rows: Any) -> np.ndarray:
        return _shifted(rows, self.shift) @ self.axes
