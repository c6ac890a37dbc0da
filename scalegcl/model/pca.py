"""Principal axes: the directions along which a matrix's rows spread most."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.kernels import ops

ROUNDS = 3
SPARE_AXES = 16  # They make the last wanted axes converge.


def _times(matrix: Any, basis: Tensor) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix @ basis
    return torch.from_numpy(matrix @ basis.contiguous().numpy())


def _leading_span(matrix: Any, size: int) -> Tensor:
    """An orthonormal basis that holds the leading axes, by subspace iteration from a fixed start."""
    if isinstance(matrix, Tensor) and size == len(matrix):
        return torch.linalg.qr(matrix.T).Q
    basis = torch.from_numpy(np.random.default_rng(0).standard_normal((matrix.shape[1], size), np.float32))
    if isinstance(matrix, Tensor):
        basis = basis.to(matrix)
    for _ in range(ROUNDS):
        basis = torch.linalg.qr(_times(matrix.T, _times(matrix, basis))).Q
    return basis


def _exact_axes(rows: Tensor) -> Tensor:
    gram = sum(ops.product(block.T, block).double() for block in rows.split(2**13))
    return torch.linalg.eigh(gram).eigenvectors.flip(1).to(rows.dtype)


def principal_axes(matrix: Any, count: int) -> Tensor:
    """Up to `count` axes as columns, the leading one first, each with its largest entry positive.

    The matrix is torch's, NumPy's or SciPy's. It is taken as it is, so centre it first if you can.
    """
    size = min(count + SPARE_AXES, *matrix.shape)
    if isinstance(matrix, Tensor) and size == matrix.shape[1]:
        axes = _exact_axes(matrix)[:, :count]
    else:
        basis = _leading_span(matrix, size)
        axes = basis @ _exact_axes(_times(matrix, basis))[:, :count]
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
