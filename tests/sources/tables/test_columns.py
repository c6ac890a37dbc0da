import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from scalegcl import InputError
from scalegcl.graph.hashes import node_hashes
from scalegcl.sources import prepare
from tests.sources.tables.support import edges_of, features_of, ids_of, load, write
from tests.support import RESOURCES

EDGES = "from,to\n0,1\n1,2\n"
X = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0]], np.float32)


def test_the_label_the_split_and_ids_never_become_features(cli, tmp_path):
    nodes = (
        "Unnamed: 0,node_id,accountId,zip,name,paid,revenue,Segment,split,train_mask\n"
        "0,0,900,02139,a,true,1e9,1,Train,1\n1,1,950,10001,b,false,5,2,val,0\n2,2,990,94110,c,true,7,1.0,TEST,0\n"
    )
    graph = load(EDGES, nodes, label_column="segment")
    assert graph.manifest["feature_names"] == ["paid", "revenue"] and graph.features.tolist() == [
        [1, 1e9],
        [0, 5],
        [1, 7],
    ]
    assert graph.labels.tolist() == [0, 1, 0] and graph.split.tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="cannot be a feature too"):
        load(EDGES, nodes, label_column="segment", feature_columns=("segment",))
    with pytest.raises(InputError, match="Did you mean Segment"):
        load(EDGES, nodes, label_column="segmnt")

    edges = write("from,to,weight\n0,1,5\n1,0,5\n1,1,2\n", "edges.csv")
    printed = cli(
        "prepare",
        "--edges",
        edges,
        "--nodes",
        write(nodes, "nodes.csv"),
        "--label-column",
        "Segment",
        "--out",
        tmp_path,
    ).out
    for fact in (
        "ends: from, to",
        "weight: weight",
        "Direction: not used",
        "features: paid, revenue",
        "zip (id-like)",
        "name (text that the nodes do not share)",
        "1 isolated",
        "1 duplicates and 1 self loops",
        "largest 1",
        "2 classes on 3 nodes",
    ):
        assert fact in printed


@pytest.mark.parametrize("kind", ["npy", "npz", "json", "table", "list column", "text list"])
def test_features_from_anywhere(tmp_path, kind):
    nodes = "id,other\n0,5\n1,6\n2,7\n"
    features = tmp_path / f"x.{kind}"
    if kind == "npy":
        np.save(features, np.asfortranarray(X))
    elif kind == "npz":
        sparse.save_npz(features, sparse.coo_array(X))
    elif kind == "json":
        features.write_text(json.dumps({"2": [], "0": [0], "1": [2, 1]}))
    elif kind == "table":
        features = write("id,a,b,c\n2,0,0,0\n1,0,1,1\n0,1,0,0\n", "x.csv")
    else:
        frame = pd.DataFrame({"id": [2, 1, 0], "x": X[::-1].tolist()})
        features = None
        if kind == "list column":
            nodes = frame.to_dict("list")
        else:
            nodes = frame.to_csv(index=False)
    assert np.array_equal(features_of(load(EDGES, nodes, features=features and str(features))), X)
    if features:
        assert np.array_equal(features_of(load(EDGES, features=str(features))), X)


def test_an_array_beside_a_shuffled_node_table_needs_to_be_told_its_order(tmp_path):
    np.save(path := str(tmp_path / "x.npy"), X)
    with pytest.raises(InputError, match="--feature-rows"):
        load(EDGES, "id\n2\n0\n1\n", features=path)
    assert np.array_equal(load(EDGES, "id\n2\n0\n1\n", features=path, feature_rows="id").features, X)
    assert np.array_equal(load(EDGES, "id\n2\n0\n1\n", features=path, feature_rows="table").features, X[[1, 2, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"0": [1], "1": [2]}', "no features for node 2"),
        ('{"0": [1], "1": [2], "2": [], "0": []}', "entry 4: the id 0 is repeated"),
        ('{"0": [1], "1": [2], "2": [], "9": []}', "entry 4: the id 9 is not in"),
        ('{"0": [0.5]}', "not a list of column numbers"),
        ('{"0": [99999999999]}', "The limit is"),
        ('{"0": [1', "not valid JSON"),
    ],
)
def test_bad_json_features(text, message):
    with pytest.raises(InputError, match=message):
        load(EDGES, "id\n0\n1\n2\n", features=str(write(text, "x.json")))


def test_pickled_and_ragged_features_are_refused(tmp_path):
    np.save(path := str(tmp_path / "x.npy"), np.array([[{}]] * 3, object))
    with pytest.raises(InputError, match="is not an .npy of numbers"):
        load(EDGES, features=path)
    with pytest.raises(InputError, match="row 2, column x: .* is not a list of 2 finite numbers"):
        load(EDGES, {"id": [0, 1, 2], "x": [[1.0, 2], [3], [4, 5]]})


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([2**64 - 1, 2**53 + 1, 2**53], pa.uint64()),
        pa.array([3, -1, 2], pa.int16()),
        pa.array(["1", "2", "10"]),
        pa.array(["NA", "null", " x"], pa.large_string()),
        pa.array([Decimal(10**30), Decimal(1), Decimal(2)], pa.decimal128(38, 0)),
        pa.array([b"\0", b"\0\0", b"\xff"]),
        pa.array([uuid.UUID(int=i).bytes for i in range(3)], pa.uuid()),
    ],
    ids=lambda ids: str(ids.type),
)
def test_a_parquet_id_keeps_its_type(ids):
    graph = load({"src": ids[:2], "dst": ids[1:]})
    assert graph.ids(0, 3).type == ids.type
    assert edges_of(graph) == {frozenset(ids[:2].to_pylist()), frozenset(ids[1:].to_pylist())}


