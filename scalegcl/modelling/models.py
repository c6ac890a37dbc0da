"""A run's model before training, and after it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import power_of_two
from scalegcl.base.strict import warn
from scalegcl.machine.device import HOST
from scalegcl.model.basis import FEW_ANCHORS
from scalegcl.model.encoder import Encoder
from scalegcl.modelling.spectra import in_basis, new_basis
from scalegcl.modelling.trainers import new_encoder
from scalegcl.modelling.validation import EdgeValidator
from scalegcl.modelling.workspace import Workspace
from scalegcl.training.trainer import Trainer
from scalegcl.vectors.encoded import Encoded
from scalegcl.vectors.layout import fit_parts
from scalegcl.vectors.model import Model
from scalegcl.vectors.part import Fitting, find
from scalegcl.vectors.ranking import RankingColumns
from scalegcl.vectors.spectral import eigenvector_count

CENTRED_SEEDS = 1024
EDGES_A_RANK = 1500  # Where no edges can be spared to choose a rank, so many support one column.


def _fitting(space: Workspace, model: Model) -> Fitting:
    settings = space.settings
    inputs = space.graph, space.encoding, model.encoder, space.spectral
    return Fitting(*inputs, settings.output, settings.embed, model.parts)


def _with_rank(space: Workspace, model: Model, validator: EdgeValidator | None) -> Model:
    """The model with as many ranking columns as its graph supports, if it has any."""
    ranking = find(model.parts, RankingColumns)
    if ranking is None:
        return model
    if validator:
        return model.with_part(validator.best_rank(space, model, ranking))
    supported = max(power_of_two(len(space.graph.indices) // 2 // EDGES_A_RANK), 8)
    return model.with_part(replace(ranking, count=min(supported, ranking.count)))


def untrained_model(space: Workspace, validator: EdgeValidator | None) -> tuple[Workspace, Model]:
    """Build a run's model with its first weights. Also return the workspace as that model sees it."""
    settings = space.settings
    workers = space.workers
    with workers.shared_errors():
        source = None
        if settings.train.init_from:
            source = Model.of_run(settings.train.init_from)
    count = eigenvector_count(space.graph.shape, settings)
    basis = source.basis if source else None
    space = in_basis(space, basis)
    is_foreign = bool(space.spectral and space.spectral.anchored < FEW_ANCHORS)
    if is_foreign:
        warn(f"{settings.train.init_from} knew few of these nodes, so the spectral columns start afresh.")
    if count and (basis is None or is_foreign):
        basis = new_basis(space, count)
        space = in_basis(space, basis)
    model = workers.on_rank_0(lambda: Model(new_encoder(space), space.graph.feature_names, space.encoding, basis))
    if source and settings.train.align:
        model = replace(model, alignment=source.alignment)
    if not settings.output.parts:
        return space, model
    if source and not source.is_plain and not is_foreign:
        return space, replace(model, parts=source.for_graph(space.graph).parts, trim=source.trim)
    parts = workers.on_rank_0(lambda: fit_parts(_fitting(space, model)))
    return space, _with_rank(space, replace(model, parts=parts, trim=settings.output.trim), validator)


@torch.no_grad()
def _centre(trainer: Trainer, encoder: Encoder) -> Tensor:
    loader = trainer.loader
    batches = map(loader.batch, range(min(-(-CENTRED_SEEDS // loader.batch_size), loader.steps_per_epoch)))
    sums = [(batch.centre(batch.view().encode(encoder)) * batch.count, batch.count) for batch in batches]
    total = torch.stack([each for each, _ in sums]).sum(0) / np.sum([count for _, count in sums]).item()
    return loader.inputs.device.put(total, HOST)


def with_encoder(space: Workspace, model: Model, trainer: Trainer, is_trained: bool) -> Model:
    """The model whose vectors use the trainer's encoder as it is now."""
    model = replace(model, encoder=trainer.method.encoder)
    if model.is_plain:
        return model
    centre = _centre(trainer, model.encoder)
    earlier = find(model.parts, Encoded)
    if earlier and trainer.gradients.first:  # Another sample's error would move every vector of a refreshed model.
        centre += earlier.centre - _centre(trainer, trainer.gradients.first)
    fitting = replace(_fitting(space, model), centre=centre, is_trained=is_trained)
    return replace(model, parts=fit_parts(fitting))


def needs_encoder(space: Workspace, model: Model) -> bool:
    """Whether the encoder's part must still be added to an untrained model."""
    return not (model.uses_encoder or space.settings.is_untrained or find(model.parts, RankingColumns))
