"""One step's loss and gradients as one flat tensor, which a team adds up in one exchange."""

import torch
from torch import Tensor

from scalegcl.methods.base import Method
from scalegcl.sampling.loader import Batch


class Gradients:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]

    def flat(self, batch: Batch) -> Tensor:
        """Each parameter's gradient in turn, and last the loss."""
        loss = self.method.loss(batch)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([tensor.reshape(-1) for tensor in (*gradients, loss.detach())])
