"""Each baseline's loss and gradients against its formula, in float64 on the same views."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import scalegcl
from scalegcl.base.settings import EvaluateSettings
from scalegcl.graph.splits import choose_split
from tests.support import close, small_graph, store, trainer_for


def two_views(method, batch, encoders=None):
    views = [batch.view(method.options.feature_drop, method.options.edge_drop) for _ in range(2)]
    return [view.encode(encoder).double() for encoder in encoders or [method.encoder] for view in views]


def standardised(h):
    return (h - h.mean(0)) / h.std(0, correction=0)


def dgi(method, batch):
    view = batch.view()
    h, fake = (each.encode(method.encoder).double() for each in (view, view.corrupted()))
    logits = torch.cat([h, fake]) @ method.bilinear.double() @ torch.sigmoid(h.mean(0))
    return F.binary_cross_entropy_with_logits(logits, (torch.arange(len(logits)) < len(h)).double())


def cca_ssg(method, batch):
    z1, z2 = (standardised(h) / math.sqrt(len(h)) for h in two_views(method, batch))
    penalty = sum(torch.linalg.matrix_norm(z.T @ z - torch.eye(8)) ** 2 for z in (z1, z2))
    return -torch.trace(z1.T @ z2) + 0.3 * penalty


def gbt(method, batch):
    z1, z2 = map(standardised, two_views(method, batch))
    c = z1.T @ z2 / len(z1)
    return sum((1 - c[i, j]) ** 2 if i == j else c[i, j] ** 2 / 8 for i in range(8) for j in range(8))


def bgrl(method, batch):
    h1, h2, t1, t2 = two_views(method, batch, [method.encoder, method.target])
    q1, q2 = (F.normalize(method.predictor(h.float()).double()) for h in (h1, h2))
    return (2 - (q1 * F.normalize(t2)).sum(1) - (q2 * F.normalize(t1)).sum(1)).mean()


def supervised(method, batch):
    graph = small_graph(labelled=True)
    seeds = batch.seeds.numpy()
    training = np.isin(seeds, choose_split(graph, EvaluateSettings(split="supervised")).train)
    assert 0 < training.sum() < len(seeds)
    logits = method.classifier(two_views(method, batch)[0].float()).double()
    return F.cross_entropy(logits[training], torch.tensor(graph.labels[seeds[training]]).long())


FORMULAS = {"dgi": dgi, "cca-ssg": cca_ssg, "gbt": gbt, "bgrl": bgrl, "supervised": supervised}


@pytest.mark.parametrize("full_batch", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_the_loss_and_its_gradients_are_the_papers(name, full_batch):
    settings = {"method": name, "sampler": {"full_batch": full_batch, "batch_size": 30}, "evaluate.split": "supervised"}
    if name == "cca-ssg":
        settings |= {"cca-ssg.decorrelation": 0.3}
    trainer = trainer_for(small_graph(labelled=True), settings)
    trainer.advance()  # so that BGRL's two encoders differ
    actual = trainer.method.loss(trainer.loader.batch(0))
    expected = FORMULAS[name](trainer.method, trainer.loader.batch(0))
    close(actual, expected)
    gradients = (torch.autograd.grad(loss, trainer.gradients.parameters) for loss in (actual, expected))
    close(*(torch.cat([each.flatten() for each in both]) for both in gradients), 1e-4)


@pytest.mark.parametrize(("step", "momentum"), [(0, 0.99), (5, 0.995), (10, 1), (15, 1)])
def test_bgrls_target_is_a_moving_average_that_comes_to_rest(step, momentum):
    method = trainer_for(small_graph(), {"method": "bgrl", "train.epochs": 10}).method
    before = copy.deepcopy(method.target)
    for parameter in method.encoder.parameters():
        parameter.data += 100
    method.after_step(step)
    for old, new, online in zip(*(each.parameters() for each in (before, method.target, method.encoder)), strict=True):
        close(new, momentum * old + (1 - momentum) * online)
        assert not new.requires_grad


def test_the_supervised_reference_sees_training_labels_only(tmp_path):
    rng = np.random.default_rng(0)
    models = []
    edges = rng.integers(0, 60, (200, 2))
    x = rng.normal(size=(60, 4)).astype(np.float32)
    labels = np.arange(60) % 3
    train = choose_split(store(edges, x, labels), EvaluateSettings()).train
    for number, changed in enumerate(([], np.setdiff1d(np.arange(60), train), train)):
        graph = store(edges, x, (labels + np.isin(np.arange(60), changed)) % 3)
        options = {"method": "supervised", "epochs": 3, "controls": False, "settings": {"encoder.width": 8}}
        scalegcl.run(graph.folder, tmp_path / str(number), **options)
        models.append((tmp_path / f"{number}/model.safetensors").read_bytes())
    assert models[0] == models[1] != models[2]


def test_the_supervised_reference_needs_labels_and_keeps_its_split(cli, tmp_path):
    job = "--method", "supervised", "--epochs", 1, "--out", tmp_path / "run"
    assert "needs labels" in cli("train", small_graph().folder, *job, status=2).err
    cli("train", small_graph(labelled=True).folder, *job)
    for change in (("--split", "supervised"), ("--set", "evaluate.split_seed=1")):
        assert "evaluate.split" in cli("evaluate", tmp_path / "run", *change, status=2).err


def test_adamw_decays_the_weights_apart_from_the_gradient():
    train = {"optimizer": "adamw", "learning_rate": 0.1}
    plain, decayed = (trainer_for(small_graph(), {"train": train | {"weight_decay": each}}) for each in (0, 0.5))
    start = plain.method.encoder.layers[0].matrix.detach().clone()
    plain.advance(), decayed.advance()
    close(plain.method.encoder.layers[0].matrix - decayed.method.encoder.layers[0].matrix, 0.05 * start, 1e-4)


def test_a_constant_column_is_standardised_to_zero():
    batch = trainer_for(small_graph()).loader.batch(0)
    assert batch.standardised(torch.linspace(0.1, 30, 50).expand(batch.count, 50)).abs().max() < 1e-3
