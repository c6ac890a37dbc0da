import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from scalegcl.inference import baselines, spectral
from scalegcl.inference.tiles import Layout
from scalegcl.machine.device import CPU
from scalegcl.modelling.trainers import new_encoder
from tests.inference.test_embedding import engine_for
from tests.support import close, dense, normalised, scaled, small_graph, store, workspace

LAYOUTS = [Layout(64, 64, "host"), Layout(7, 3, "disk")]


def candidates(baseline, space, layout):
    nodes = np.arange(space.graph.num_nodes)
    made = baseline(engine_for(space, layout), new_encoder(space).scaling, space.graph)
    return [(choice, vectors.take(nodes)) for choice, vectors in made]


def communities(count=4, size=30, weighted=False):
    rng = np.random.default_rng(0)
    pairs = rng.integers(count * size, size=(count * size * 40, 2))
    pairs = pairs[(pairs[:, 0] % count == pairs[:, 1] % count) | (rng.random(len(pairs)) < 0.02)]
    x = rng.normal(size=(count * size, 3)).astype(np.float32)
    return store(pairs, x, weights=rng.uniform(1, 3, len(pairs)) if weighted else None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_features_and_each_depth_of_their_propagation(layout):
    space = workspace(small_graph())
    x = scaled(new_encoder(space), space.graph.features)
    a_hat = normalised(dense(space.graph))
    close(candidates(baselines.features, space, layout)[0][1], normalize(x))
    found = candidates(baselines.propagated, space, layout)
    assert [choice["depth"] for choice, _ in found] == [1, 2, 4, 8, 16]
    for choice, rows in found:
        close(rows, normalize(a_hat.matrix_power(choice["depth"]) @ x), 1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_stack_has_four_parts_of_equal_size(layout):
    space = workspace(small_graph())
    x = scaled(new_encoder(space), space.graph.features)
    a = dense(space.graph)
    mean = normalised(a, "mean")
    degree = a.sum(1, keepdim=True).log1p()
    parts = [x, mean @ x, mean @ mean @ x, torch.cat([degree, mean @ degree], 1)]
    expected = torch.cat([(part - part.mean(0)) / (part - part.mean(0)).norm() for part in parts], 1)
    close(candidates(baselines.stack, space, layout)[0][1], normalize(expected))


def assert_leading(space, engine, count=4):
    a = dense(space.graph)
    scale = (a.sum(1) + a.sum(1).mean()).rsqrt()
    values, vectors = torch.linalg.eigh(scale[:, None] * a * scale)
    found = spectral.top_vectors(engine, space.graph, 8)
    rows = baselines.Embedding.of(engine, found.vectors).take(np.arange(len(a)))[:, :count]
    close(found.values[:count], values.flip(0)[:count], 2e-3)
    close(rows @ rows.T / len(a), vectors[:, -count:] @ vectors[:, -count:].T, 1e-2)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_subspace_iteration_finds_the_leading_eigenvectors(layout, weighted):
    space = workspace(communities(weighted=weighted))
    assert_leading(space, engine_for(space, layout))


def test_subspace_iteration_on_a_gpu(gpu):
    space = workspace(communities())
    assert_leading(space, engine_for(space, Layout(50, 8, "gpu"), gpu))


@pytest.mark.parametrize("baseline", [baselines.features, baselines.propagated, baselines.stack])
@pytest.mark.parametrize("every", [2, 17], ids=["many", "few"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_scored_rows_alone_are_those_of_the_whole_matrix(gpu, monkeypatch, baseline, every, weighted):
    monkeypatch.setattr("scalegcl.inference.panels.PICKED_AT_ONCE", 3)
    monkeypatch.setattr(baselines, "SAMPLED_NODES", 4)
    space = workspace(small_graph(nodes=120, edges=400, weighted=weighted))
    nodes = np.arange(119, 0, -every)[::-1].copy()
    whole = candidates(baseline, space, LAYOUTS[0])
    for device, streamed in (CPU, 0), (gpu, 0), (gpu, 200):
        engine = engine_for(space, Layout(50, 4, "host", streamed_edges=streamed), device)
        picked = baseline(engine, new_encoder(space).scaling, space.graph, nodes)
        for (choice, rows), (picked_choice, vectors) in zip(whole, picked, strict=True):
            assert choice == picked_choice
            close(normalize(vectors.take(nodes)), rows[nodes], 1e-4)
