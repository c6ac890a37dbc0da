"""The roles that columns get where there is one plain reading, and `--dry-run`. The tables are made up."""

import json
import shlex

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scalegcl import InputError
from scalegcl.graph.store import Graph
from scalegcl.sources.tables.lookups import read_pairs
from tests.sources.tables.support import edges_of, ids_of, load, write
from tests.support import RESOURCES, write_shop

NUMBERS = np.arange(40)
EDGES = pd.DataFrame({"source": NUMBERS, "target": (NUMBERS + 1) % 40})
NODES = pd.DataFrame({"id": NUMBERS, "age": NUMBERS % 7 + 0.5, "label": np.where(NUMBERS % 2, "stay", "leave")})
RING = EDGES.to_csv(index=False)
SECONDS = 1_700_006_400 + 86_400 * NUMBERS


def with_nodes(table, **options):
    return load(RING, table.to_csv(index=False), **options)


def read_as(graph, role="nodes"):
    return graph.manifest["notes"]["tables"][role]


@pytest.mark.parametrize(
    "column",
    [
        {"timestamp_ms": SECONDS * 10**3},
        {"event_timestamp": SECONDS * 10**6},
        {"timestamp:float": SECONDS},
        {"paid_date": SECONDS // 86_400 + 25_569},
        {"order_date": pd.to_datetime(SECONDS, unit="s").strftime("%Y%m%d")},
        {"birth_date": "1951-03-11", "bought": pd.to_datetime(SECONDS, unit="s")},
    ],
    ids=lambda column: [*column][-1],
)
def test_an_edges_time_in_any_form(column):
    frame = EDGES.assign(**column).astype(str)
    frame.iloc[-1, -1] = ""
    graph = load(frame.to_csv(index=False))
    assert read_as(graph, "edges")["time"] == frame.columns[-1]
    np.testing.assert_equal(np.sort(graph.edge_rows["time"]), [*SECONDS[:-1], np.nan])


@pytest.mark.parametrize("header", ["from,to,weight:float\n", "from,to,combined_score\n", "from,to,count\n", ""])
def test_an_edges_weight_by_any_plain_name(header):
    assert load(header + "1,2,0.5\n2,3,4\n").weights.tolist() == [0.5, 0.5, 4, 4]


def test_a_scored_table_that_lists_every_edge_both_ways_is_undirected():
    graph = load("protein1,protein2,score\na,b,5\nb,a,5\nb,c,7\nc,b,7\n")
    assert graph.weights.tolist() == [5, 5, 7, 7] and not graph.is_directed


@pytest.mark.parametrize("header", ["item_id,user_id", "movie_id,customer_id"])
def test_the_types_names_say_which_column_is_which(header):
    graph = load(f"{header}\np1,u1\np1,u2\n", source_type="user", target_type="item")
    assert ids_of(graph) == ["p1", "u1", "u2"] and graph.range_of("user") == (1, 3)


def test_a_typed_tables_lists_and_nulls():
    graph = load({"source": [1, 2, None], "target": [[2, 3], [], [4]]})
    assert edges_of(graph) == {frozenset((1, 2)), frozenset((1, 3))}


def test_rows_labelled_0_are_no_test_edges():
    graph = load(RING)
    assert read_pairs(graph, str(write("source,target,label\n1,5,1\n2,9,0\n", "t.csv")), RESOURCES, []).tolist() == [
        [1, 5]
    ]


def test_mask_columns_are_a_split():
    graph = with_nodes(NODES.assign(train_mask=NUMBERS < 20, is_val=NUMBERS // 10 == 2, test=1 * (NUMBERS >= 35)))
    assert np.bincount(graph.split).tolist() == [5, 20, 10, 5] and graph.feature_names == ["age"]
    assert np.bincount(with_nodes(NODES.assign(is_train=NUMBERS < 30)).split).tolist() == [0, 30, 0, 10]


def test_a_column_that_restates_the_label_is_no_feature_unless_it_is_asked_for():
    table = NODES.assign(
        churned=NUMBERS % 2, state=NODES.label.str[0], label_stay=NUMBERS % 4 // 3, nearly=NUMBERS % 2 * (NUMBERS > 1)
    )
    assert read_as(with_nodes(table))["features"] == ["age", "nearly"]
    assert "churned" in with_nodes(table, encode=("churned=number",)).feature_names


def test_y_beside_x_is_a_coordinate():
    graph = with_nodes(NODES[["id"]].assign(x=NUMBERS % 5, y=NUMBERS % 3))
    assert graph.feature_names == ["x", "y"] and graph.labels is None


def test_a_numeric_target_is_stored_as_numbers_and_task_overrides_that():
    table = NODES.assign(label=[np.nan, *(NUMBERS[1:] * 1000.25)], split="train")
    graph = with_nodes(table)
    np.testing.assert_equal(graph.targets, table.label.to_numpy())
    assert graph.labels is None and graph.split.all()
    assert with_nodes(table, task="classes").shape.classes == 39
    assert with_nodes(NODES.assign(label=NUMBERS % 3), task="number").targets.max() == 2


def test_long_codes_keep_every_digit():
    graph = with_nodes(NODES.assign(branch=100_000_001 + NUMBERS % 8))
    assert len(np.unique(graph.sparse_rows(NUMBERS).keys)) == 8


def test_recboles_types_say_what_a_column_is():
    table = pd.DataFrame({"id:token": NUMBERS, "brand:token": NUMBERS % 2 + 7, "genre:token_seq": ["a b", "b c"] * 20})
    graph = with_nodes(table)
    assert read_as(graph)["encodings"] == {"brand:token": "category", "genre:token_seq": "list"}
    assert graph.fields[0]["width"] == 3


@pytest.mark.parametrize(
    "text", ["3 2\n0 0.5 1\n1 1.5 2\n2 2.5 3\n", "0.5,1\n1.5,2\n2.5,3\n"], ids=["word2vec", "no ids"]
)
def test_features_as_other_tools_write_them(text):
    graph = load("0,1\n1,2\n", features=str(write(text, "x.txt")))
    assert graph.features.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3]]


PATH = nx.path_graph("abc")
GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><key id="k" for="node" attr.name="paid" '
    'attr.type="boolean"><default>false</default></key><graph edgedefault="undirected">'
    '<node id="a"><data key="k"> true </data></node>'
    '<node id="b"/><node id="c"/><edge source="a" target="b"/><edge source="b" target="c"/></graph></graphml>'
)
FILES = {
    "g.net": "\n".join(nx.generate_pajek(PATH)),
    "g.gexf": "\n".join(nx.generate_gexf(PATH)),
    "g.json": json.dumps(nx.node_link_data(PATH, edges="links")),
    "rows.json": json.dumps([{"source": u, "target": v} for u, v in PATH.edges], indent=1),
    "g.gml": "\n".join(nx.generate_gml(nx.MultiGraph([*PATH.edges] * 2)))
    .replace("multigraph 1", "")
    .replace("key", "k"),
    "g.graphml": GRAPHML,
    "apoc.csv": "_id,_labels,_start,_end,_type\na,:P,,,\nb,:P,,,\nc,:P,,,\n,,a,b,KNOWS\n,,b,c,KNOWS\n",
}


