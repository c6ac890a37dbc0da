"""Everything that a step changes. Randomness is a function of the step, so this is all that a checkpoint holds."""

import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.methods.base import Method
from scalegcl.model import tensor_files
from scalegcl.sampling.loader import Loader
from scalegcl.storage.location import Location
from scalegcl.training.gradients import Gradients
from scalegcl.training.optimizer import Adam
from scalegcl.training.replay import Replayer


class Trainer:
    """A method with its loader and optimiser, which takes steps."""

    def __init__(self, method: Method, settings: Settings) -> None:
        inputs = method.context.inputs
        self.workers = method.context.workers
        self.settings = settings
        self.method = method.to(inputs.device.place)
        self.loader = Loader(inputs, settings, self.workers)
        self.gradients = Gradients(method, settings.train.hold)
        self.optimizer = Adam(self.gradients.parameters, settings.train)
        # Work on the host, such as sampling there, cannot be recorded.
        all_there = inputs.device.holds(inputs.x) and inputs.device.holds(inputs.topology.indptr)
        wanted = settings.resources.cuda_graphs and settings.sampler.backend == "native"
        self.replayer = Replayer(inputs.device, inputs.device.replays and all_there and wanted)
        self._phase: int | None = None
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
        if self.method.phase(step) != self._phase:
            self._phase = self.method.phase(step)
            self.replayer.forget()  # Now, so that `before_step` has the memory.
        self.method.before_step(step)
        count = self.loader.seek(step)
        flat = self.replayer.take(self._step, count)
        self.method.after_step(step)
        self._unread.append(flat[-1:].clone())
        return count

    def _step(self, count: int) -> Tensor:
        flat = self.workers.all_reduce(self.gradients.flat(self.loader.current(count)))
        self.optimizer.step(flat[:-1])
        return flat

    def read_losses(self) -> None:
        """Wait for the steps taken so far, and stop if one of them diverged."""
        if self._unread:
            losses = torch.cat(self._unread).cpu()
            self._unread = []
            if not losses.isfinite().all():
                raise _diverged("The loss", len(self.losses) + int(losses.isfinite().int().argmin()) + 1)
            self.losses += losses.tolist()

    def save(self, file: Location) -> None:
        """Write a checkpoint. Weights that have diverged are refused."""
        self.read_losses()
        tensors = {f"method.{name}": tensor for name, tensor in self.method.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise _diverged("A weight", self.step)
        tensors |= {f"adam.{name}": tensor for name, tensor in self.optimizer.state().items()}
        tensors["losses"] = torch.tensor(self.losses)
        tensor_files.write_checkpoint(file, tensors, self.step, self.seconds)

    def load(self, file: Location) -> None:
        """Go on from a checkpoint."""
        tensors, description = tensor_files.read_checkpoint(file)
        self.losses = tensors.pop("losses").tolist()
        self.seconds = description["seconds"]
        weights = {}
        state = self.optimizer.state()
        for key, tensor in tensors.items():
            owner, _, name = key.partition(".")
            if owner == "method":
                weights[name] = tensor
            else:
                state[name].copy_(tensor)
        self.method.load_state_dict(weights)


def _diverged(what: str, step: int) -> InputError:
    return InputError(
        f"{what} is not finite at step {step}. "
        "Start again with --overwrite and a lower train.learning_rate, or with encoder.scaling=auto."
    )
