"""The training stage: from a run's checkpoint, or from nothing, to its model."""

import copy
import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.progress import quiet, say
from scalegcl.base.sizes import Where
from scalegcl.config import options_of
from scalegcl.inference.tiled import TiledPass
from scalegcl.kernels import cpu
from scalegcl.kernels.mapped import as_tensor
from scalegcl.machine.device import HOST, Device
from scalegcl.methods.base import Context
from scalegcl.methods.registry import METHODS
from scalegcl.model.encoder import Encoder
from scalegcl.model.model_file import Model
from scalegcl.planning.training import plan_training
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.workspace import Workspace
from scalegcl.sampling.inputs import Inputs
from scalegcl.storage.location import cache_root
from scalegcl.storage.npy import raw
from scalegcl.training.loop import fit
from scalegcl.training.telemetry import Telemetry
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
        return Model.of_run(space.settings.train.init_from).encoder_for(space.graph)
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
    inputs = Inputs(adjacency, adjacency.normalised(encoder.weighting), x, encoder.scaling.affine(x), device)

    def encode(encoder: Encoder) -> Iterator[tuple[int, Tensor]]:
        with quiet(), space.engine(Model(encoder, None).id, adjacency, plan.while_encoding) as engine:
            matrix = encoder(TiledPass(engine, x, inputs.affine, encoder.weighting, encoder.width))
            engine.rest()
            for block in space.team.share(engine.blocks):
                yield block[0], torch.cat(list(engine.pieces(matrix, block, last_use=True)))

    context = Context(
        graph, settings, inputs, space.team, encode, _keep_mapped if plan.graph == "disk" else _keep_whole
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed ^ 0x5EED)
        return Trainer(METHODS[settings.method](copy.deepcopy(encoder), options_of(settings), context))


def train(space: Workspace, run: RunFolder) -> None:
    space, _ = space.for_training()
    team, names = space.team, space.graph.manifest["feature_names"]
    steps = space.settings.steps(space.graph.num_nodes)
    if not team.lead(run.initial.exists):
        team.lead(lambda: Model(new_encoder(space), names).write(run.initial))
    telemetry = Telemetry(run.tensorboard, team, space.resources.device)
    with team.together():
        trainer = new_trainer(space, Model.read(run.initial).encoder)
        if run.checkpoint.exists():
            trainer.load(run.checkpoint)
            say(f"Resuming at step {trainer.step} of {steps}")
    fit(trainer, steps, run.checkpoint, telemetry)

    def finish() -> None:
        model = Model(trainer.method.encoder, names)
        model.write(run.model)
        run.add_seconds("train", trainer.seconds, model={"id": model.id, "steps": steps}, memory=telemetry.peaks)

    team.lead(finish)
