import json
import signal

import numpy as np
import pandas as pd
import pytest

import scalegcl
from scalegcl.exports import lists
from scalegcl.inference import ranking
from tests.pipeline.test_resume import die_at
from tests.processes import finish, fork
from tests.support import close, write_shop


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    scalegcl.run(str(write_shop(folder)), folder / "run", epochs=1, controls=False, settings={"encoder.width": 16})
    return folder / "run"


def assert_brute_force(file, run, source, target, count, unlinked=False):
    asking, offered = (scalegcl.load_embeddings(run, type=kind) for kind in (source, target))
    a, b = (np.array(each.vectors, np.float64) for each in (asking, offered))
    if source == target:
        a = b = a / np.linalg.norm(a, axis=1, keepdims=True)
    scores = a @ b.T - (np.diag(np.full(len(a), np.inf)) if source == target else 0)
    if unlinked:
        orders = pd.read_csv(run.parent / "orders.csv")
        scores[orders[source], orders[target]] = -np.inf
    found = pd.read_parquet(file).query("type == @source")
    assert set(found["neighbor_type"]) == {target} and not found.duplicated(["id", "neighbor"]).any()
    best = -np.sort(-scores)[:, :count]
    rows, ranks = np.nonzero(best > -np.inf)
    assert np.array_equal(found[["id", "rank"]], np.stack([rows, ranks + 1], 1))
    close(found["score"].to_numpy(), best[rows, ranks])
    close(scores[found["id"], found["neighbor"]], best[rows, ranks])


@pytest.mark.parametrize("count", [3, 500])
def test_every_list_equals_brute_force_whatever_the_blocks(cli, run, tmp_path, monkeypatch, count):
    monkeypatch.setattr(ranking, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(lists, "MOST_QUERIES", 32)
    monkeypatch.setattr(lists, "SCORES_AT_ONCE", 100)
    job = "neighbors", run, "--all", "--count", count, "--out", (out := tmp_path / "lists.parquet")
    assert "by cosine, exactly" in cli(*job).out
    for kind in ("user", "item"):
        assert_brute_force(out, run, kind, kind, count)
    assert "by inner product" in cli(*job, "--from", "user", "--to", "item", "--unlinked").out
    assert_brute_force(out, run, "user", "item", count, unlinked=True)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_on_a_gpu_and_from_a_parquet_export(cli, gpu, run, tmp_path):
    cli("embed", run, "--out", tmp_path / "z.parquet", "--device", "cpu")
    job = "neighbors", tmp_path / "z.parquet", "--all", "--from", "item", "--to", "user", "--device", "cuda"
    job += "--unlinked", "--out", tmp_path / "lists.parquet"
    assert "--graph" in cli(*job, status=2).err
    cli(*job, "--graph", run.parent / "shop.toml")
    assert_brute_force(tmp_path / "lists.parquet", run, "item", "user", 10, unlinked=True)


def test_one_nodes_list_is_its_row_of_all(cli, run, tmp_path):
    options = "--from", "user", "--to", "item", "--unlinked"
    cli("neighbors", run, "--all", *options, "--out", tmp_path / "lists.parquet")
    one = [int(each["id"]) for each in json.loads(cli("neighbors", run, 7, *options, "--json").out)]
    assert one == pd.read_parquet(tmp_path / "lists.parquet").query("id == 7")["neighbor"].tolist()
    assert "Say which with --from" in cli("neighbors", run, 7, status=2).err


def test_a_killed_search_keeps_its_finished_parts(cli, run, tmp_path, monkeypatch):
    job = ["neighbors", run, "--all", "--out", (out := tmp_path / "lists.parquet")]
    log = tmp_path / "log"
    finish(fork(die_at, "scalegcl.exports.lists.Lists:_exact", 2, job, log=log), log, -signal.SIGKILL)
    assert not out.exists()
    searched = []
    exact = lists.Lists._exact
    monkeypatch.setattr(lists.Lists, "_exact", lambda self, nodes: searched.append(nodes) or exact(self, nodes))
    cli(*job)
    assert len(searched) == 1
    for kind in ("user", "item"):
        assert_brute_force(out, run, kind, kind, 10)


def test_a_search_that_would_be_slow_uses_faiss_and_reports_its_recall(cli, tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    scalegcl.run("demo@0.5", tmp_path / "run", epochs=0, controls=False, settings={"encoder.width": 16})
    monkeypatch.setattr(lists, "EXACT_PRODUCTS", 10)
    job = "neighbors", tmp_path / "run", "--all", "--json", "--device", "cpu", "--out"
    (said,) = json.loads(cli(*job, tmp_path / "rough.parquet").out)["searches"]
    cli(*job, tmp_path / "exact.parquet", "--exact")
    rough, exact = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("rough", "exact"))
    recall = len(rough.merge(exact, on=["id", "neighbor"])) / len(exact)
    assert not said["exact"] and 0.9 < recall < 1 and said["recall"] == pytest.approx(recall, abs=0.02)


def test_a_file_of_the_users_is_never_replaced(cli, run, tmp_path):
    pd.DataFrame({"mine": [1]}).to_parquet(out := tmp_path / "mine.parquet")
    for command in (["neighbors", run, "--all"], ["predict", run]):
        assert "did not write it" in cli(*command, "--out", out, status=2).err
    assert list(pd.read_parquet(out)) == ["mine"]
