"""One step's loss and gradients as one flat tensor, which a worker group adds up in one exchange."""

import copy

import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.methods.base import Method
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch


class Gradients:
    """Computes a step's loss and gradients."""

    def __init__(self, method: Method, hold: float = 0) -> None:
        self.method = method
        self.hold = hold
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self.first: Encoder | None = None
        if hold:
            self.first = copy.deepcopy(method.encoder).requires_grad_(False)

    def _drift(self, batch: Batch) -> Tensor:
        """The squared distance of the seeds' rows from the first encoder's, as a share of those rows' variance."""
        assert self.first is not None
        view = batch.view()
        new = view.encode(self.method.encoder)
        old = view.encode(self.first)
        variance = batch.centre((old - batch.centre(old)).square().sum(1, keepdim=True)).sum()
        return batch.mean((new - old).square().sum(1)) / variance.clamp(min=1e-6)

    def flat(self, batch: Batch) -> Tensor:
        """Each parameter's gradient in turn, and last the loss."""
        loss = self.method.loss(batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError(
                f"{type(self.method).__name__}.loss must return one number that depends on the weights. "
                "End it with batch.mean(values)."
            )
        if self.hold:
            loss = loss + self.hold * self._drift(batch)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([tensor.reshape(-1) for tensor in (*gradients, loss.detach())])
