"""Neither the table nor the edges may drown the other, and direction counts. The graphs are synthetic."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import scalegcl
from scalegcl.graph.directions import direction_columns
from scalegcl.vectors.local import LocalFeatures
from scalegcl.vectors.model import Model
from scalegcl.vectors.part import find
from scalegcl.vectors.spectral import SpectralColumns
from tests.sources.tables.support import load
from tests.support import store

NODES = 1500
LABELS = np.arange(NODES) % 5
QUICK = {"evaluate.enabled": False, "train.max_steps": 20, "encoder.width": 128}


def random(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def edges(alike):
    """About eight a node, of which this share joins nodes of one class on purpose."""
    rng = np.random.default_rng(0)
    pairs = rng.integers(NODES, size=(6000, 2))
    chosen = rng.random(len(pairs)) < alike
    pairs[chosen, 1] += LABELS[pairs[chosen, 0]] - LABELS[pairs[chosen, 1]]
    return pairs


def accuracy(rows, labels=LABELS, known=150):
    rows = rows - rows.mean(0)
    rows = rows / np.sqrt(np.square(rows).sum(1).mean())
    probes = (LogisticRegression(C=c, max_iter=1000).fit(rows[:known], labels[:known]) for c in (0.3, 3))
    return max(probe.score(rows[known:], labels[known:]) for probe in probes)


def embedded(graph, folder, kind=None, **settings):
    scalegcl.run(graph.folder, folder, settings=QUICK | settings)
    return np.array(scalegcl.load_embeddings(folder, kind).vectors)


def text(pairs):
    return "".join(f"{u},{v}\n" for u, v in pairs)


@pytest.mark.parametrize("columns", [40, 200])
def test_columns_of_noise_do_not_drown_the_edges(tmp_path, columns):
    alone = embedded(load(text(edges(0.7)) + text(enumerate(range(NODES))), directed=False), tmp_path / "alone")
    noisy = embedded(store(edges(0.7), random(NODES, columns)), tmp_path / "noisy")
    assert accuracy(noisy) > accuracy(alone) - 0.03 > 0.85
    assert find(Model.of_run(tmp_path / "noisy").parts, LocalFeatures).agreement == 0.1


def test_random_edges_do_not_drown_the_table(tmp_path):
    table = random(NODES, 20) + 2 * np.eye(5, 20, dtype=np.float32)[LABELS]
    vectors = embedded(store(edges(0), table), tmp_path)
    assert accuracy(vectors, known=750) > accuracy(table, known=750) - 0.02 > 0.7
    assert find(Model.of_run(tmp_path).parts, SpectralColumns).strength <= 0.5


def test_a_table_and_edges_that_agree_keep_their_whole_lengths(tmp_path):
    embedded(store(edges(0.7), random(NODES, 20) + 3 * np.eye(5, 20, dtype=np.float32)[LABELS]), tmp_path)
    parts = Model.of_run(tmp_path).parts
    assert find(parts, LocalFeatures).agreement == find(parts, SpectralColumns).strength == 1


def test_a_table_on_one_type_of_node_is_no_longer_for_being_rare(tmp_path):
    rng = np.random.default_rng(0)
    authors = rng.integers(300, size=6000)
    papers = rng.integers(600, size=6000) * 5 + authors % 5
    nodes = pd.DataFrame(random(300, 40)).add_prefix("x").reset_index(names="id").to_csv(index=False)
    types = {"source_type": "author", "target_type": "paper", "node_type": "author"}
    graph = load(text(zip(authors, papers, strict=True)), nodes, **types)
    settings = {"train.epochs": 1, "train.check": False, "embed.unit_rows": False, "embed.own_length": 1}
    vectors = embedded(graph, tmp_path, "author", **settings)
    assert np.linalg.norm(vectors[:, -32:], axis=1).mean() == pytest.approx(1, abs=0.15)


def test_the_means_along_and_against_the_edges_equal_dense_maths(monkeypatch):
    monkeypatch.setattr("scalegcl.graph.directions.CHUNK_ROWS", 7)
    pairs = np.random.default_rng(0).integers(30, size=(150, 2))
    rows = "source,target,amount\n" + "".join(f"{u},{v},{row}\n" for row, (u, v) in enumerate(pairs))
    a = np.zeros((30, 30))
    a[tuple(pairs.T)] = 1
    np.fill_diagonal(a, 0)

    def means(columns):
        return np.hstack([way @ columns / way.sum(1, keepdims=True).clip(1) for way in (a, a.T)])

    degrees = np.log1p(np.stack([a.sum(1), a.sum(0)], 1))
    expected = np.hstack([degrees, means(degrees), means(means(degrees))])
    np.testing.assert_allclose(direction_columns(load(rows, directed=True)), expected, 1e-5)


def test_direction_tells_nodes_apart_that_differ_only_in_which_way_their_edges_point(tmp_path):
    """Every node has an edge in from a hub and one out to a hub. Its class is which of the two is large."""
    nodes = np.arange(600)
    labels = nodes % 2
    large = 600 + np.random.default_rng(0).integers(3, size=600)
    small = 603 + np.random.default_rng(1).integers(100, size=600)
    pairs = np.stack([np.r_[np.where(labels, large, small), nodes], np.r_[nodes, np.where(labels, small, large)]], 1)
    graph = load(text(pairs), directed=True)
    without = embedded(graph, tmp_path / "without", **{"output.directions": False})
    assert accuracy(without[:600], labels) < 0.7 < 0.95 < accuracy(embedded(graph, tmp_path / "with")[:600], labels)
