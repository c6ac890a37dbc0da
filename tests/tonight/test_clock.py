"""A model must not decay because time passes."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import scalegcl
from scalegcl.evaluation.holdout import hold_out
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import relative_levels, summaries, summary_names
from scalegcl.model import fitting
from scalegcl.pipeline import graphs
from tests.support import close
from tests.tonight.support import DAY, SMALL, START, accuracy, command, customers, links, prepared, trained

NODES = customers().drop(columns=["renewal", "coupon"])
LINKS = links(rows=16_000, days=120)


def seen_on(day, window):
    """The rows of the 30 days before day 0, and of those since."""
    age = (START + (30 + day) * DAY - LINKS["time"]) / DAY
    return LINKS[(age > 0) & (age <= window)]


def as_an_earlier_release(patch):
    """It took absolute times and counts, and stored neither bounds nor distributions."""
    with_numbers = fitting.with_numbers

    def with_dates(encoding, read, columns, kind):
        dated = [each | {"encoding": "date"} if each["name"].endswith(" time") else each for each in columns]
        return with_numbers(encoding, read, dated, kind)

    patch.setattr(fitting, "relative_levels", lambda _: {})
    patch.setattr(fitting, "with_numbers", with_dates)
    patch.setattr(graphs, "fit_encoding", lambda *given: replace(fitting.fit_encoding(*given), bounds={}, usual=None))


@pytest.fixture(scope="module", params=["new", "stored", "stored, without its graph"])
def day_0(request, tmp_path_factory):
    """A run, and its accuracy on its own day."""
    folder = tmp_path_factory.mktemp("day-0")
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "new":
            as_an_earlier_release(patch)
        run = trained(folder, seen_on(0, 30), NODES)
    first = accuracy(run, folder / "graph", NODES)
    if "without" in request.param:
        shutil.rmtree(folder / "graph")
    return run, first


@pytest.mark.parametrize("window", [np.inf, 30], ids=["growing", "sliding"])
def test_a_model_of_day_0_stays_within_two_points_for_90_days(day_0, tmp_path, window):
    run, first = day_0
    later = [accuracy(run, prepared(tmp_path / str(day), seen_on(day, window), NODES), NODES) for day in (7, 30, 90)]
    assert first > 95 and min(later) >= first - 2, (first, later)


def test_the_clock_alone_moves_no_vector(day_0, tmp_path):
    run, _ = day_0
    edges = seen_on(0, 30)
    graph = prepared(tmp_path, edges.assign(time=edges["time"] + 400 * DAY), NODES)
    command("embed", run, "--graph", graph, "--out", tmp_path / "z.npy")
    now, then = (scalegcl.load_embeddings(path).vectors for path in (tmp_path / "z.npy", run))
    has_its_graph = (run.parent / "graph").exists()  # Without it, the training day's level is only estimated.
    assert (now * then).sum(1).min() > (0.9999 if has_its_graph else 0.85)


def test_a_wild_cell_and_another_unit_are_met_by_stored_models_too(cli, day_0, tmp_path):
    run, first = day_0
    wild = NODES.assign(age=np.where(NODES.index < 6, 1e9, NODES["age"]))
    assert accuracy(run, prepared(tmp_path / "wild", seen_on(0, 30), wild), NODES) >= first - 2
    graph = prepared(tmp_path / "months", seen_on(0, 30), NODES.assign(age=12 * NODES["age"]))
    assert "--accept-drift age" in cli("embed", run, "--graph", graph, "--out", tmp_path / "z.npy", status=2).err


def test_a_column_of_dates_that_moves_with_the_clock_is_taken_as_ages_and_one_that_stays_is_not(tmp_path):
    rng = np.random.default_rng(0)
    today = pd.Timestamp("2026-01-01")
    idle = pd.to_timedelta(rng.integers(20, size=600) + 20 * (NODES.index % 3), "D")
    born = today - pd.to_timedelta(rng.normal(15_000, 2000, 600).round(), "D")
    nodes = NODES[["id", "label"]].assign(last_login=today - idle, born=born)
    edges = seen_on(0, 30).drop(columns="time")
    run = trained(tmp_path, edges, nodes)
    later = nodes.assign(last_login=nodes["last_login"] + pd.Timedelta(days=90))
    later.loc[later["born"].idxmax(), "born"] += pd.Timedelta(days=200)
    command("embed", run, "--graph", prepared(tmp_path / "later", edges, later), "--out", tmp_path / "z.npy")
    now, then = (scalegcl.load_embeddings(path).vectors for path in (tmp_path / "z.npy", run))
    assert (now * then).sum(1).min() > 0.999


@pytest.mark.parametrize("wild", [253_402_214_400, START + 150 * DAY], ids=["in 9999", "next month"])
def test_times_are_ages_and_counts_keep_their_mean_whatever_one_wild_time_says(tmp_path, wild):
    edges = pd.concat([LINKS[:3000], pd.DataFrame({"source": ["x"], "target": ["y"], "time": [wild]})])
    graph = Graph(prepared(tmp_path, edges[edges["source"] != edges["target"]]))
    found = pd.DataFrame(summaries(graph, {"edges": [0, 1]}), graph.ids(0, graph.num_nodes), summary_names(graph))
    found = found.rename(index=str).drop(["x", "y"])
    ends = edges[edges["source"] != edges["target"]].melt("time", value_name="id")
    by_node = ends.groupby("id")["time"]
    ages = (LINKS[:3000]["time"].max() - by_node.max()) / DAY
    close(found["edges: last time"].to_numpy(), -ages[found.index].to_numpy())
    counts = found["edges: count out"] + found["edges: count in"]
    close(counts.to_numpy(), (by_node.size() / by_node.size().mean())[found.index].values)


@pytest.mark.parametrize("hours", [1, 24], ids=["fine times", "whole days"])
def test_a_holdout_by_time_is_the_graph_as_it_stood_at_the_cut(tmp_path, hours):
    edges = links(90, 6000).assign(weight=np.arange(6000) % 7 + 1.0, amount=np.arange(6000.0))
    edges = edges[edges["source"] != edges["target"]].reset_index(drop=True)
    edges["time"] -= edges["time"] % (3600 * hours)
    nodes = customers(90)[["id", "age"]]
    graph = Graph(prepared(tmp_path / "all", edges, nodes))
    holdout = hold_out(graph, 0.1, "time")
    held = np.array(graph.ids(0, 90).to_pylist())[np.concatenate([holdout.valid, holdout.test])]
    pair = pd.Series(map(frozenset, zip(edges["source"], edges["target"], strict=True)))
    is_held = pair.isin(list(map(frozenset, held)))
    first = edges["time"].groupby(pair.factorize()[0]).transform("min")
    cut = first[is_held].min()
    before = edges[~is_held & ((edges["time"] < cut) | (edges["time"] == first))]
    assert before["time"].max() <= cut and (edges[~is_held]["time"] > cut).sum() > 500
    then = Graph(prepared(tmp_path / "then", before, nodes))
    assert np.array_equal(holdout.graph.indices, then.indices) and np.array_equal(holdout.graph.weights, then.weights)
    np.testing.assert_array_equal(*(summaries(each, relative_levels(graph)) for each in (holdout.graph, then)))


def test_predict_says_which_graph_its_scores_are_from(cli, tmp_path):
    run = trained(tmp_path, seen_on(0, 30), NODES)
    tonight = prepared(tmp_path / "tonight", seen_on(1, 30), NODES)
    cli("embed", run, "--graph", tonight, "--out", tmp_path / "z.npy")
    job = "predict", run, "--out", tmp_path / "p.parquet"
    then, now = (Graph(folder).fingerprint for folder in (tmp_path / "graph", tonight))
    said = cli(*job, "--embeddings", tmp_path / "z.npy").out
    assert f"These scores are from those labels, on the graph edges.csv ({then[:8]})" in said
    assert f"({now[:8]}), on which nothing was scored" in said and "nothing was scored" not in cli(*job).out
    found = json.loads(cli(*job, "--embeddings", tmp_path / "z.npy", "--json").out)
    assert (found["graph"]["fingerprint"], found["predicted_graph"]["fingerprint"]) == (then, now)


def test_collegemsg_grows_month_by_month_without_a_stop(datasets, tmp_path):
    edges = pd.read_csv(datasets("collegemsg") / "edges.csv.gz")
    month = (edges["time"] - edges["time"].min()) // (30 * DAY)
    command("run", prepared(tmp_path / "0", edges[month == 0]), "--out", tmp_path / "run", *SMALL)
    for last in range(1, month.max() + 1):
        graph = prepared(tmp_path / str(last), edges[month <= last])
        command("embed", tmp_path / "run", "--graph", graph, "--out", tmp_path / f"{last}.npy", "--strict")
    assert len(scalegcl.load_embeddings(tmp_path / f"{month.max()}.npy").ids) == 1899
