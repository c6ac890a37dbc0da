"""Uniform random walks. A walk depends on its key and its first node alone."""

import torch
from torch import Tensor

from scalegcl.kernels.keys import Key


def walk_ends(indptr: Tensor, indices: Tensor, nodes: Tensor, steps: int, key: Key) -> Tensor:
    """A node without neighbours stays. Nothing is read back to the host, so a CUDA graph can record this."""
    if not len(indices):
        return nodes
    for draw in key.uniform(nodes[:, None], torch.arange(steps, device=nodes.device)).double().T:
        first = indptr[nodes]
        degree = indptr[nodes + 1] - first
        place = (first + (draw * degree).long()).clamp(max=len(indices) - 1)
        nodes = torch.where(degree > 0, indices[place], nodes)
    return nodes