@pytest.mark.parametrize("ids", [[1.5], [1.23456e15], pa.array([1], pa.float32())])
def test_float_ids_that_may_have_been_rounded_are_refused(ids):
    with pytest.raises(InputError, match="may have been rounded"):
        load({"src": ids, "dst": [2.0]})


def test_whole_ids_that_a_gap_has_made_floats_are_whole_numbers():
    edges = {"payer": [1.0, 2.0, float("nan")], "payee": [2, 3, 1], "amount": [5.0, 2.5, 1.0]}
    graph = load(edges, {"id": [1.0, 2.0, 3.0], "age": [30, 40, 50]})
    assert edges_of(graph) == {frozenset([1, 2]), frozenset([2, 3])}


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=6).filter(
    lambda id: id == id.strip()
)
IDS = (
    TEXT | st.sampled_from(["NA", "null", "nan", "007", "7", "7.0", "1e3", "#x", 'a"b', "a,b"]) | st.integers().map(str)
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=12), st.sampled_from(",;\t"), st.randoms())
def test_ids_and_edges_come_back_unchanged_in_any_order(pairs, separator, random):
    frame = pd.DataFrame(pairs, columns=["source", "target"])
    graph = load(frame.to_csv(index=False, sep=separator), comments=False, id_spelling="exact")
    assert sorted(map(str, ids_of(graph))) == sorted({id for pair in pairs for id in pair})
    assert {frozenset(map(str, edge)) for edge in edges_of(graph)} == {
        frozenset(pair) for pair in pairs if len(set(pair)) == 2
    }
    assert len(np.unique(node_hashes(graph, 0, graph.num_nodes))) == graph.num_nodes
    random.shuffle(pairs)
    other = load({"source": [pair[1] for pair in pairs], "target": [pair[0] for pair in pairs]}, id_spelling="exact")
    assert np.array_equal(other.indices, graph.indices) and list(map(str, ids_of(other))) == list(
        map(str, ids_of(graph))
    )


def test_a_parquet_folder_with_markers_and_partitions(tmp_path):
    table = pa.table({"id": [0, 1, 2], "x": [1.0, 2, 3], "split": ["train", "test", "train"], "label": ["a", "b", "a"]})
    pq.write_to_dataset(table, tmp_path / "nodes [1]", partition_cols=["split"])
    for marker in ("_SUCCESS", ".part.crc", "_started_1", "_committed_1"):
        (tmp_path / "nodes [1]" / marker).write_text("x")
    assert load(EDGES, tmp_path / "nodes [1]").fingerprint == load(EDGES, table.to_pydict()).fingerprint


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_temporary/0/x", "half-written"),
        ("_started_7", "half-written"),
        ("part-1.parquet", "half-written"),
    ],
)
def test_folders_that_are_not_plain_parquet_are_refused(tmp_path, extra, message):
    pq.write_table(pa.table({"src": [1], "dst": [2]}), tmp_path / "part-0.parquet")
    (tmp_path / extra).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / extra).write_text("PAR1")
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_raw_cora(datasets):
    folder = datasets("cora_linqs")
    shape = load(folder / "cora.cites", folder / "cora.content").shape
    assert (shape.nodes, shape.edges // 2, shape.features, shape.classes) == (2708, 5278, 1433, 7)


@pytest.mark.long
def test_cora_as_shuffled_csv_and_as_parquet_is_the_same_graph(datasets):
    cora = prepare.load(prepare.find("cora", str(datasets("Cora").parent)), RESOURCES)
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(
        {"source": np.repeat(np.arange(2708), np.diff(cora.indptr)), "target": cora.indices.astype(int)}
    )
    nodes = (
        pd.DataFrame(cora.features.astype(int))
        .add_prefix("w")
        .join(pd.DataFrame({"id": range(2708), "label": cora.labels}))
    )
    text = load(*(table.sample(frac=1, random_state=rng).to_csv(index=False) for table in (edges, nodes)))
    assert text.fingerprint == load(edges.to_dict("list"), nodes.to_dict("list")).fingerprint
    assert all(
        np.array_equal(getattr(text, name), getattr(cora, name)) for name in ("indptr", "indices", "features", "labels")
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("1,-1,1", [1, 0, 1]), ("0,-1,2", [0, -1, 1]), ("go,NA,stay", [0, -1, 1]), ("EU,NA,", [0, 1, -1])],
)
def test_what_marks_a_missing_label(labels, expected):
    graph = load(EDGES, "id,label\n" + "".join(f"{i},{label}\n" for i, label in enumerate(labels.split(","))))
    assert graph.labels.tolist() == expected


def test_keyed_features_keep_their_own_ids_beside_integer_edges():
    graph = load({"src": [1], "dst": [7]}, features=str(write('{"1": [0], "7": [1], "007": [0]}', "x.json")))
    assert ids_of(graph) == ["007", "1", "7"]


def test_numbered_columns_are_a_header_and_structs_are_refused():
    assert load("from,to\na,b\n", "node_id,0,1\na,.1,.2\nb,.3,.4\n").num_nodes == 2
    with pytest.raises(InputError, match="column v: its struct.* values are not"):
        load(EDGES, {"id": [0, 1, 2], "v": [{"size": 1}] * 3}, feature_columns=("v",))


def test_a_word_among_amounts_does_not_make_them_classes():
    nodes = "id,label\n0,pending\n" + "".join(f"{node},{node}.5\n" for node in range(1, 40))
    with pytest.raises(InputError, match="holds text"):
        load("source,target\n0,1\n", nodes)
    assert load("source,target\n0,1\n", nodes.replace("pending", "n/a")).truth([3]).tolist() == [3.5]
    assert load("source,target\n0,1\n", nodes, missing_label="pending").truth([3]).tolist() == [3.5]
