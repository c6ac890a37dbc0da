import tomllib

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import scalegcl
from scalegcl import config
from scalegcl.graph.store import Shape
from scalegcl.kernels.keys import Key
from scalegcl.methods import contrast
from tests.support import close, dense, dense_encode, normalised, random_edges, scaled, small_graph, store, trainer_for


def dense_loss(a, b, temperature):
    def one_way(a, b):
        between = (a @ b.T / temperature).exp()
        within = (a @ a.T / temperature).exp()
        return -(between.diag() / (between.sum(1) + (within * (1 - torch.eye(len(a)))).sum(1))).log().mean()

    return (one_way(a, b) + one_way(b, a)) / 2


@pytest.mark.parametrize(("block", "kept"), [(2**22, 2**26), (600, 2000), (1, 0)])
@pytest.mark.parametrize("temperature", [0.03, 0.5])
def test_the_blocked_loss_and_its_gradients_equal_the_dense_ones(monkeypatch, block, kept, temperature):
    monkeypatch.setattr(contrast, "BLOCK_VALUES", block)
    monkeypatch.setattr(contrast, "KEPT_VALUES", kept)
    h = torch.randn(2, 40, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    actual = contrast.contrastive_loss(
        trainer_for(small_graph()).loader.batch(0), normalize(h, dim=2).transpose(0, 1), temperature
    )
    expected = dense_loss(*normalize(h.double(), dim=2), temperature)
    close(actual, expected)
    close(*(torch.autograd.grad(loss, h)[0] for loss in (actual, expected)))


@pytest.mark.parametrize("full_batch", [False, True])
def test_after_the_warm_up_the_loss_is_on_the_two_directed_views(full_batch):
    graph = small_graph()
    sampler = {"full_batch": full_batch, "num_neighbors": 39}
    trainer = trainer_for(
        graph, {"method": "grade", "grade": {"warmup_steps": 0, "feature_drop": 0}, "sampler": sampler}
    )
    method = trainer.method
    parameters = trainer.gradients.parameters
    method.before_step(0)
    views = [dense(topology) for topology in method.topologies]
    x = scaled(method.encoder, graph.features)
    assert not torch.equal(*views) and not torch.equal(views[0], views[0].T)
    close(method.directions(Key.of(0)), normalize(dense_encode(method.encoder, normalised(dense(graph)), x)))

    rows = [normalize(method.projector(dense_encode(method.encoder, normalised(a), x).float())).double() for a in views]
    actual = method.loss(trainer.loader.batch(0))
    expected = dense_loss(*rows, 0.5)
    close(actual, expected)
    for one, other in zip(*(torch.autograd.grad(loss, parameters) for loss in (actual, expected)), strict=True):
        close(one, other, 1e-3)


def test_the_sketch_approximates_the_similarities():
    settings = {"method": "grade", "encoder.width": 128}
    exact, sketch = (
        trainer_for(small_graph(), settings | {"grade.sketch_width": width}).method.directions(Key.of(0)).float()
        for width in (0, 64)
    )
    assert 0 < (exact @ exact.T - sketch @ sketch.T).abs().mean() < 0.1


def test_one_epoch_has_both_phases_and_more_epochs_keep_its_schedule(cli, tmp_path):
    trainer = trainer_for(small_graph(), {"method": "grade", "sampler.batch_size": 5})
    refreshed = []
    for _ in range(8):
        trainer.advance()
        refreshed.append(trainer.method.refreshed_at)
    assert refreshed == [None] * 4 + [4, 4, 6, 6]

    for epochs in (1, 2):
        cli("train", "demo@0.1", "--method=grade", "--set=sampler.batch_size=50", "--epochs", epochs, "--out", tmp_path)
        assert tomllib.loads((tmp_path / "config.toml").read_text())["grade"]["warmup_steps"] == 5


@pytest.mark.parametrize("mean_degree", [3, 50])
def test_the_default_threshold_leaves_both_tails_and_heads(mean_degree):
    graph = small_graph(nodes=2000, edges=1000 * mean_degree)
    tails = np.diff(graph.indptr) < config.resolve({"method": "grade"}, graph.shape).grade.threshold
    assert 0.3 < tails.mean() < 0.9


def test_the_quadratic_ablation_is_refused_on_a_large_graph():
    with pytest.raises(scalegcl.InputError, match="all pairs"):
        config.resolve({"method": "grade", "grade": {"random_interpolation": False}}, Shape(10**6, 10**7, 8))


STAR = np.stack([np.zeros(100_000, int), np.arange(1, 100_001)], 1)
AWKWARD = {
    "no tails": (30, np.array([[v, (v + 1) % 30] for v in range(30)]), 1, 2),
    "no heads": (30, random_edges(30, 40), 1, 1000),
    "isolated nodes": (30, random_edges(10, 20), 1, 3),
    "no edges": (30, np.empty((0, 2), int), 1, 3),
    "one node": (1, np.empty((0, 2), int), 1, 3),
    "all similarities zero": (30, random_edges(30, 60), 0, 3),
    "a hub of 100,000": (100_001, STAR, 1, 9),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_graphs_train_and_end(tmp_path, case):
    nodes, edges, scale, threshold = AWKWARD[case]
    graph = store(edges, scale * np.random.default_rng(0).normal(size=(nodes, 4)))
    for full_batch in (False, True)[: 1 + (nodes < 100)]:
        settings = {
            "encoder.width": 8,
            "sampler.full_batch": full_batch,
            "train.max_steps": 3,
            "evaluate.enabled": False,
        }
        settings |= {
            "grade": {"threshold": threshold, "warmup_steps": 0},
            "resources.graph": "auto" if full_batch else "disk",
        }
        scalegcl.run(graph.folder, out := tmp_path / str(full_batch), method="grade", epochs=3, settings=settings)
        vectors = scalegcl.load_embeddings(out).vectors
        assert vectors.shape == (nodes, 8) and np.isfinite(vectors).all()
