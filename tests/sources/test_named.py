from dataclasses import replace

import numpy as np
import pytest

import scalegcl
from scalegcl.graph.builder import staging, write_store
from scalegcl.sources import prepare, pyg, synthetic
from tests.support import RESOURCES

SIZES = {
    "cora": (2708, 10556, 1433, 7),
    "citeseer": (3327, 9104, 3703, 6),
    "pubmed": (19717, 88648, 500, 3),
    "photo": (7650, 238162, 745, 8),
    "computers": (13752, 491722, 767, 10),
}


@pytest.mark.parametrize("name", SIZES)
def test_the_small_graphs_have_their_published_sizes(datasets, name):
    folder = datasets(pyg.FOLDERS[name])
    before = sorted(folder.rglob("*"))
    shape = prepare.load(prepare.find(name, str(folder.parent)), RESOURCES).shape
    assert (shape.nodes, shape.edges, shape.features, shape.classes) == SIZES[name]
    assert sorted(folder.rglob("*")) == before


def test_a_synthetic_graph_has_hubs_planted_classes_and_shuffled_ids(tmp_path):
    graph = prepare.load(found := prepare.find("synthetic:arxiv@0.1"), RESOURCES)
    degrees = np.diff(graph.indptr)
    assert graph.num_nodes == 16934 and graph.shape.edges == pytest.approx(2 * 116_624, rel=0.05)
    assert degrees.max() > 50 * degrees.mean() and np.median(degrees) < degrees.mean()
    assert np.mean(np.repeat(graph.labels, degrees) == graph.labels[graph.indices]) == pytest.approx(0.65, abs=0.03)
    assert abs(np.corrcoef(np.arange(graph.num_nodes), np.log1p(degrees))[0, 1]) < 0.03
    assert graph.features.std() == pytest.approx(1, abs=0.05)
    small = replace(RESOURCES, threads=1, memory=10**6)
    with staging(tmp_path / "again") as work:
        assert write_store(found.read(work, small), work, small).fingerprint == graph.fingerprint


def test_synthetic_graphs_have_ogbs_sizes():
    papers = synthetic.parse("synthetic:papers100M")
    assert (papers.nodes, papers.edges, papers.features) == (111_059_956, 1_615_685_872, 128)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ogbn-arxv", "Did you mean ogbn-arxiv?"),
        ("synthetic:product", "Did you mean synthetic:products?"),
        ("demo@x", "must be a number"),
        ("demo@0", "0 nodes"),
        ("synthetic:papers100M@30", "2^31 - 1"),
    ],
)
def test_a_wrong_source_is_explained(cli, tmp_path, source, message):
    assert message in cli("run", source, "--out", tmp_path / "run", status=2).err


def test_the_demos_tables_are_read_whole_and_its_vectors_beat_the_table(tmp_path):
    metrics = scalegcl.run("synthetic:customers", tmp_path, epochs=0, settings={"embed.hops": 2})
    assert metrics["synthetic"] and not metrics["warnings"] and metrics["graph"]["nodes"] == 6000
    assert metrics["test"]["accuracy"] > metrics["table"]["alone"]["test"]["accuracy"] + 0.05