@pytest.mark.parametrize("name", FILES)
def test_another_tools_file(name):
    graph = load(write(FILES[name], name))
    assert ids_of(graph) == ["a", "b", "c"] and edges_of(graph) == set(map(frozenset, PATH.edges))
    assert name != "g.graphml" or graph.features[:, 0].tolist() == [1, 0, 0]


def test_nan_in_a_matrix_is_no_edge(tmp_path):
    sparse.save_npz(tmp_path / "m.npz", sparse.csr_array([[np.nan, 2, np.nan], [1, np.nan, np.nan]]))
    assert load(tmp_path / "m.npz").shape.edges == 4


@pytest.mark.parametrize(
    ("name", "what"), [("g.dot", "Graphviz.*GraphML"), ("g.pkl", "pickle"), ("e.feather", "Arrow")]
)
def test_a_format_that_we_do_not_read_is_named(name, what):
    with pytest.raises(InputError, match=what):
        load(write("digraph { a -> b }", name))


def test_a_workbooks_sheets_go_by_their_names_or_by_an_option(tmp_path):
    for file, names in (("usual.xlsx", ("Edges", "Nodes")), ("other.xlsx", ("Links", "People"))):
        with pd.ExcelWriter(tmp_path / file) as book:
            EDGES.to_excel(book, sheet_name=names[0], index=False)
            NODES.to_excel(book, sheet_name=names[1], index=False, startrow=2, startcol=1)
    assert load(tmp_path / "usual.xlsx", tmp_path / "usual.xlsx").fingerprint == with_nodes(NODES).fingerprint
    with pytest.raises(InputError, match="Links, People.*--sheet"):
        load(tmp_path / "other.xlsx")
    assert load(tmp_path / "other.xlsx", sheet="links").fingerprint == load(RING).fingerprint


@pytest.mark.parametrize("kind", ["options", "several tables"])
def test_a_dry_run_prints_a_file_that_gives_the_same_graph(cli, tmp_path, kind):
    source = [write_shop(tmp_path)]
    if kind == "options":
        nodes = NODES.assign(**{'say "x"': "$" + NODES.age.astype(str), "joined": "01/02/2024", "twin": NODES.label})
        edges = write(EDGES.assign(score=NUMBERS / 7).to_csv(index=False), "e.csv")
        source = ["--edges", edges, "--nodes", write(nodes.to_csv(index=False), "n.csv"), "--dates", "month-first"]
    (tmp_path / "kept.toml").write_text(cli("prepare", *source, "--dry-run", "--out", tmp_path / "unused").out)
    cli("prepare", *source, "--out", tmp_path / "first")
    cli("prepare", tmp_path / "kept.toml", "--out", tmp_path / "second")
    assert Graph(tmp_path / "first").fingerprint == Graph(tmp_path / "second").fingerprint
    assert not (tmp_path / "unused").exists()


@pytest.mark.long
def test_a_shops_raw_invoices_load_after_one_question(cli, datasets, tmp_path):
    job = "prepare", "--edges", datasets("online_retail") / "transactions.parquet", "--out", tmp_path / "graph"
    options = shlex.split(cli(*job, status=2).err.rpartition("as in: ")[2])
    assert "Types: customer 4,372, stock 3,684" in cli(*job, *options).out


def test_a_model_takes_tonights_gap_and_leaves_a_newly_read_column_alone(cli, tmp_path):
    cli("run", with_nodes(NODES).folder, "--out", tmp_path / "run", "--epochs", 0, "--set", "evaluate.enabled=false")
    for name, age in (("gap", np.nan), ("mean", NODES.age.mean())):
        tonight = NODES.assign(age=[age, *NODES.age[1:]], balance="$" + (NUMBERS % 9).astype(str))
        cli("embed", tmp_path / "run", "--graph", with_nodes(tonight).folder, "--out", tmp_path / f"{name}.npy")
    np.testing.assert_allclose(np.load(tmp_path / "gap.npy"), np.load(tmp_path / "mean.npy"), atol=1e-5)
