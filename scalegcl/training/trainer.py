"""Everything that a step changes. Randomness is a function of the step, so this is all that a checkpoint holds."""

import torch
from torch import Tensor

from scalegcl.errors import InputError
from scalegcl.methods import model_file
from scalegcl.methods.base import Method
from scalegcl.sampling.loader import Loader
from scalegcl.storage.location import Location
from scalegcl.training.gradients import gradients_for


class Trainer:
    def __init__(self, method: Method) -> None:
        context, train = method.context, method.context.settings.train
        self.method = method.to(context.inputs.device)
        self.loader = Loader(context.inputs, context.settings, context.team)
        self.gradients = gradients_for(method, context.inputs)
        optimizer = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
        self.optimizer = optimizer(
            self.gradients.parameters, train.learning_rate, weight_decay=train.weight_decay, fused=True
        )
        self.losses: list[float] = []
        self.seconds = 0.0
        self._unread: list[Tensor] = []

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.losses) + len(self._unread)

    def advance(self) -> int:
        """Take one step without waiting for the GPU, and return its number of seeds."""
        step = self.step
        self.method.before_step(step)
        batch = self.loader.batch(step)
        loss = self.gradients(batch)
        self.optimizer.step()
        self.method.after_step(step)
        self._unread.append(loss)
        return batch.count

    def read_losses(self) -> None:
        """Wait for the steps taken so far, and stop if one of them diverged."""
        if self._unread:
            losses, self._unread = torch.cat(self._unread).cpu(), []
            if not losses.isfinite().all():
                raise _diverged("The loss", len(self.losses) + int(losses.isfinite().int().argmin()) + 1)
            self.losses += losses.tolist()

    def save(self, file: Location) -> None:
        self.read_losses()
        tensors = {f"method.{name}": tensor for name, tensor in self.method.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise _diverged("A weight", self.step)
        for number, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{number}.{name}": tensor for name, tensor in state.items()}
        tensors["losses"] = torch.tensor(self.losses)
        file.write_bytes(model_file.encode("checkpoint", tensors, {"step": self.step, "seconds": self.seconds}))

    def load(self, file: Location) -> None:
        tensors, description = model_file.read("checkpoint", file)
        self.losses, self.seconds = tensors.pop("losses").tolist(), description["seconds"]
        weights, optimizer = {}, self.optimizer.state_dict()
        for key, tensor in tensors.items():
            owner, _, name = key.partition(".")
            if owner == "method":
                weights[name] = tensor
            else:
                number, _, name = name.partition(".")
                optimizer["state"].setdefault(int(number), {})[name] = tensor.clone()
        self.method.load_state_dict(weights)
        self.optimizer.load_state_dict(optimizer)


def _diverged(what: str, step: int) -> InputError:
    return InputError(
        f"{what} is not finite at step {step}. "
        "Start again with --overwrite and a lower train.learning_rate, or with encoder.scaling=auto."
    )
