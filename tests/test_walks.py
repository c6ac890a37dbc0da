"""The manual's three walks as they are written, and the same from DataFrames. tests/distributed submits the Ray job."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import scalegcl
from tests.support import blocks_of_page, close

SMALL_ARXIV = "synthetic:arxiv@0.005"


@pytest.fixture
def walk(cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def words(line):
        return re.sub(r"-?[\d.,]*\d", "0", line.replace(f"{tmp_path}/", "")).split()

    def take(page):
        """Run a page's blocks, and return the names that its Python has made."""
        names = {}
        for language, text in blocks_of_page(page):
            if language == "sh":
                commands = [shlex.split(line.replace("ogbn-arxiv", SMALL_ARXIV)) for line in text.splitlines()]
                printed = "".join(cli(*each[1:]).out for each in commands)
            elif language == "python":
                exec(text, names)
                printed = capsys.readouterr().out
            elif language == "sql":
                assert pytest.importorskip("duckdb").sql(text).fetchall()
            else:
                assert words(text.splitlines()[0]) == words(printed.splitlines()[0])
                assert len(text.splitlines()) == len(printed.splitlines())
        return names

    return take


def same(frame, file):
    pd.testing.assert_frame_equal(frame, pd.read_parquet(file), atol=1e-5)


def test_pretraining(walk):
    walk("pretrain.md#2. As a Ray job")
    model = scalegcl.fit(SMALL_ARXIV, epochs=1, controls=False)
    assert model.metrics["test"] == scalegcl.load("runs/arxiv").metrics["test"]
    model.export("again.parquet")
    close(np.stack(pd.read_parquet("again.parquet")["embedding"]), scalegcl.load_embeddings("arxiv.parquet").vectors)
    folder = Path(model)
    kept = model.save("kept")
    del model
    assert not folder.exists() and len(kept.neighbors([3, 4], count=2)) == 4


def test_scoring_risk(walk):
    tables = walk("predict.md")
    payments = pytest.importorskip("polars").from_pandas(tables["payments"])
    accounts = tables["accounts"].set_index("id")
    model = scalegcl.fit(payments, nodes=accounts, controls=False)
    risk = model.predict(tables["known"].set_index("id")["fraud"], explain=True)
    pd.testing.assert_frame_equal(risk, pd.read_csv("risk.csv"), check_dtype=False, atol=1e-5)
    scores = risk.attrs["scores"]
    assert scores["cross_validated"]["auc"] > scores["table_alone"]["auc"] + 0.05
    same(model.predict(graph=scalegcl.prepare(payments, nodes=accounts), threshold=0.25), "tonight.parquet")


def test_recommending(walk):
    tables = walk("recommend.md")
    orders = pa.table(tables["orders"])
    with pytest.raises(scalegcl.InputError, match="(?s)--source-type user.*source_type="):
        scalegcl.embed(tables["orders"][["user", "item"]])
    model = scalegcl.fit(
        orders, nodes={"item": tables["items"]}, source_type="user", target_type="item", controls=False
    )
    lists = model.recommend(repeats=True, among=range(0, 300, 2), out="again.parquet")
    same(lists, "suggestions.parquet")
    same(lists, "again.parquet")
    same(model.neighbors(from_type="item"), "alike.parquet")
    some = model.recommend([7], count=10)
    close(model.score(some[["id", "neighbor"]])["score"].to_numpy(), some["score"].to_numpy(), 1e-4)


def test_the_page_about_python(walk):
    names = walk("python.md#Fine-tuning")
    assert names["churn"]["prediction"].tolist()[::2] == ["yes", "no"] and len(names["nearest"]) == 2


def test_slips_in_a_notebook(tmp_path):
    model = scalegcl.fit("demo@0.05", epochs=0, settings={"evaluate.enabled": False})
    guesses = model.predict({0: "yes", 1: "Yes ", 2: "no", 3: "no", 4: "yes", 5: " "}, target="churn")
    assert guesses.attrs["classes"] == ["no", "yes"] and guesses["learnt_from"].sum() == 5
    assert model.score([(3, 3)])["score"].tolist() == [0]
    with pytest.raises(scalegcl.InputError, match="Did you mean threshold"):
        model.predict(treshold=0.2)
    with pytest.raises(scalegcl.InputError, match="such as N3, and the graph has 0"):
        model.predict({"N3": "yes", "N4": "no"})
    with pytest.raises(scalegcl.InputError, match="not written as text"):
        model.export(tmp_path / "vectors.csv")
