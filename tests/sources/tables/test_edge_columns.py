"""Weights, directions, times and amounts, and several tables in a GRAPH.toml."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scalegcl import InputError
from scalegcl.evaluation.holdout import hold_out
from scalegcl.graph.summaries import summaries, summary_names
from scalegcl.sources import objects, prepare
from scalegcl.sources.tables.lookups import read_pairs
from tests.sources.tables.support import ids_of, load, write
from tests.support import RESOURCES, dense, write_shop


@pytest.mark.parametrize(
    ("rows", "weight"),
    [("a,b,2\nb,a,2", 2), ("a,b,2\nb,a,3", 5), ("a,b,2\na,b,2", 4), ("a,b,2\nb,a,2\na,b,2", 6), ("a,b,0.5", 0.5)],
)
def test_a_pairs_rows_add_up_unless_they_mirror_each_other(rows, weight):
    assert load(f"from,to,Weight\n{rows}\n").weights.tolist() == [weight, weight]


def test_columns_that_are_named_after_the_types_are_the_ends_in_any_order():
    graph = load("note,Item,shop,User\nx,1,a,7\ny,2,b,7\nz,3,a,8\n", source_type="user", target_type="item")
    assert {kind["name"]: kind["stop"] - kind["start"] for kind in graph.types} == {"user": 2, "item": 3}


def test_an_amount_that_is_no_number_is_a_question():
    text = "from,to,amount\n" + "".join(f"{i},{i + 1},{i * 1.5}\n" for i in range(40)) + "1,3,about 4\n2,5,\n"
    with pytest.raises(InputError, match="row 42, column amount: about 4 .* --unreadable-cells gap"):
        load(text)
    assert np.isnan(load(text, unreadable_cells="gap").edge_rows["value 0"]).sum() == 2


def test_equal_payments_both_ways_add_up_in_a_directed_table():
    assert load("from,to,weight\na,b,100\nb,a,100\n", directed=True).weights.tolist() == [200, 200]


@pytest.mark.parametrize("header", ["", "who,whom\n"])
def test_the_graphs_ids_tell_whether_test_edges_have_a_header(header):
    graph = load("source,target\nann,bob\nbob,cy\ncy,di\n")
    pairs = read_pairs(graph, str(write(f"{header}ann,cy\nbob,di\n", "test.csv")), RESOURCES, [])
    assert np.array(ids_of(graph))[pairs].tolist() == [["ann", "cy"], ["bob", "di"]]


def test_negative_values_are_features_and_no_weights():
    graph = load("from,to,weight\n1,2,-3\n2,3,4\n")
    assert graph.weights is None and "negative" in graph.manifest["notes"]["warnings"][0]
    assert "edges: sum of weight out" in summary_names(graph)


def payments():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(40, size=(500, 2)), columns=["source", "target"]).query("source != target")
    return frame.assign(amount=rng.lognormal(3, 1, len(frame)), time=1.7e9 + rng.random(len(frame)) * 1e7)


@pytest.mark.parametrize("share", [0, 0.3])
def test_summaries_are_those_of_the_training_edges(share):
    frame = payments()
    graph = load(frame.to_csv(index=False))
    if share:
        graph = hold_out(graph, share).graph
    kept = frame[dense(graph).numpy()[frame.source, frame.target] > 0]
    assert (len(kept) < len(frame)) == bool(share)
    actual = pd.DataFrame(summaries(graph, {}), columns=[name.removeprefix("edges: ") for name in summary_names(graph)])
    for way, end in (("out", "source"), ("in", "target")):
        expected = kept.groupby(end).amount.agg(["count", "sum", "mean"])
        columns = [f"count {way}", f"sum of amount {way}", f"mean of amount {way}"]
        np.testing.assert_allclose(actual.loc[expected.index, columns], expected, rtol=1e-5)
    days = kept.melt("time", ["source", "target"]).groupby("value").time.agg(["min", "max"]) / 86_400
    np.testing.assert_allclose(actual[["first time", "last time"]], days, rtol=1e-6)


def test_neither_the_order_of_rows_nor_the_budget_changes_the_store(monkeypatch):
    frame = payments().rename(columns={"amount": "weight"})
    whole = load(frame.to_csv(index=False))
    monkeypatch.setattr("scalegcl.graph.sorting.keys_at_once", lambda _: 256)
    assert load(frame[::-1].to_csv(index=False)).fingerprint == whole.fingerprint


def test_two_types_have_ids_of_their_own():
    graph = load("user,item\n1,1\n1,2\n2,1\n", source_type="user", target_type="item")
    assert ids_of(graph) == [1, 2, 1, 2] and graph.shape.edges == 6
    with pytest.raises(InputError, match="both --source-type and --target-type"):
        load("user,item\n1,1\n", source_type="user")


def test_a_graph_toml_gives_each_type_its_columns(cli, tmp_path):
    printed = cli("prepare", file := write_shop(tmp_path), "--out", tmp_path / "graph").out
    for fact in ("Types: item 60, user 90", "as category: country", "as text: title", "time: time", "3 classes on 90"):
        assert fact in printed
    for before, after, message in [
        ("source_type", "sorce_type", "Did you mean source_type"),
        ('type = "item"\n[[nodes]]', 'type = "thing"\n[[nodes]]', "item"),
        ("[[edges]]", "version = 2\n[[edges]]", "newer"),
    ]:
        (wrong := tmp_path / "wrong.toml").write_text(file.read_text().replace(before, after, 1))
        assert message in cli("prepare", wrong, "--out", tmp_path / "other", status=2).err


@pytest.mark.parametrize("convert", [nx.to_pandas_edgelist, nx.to_scipy_sparse_array, nx.Graph])
def test_python_objects_are_graphs(convert):
    given = nx.karate_club_graph()
    graph = prepare.load(objects.find(convert(given)), RESOURCES)
    assert np.array_equal(dense(graph), nx.to_numpy_array(given))


def test_a_matrix_that_is_not_square_has_two_types():
    graph = prepare.load(objects.find(sparse.csr_array(np.eye(2, 3))), RESOURCES)
    assert graph.kinds == ["column", "row"] and graph.num_nodes == 5


def test_a_row_without_a_link_is_dropped_only_if_asked():
    text = "source,target,amount\n1,2,5\n2,,6\n3,1,7\n"
    with pytest.raises(InputError, match="row 3, column target: the id is empty.*--unknown-ids drop"):
        load(text)
    graph = load(text, unknown_ids="drop")
    assert graph.shape.edges == 4 and graph.manifest["notes"]["tables"]["edges"]["left_out"] == {"an empty end": 1}
