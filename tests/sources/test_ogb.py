import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from scalegcl.sources import npz, prepare
from tests.support import RESOURCES, adjacency, dense, random_edges, write_csv, write_ogb

EDGES = random_edges(30, 90)
X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


def load(name, root):
    return prepare.load(prepare.find(name, str(root)), RESOURCES)


def write_papers(root, order="C", edges=EDGES, x=X):
    folder = write_ogb(root, edges, x, "ogbn_papers100M")
    for table in (folder / "raw").iterdir():
        table.unlink()
    np.savez_compressed(
        folder / "raw/data.npz", edge_index=np.array(edges.T, order=order), node_feat=np.array(x, order=order)
    )
    np.savez_compressed(
        folder / "raw/node-label.npz", node_label=np.where(np.arange(30) < 20, np.arange(30) % 2, np.nan)[:, None]
    )
    return folder


@pytest.mark.parametrize(("name", "split"), [("ogbn-arxiv", "time"), ("ogbn-products", "sales_ranking")])
def test_the_text_layout(tmp_path, name, split):
    write_ogb(tmp_path, EDGES, X, name.replace("-", "_"), split)
    graph = load(name, tmp_path)
    assert torch.equal(dense(graph), adjacency(EDGES, 30)) and np.array_equal(graph.features, X)
    assert graph.labels.tolist() == [0, 1] * 15 and graph.split.tolist() == [1, 2, 3] * 10
    assert graph.shape.recipe == name


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_binary_layout(tmp_path, monkeypatch, order):
    monkeypatch.setattr(npz, "CHUNK_VALUES", 16)
    write_papers(tmp_path, order)
    graph = load("ogbn-papers100M", tmp_path)
    assert torch.equal(dense(graph), adjacency(EDGES, 30)) and np.array_equal(graph.features, X)
    assert graph.labels.tolist() == [0, 1] * 10 + [-1] * 10


def test_two_roots_and_a_changed_file_are_never_confused(tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.sources.origin.REMEMBER_FROM_BYTES", 0)
    write_ogb(tmp_path / "a", EDGES, X)
    folder = write_ogb(tmp_path / "b", EDGES, -X)
    assert np.array_equal(load("ogbn-arxiv", tmp_path / "a").features, X)
    assert np.array_equal(load("ogbn-arxiv", tmp_path / "b").features, -X)
    before = (folder / "raw/node-feat.csv.gz").stat()
    write_csv(folder / "raw/node-feat.csv.gz", X[::-1], "%.9g")
    os.utime(folder / "raw/node-feat.csv.gz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(load("ogbn-arxiv", tmp_path / "b").features, X[::-1])


def with_line(row, text):
    def change(path):
        lines = gzip.decompress(path.read_bytes()).decode().splitlines()
        lines[row - 1 : row] = [text] if text else []
        path.write_bytes(gzip.compress("\n".join(lines).encode()))

    return change


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


DAMAGE = [
    ("raw/edge.csv.gz", with_line(7, "3,30"), "row 7: node id 30 is out of range"),
    ("raw/edge.csv.gz", with_line(7, "-1,3"), "row 7: node id -1 is out of range"),
    ("raw/edge.csv.gz", with_line(8, "3"), "row 8: Expected 2 columns"),
    ("raw/edge.csv.gz", with_line(9, "3,x"), "row 9"),
    ("raw/edge.csv.gz", with_line(90, None), "ends at row 89"),
    ("raw/edge.csv.gz", truncate, "truncated"),
    ("raw/node-feat.csv.gz", truncate, "truncated"),
    ("raw/node-feat.csv.gz", with_line(5, "1,nan,1,1"), "row 5, column 2"),
    ("raw/node-feat.csv.gz", with_line(5, "1,1,-inf,1"), "row 5, column 3"),
    ("raw/node-feat.csv.gz", with_line(5, "1,1,1,"), "row 5, column 4"),
    ("raw/node-feat.csv.gz", with_line(30, None), "ends at row 29"),
    ("raw/node-label.csv.gz", with_line(3, "0.5"), "row 3"),
    ("raw/node-label.csv.gz", Path.unlink, "is missing"),
    ("split/time/test.csv.gz", with_line(2, "30"), "row 2: node id 30 is out of range"),
    ("split/time/test.csv.gz", with_line(2, "0"), "row 2: node id 0 is in two parts"),
]


@pytest.mark.parametrize(("file", "damage", "message"), DAMAGE)
def test_bad_files_are_named_and_leave_nothing(cli, tmp_path, monkeypatch, file, damage, message):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    damage(write_ogb(tmp_path / "data", EDGES, X) / file)
    for command in ("prepare", "run"):
        error = cli(command, "ogbn-arxiv", "--data-root", tmp_path / "data", "--out", tmp_path / "out", status=2).err
        assert file in error and message in error
        assert not (tmp_path / "out").exists() and not list(tmp_path.glob("cache/graphs/*"))


def test_bad_archives_are_named(cli, tmp_path):
    arguments = "prepare", "ogbn-papers100M", "--data-root", tmp_path, "--out", tmp_path / "out"
    write_papers(tmp_path, x=np.where(np.arange(30)[:, None] == 11, np.inf, X))
    assert "data.npz (node_feat), row 12, column 1" in cli(*arguments, status=2).err
    truncate(write_papers(tmp_path) / "raw/data.npz")
    assert "data.npz (edge_index), row 1: the file is truncated" in cli(*arguments, status=2).err


def test_a_changed_byte_and_a_huge_id_in_an_archive_are_found(cli, tmp_path):
    arguments = "prepare", "ogbn-papers100M", "--data-root", tmp_path, "--out", tmp_path / "out"
    write_papers(tmp_path, edges=np.vstack([EDGES, [2**32 + 1, 2]]))
    assert f"row 91: node id {2**32 + 1} is out of range" in cli(*arguments, status=2).err
    archive = write_papers(tmp_path) / "raw/data.npz"
    content = bytearray(archive.read_bytes())
    content[content.index(b"node_feat.npy") + 400] ^= 1
    archive.write_bytes(content)
    assert "truncated or damaged" in cli(*arguments, status=2).err
