"""The rotation that brings a model's vectors onto those of the model that it started from."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Alignment:
    """The rotation onto an earlier model's vectors."""

    rotation: Tensor
    fits: list[str]  # the ids of earlier models whose index these vectors may join


def rotation_between(new: Tensor, old: Tensor) -> Tensor:
    """The orthogonal R with the least |new R - old|. Directions that the rows do not span stay as they are."""
    product = new.double().T @ old.double()
    left, _, right = torch.linalg.svd(product + 1e-6 * product.norm() * torch.eye(len(product)))
    return (left @ right).float()
