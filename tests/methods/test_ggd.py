import math

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from scalegcl.methods.contrast import contrastive_loss
from scalegcl.sources import prepare
from tests.methods.test_grade import dense_loss
from tests.support import RESOURCES, close, small_graph, store, trainer_for

REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax, "linear": torch.squeeze}


@pytest.mark.parametrize("logit", REDUCTIONS)
@pytest.mark.parametrize("projector_layers", [0, 1, 4])
def test_the_loss_and_its_gradients_are_the_papers(projector_layers, logit):
    trainer = trainer_for(small_graph(), {"ggd": {"projector_layers": projector_layers, "logit": logit, "contrast": 0}})
    method = trainer.method
    parameters = trainer.gradients.parameters
    view = trainer.loader.batch(0).view(method.options.feature_drop, method.options.edge_drop)
    vectors = torch.cat([method.projector(each.encode(method.encoder)) for each in (view, view.corrupted())])
    logits = REDUCTIONS[logit](vectors, 1)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits.double(), (torch.arange(80) < 40).double())
    actual = method.loss(trainer.loader.batch(0))
    close(actual, expected)
    for one, other in zip(*(torch.autograd.grad(loss, parameters) for loss in (actual, expected)), strict=True):
        close(one, other, 1e-4)


@pytest.mark.parametrize("walk", [0, 2])
def test_the_contrast_adds_infonce_on_centred_rows(walk):
    options = {"contrast": 0.7, "walk": walk, "temperature": 0.3, "feature_drop": 0.2, "edge_drop": 0.4}
    trainer = trainer_for(small_graph(), {"ggd": options})
    method = trainer.method
    parameters = trainer.gradients.parameters
    batch = trainer.loader.batch(0)
    a, b = (batch.view(0.2, 0.4, walk=steps).encode(method.encoder).double() for steps in (0, walk))
    actual = method.loss(trainer.loader.batch(0))
    method.options = method.options.model_copy(update={"contrast": 0})
    contrast = dense_loss(normalize(a - a.mean(0)), normalize(b - b.mean(0)), 0.3)
    expected = method.loss(trainer.loader.batch(0)) + 0.7 * contrast
    close(actual, expected)
    for one, other in zip(*(torch.autograd.grad(loss, parameters) for loss in (actual, expected)), strict=True):
        close(one, other, 1e-4)


def test_a_batch_whose_walks_all_end_at_one_hub_has_an_ordinary_gradient():
    edges = np.stack([np.zeros(99, int), np.arange(1, 100)], 1)
    star = store(edges, np.random.default_rng(0).normal(size=(100, 8)).astype(np.float32))
    trainer = trainer_for(star, {"ggd": {"contrast": 1, "walk": 1}, "sampler.batch_size": 14})
    assert max(trainer.gradients.flat(trainer.loader.batch(step)).norm() for step in range(8)) < 100


@pytest.mark.parametrize("full_batch", [False, True])
def test_the_groups_differ_and_the_loss_falls_well_below_ln_2(full_batch):
    settings = {
        "sampler": {"full_batch": full_batch, "batch_size": 256},
        "encoder.width": 64,
        "ggd.contrast": 0,
        "train.learning_rate": 0.01,
    }
    trainer = trainer_for(prepare.load(prepare.find("demo"), RESOURCES), settings)
    view = trainer.loader.batch(0).view()
    encoder = trainer.method.encoder
    assert ((view.encode(encoder) - view.corrupted().encode(encoder)).abs().amax(1) > 1e-3).float().mean() > 0.99
    for _ in range(150):
        trainer.advance()
    trainer.read_losses()
    assert sum(trainer.losses[-10:]) / 10 < 0.7 * math.log(2)


def test_the_contrast_of_a_large_batch_is_the_mean_over_its_groups():
    batch = trainer_for(small_graph()).loader.batch(0)
    a, b = (normalize(torch.randn(40, 5, generator=torch.Generator().manual_seed(seed))) for seed in (1, 2))
    rows = a.requires_grad_(), b.requires_grad_()
    groups = slice(0, 13), slice(13, 26), slice(26, 40)
    expected = sum(dense_loss(a[group].double(), b[group].double(), 0.3) * len(a[group]) for group in groups) / 40
    actual = contrastive_loss(batch, torch.stack([a, b], 1), 0.3, group_size=16)
    close(actual, expected)
    close(torch.stack(torch.autograd.grad(actual, rows)), torch.stack(torch.autograd.grad(expected, rows)), 1e-4)
