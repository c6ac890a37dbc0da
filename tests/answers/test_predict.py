import json
import shutil

import pandas as pd
import pytest

import scalegcl
from tests.support import write_shop


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    scalegcl.run(str(write_shop(folder)), folder / "run", epochs=2, controls=False, settings={"encoder.width": 16})
    return folder / "run"


@pytest.fixture
def predict(cli, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run")

    def run(*options, status=0):
        printed = cli("predict", tmp_path / "run", "--out", tmp_path / "p.parquet", "--json", *options, status=status)
        if status:
            return printed.err
        return json.loads(printed.out), pd.read_parquet(tmp_path / "p.parquet")

    return run


def test_labels_that_arrive_later_and_a_newer_graph(cli, predict, tmp_path):
    rows = "".join(f"{i};{'yes' if i % 3 else 'no'}\n" for i in range(50))
    (file := tmp_path / "later.csv").write_text(f"ID;Returned\n{rows}\n999;no\n")
    about, found = predict("--labels", file, "--type", "item")
    assert set(found["type"]) == {"item"} and about["labelled"] == 50 and "1 of the ids" in about["warnings"][0]
    assert about["scores"]["cross_validated"]["auc"] > 0.7

    newer = write_shop(tmp_path / "newer", items=66, rows=1000)
    cli("embed", tmp_path / "run", "--graph", newer, "--out", tmp_path / "newer.parquet")
    file.unlink()
    again, found = predict("--embeddings", tmp_path / "newer.parquet")
    assert again["key"] == about["key"] and found["id"].tolist() == list(range(66))
    assert set(found["prediction"]) <= {"yes", "no"}
    cli("verify", tmp_path / "run")


def test_several_labels_a_node_give_lists(predict, tmp_path):
    rows = "".join(f"{i},g{i % 3}|{'all'}\n" for i in range(90))
    (tmp_path / "tags.csv").write_text(f"id,tags\n{rows}")
    about, found = predict("--labels", tmp_path / "tags.csv")
    assert about["several"] and all("all" in each for each in found["prediction"])
    assert [len(each) for each in found["prediction"]] == [len(each) for each in found["probability"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n1,a\n2,a\n", "at least two classes"),
        ("id,label\nx,a\ny,b\n", "No id in"),
        ("id,label\n1,a\n1,b\n2,b\n", "two labels"),
        pytest.param("id,spend\n0,about 5\n" + "".join(f"{i},{i}.5\n" for i in range(1, 40)), "holds text", id="slip"),
        ("id,colour,size\n1,a,b\n2,b,c\n", "--label-column"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(predict, tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    assert cause in predict("--labels", tmp_path / "labels.csv", status=2)
    assert not (tmp_path / "p.parquet").exists()


def test_another_models_export_is_refused(predict, trained, tmp_path):
    scalegcl.run(str(trained.parent / "shop.toml"), tmp_path / "other", epochs=0, controls=False)
    assert "another model" in predict("--embeddings", tmp_path / "other", status=2)
