"""Graph formats, mostly as their own libraries write them."""

import gzip
import io
import lzma
import zipfile
from dataclasses import replace

import networkx as nx
import pytest
import scipy.io
from scipy import sparse

from scalegcl import InputError
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from tests.sources.tables.support import edges_of, ids_of, load, write
from tests.support import RESOURCES

GRAPH = nx.Graph({0: [1, 2, 3], 1: [2], 4: []})
MATRIX = nx.to_scipy_sparse_array(GRAPH, range(5))
EDGES = set(map(frozenset, GRAPH.edges))
CSV = b"source,target\n1,2\n2,3\n"
MTX = "%%MatrixMarket matrix coordinate pattern general\n% note\n"
WRITERS = {
    "g.graphml": lambda path: nx.write_graphml(GRAPH, path),
    "g.graphml.gz": lambda path: nx.write_graphml(GRAPH, path),
    "g.GML": lambda path: nx.write_gml(GRAPH, path),
    "g.adjlist": lambda path: nx.write_adjlist(GRAPH, path),
    "g.npz": lambda path: sparse.save_npz(path, MATRIX),
    "g.mat": lambda path: scipy.io.savemat(path, {"network": MATRIX.astype(float), "group": [[1], [0]]}),
}


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize("name", WRITERS)
def test_a_graph_file_keeps_its_isolated_nodes(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    graph = load(path)
    assert ids_of(graph) == [0, 1, 2, 3, 4] and edges_of(graph) == EDGES
    with pytest.raises(InputError, match="Raise --memory"):
        prepare.find(Tables(str(path))).read(tmp_path, replace(RESOURCES, memory=100))
    if name != "g.adjlist":
        with pytest.raises(InputError, match="truncated"):
            load(write(path.read_bytes()[: path.stat().st_size // 2], name))


def test_a_matrix_with_a_damaged_index_is_refused(tmp_path):
    broken = MATRIX.copy()
    broken.indptr[2] = 10**6
    sparse.save_npz(path := tmp_path / "g.npz", broken)
    with pytest.raises(InputError, match="not a graph in .npz format"):
        load(path)


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_numbers_its_nodes_from_one(tmp_path, symmetry):
    scipy.io.mmwrite(path := tmp_path / "g.mtx", MATRIX, "made\tby us", symmetry=symmetry)
    graph = load(write(gzip.compress(path.read_bytes()), "g.mtx.gz"))
    assert ids_of(graph) == [1, 2, 3, 4, 5] and edges_of(graph) == {frozenset((a + 1, b + 1)) for a, b in EDGES}


@pytest.mark.parametrize("kind", ["graphml", "gml"])
def test_node_attributes_are_columns(tmp_path, kind):
    written = nx.Graph([("ann", "bob", {"weight": 2})])
    nx.set_node_attributes(written, {"ann": {"age": 30, "club": "x"}, "bob": {"age": 41, "club": "y"}})
    getattr(nx, f"write_{kind}")(written, path := tmp_path / f"g.{kind}")
    graph = load(path, label_column="club")
    assert ids_of(graph) == ["ann", "bob"] and graph.features.tolist() == [[30], [41]]
    assert graph.labels.tolist() == [0, 1] and graph.weights.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("e.csv.xz", lzma.compress(CSV), {}),
        ("e.zip", zipped(**{"e.csv": CSV, "__MACOSX/._e.csv": b"\0"}), {}),
        ("e.jsonl", '{"source":1,"target":2}\r\n\r\n{"target":3,"source":2,"tags":["a"]}', {}),
        ("out.konect", "% asym positive\n% 2 3 3\n1 2 1 1700000001\n2 3 1 1700000002\n", {}),
        ("e.edgelist", "1 2 {}\n2 3 {'weight': 3, 'kind': 'a b'}\n", {}),
        ("e.adjlist", "\ufeff# made by us\r\n2 1 3\r\n\r\n", {}),
        ("e.zip", zipped(**{"g.adjlist": "2 1 3 # a hub\n"}), {}),
        ("e.dat", "1::2::5::978300760\n2::3::4::978300760\n", {"separator": "::"}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_another_format_gives_the_same_graph(name, content, options):
    graph = load(write(content, name), **options)
    assert ids_of(graph) == [1, 2, 3] and edges_of(graph) == edges_of(load(CSV))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.zip", zipped(a=CSV, b=CSV), "holds 2 files"),
        ("e.zip", zipped(a=CSV)[:-30], "truncated"),
        ("e.xz", lzma.compress(CSV)[:-20], "truncated"),
        ("e.jsonl", '{"source":1,"target":2}\n{"source":"a","target":2}\n', "same keys and types"),
        ("g.mtx", MTX + "3 3 3\n1 2\n2 3\n", "says that it has 3 entries, and has 2"),
        ("g.mtx", MTX + "3 3 1\n1 4\n", "row 4, column 2: the id 4"),
        ("g.mtx", "%%MatrixMarket matrix array real general\n1 1\n0\n", "coordinate"),
        ("g.adjlist", "1,2,3\n2,3\n", "only blanks"),
        ("g.gml", "graph [ node 1 ]", "not a graph in .gml"),
        ("g.graphml", "<graphml><graph></graph><graph></graph></graphml>", "several graphs"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_read_rightly_is_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        load(write(content, name))


@pytest.mark.parametrize(
    ("name", "content", "sizes"),
    [
        ("g.mtx", MTX + "2 3 1\n1 3\n", {"row": 2, "column": 3}),
        ("out.bip", "% bip unweighted\n1 1\n1 2\n", {"left": 1, "right": 2}),
        ("e.csv", ":START_ID(User),:END_ID(Item)\n1,1\n1,2\n", {"User": 1, "Item": 2}),
    ],
    ids=["matrix", "konect", "neo4j"],
)
def test_a_file_that_says_so_has_two_types(name, content, sizes):
    assert {kind["name"]: kind["stop"] - kind["start"] for kind in load(write(content, name)).types} == sizes
