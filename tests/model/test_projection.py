"""Wide features, which the default recipe projects. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import scalegcl
from scalegcl import InputError
from scalegcl.graph.plain import PlainFeatures
from scalegcl.model.projection import Projection
from scalegcl.pipeline.graphs import new_encoding
from scalegcl.vectors.model import Model
from tests.sources.tables.support import load
from tests.support import RESOURCES, close, dense, dense_encode, normalised, random_edges, scaled, store

NODES = 120
NARROW = {"inputs": {"projected_width": 8}}
RING = "source,target\n" + "".join(f"{i},{(i + 1) % NODES}\n" for i in range(NODES))
QUICK = {"inputs.projected_width": 8, "encoder.width": 16, "evaluate.enabled": False}


def words():
    return (np.random.default_rng(0).random((NODES, 40)) < 0.06).astype(np.float32)


def seen(graph, encoding=None):
    return np.array((encoding or new_encoding(NARROW, graph)).view(graph, RESOURCES).features)


def test_columns_of_any_scale_and_a_low_rank_lose_nothing():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(NODES, 5))
    x = (hidden @ rng.normal(size=(5, 40)) + 1000) * np.logspace(-6, 6, 40)
    rows = seen(store(random_edges(NODES, 300), np.c_[x, np.ones(NODES)].astype(np.float32)))
    known = np.c_[rows, np.ones(NODES)]
    assert rows.shape == (NODES, 8) and rows.var(0).sum() == pytest.approx(16, rel=1e-3)
    close(known @ np.linalg.lstsq(known, hidden)[0], hidden, 1e-3)


def test_it_keeps_the_leading_axes_of_the_words_weighted_by_rarity():
    x = words()
    rows = Projection.of(PlainFeatures(store(random_edges(NODES, 300), x)), 30)(x)
    left, values, _ = np.linalg.svd(x * np.log1p(NODES / x.sum(0)), full_matrices=False)
    expected = left[:, :30] * values[:30]
    close(rows @ rows.T / (rows**2).sum(), expected @ expected.T / (expected**2).sum(), 1e-3)


def test_a_sparse_file_gives_what_a_dense_one_does(tmp_path):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(words()))
    np.save(tmp_path / "x.npy", words())
    close(*(seen(load(RING, features=str(tmp_path / name))) for name in ("x.npz", "x.npy")), 1e-4)


def test_tomorrows_columns_are_matched_by_name():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(NODES, 20))).add_prefix("f").rename_axis("id")
    today, turned, short = (load(RING, each.to_csv()) for each in (table, table.iloc[:, ::-1], table.iloc[:, 1:]))
    encoding = new_encoding(NARROW, today)
    close(seen(turned, encoding), seen(today))
    with pytest.raises(InputError, match="lacks f0"):
        seen(short, encoding)


def test_pyg_takes_the_raw_features(tmp_path):
    graph = store(random_edges(NODES, 400), x := words())
    scalegcl.run(graph.folder, tmp_path, epochs=2, settings=QUICK)
    model = Model.of_run(tmp_path)
    a = dense(graph)
    expected = dense_encode(model.encoder, normalised(a), scaled(model.encoder, seen(graph, model.encoding)))
    assert model.encoding.projection.axes.shape == (40, 8)
    close(scalegcl.to_pyg(tmp_path)(torch.tensor(x), a.nonzero().T), expected, 1e-4)


@pytest.mark.parametrize(
    "asked", [{}, {"recipe": "paper"}, {"method": "grace"}, {"encoder": {"scaling": "row"}}], ids=str
)
def test_only_the_default_recipe_projects(asked):
    graph = store(random_edges(30, 90), np.random.default_rng(0).random((30, 600), np.float32))
    view = new_encoding(asked, graph).view(graph, RESOURCES)
    assert view.shape.features == (600 if asked else 512)
