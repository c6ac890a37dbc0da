"""Samples from PyG's NeighborLoader, in the tables that our layers sum over."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Topology
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.neighbors import NeighborSampler, Sample


def require_pyg_sampler() -> None:
    """Say what to install, if PyG cannot sample."""
    from torch_geometric import typing

    if not (typing.WITH_PYG_LIB or typing.WITH_TORCH_SPARSE):
        raise InputError(
            "sampler.backend=pyg needs pyg-lib or torch-sparse, and neither is installed.\n"
            "Install one with `conda install -c conda-forge pyg-lib`, or from PyG's wheels for your torch, or drop "
            "the setting."
        )


class PygSampler(NeighborSampler):
    """A sampler that asks PyG.

    PyG samples each node once, for all layers, from a generator of its own, so a resumed run draws differently.
    """

    takes_repeats = False

    def __init__(self, inputs: Inputs, fan_outs: list[int]) -> None:
        require_pyg_sampler()
        super().__init__(inputs, fan_outs)
        self._loaders: WeakKeyDictionary[Topology, Any] = WeakKeyDictionary()

    def _subgraph(self, topology: Topology, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        from torch_geometric.data import Data
        from torch_geometric.loader import NeighborLoader

        if topology not in self._loaders:
            edges = torch.stack([topology.indices.long(), topology.edge_rows()]).cpu()
            data = Data(edge_index=edges, num_nodes=topology.num_nodes)
            self._loaders[topology] = NeighborLoader(data, self.fan_outs, is_sorted=True)
        batch = self._loaders[topology](seeds.long().tolist())
        return batch.n_id.to(seeds.device), batch.edge_index.to(seeds.device), batch.e_id.to(seeds.device)

    def __call__(self, topology: Topology, seeds: Tensor, key: Key, drop: EdgeDrop | None) -> Sample:
        if not len(seeds) or not len(topology.indices):
            return super().__call__(topology, seeds, key, drop)
        ids, edges, places = self._subgraph(topology, seeds)
        order = edges[1].argsort(stable=True)
        neighbours, rows = edges[:, order]
        taken = rows.bincount(minlength=len(ids))
        own = torch.arange(len(ids), device=ids.device)
        slots = 1 + torch.arange(len(rows), device=ids.device) - (taken.cumsum(0) - taken)[rows]
        index = own[:, None].repeat(1, 1 + max(self.fan_outs)).index_put_((rows, slots), neighbours)

        share = (topology.lengths(ids) / taken.clamp(min=1))[rows]
        if topology.weights is not None:
            share *= topology.weights[places[order]]
        if drop:
            share *= drop.boost * (drop.key.uniform(ids[rows], ids[neighbours]) >= drop.rate)
        weight = torch.zeros(index.shape, device=ids.device).index_put_((rows, slots), share)
        weight[:, 0] = topology.loops
        weight *= topology.left[ids, None] * (1 if topology.right is None else topology.right[ids[index]])

        nodes = own[: len(seeds)]
        blocks = []
        for _ in self.fan_outs[1:]:
            nodes, block = self.next_frontier(index[nodes].int(), weight[nodes])
            blocks.append(block)
        put = self.inputs.beside_features
        return Sample(put(ids[index[nodes]].int()), put(weight[nodes]), blocks[::-1])
