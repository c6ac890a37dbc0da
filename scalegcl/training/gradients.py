"""One step's loss and gradients, summed over the team in one flat exchange."""

from dataclasses import replace

import torch
from torch import Tensor

from scalegcl.methods.base import Method
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.loader import Batch

WARM_STEPS = 2  # run eagerly before recording, so that every kernel is compiled


class Gradients:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]

    def __call__(self, batch: Batch) -> Tensor:
        """Set each parameter's gradient, and return the loss."""
        flat = batch.team.add_up(self.flat(batch))
        *gradients, loss = flat.split([*(parameter.numel() for parameter in self.parameters), 1])
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        return loss.clone()

    def flat(self, batch: Batch) -> Tensor:
        loss = self.method.loss(batch)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([tensor.reshape(-1) for tensor in (*gradients, loss.detach())])


class ReplayedGradients(Gradients):
    """Sampling and both passes as one CUDA graph. Only the seeds and the key's state change between replays."""

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        self.kind: tuple[int, int] | None = None
        self.streak = 0
        self.recording: tuple[torch.cuda.CUDAGraph, Tensor, Tensor] | None = None

    def flat(self, batch: Batch) -> Tensor:
        kind = self.method.phase, batch.count
        if self.kind is None or kind[0] != self.kind[0]:
            self.kind, self.streak, self.recording = kind, 0, None
        if self.recording is None and kind[1] > self.kind[1]:
            self.kind, self.streak = kind, 0  # We resumed at an epoch's short last batch.
        if kind != self.kind:
            return super().flat(batch)
        if self.streak < WARM_STEPS:
            exchanges = batch.team.exchanges
            flat = super().flat(batch)
            # A loss that talks to other workers is never recorded.
            self.streak = self.streak + 1 if batch.team.exchanges == exchanges else 0
            return flat
        if self.recording is None:
            graph, seeds = torch.cuda.CUDAGraph(), batch.seeds.clone()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                flat = super().flat(replace(batch, seeds=seeds))
            self.recording = graph, seeds, flat
        graph, seeds, flat = self.recording
        seeds.copy_(batch.seeds)
        graph.replay()
        return flat


def gradients_for(method: Method, inputs: Inputs) -> Gradients:
    on_card = inputs.x.is_cuda and inputs.topology.device.type == "cuda"
    settings = method.context.settings
    replayable = on_card and settings.resources.cuda_graphs and settings.sampler.backend == "native"
    return (ReplayedGradients if replayable else Gradients)(method)
