"""GGD's benchmark model on DGL, the paper's own framework. speed.py runs it in DGL's own environment.

It does our epoch's work: the same graph, float32, every node a seed in random order, and neighbours drawn uniformly
without replacement. It prints its times as JSON.
"""

import argparse
import json
import time
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

WARM_STEPS = 4

Batches = Iterator[tuple[list[Any], Tensor]]  # each one's blocks, and the features of its input nodes


def with_data_loader(indptr: Tensor, indices: Tensor, x: Tensor, fan_outs: list[int], batch_size: int) -> Batches:
    import dgl

    graph = dgl.graph(("csc", (indptr, indices, torch.empty(0, dtype=torch.int64))))
    sampler = dgl.dataloading.NeighborSampler(fan_outs[::-1])
    loader = dgl.dataloading.DataLoader(graph, torch.arange(len(x)), sampler, batch_size=batch_size, shuffle=True)
    for _ in count():
        for inputs, _, blocks in loader:
            yield blocks, x.index_select(0, inputs)


def with_graphbolt(indptr: Tensor, indices: Tensor, x: Tensor, fan_outs: list[int], batch_size: int) -> Batches:
    from dgl import graphbolt

    graph = graphbolt.fused_csc_sampling_graph(indptr, indices)
    seeds = graphbolt.ItemSampler(graphbolt.ItemSet(torch.arange(len(x)), names="seeds"), batch_size, shuffle=True)
    loader = graphbolt.DataLoader(seeds.sample_neighbor(graph, fan_outs[::-1]))
    for _ in count():
        for batch in loader:
            yield batch.blocks, x.index_select(0, batch.input_nodes)


LOADERS = {"dgl": with_data_loader, "dgl-graphbolt": with_graphbolt}


class Model(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        from dgl.nn import GraphConv

        super().__init__()
        self.layers = nn.ModuleList(
            GraphConv(*pair, activation=nn.PReLU(), allow_zero_in_degree=True) for pair in pairwise(widths)
        )
        self.projector = nn.Linear(widths[-1], widths[-1])

    def forward(self, blocks: list[Any], h: Tensor) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h)
        return self.projector(h).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("loader", choices=LOADERS)
    parser.add_argument("--widths", type=int, nargs="+", required=True)
    parser.add_argument("--fan-outs", type=int, nargs="+", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    indptr = torch.from_numpy(np.load(options.store / "indptr.npy"))
    indices = torch.from_numpy(np.load(options.store / "indices.npy")).long()
    x = torch.from_numpy(np.load(options.store / "features.npy")).float()

    def seconds_for(steps: int) -> float:
        batches = LOADERS[options.loader](indptr, indices, x, options.fan_outs, options.batch_size)
        model = Model([x.shape[1], *options.widths])
        optimizer = torch.optim.Adam(model.parameters(), 1e-4)
        started = time.perf_counter()
        for _ in range(steps):
            blocks, rows = next(batches)
            real = model(blocks, rows)
            fake = model(blocks, rows.index_select(0, torch.randperm(len(rows))))
            optimizer.zero_grad()
            ((F.softplus(-real).mean() + F.softplus(fake).mean()) / 2).backward()
            optimizer.step()
        return time.perf_counter() - started

    print(json.dumps({"warm_up_seconds": seconds_for(WARM_STEPS), "seconds": seconds_for(options.steps)}))


if __name__ == "__main__":
    main()
