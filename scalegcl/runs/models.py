"""A run's model before training, and after it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import power_of_two
from scalegcl.base.strict import warn
from scalegcl.inference.parts import popularity
from scalegcl.machine.device import HOST
from scalegcl.model.basis import FEW_ANCHORS
from scalegcl.model.encoder import Encoder
from scalegcl.model.model_file import Model
from scalegcl.model.readout import Readout
from scalegcl.model.sides import Sides, some_nodes
from scalegcl.runs.choosing import Judge
from scalegcl.runs.spectra import in_basis, new_basis
from scalegcl.runs.trainers import new_encoder
from scalegcl.runs.workspace import Workspace
from scalegcl.training.trainer import Trainer

CENTRED_SEEDS = 1024
EDGES_A_RANK = 1500  # Where no edges can be spared to choose a rank, so many support one column.


def _ranking_gain(space: Workspace) -> float:
    """It gives the rows a mean square length of 1."""
    assert space.spectral is not None
    spectral, count = space.spectral, space.settings.output.spectral
    nodes = some_nodes(space.graph, count)
    sizes = popularity(space.graph, spectral)[nodes]
    rows = torch.tensor(spectral.vectors[nodes]).float() @ spectral.singular(count) * sizes
    return float(f"{rows.square().sum(1).mean().clamp(min=1e-12).rsqrt():.3g}")


def _new_readout(space: Workspace, encoder: Encoder) -> Readout:
    output, graph = space.settings.output, space.graph
    sides = Sides.of(graph, encoder.scaling, space.encoding.known_columns(graph))
    ranks = output.spectral and graph.has_users_and_items
    count = min(output.spectral, space.spectral.basis.count if space.spectral else 0)
    return Readout(sides, None, count, output.means, _ranking_gain(space) if ranks else 0, output.trim)


def untrained_model(space: Workspace, judge: Judge | None) -> tuple[Workspace, Model]:
    """With the workspace as that model sees it."""
    settings, team = space.settings, space.team
    with team.together():
        source = Model.of_run(settings.train.init_from) if settings.train.init_from else None
    count, basis = max(space.encoding.spectral, settings.output.spectral), source.basis if source else None
    space = in_basis(space, basis)
    if is_foreign := bool(space.spectral and space.spectral.anchored < FEW_ANCHORS):
        warn(f"{settings.train.init_from} knew few of these nodes, so the spectral columns start afresh.")
    if count and (basis is None or is_foreign):
        space = in_basis(space, basis := new_basis(space, count))
    model = team.lead(lambda: Model(new_encoder(space), space.graph.feature_names, space.encoding, basis))
    if source and settings.train.align:
        model = replace(model, alignment=source.alignment)
    if not settings.output.parts:
        return space, model
    if source and source.readout and not is_foreign:
        return space, replace(model, readout=source.for_graph(space.graph).readout)
    readout = team.lead(lambda: _new_readout(space, model.encoder))
    if readout.ranking and judge:
        return space, judge.best_rank(space, replace(model, readout=readout))
    if readout.ranking:
        rank = max(power_of_two(len(space.graph.indices) // 2 // EDGES_A_RANK), 8)
        readout = replace(readout, spectral=min(rank, readout.spectral))
    return space, replace(model, readout=readout)


@torch.no_grad()
def _centre(trainer: Trainer, encoder: Encoder) -> Tensor:
    loader = trainer.loader
    batches = map(loader.batch, range(min(-(-CENTRED_SEEDS // loader.batch_size), loader.steps_per_epoch)))
    sums = [(batch.centre(batch.view().encode(encoder)) * batch.count, batch.count) for batch in batches]
    total = torch.stack([each for each, _ in sums]).sum(0) / np.sum([count for _, count in sums]).item()
    return loader.inputs.device.put(total, HOST)


def with_encoder(model: Model, trainer: Trainer) -> Model:
    """The model whose vectors use the trainer's encoder as it is now."""
    encoder, readout = trainer.method.encoder, model.readout
    if readout is not None:
        spectral = min(trainer.settings.output.spectral, model.basis.count if model.basis else 0)
        readout = replace(readout, centre=_centre(trainer, encoder), ranking=0, spectral=spectral)
    return replace(model, encoder=encoder, readout=readout)


def trained_model(untrained: Model, trainer: Trainer) -> Model:
    """Only a trained encoder says more of a node alone than its features do."""
    model, alone = with_encoder(untrained, trainer), trainer.settings.output.alone
    return replace(model, readout=model.readout and replace(model.readout, alone=alone))


def needs_encoder(space: Workspace, model: Model) -> bool:
    """Whether even the untrained model uses it. On spectral columns, random weights would only blur them."""
    if model.readout is None or model.readout.centre is not None:
        return False
    return not (
        model.readout.ranking or space.settings.is_untrained or (model.encoding.spectral and model.readout.spectral)
    )
