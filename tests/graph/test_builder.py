import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from scalegcl import InputError
from scalegcl.graph import features
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.store import Graph
from tests.support import RESOURCES, adjacency, dense, random_edges, store

X = np.random.default_rng(0).normal(3, 2, (300, 5)).astype(np.float32)


@pytest.mark.parametrize("memory", [10**4, 10**9])
def test_the_store_is_symmetric_without_duplicates_or_loops(memory):
    edges = random_edges(300, 4000)
    graph = store(edges, X, resources=replace(RESOURCES, memory=memory))
    a = adjacency(edges, 300)
    loops = int((edges[:, 0] == edges[:, 1]).sum())
    assert torch.equal(dense(graph), a)
    assert graph.indptr.dtype == np.int64 and graph.indices.dtype == np.int32
    assert graph.manifest["counts"] == {
        "edge_rows": 4000,
        "self_loops": loops,
        "duplicates": 4000 - loops - a.sum() / 2,
        "isolated_nodes": (a.sum(1) == 0).sum(),
        "max_degree": a.sum(1).max(),
    }


def test_a_tiny_budget_gives_the_same_store_even_with_a_hub_and_one_edge_repeated(monkeypatch):
    monkeypatch.setattr(features, "BLOCK_VALUES", 64)
    x = np.tile(X, (10, 1))
    hub = np.stack([np.zeros(3000, int), np.arange(3000)], 1)
    edges = np.concatenate([random_edges(3000, 9000), hub, np.tile([[5, 6]], (70_000, 1))])
    tiny = store(edges, x, resources=replace(RESOURCES, memory=1))
    large = store(edges[::-1, ::-1], x)
    assert tiny.fingerprint == large.fingerprint
    assert tiny.manifest["counts"]["max_degree"] == 2999
    exact = x.astype(np.float64)
    np.testing.assert_allclose(tiny.column_statistics, [exact.mean(0), exact.std(0), x.min(0), x.max(0)])


@pytest.mark.parametrize(
    ("column", "dtype"), [(X[:, 0], "f2"), (X[:, 0] * 1e5, "f4"), (X[:, 0] + 2000, "f4"), (X[:, 0] * 1e-7, "f4")]
)
def test_large_features_are_half_precision_only_when_that_keeps_them(monkeypatch, column, dtype):
    monkeypatch.setattr(features, "HALF_FROM_VALUES", 100)
    x = np.column_stack([X, column])
    assert np.array_equal(store(random_edges(300, 10), x).features, x.astype(dtype))


def test_too_many_nodes_are_refused_at_once():
    with pytest.raises(InputError, match=r"2\^31 - 1"):
        check_sizes("big", 2**31, 1)


def test_a_newer_or_truncated_store_is_refused():
    folder = store(random_edges(300, 10), X).folder
    (folder / "indices.npy").write_bytes((folder / "indices.npy").read_bytes()[:-4])
    with pytest.raises(InputError, match="indices.npy is missing or truncated"):
        Graph(folder)
    (folder / "graph.json").write_text(json.dumps(json.loads((folder / "graph.json").read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="version 99, newer"):
        Graph(folder)


def test_prepare_respects_what_a_folder_holds(cli, tmp_path):
    (tmp_path / "features.npy").write_text("mine")
    assert "not empty" in cli("prepare", "demo@0.1", "--out", tmp_path, "--overwrite", status=2).err
    assert (tmp_path / "features.npy").read_text() == "mine"

    cli("prepare", "demo@0.1", "--out", out := tmp_path / "graph")
    (out / "notes.txt").write_text("mine")
    assert "another graph" in cli("prepare", "demo@0.2", "--out", out, status=2).err
    assert Graph(out).num_nodes == 500
    cli("prepare", "demo@0.2", "--out", out, "--overwrite")
    assert Graph(out).num_nodes == 1000 and (out / "notes.txt").read_text() == "mine"
