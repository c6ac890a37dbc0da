"""The rotation that brings a model's vectors onto those of the model that it started from."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Alignment:
    """The rotation onto an earlier model's vectors."""

    rotation: Tensor
    fits: list[str]  # the ids of earlier models whose search index can take these vectors


def rotation_between(new: Tensor, old: Tensor) -> Tensor:
    """The orthogonal R with the least |new R - old|, which is the orthogonal Procrustes problem."""
    product = new.double().T @ old.double()
    nudge = 1e-6 * product.norm() * torch.eye(len(product))  # It leaves directions that no row spans unrotated.
    left, _, right = torch.linalg.svd(product + nudge)
    return (left @ right).float()
