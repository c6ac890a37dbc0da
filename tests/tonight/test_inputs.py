"""Wild values, and columns that are far from the training day's."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import scalegcl
from scalegcl.base.settings import InputSettings
from scalegcl.graph.outliers import bounds_of
from scalegcl.graph.store import Graph
from scalegcl.model import drift
from scalegcl.model.fitting import fit_encoding
from scalegcl.vectors.model import Model
from tests.support import RESOURCES, close, random_edges, store
from tests.tonight.support import SMALL, accuracy, command, customers, links, prepared, trained

NODES = customers()
EDGES = links(rows=1500).drop(columns="time")
RNG = np.random.default_rng(0)
AGES = RNG.normal(40, 12, 4000).round(1)


@pytest.fixture(scope="module")
def day_0(tmp_path_factory):
    folder = tmp_path_factory.mktemp("day-0")
    run = trained(folder, EDGES, NODES)
    return run, accuracy(run, folder / "graph", NODES)


@pytest.mark.parametrize(
    "wild",
    [[99999], [999] * 1500, [-9999, 1e30], AGES[:100] * 100, np.geomspace(100, 1e6, 40)],
    ids=["one", "a common stand-in", "both sides", "in another unit", "of every size"],
)
def test_wild_values_leave_a_column_most_of_its_spread(wild):
    values = np.append(AGES, wild)
    low, high = bounds_of(values)
    assert -100 < low <= np.quantile(AGES, 0.03) and AGES.max() <= high < 400


@pytest.mark.parametrize(
    "values",
    [AGES, np.arange(2), RNG.exponential(size=4000), RNG.poisson(0.1, 4000), RNG.lognormal(0, 0.8, 4000)],
    ids=["normal", "flags", "exponential", "mostly 0", "lognormal"],
)
def test_ordinary_columns_are_kept_whole(values):
    low, high = bounds_of(values.astype(float))
    assert low < values.min() and values.max() <= high


@pytest.mark.parametrize(
    ("ordinary", "wild"),
    [(AGES.round(), np.arange(1950, 2000)), (np.arange(4000) % 2, [99999]), (np.arange(4000) % 5 + 1, [9998, 9999])],
    ids=["years of birth among ages", "a flag", "a rating"],
)
def test_a_few_wild_rows_are_found_among_few_distinct_values(ordinary, wild):
    assert ordinary.max() <= bounds_of(np.append(ordinary, wild).astype(float))[1] <= 4 * ordinary.max()


def test_a_sparse_matrixs_column_in_a_larger_unit_is_kept(tmp_path):
    x = np.hstack([RNG.random((600, 100)) * (RNG.random((600, 100)) < 0.3), NODES[["age"]]]).astype(np.float32)
    x[3, [5, 100]] = 1e6
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(x))
    graph = Graph(prepared(tmp_path, EDGES, NODES[["id"]], "--features", tmp_path / "x.npz"))
    seen = fit_encoding(graph, InputSettings(bounded=True)).view(graph, RESOURCES).features
    rows = [int(each.as_py()[1:]) for each in graph.ids(0, 600)]
    assert (seen != x[rows]).sum() == 2 and seen[:, 5].max() < 4 and seen[:, 100].max() < 200


def test_a_sampled_category_of_many_values_does_not_drift_as_the_graph_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.model.raw.SAMPLED_NODES", 600)
    nodes = customers(6100)[["id", "age"]].assign(employer=[f"firm{number // 4}" for number in range(6100)])
    then, now = (Graph(prepared(tmp_path / str(count), EDGES, nodes[:count])) for count in (6000, 6100))
    assert drift.changes(fit_encoding(then, InputSettings()), now) == {}


@pytest.mark.parametrize("kind", ["plain table", "mixed table", "array", "wide array", "sparse matrix"])
def test_one_wild_cell_hardly_moves_the_other_nodes_inputs(tmp_path, kind):
    inputs = []
    for name, cell in {"clean": 40, "wild": 1e30}.items():
        x = np.random.default_rng(0).normal(40, 12, (600, 20 if kind == "wide array" else 3)).astype(np.float32)
        x[7, 1] = cell
        folder = tmp_path / name
        folder.mkdir()
        nodes = NODES[["id", "plan"] if kind == "mixed table" else ["id"]]
        options = []
        if "table" in kind:
            nodes = nodes.assign(a=x[:, 0], b=x[:, 1], c=x[:, 2])
        elif "array" in kind:
            np.save(folder / "x.npy", x)
            options = ["--features", folder / "x.npy"]
        else:
            sparse.save_npz(folder / "x.npz", sparse.csr_array(x))
            options = ["--features", folder / "x.npz"]
        graph = prepared(folder, EDGES, nodes, *options)
        untrained = "--epochs=0", "--set=inputs.projected_width=19", "--set=train.check=false"
        command("train", graph, "--out", folder / "run", *untrained)
        model = Model.of_run(folder / "run")
        rows = model.encoder.scaling(torch.tensor(model.encoding.view(Graph(graph), RESOURCES).features))
        others = rows[:500][rows[:500].norm(dim=1).argsort()]
        inputs.append(map(float, (others[:-1].var(0).sum(), rows.std(0).min(), rows.abs().max())))
    (clean, least, _), (wild, least_beside_wild, largest) = inputs
    assert wild == pytest.approx(clean, rel=0.05) and least_beside_wild > 0.7 * least and largest < 12


def test_to_pyg_bounds_a_wild_cell_as_the_run_does(tmp_path):
    x = AGES[:400].reshape(100, 4).astype(np.float32)
    x[7, 1] = 1e9
    settings = {
        "encoder.width": 8,
        "output.parts": False,
        "embed": {"hops": 0, "unit_rows": False},
        "evaluate.enabled": False,
    }
    graph = store(random_edges(100, 300), x)
    scalegcl.run(graph.folder, tmp_path, epochs=1, settings=settings)
    edge_index = torch.tensor(np.stack([np.repeat(np.arange(100), np.diff(graph.indptr)), graph.indices]))
    close(scalegcl.to_pyg(tmp_path)(torch.tensor(x), edge_index), scalegcl.load_embeddings(tmp_path).vectors, 1e-4)


def test_an_overflow_without_bounds_names_the_cell_that_caused_it(cli, tmp_path):
    nodes = NODES[["id", "age"]].copy()
    nodes.loc[333, "age"] = 1e20
    unsafe = "--set=inputs.bounded=false", "--set=encoder.scaling=none", "--precision=float16", "--epochs=0"
    said = cli("run", prepared(tmp_path, EDGES, nodes), "--out", tmp_path / "run", *unsafe, status=2).err
    assert "age of node c333" in said


def with_cells(column, value, count=12):
    nodes = NODES.astype({"renewal": str})
    nodes.loc[: count - 1, column] = value
    return nodes


HARMLESS = {
    "dates in 9999": with_cells("renewal", "9999-12-31"),
    "a huge cell": with_cells("age", 1e30, 1),
    "a rare category is empty": NODES.assign(coupon=""),
    "a rare category has one cell": NODES.assign(coupon=["spring"] + [""] * 599),
    "a new category": with_cells("plan", "trial"),
    "inflation": NODES.assign(spend=NODES["spend"] * 1.05),
}
HARMFUL = {
    "cents": ("spend", NODES["spend"] * 100),
    "thousands": ("spend", NODES["spend"] / 1000),
    "months": ("age", NODES["age"] * 12),
    "an offset": ("age", NODES["age"] + 50),
    "all zeros": ("age", 0),
    "all gaps": ("age", np.nan),
    "years earlier": ("renewal", NODES["renewal"] - pd.Timedelta(days=1000)),
    "renamed values": ("plan", NODES["plan"] + " 2026"),
    "one renamed value": ("plan", NODES["plan"].replace("gold", "premium")),
    "a common category is empty": ("plan", ""),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_accuracy_holds_tonight(day_0, tmp_path, case):
    run, first = day_0
    graph = prepared(tmp_path, EDGES, HARMLESS[case])
    assert first > 90 and accuracy(run, graph, NODES, "--precision=float16") >= first - 2


@pytest.mark.parametrize("case", HARMFUL)
def test_a_column_far_from_the_training_days_stops_the_job_and_is_named(cli, day_0, tmp_path, case):
    column, values = HARMFUL[case]
    graph = prepared(tmp_path, EDGES, NODES.assign(**{column: values}))
    job = "embed", day_0[0], "--graph", graph, "--out", tmp_path / "z.npy"
    said = cli(*job, status=2).err
    assert said.rstrip().endswith(f"add --accept-drift {column}") and not (tmp_path / "z.npy").exists()
    if case == "cents":
        low, high = np.sort(NODES["spend"])[[30, 570]]
        assert f"spend was mostly from {low:g} to {high:g}, and is now from {100 * low:g} to {100 * high:g}" in said
        cli(*job, "--accept-drift", "age", status=2)
        cli(*job, "--accept-drift", "Spend", "--strict")


def test_a_graph_of_other_nodes_stops_a_model_that_has_spectral_columns(cli, day_0, tmp_path):
    graph = prepared(tmp_path, EDGES.replace("^c", "d", regex=True), NODES.assign(id="d" + NODES["id"].str[1:]))
    job = "embed", day_0[0], "--graph", graph, "--out", tmp_path / "z.npy", "--strict"
    assert "--accept-drift nodes" in cli(*job, status=2).err
    cli(*job, "--accept-drift", "nodes")


@pytest.mark.parametrize("name", ["spend [usd]", "features[7]", "it's"])
def test_the_flag_that_is_named_accepts_the_column(day_0, name):
    with pytest.raises(scalegcl.InputError) as refusal:
        drift.refuse_changes({name: "has changed"}, Graph(day_0[0].parent / "graph"), [])
    assert drift.is_accepted(name, shlex.split(str(refusal.value).rpartition("--accept-drift")[2]))


def test_a_refresh_is_compared_too_and_remembers_what_was_accepted(cli, day_0, tmp_path):
    graph = prepared(tmp_path, EDGES, NODES.assign(age=NODES["age"] + 30))
    refresh = "train", graph, "--out", tmp_path / "run", "--epochs", 1, "--set", f"train.init_from={day_0[0]}"
    assert "--accept-drift age" in cli(*refresh, status=2).err and not (tmp_path / "run").exists()
    cli(*refresh, "--accept-drift", "all")
    later = prepared(tmp_path / "later", EDGES[:-5], NODES.assign(age=NODES["age"] + 30))
    cli("embed", tmp_path / "run", "--graph", later, "--out", tmp_path / "z.npy")


def test_an_edges_amount_in_cents_is_named(cli, tmp_path):
    edges = EDGES.assign(amount=RNG.lognormal(3, 1, len(EDGES)))
    cli("train", prepared(tmp_path, edges, NODES), "--out", tmp_path / "run", *SMALL)
    graph = prepared(tmp_path / "tonight", edges.assign(amount=100 * edges["amount"]), NODES)
    said = cli("embed", tmp_path / "run", "--graph", graph, "--out", tmp_path / "z.npy", status=2).err
    assert "edges: mean of amount out was mostly" in said


def test_the_counties_of_2016_pass_for_those_of_2012(cli, datasets, tmp_path):
    folder = datasets("county")
    for year in (2012, 2016):
        tables = "--edges", folder / "edges.csv.gz", "--nodes", folder / f"nodes_{year}.csv.gz"
        cli("prepare", *tables, "--fill-missing", "median", "--out", tmp_path / str(year))
    cli("train", tmp_path / "2012", "--out", tmp_path / "run", *SMALL)
    job = "embed", tmp_path / "run", "--graph", tmp_path / "2016", "--out", tmp_path / "z.npy", "--json"
    assert json.loads(cli(*job).out)["rows"] == Graph(tmp_path / "2016").num_nodes
    assert len(Model.of_run(tmp_path / "run").encoding.usual) >= 6
