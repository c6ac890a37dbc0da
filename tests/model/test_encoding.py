"""From a business table to a model's input, today and with tomorrow's table."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scalegcl
from scalegcl import InputError
from scalegcl.pipeline.graphs import new_encoding
from tests.sources.tables.support import load
from tests.support import RESOURCES, close

COUNT = 200
RING = "source,target\n" + "".join(f"{i},{(i + 1) % COUNT}\n" for i in range(COUNT))


def accounts():
    rng = np.random.default_rng(0)
    each = np.arange(COUNT)
    words = np.array(["graph", "node", "edge", "deep", "fast", "model", "paper", "large"])
    return pd.DataFrame(
        {
            "id": each,
            "age": rng.normal(40, 9, COUNT).round(1),
            "balance": rng.lognormal(5, 3, COUNT).round(2),
            "country": np.array(["DE", "FR", "US", ""])[each % 4],
            "region_code": each % 5 * 10,
            "opened": [f"2024-{1 + i % 12:02}-{1 + i % 28:02}" for i in each],
            "tags": ["|".join(words[[i % 8, (i + 1 + i % 3) % 8]]) for i in each],
            "note": [" ".join([*rng.choice(words, 6), f"only{i}"]) for i in each],
            "vector": [f"{a:.3f} {b:.3f} {c:.3f}" for a, b, c in rng.random((COUNT, 3))],
            "email": [f"u{i}@example.com" for i in each],
        }
    )


def encoded(graph, encoding=None):
    view = (encoding or new_encoding({}, graph)).view(graph, RESOURCES)
    return pd.DataFrame(view.features, columns=view.feature_names)


def test_each_column_gets_the_encoding_that_fits_it_or_the_one_asked_for():
    about = load(RING, accounts().to_csv(index=False)).manifest["notes"]["tables"]["nodes"]
    kinds = "number", "amount", "category", "category", "date", "list", "text", "vector"
    assert about["encodings"] == dict(zip(accounts().columns[1:], kinds, strict=False))
    assert list(about["ignored"]) == ["email"]
    asked = load(RING, accounts().to_csv(index=False), encode=("Region_Code=number", "tags=category"))
    assert {"region_code": "number", "tags": "category"}.items() < asked.manifest["notes"]["tables"]["nodes"][
        "encodings"
    ].items()


def test_an_amount_loses_its_heavy_tail_and_a_category_becomes_flags():
    table = accounts()
    x = encoded(load(RING, table[["id", "balance", "country"]].to_csv(index=False)))
    assert table.balance.skew() > 5 and abs(x.balance.skew()) < 1
    assert x.balance.corr(table.balance, "spearman") > 0.999
    flags = {tuple(x[name]) for name in x.columns[1:]}
    assert flags == {tuple(table.country == country) for country in ("DE", "FR", "US")}


def test_a_gap_becomes_the_median_and_a_flag():
    table = accounts()[["id", "age"]]
    table.loc[::10, "age"] = np.nan
    x = encoded(load(RING, table.to_csv(index=False)))
    close(x.age.to_numpy(), (table.age - table.age.median()).fillna(0).to_numpy())
    assert x["age is missing"].tolist() == table.age.isna().tolist()


def test_tomorrows_table_may_have_new_values_and_another_order_of_columns():
    today = accounts()
    tomorrow = accounts().iloc[:, ::-1].copy()
    tomorrow.loc[0, ["country", "note", "region_code"]] = "NZ", "wholly unseen words", 999
    encoding = new_encoding({}, graph := load(RING, today.to_csv(index=False)))
    before = encoded(graph, encoding)
    after = encoded(load(RING, tomorrow.to_csv(index=False)), encoding)
    close(after.to_numpy()[1:], before.to_numpy()[1:])
    assert np.isfinite(after.loc[0]).all() and not after.loc[0].equals(before.loc[0])
    with pytest.raises(InputError, match="--encode country=category"):
        encoded(load(RING, today.drop(columns="country").to_csv(index=False)), encoding)


def test_a_file_replaces_the_columns_or_stands_beside_them(tmp_path):
    np.save(path := str(tmp_path / "x.npy"), np.random.default_rng(0).random((COUNT, 4)))
    table = accounts()[["id", "age"]].to_csv(index=False)
    assert load(RING, table, features=path).shape.features == 4
    assert load(RING, table, add_features=path).shape.features == 5


def test_wide_sparse_features_stay_sparse_and_keep_their_similarities(tmp_path):
    rng = np.random.default_rng(0)
    group = np.arange(COUNT) % 4
    columns = (group[:, None] * 25 + rng.integers(25, size=(COUNT, 12))) * 1000
    matrix = sparse.coo_array((np.ones(columns.size), (np.arange(COUNT).repeat(12), columns.ravel())), (COUNT, 100_000))
    sparse.save_npz(path := str(tmp_path / "x.npz"), matrix.tocsr())
    graph = load(RING, features=path)
    assert sum(graph.manifest["files"].values()) < 50_000
    x = encoded(graph).to_numpy()
    assert ((x @ x.T > 1e-3) <= (group[:, None] == group)).all() and (x @ x.T > 1e-3).mean() > 0.15


def test_a_stored_model_encodes_as_its_run_did(cli, tmp_path):
    graph = load(RING, accounts().to_csv(index=False))
    scalegcl.run(graph.folder, tmp_path / "run", epochs=1, settings={"encoder.width": 8, "evaluate.enabled": False})
    (tmp_path / "e.csv").write_text(RING)
    accounts()[::-1].to_csv(tmp_path / "n.csv", index=False, sep=";")
    files = "--edges", tmp_path / "e.csv", "--nodes", tmp_path / "n.csv"
    assert json.loads(cli("prepare", *files, "--out", tmp_path / "graph", "--json").out)["warnings"] == []
    cli("embed", tmp_path / "run", "--graph", tmp_path / "graph", "--out", tmp_path / "z.npy")
    close(*(scalegcl.load_embeddings(tmp_path / name).vectors for name in ("z.npy", "run")))
