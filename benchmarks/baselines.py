"""GGD's benchmark model as one would write it without this package's kernels.

Both baselines are handed their samples by our sampler, which is faster than any that a library offers, unless
`stock` is asked to use PyG's NeighborLoader. They sum with the sampler's weights, so they compute our function.
"""

from collections.abc import Iterator
from itertools import count, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scalegcl import kernels
from scalegcl.kernels import cpu
from scalegcl.sampling.loader import Loader

Table = tuple[Tensor, Tensor]


def sample(loader: Loader, step: int, fan_outs: list[int], merge_last: bool) -> tuple[Tensor, list[Table]]:
    """The input nodes, and each layer's table of rows and weights, with repeated nodes merged."""
    batch = loader.batch(step)
    tables = []
    nodes = batch.seeds
    key = batch.key.child("view", 1).child("sample")
    for hop, k in enumerate(fan_outs):
        index, weight = kernels.backend(nodes).sample(loader.inputs.topology, nodes, k, key.child(hop), None)
        if hop < len(fan_outs) - 1 or merge_last:
            if index.is_cuda:
                nodes, index = index.unique(return_inverse=True)
            else:
                nodes, index = cpu.deduplicate(index)
        tables.append((index.long(), weight))
    return nodes.long(), tables[::-1]


class Baseline(nn.Module):
    def __init__(self, loader: Loader, widths: list[int], fan_outs: list[int]) -> None:
        super().__init__()
        self.loader = loader
        self.fan_outs = fan_outs
        self.x = loader.inputs.x
        self.activations = nn.ModuleList(nn.PReLU() for _ in widths[1:])
        self.projector = nn.Linear(widths[-1], widths[-1])

    def groups(self, step: int) -> tuple[Tensor, Tensor]:
        """The seeds' vectors, real and corrupted."""
        raise NotImplementedError

    def steps(self, half: bool = False) -> Iterator[None]:
        optimizer = torch.optim.Adam(self.parameters(), 1e-4, fused=True)
        scaler = torch.amp.GradScaler(self.x.device.type, enabled=half)
        for step in count():
            with torch.autocast(self.x.device.type, torch.float16, enabled=half):
                real, fake = (self.projector(h).sum(1) for h in self.groups(step))
                loss = (F.softplus(-real).mean() + F.softplus(fake).mean()) / 2
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            yield


class Library(Baseline):
    """Aggregate first, with embedding_bag, straight from the feature table."""

    def __init__(self, loader: Loader, widths: list[int], fan_outs: list[int]) -> None:
        super().__init__(loader, widths, fan_outs)
        self.linears = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        if not self.x.is_cuda:
            self.x = self.x.float()

    def encode(self, tables: list[Table]) -> Tensor:
        h = self.x
        for (index, weight), linear, activation in zip(tables, self.linears, self.activations, strict=True):
            h = activation(linear(F.embedding_bag(index, h, per_sample_weights=weight.to(h.dtype), mode="sum")))
        return h

    def groups(self, step: int) -> tuple[Tensor, Tensor]:
        _, tables = sample(self.loader, step, self.fan_outs, merge_last=False)
        (index, weight), *rest = tables
        # A random rotation of the ids: the cheapest bijection, so the baseline never pays for a shuffle.
        moved = (index + int(torch.randint(len(self.x), ()))) % len(self.x)
        return self.encode(tables), self.encode([(moved, weight), *rest])


class Stock(Baseline):
    """PyG's GCNConv on edge_index in float32, each layer on just the nodes and edges that the next one needs."""

    def __init__(self, loader: Loader, widths: list[int], fan_outs: list[int]) -> None:
        from torch_geometric.nn import GCNConv

        super().__init__(loader, widths, fan_outs)
        self.convolutions = nn.ModuleList(GCNConv(*pair, normalize=False) for pair in pairwise(widths))

    def encode(self, h: Tensor, layers: list[tuple[Tensor, Tensor, int]]) -> Tensor:
        for (edges, weight, rows), convolve, activation in zip(
            layers, self.convolutions, self.activations, strict=True
        ):
            h = activation(convolve(h, edges, weight)[:rows])
        return h

    def subgraph(self, step: int) -> tuple[Tensor, list[tuple[Tensor, Tensor, int]]]:
        nodes, tables = sample(self.loader, step, self.fan_outs, merge_last=True)
        layers = []
        for index, weight in tables:
            targets, slots = weight.nonzero(as_tuple=True)
            layers.append((torch.stack([index[targets, slots], targets]), weight[targets, slots], len(index)))
        return self.x[nodes].float(), layers

    def groups(self, step: int) -> tuple[Tensor, Tensor]:
        x, layers = self.subgraph(step)
        return self.encode(x, layers), self.encode(x[torch.randperm(len(x), device=x.device)], layers)


class StockWithLoader(Stock):
    """The same on PyG's NeighborLoader, which needs pyg-lib or torch-sparse, trimmed by its counts for each hop."""

    def __init__(self, loader: Loader, widths: list[int], fan_outs: list[int]) -> None:
        from torch_geometric.data import Data
        from torch_geometric.loader import NeighborLoader

        super().__init__(loader, widths, fan_outs)
        topology = loader.inputs.topology.moved(Tensor.cpu)
        edges = torch.stack([topology.indices.long(), topology.edge_rows()])
        data = Data(x=self.x.float().cpu(), edge_index=edges, scale=topology.left)
        neighbours = NeighborLoader(data, fan_outs, batch_size=loader.batch_size, shuffle=True, is_sorted=True)
        self.batches = (batch for _ in count() for batch in neighbours)

    def subgraph(self, step: int) -> tuple[Tensor, list[tuple[Tensor, Tensor, int]]]:
        batch = next(self.batches).to(self.x.device)
        layers = []
        for hops in range(len(self.fan_outs), 0, -1):
            rows = sum(batch.num_sampled_nodes[:hops])
            loops = torch.arange(rows, device=self.x.device).expand(2, -1)
            edges = torch.cat([batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])], loops], 1)
            layers.append((edges, batch.scale[edges[0]] * batch.scale[edges[1]], rows))
        return batch.x, layers
