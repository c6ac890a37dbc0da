"""How a model scales its input features. It is saved with the weights, so new graphs get the same scaling."""

import numpy as np
import torch
from torch import Tensor, nn

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.kernels.topology import Affine


class Scaling(nn.Module):
    """A shift and a gain for each feature column."""

    shift: Tensor
    gain: Tensor

    def __init__(self, mode: str, width: int) -> None:
        super().__init__()
        self.mode = mode
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def fit(self, graph: Graph) -> None:
        if self.mode in ("none", "row"):
            return
        mean, deviation, low, _ = graph.column_statistics
        self.shift.copy_(torch.from_numpy(mean))
        if self.mode == "center":
            return
        unit = deviation
        if self.mode == "auto":
            # A rare flag's deviation is tiny. Dividing by it would make the rarest columns the loudest.
            unit = np.maximum(deviation, deviation**2 / np.maximum(mean - low, 1e-300))
        self.gain.copy_(torch.from_numpy(np.divide(1, unit, out=np.zeros_like(unit), where=unit > 1e-30)))

    def affine(self, x: Tensor) -> Affine:
        """The scaling of these features, on their device."""
        row_scale = None
        if self.mode == "row":
            blocks = spans(len(x), max(1, 2**22 // x.shape[1]))
            sums = torch.cat([x[start:stop].float().abs().sum(1) for start, stop in blocks])
            row_scale = torch.where(sums > 1e-30, 1 / sums, 0)
        return Affine(self.shift.to(x.device), self.gain.to(x.device), row_scale)

    def forward(self, x: Tensor) -> Tensor:
        affine = self.affine(x)
        x = x.float()
        return ((x if affine.row_scale is None else x * affine.row_scale[:, None]) - affine.shift) * affine.gain
