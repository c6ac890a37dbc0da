"""An encoder and its trainer, with the graph and the features placed as the plan says."""

import copy
import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.progress import quiet
from scalegcl.base.sizes import Where
from scalegcl.config import options_of
from scalegcl.graph.order import community_order
from scalegcl.graph.source import UNLABELLED
from scalegcl.graph.splits import choose_split
from scalegcl.inference.tiled import TiledPass
from scalegcl.kernels import cpu
from scalegcl.kernels.mapped import as_tensor
from scalegcl.machine.device import HOST, Device
from scalegcl.methods.base import Context
from scalegcl.methods.registry import method_class
from scalegcl.model.encoder import Encoder
from scalegcl.model.model_file import Model
from scalegcl.planning.training import plan_training
from scalegcl.runs.workspace import Workspace
from scalegcl.sampling.inputs import Inputs
from scalegcl.storage.location import cache_root
from scalegcl.storage.npy import raw
from scalegcl.training.trainer import Trainer


def place(mapped: Tensor, where: Where, device: Device) -> Tensor:
    if where == "host":
        return cpu.empty(mapped.shape, mapped.dtype, HOST).copy_(mapped)
    return device.put(mapped) if where == "gpu" else mapped


def _keep_mapped(chunks: Iterator[Tensor]) -> Tensor:
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_root()) as file:  # It has no name, so a kill leaves nothing.
        file.writelines(raw(chunk.numpy()) for chunk in chunks)
        file.flush()
        return as_tensor(np.memmap(file, np.int32, "r") if file.tell() else np.empty(0, np.int32))


def _keep_whole(chunks: Iterator[Tensor]) -> Tensor:
    return torch.cat(list(chunks))


def new_encoder(space: Workspace) -> Encoder:
    if space.settings.train.init_from:
        return Model.of_run(space.settings.train.init_from).for_graph(space.graph).encoder
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(space.settings.seed)
        encoder = Encoder(space.settings.encoder, space.graph.shape.features)
    encoder.scaling.fit(space.graph)
    return encoder


def new_trainer(space: Workspace, encoder: Encoder) -> Trainer:
    graph, settings, device = space.graph, space.settings, space.resources.device
    plan = plan_training(graph.shape, settings, space.resources, space.team.neighbours)
    adjacency = graph.adjacency.moved(lambda array: place(array, plan.graph, device))
    x = place(graph.x, plan.features, device)
    types = tuple((kind["start"], kind["stop"]) for kind in graph.types)
    order = place(as_tensor(community_order(graph)), plan.graph, device) if settings.sampler.run_length > 1 else None
    topology = adjacency.normalised(encoder.weighting)
    inputs = Inputs(adjacency, topology, x, encoder.scaling.affine(x), device, types, order)

    def encode(encoder: Encoder) -> Iterator[tuple[int, Tensor]]:
        with quiet(), space.engine(Model(encoder, None).id, adjacency, plan.while_encoding) as engine:
            matrix = encoder(TiledPass(engine, encoder, x, inputs.affine, encoder.width))
            engine.rest()
            for block in engine.blocks_of(space.team.rank):
                yield block[0], torch.cat(list(engine.pieces(matrix, block, last_use=True)))

    def training_labels() -> tuple[Tensor, int]:
        assert graph.labels is not None
        nodes = choose_split(graph, settings.evaluate).train
        known = torch.full((graph.num_nodes,), UNLABELLED, dtype=torch.int32)
        known[nodes] = torch.tensor(graph.labels[nodes])
        return known, graph.shape.classes

    keep = _keep_mapped if plan.graph == "disk" else _keep_whole
    context = Context(inputs, space.team, settings.seed, encode, keep, training_labels)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed ^ 0x5EED)
        return Trainer(method_class(settings.method)(copy.deepcopy(encoder), options_of(settings), context), settings)
