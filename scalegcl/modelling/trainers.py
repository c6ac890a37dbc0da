"""An encoder and its trainer, with the graph and the features placed as the plan says."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.progress import quiet
from scalegcl.base.sizes import Where
from scalegcl.config import options_of
from scalegcl.graph.adjacency import Adjacency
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
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.training import plan_training
from scalegcl.sampling.inputs import Inputs
from scalegcl.storage.spill import spilled
from scalegcl.training.trainer import Trainer
from scalegcl.vectors.model import Model


def place(mapped: Tensor, where: Where, device: Device) -> Tensor:
    """Put a mapped array on the GPU or in RAM, or leave it on disk."""
    if where == "host":
        return cpu.empty(mapped.shape, mapped.dtype, HOST).copy_(mapped)
    if where == "gpu":
        return device.put(mapped)
    return mapped


def _keep_mapped(device: Device, chunks: Iterator[Tensor]) -> Tensor:
    return as_tensor(spilled((device.put(chunk, HOST).numpy() for chunk in chunks), np.int32))


def _keep_whole(chunks: Iterator[Tensor]) -> Tensor:
    return torch.cat(list(chunks))


def new_encoder(space: Workspace) -> Encoder:
    """An encoder with its first weights: random ones, or those of `train.init_from`."""
    if space.settings.train.init_from:
        return Model.of_run(space.settings.train.init_from).for_graph(space.graph).encoder
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(space.settings.seed)
        encoder = Encoder(space.settings.encoder, space.graph.shape.features)
    encoder.scaling.fit(space.graph)
    return encoder


def new_trainer(space: Workspace, encoder: Encoder) -> Trainer:
    """A trainer at step 0, for a copy of the encoder."""
    graph = space.graph
    settings = space.settings
    device = space.resources.device
    plan = plan_training(graph.shape, settings, space.resources, space.workers.local_size)
    load_graph = partial(graph.adjacency.moved, partial(place, where=plan.graph, device=device))
    x = place(graph.x, plan.features, device)
    types = tuple((kind["start"], kind["stop"]) for kind in graph.types)
    order = None
    if settings.sampler.run_length > 1:
        order = place(as_tensor(community_order(graph)), plan.graph, device)
    inputs = Inputs(load_graph, encoder.weighting, x, encoder.scaling.affine(x), device, types, order)

    def encode(encoder: Encoder) -> Iterator[tuple[int, Tensor]]:
        with quiet(), space.engine(Model(encoder, None).id, inputs.adjacency, plan.while_encoding) as engine:
            matrix = encoder(TiledPass(engine, encoder, x, inputs.affine, encoder.width))
            engine.rest()
            for block in engine.blocks_of(space.workers.rank):
                yield block[0], torch.cat(list(engine.pieces(matrix, block, last_use=True)))

    def training_labels() -> tuple[Tensor, int]:
        assert graph.labels is not None
        nodes = choose_split(graph, settings.evaluate).train
        known = torch.full((graph.num_nodes,), UNLABELLED, dtype=torch.int32)
        known[nodes] = torch.tensor(graph.labels[nodes])
        return known, graph.shape.classes

    def install(views: list[Adjacency]) -> list[Adjacency]:
        if not plan.views_replace_graph:
            return views
        inputs.unload_graph()
        device.release()
        return [view.moved(device.put) for view in views]

    keep: Callable[[Iterator[Tensor]], Tensor] = _keep_whole
    if plan.spilled:
        keep = partial(_keep_mapped, device)
    context = Context(
        inputs, space.workers, settings.seed, encode, keep, install, training_labels, settings.is_fine_tuning
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed ^ 0x5EED)
        return Trainer(method_class(settings.method)(copy.deepcopy(encoder), options_of(settings), context), settings)
