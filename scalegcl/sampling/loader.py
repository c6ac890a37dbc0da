"""Batches as a function of the step. Each worker takes its slice of the batch that one worker would take."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.base.settings import Settings
from scalegcl.kernels.keys import EdgeDrop, Key, key_state
from scalegcl.kernels.topology import Topology
from scalegcl.machine.workers import WorkerGroup
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.neighbors import NeighborSampler, walk_from
from scalegcl.sampling.pyg_loader import PygSampler
from scalegcl.sampling.views import FullView, SampledView, View


class _Gather(torch.autograd.Function):
    """A sum of zero-padded slices, which unlike all_gather takes slices of different lengths."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, workers: WorkerGroup, count: int) -> Tensor:
        ctx.workers = workers
        ctx.own = workers.slice(count)
        whole = rows.new_zeros(count, *rows.shape[1:])
        whole[ctx.own] = rows
        return workers.all_reduce(whole)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.workers.all_reduce(grad.clone(memory_format=torch.contiguous_format))[ctx.own], None, None


@dataclass
class Batch:
    """One worker's seeds in one step, which a `Method` gets. The step's loss is the sum of the workers' losses.

    `seeds` are this worker's nodes, and `count` is the number over all workers. `view` samples their neighbours, and
    hides some features and edges.

    >>> import scalegcl
    >>> class Short(scalegcl.Method):
    ...     def loss(self, batch: scalegcl.Batch):
    ...         rows = batch.view().encode(self.encoder)
    ...         assert len(rows) == len(batch.seeds)
    ...         return rows.square().sum() / batch.count
    >>> _ = scalegcl.embed("demo@0.05", method=Short, epochs=1)
    """

    inputs: Inputs
    sampler: NeighborSampler | None
    workers: WorkerGroup
    key: Key
    seeds: Tensor  # this worker's
    count: int  # the whole worker group's
    views: int = 0

    @property
    def own(self) -> slice:
        """Where this worker's rows stand in what `gather` returns."""
        return self.workers.slice(self.count)

    def view(
        self, feature_drop: float = 0, edge_drop: float = 0, topology: Topology | None = None, walk: int = 0
    ) -> View:
        """A new, independent view of the seeds. With `walk`, a seed's row is that of where a random walk ends."""
        self.views += 1
        key = self.key.child("view", self.views)
        gain = self.inputs.affine.gain
        if feature_drop:
            gain = kernels.backend(gain).mask(gain, feature_drop, key.child("mask"))
        if edge_drop:
            drop = EdgeDrop(key.child("drop"), edge_drop)
        else:
            drop = None
        topology = topology or self.inputs.topology
        seeds = self.seeds
        rows = None
        if walk:
            seeds = walk_from(topology, seeds, walk, key.child("walk"))
        if self.sampler is None:
            wanted = seeds if walk else self.own
            return FullView(inputs=self.inputs, key=key, gain=gain, topology=topology, drop=drop, seeds=wanted)
        if walk and not self.sampler.takes_repeats:
            seeds, rows = seeds.unique(return_inverse=True)
        sample = self.sampler(topology, seeds, key.child("sample"), drop)
        return SampledView(inputs=self.inputs, key=key, gain=gain, sample=sample, rows=rows)

    def mean(self, values: Tensor) -> Tensor:
        """This worker's share of the mean over all seeds. A scalar counts as the value of every seed."""
        return values.expand(len(self.seeds)).sum() / self.count

    def gather(self, rows: Tensor) -> Tensor:
        """Every worker's rows, in the batch's order, with gradients."""
        if self.workers.size == 1:
            return rows
        return _Gather.apply(rows, self.workers, self.count)

    def noise(self, rows: int, columns: int) -> Tensor:
        """Standard normal values. Each call gives others, and every worker and every resumed run gets the same."""
        self.views += 1
        down, across = (torch.arange(size, device=self.inputs.device.place) for size in (rows, columns))
        key = Key(self.inputs.device.put(self.key.state), self.key.salt).child("noise", self.views)
        return torch.special.ndtri(key.uniform(down[:, None], across))

    def centre(self, rows: Tensor) -> Tensor:
        """The mean of every worker's rows, with gradients."""
        share = rows.sum(0, keepdim=True) / self.count
        if self.workers.size == 1:
            return share.squeeze(0)
        return _Gather.apply(share, self.workers, self.workers.size).sum(0)

    def standardised(self, rows: Tensor) -> Tensor:
        """Every worker's rows, with columns of mean 0 and variance 1. A constant column becomes 0."""
        rows = self.gather(rows)
        mean = rows.mean(0)
        rows = rows - mean
        # Without this floor, a constant column's rounding errors would grow.
        least = (1e-3 * mean.detach()).square()
        return rows * (rows.square().mean(0).maximum(least) + 1e-12).rsqrt()


class Loader:
    """Makes any step's batch. What differs between steps is held in three tensors, so a recorded step can too."""

    def __init__(self, inputs: Inputs, settings: Settings, workers: WorkerGroup) -> None:
        self.inputs = inputs
        self.workers = workers
        self.seed = settings.seed
        self.batch_size = settings.batch_size(inputs.num_nodes)
        self.run_length = settings.sampler.run_length
        self.steps_per_epoch = settings.steps_per_epoch(inputs.num_nodes)
        sampler: type[NeighborSampler] = NeighborSampler
        if settings.sampler.backend == "pyg":
            sampler = PygSampler
        if settings.sampler.full_batch:
            self.sampler = None
        else:
            self.sampler = sampler(inputs, settings.fan_outs)
        place = inputs.topology.device
        self._step_key = Key.of(self.seed, device=place)
        self._epoch_key = Key.of(self.seed, device=place)
        self._start = torch.zeros(1, dtype=torch.int32, device=place)
        self._positions = torch.arange(self.batch_size, dtype=torch.int32, device=place)

    def seek(self, step: int) -> int:
        """Go to a step, and return its number of seeds. Earlier batches are no longer valid."""
        epoch, position = divmod(step, self.steps_per_epoch)
        start = position * self.batch_size
        self._step_key.state.fill_(key_state(self.seed, step))
        self._epoch_key.state.fill_(key_state(self.seed, epoch))
        self._start.fill_(start)
        return min(self.batch_size, self.inputs.num_nodes - start)

    def _shuffled(self, places: Tensor) -> Tensor:
        """The nodes at these places in the epoch."""
        permute = kernels.backend(places).permute
        key = self._epoch_key.child("order")
        order = self.inputs.order
        nodes = self.inputs.num_nodes
        length = self.run_length
        if order is None or nodes < length:
            return permute(places, nodes, key)
        runs = nodes // length  # What is left over comes last.
        moved = permute((places // length).clamp(max=runs - 1), runs, key) * length + places % length
        return order.index_select(0, torch.where(places < runs * length, moved, places))

    def current(self, count: int) -> Batch:
        """The batch of the step that `seek` went to."""
        seeds = self._positions[self.workers.slice(count)] + self._start
        if self.sampler is not None:
            seeds = self._shuffled(seeds)
        return Batch(self.inputs, self.sampler, self.workers, self._step_key, seeds, count)

    def batch(self, step: int) -> Batch:
        """The batch of a step."""
        return self.current(self.seek(step))
