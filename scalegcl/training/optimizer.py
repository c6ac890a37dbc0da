"""Adam and AdamW on a flat gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from scalegcl.base.settings import TrainSettings


class Adam:
    """torch's fused update, on state that exists from the start and never moves, so that a GPU can record it."""

    def __init__(self, parameters: Sequence[Tensor], settings: TrainSettings) -> None:
        self.parameters = list(parameters)
        self.settings = settings
        self.steps = [parameter.new_zeros(()) for parameter in parameters]
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, under their names in a checkpoint."""
        kinds = {"step": self.steps, "exp_avg": self.means, "exp_avg_sq": self.squares}
        return {f"{number}.{kind}": tensor for kind in kinds for number, tensor in enumerate(kinds[kind])}

    @torch.no_grad()
    def step(self, flat: Tensor) -> None:
        """Update the weights from a flat gradient."""
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        gradients = [part.view_as(parameter) for part, parameter in zip(parts, self.parameters, strict=True)]
        adam(
            self.parameters,
            gradients,
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            decoupled_weight_decay=self.settings.optimizer == "adamw",
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
