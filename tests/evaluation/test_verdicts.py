"""A verdict is given only where there is one, and its rivals are fair."""

import json

import numpy as np
import pandas as pd
import pytest

import scalegcl
from scalegcl.evaluation.intervals import replicates
from scalegcl.evaluation.verdict import compare_with_baselines
from scalegcl.report.verdict import verdict
from tests.tonight.support import links, prepared

SMALL = "--epochs", 1, "--set=encoder.width=32", "--json"


def scores_of(hits):
    repeated = replicates(lambda kept: hits[kept].mean(), np.zeros(len(hits)))
    return {"valid": None, "test": {"recall": hits.mean()}, "replicates": repeated}


@pytest.mark.parametrize(
    ("users", "ours", "theirs", "outcome"),
    [(60, 0.083, 0.127, "too few"), (60, 0.12, 0.12, "too few"), (6000, 0.083, 0.127, "behind")]
    + [(60_000, 0.127, 0.127, "level"), (6000, 0.2, 0.127, "ahead")],
)
def test_level_needs_enough_cases_to_show_it(users, ours, theirs, outcome):
    rng = np.random.default_rng(0)
    one, other = (scores_of(rng.permutation(users) < share * users) for share in (ours, theirs))
    found = compare_with_baselines("recall", one, {"popularity": other}, True)
    assert found["outcome"] == outcome
    links = one | {"verdict": found, "controls": {"popularity": other}, "k": 20}
    assert ("too few to tell" in verdict({"test": None, "method": "ggd", "link_prediction": links})) == (users == 60)


def test_without_baselines_there_is_no_rival_but_chance_is_still_a_verdict(cli, tmp_path):
    rng = np.random.default_rng(0)
    random = pd.DataFrame(rng.integers(600, size=(4000, 2)), columns=["source", "target"])
    found = {}
    for name, edges in {"random": random, "segments": links().drop(columns="time")}.items():
        job = "run", prepared(tmp_path / name, edges), "--out", tmp_path / name / "run", "--no-controls"
        found[name] = json.loads(cli(*job, *SMALL, "--set=evaluate.top_k=100").out)
        assert "best baseline" not in verdict(found[name])
    assert found["segments"]["link_prediction"]["verdict"]["outcome"] == "no control"
    assert "no better than chance" in verdict(found["random"])
    assert found["random"]["link_prediction"]["verdict"]["chance"] == pytest.approx(100 / 587, abs=0.002)


def test_an_untrained_run_is_not_its_own_rival(tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.modelling.baselines.too_costly", lambda *_: ["propagated", "stack", "spectral"])
    metrics = scalegcl.run("demo@0.2", tmp_path, epochs=0)
    assert metrics["controls"]["untrained"]["valid"]["accuracy"] > metrics["controls"]["features"]["valid"]["accuracy"]
    assert metrics["verdict"]["rival"] == "features"


def test_the_table_alone_is_the_whole_table_so_random_edges_get_no_credit(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.modelling.baselines.too_costly", lambda *_: scalegcl.report.summary.BASELINES)
    rng = np.random.default_rng(0)
    town = np.arange(2400) % 400
    nodes = pd.DataFrame({"id": range(2400), "town": [f"town{each}" for each in town]})
    nodes["label"] = rng.permutation(400)[town] % 3
    nodes["split"] = np.repeat(["train", "valid", "test"], [1600, 400, 400])
    edges = pd.DataFrame(rng.integers(2400, size=(4000, 2)), columns=["source", "target"])
    job = "run", prepared(tmp_path, edges, nodes), "--out", tmp_path / "run", *SMALL
    table = json.loads(cli(*job).out)["table"]
    assert table["alone"]["test"]["accuracy"] == 1 and table["margin"] <= 0
    monkeypatch.setattr("scalegcl.modelling.scoring.LARGEST_TABLE", 399)
    metrics = json.loads(cli(*job, "--set=evaluate.split_seed=1").out)
    assert metrics["table"] is None and "the table alone" in verdict(metrics)


@pytest.mark.parametrize("typed", [True, False])
def test_a_node_without_edges_or_columns_gets_no_list(cli, tmp_path, typed):
    edges = links().drop(columns="time")
    ids = pd.DataFrame({"id": [f"c{number}" for number in range(605)]})
    options = search = ()
    sources = [tmp_path / "run"]
    if typed:  # Its scores are then 0, so an export without its graph can tell too.
        options = "--source-type=user", "--target-type=item", "--node-type=user"
        search = "--from=user", "--to=item"
        sources.append(tmp_path / "z.npy")
    cli("train", prepared(tmp_path / "g", edges, ids, *options), "--out", tmp_path / "run", *SMALL)
    cli("embed", tmp_path / "run")
    cli("embed", tmp_path / "run", "--out", tmp_path / "z.npy")
    linked = set(edges["source"] if typed else edges.stack())
    for source in sources:
        said = cli("neighbors", source, "--all", *search, "--count", 5, "--out", tmp_path / "top.parquet").out
        assert set(pd.read_parquet(tmp_path / "top.parquet")["id"]) == linked
        assert f"{605 - len(linked)} nodes got no rows" in said
        assert "gets no list" in cli("neighbors", source, "c602", *search).out
