"""first-release.zip holds what commit c16c00c stored, less the reports and the curves, with its paths made relative.

`graph` is its two tables, which have weights, times and categories that it ignored, and `tables` is a run on that.
`named` is a run on `demo@0.01`, and `data` one on `data()`. `links` is links.csv, which has no features, and
`noise` is a run on that. Each run had two epochs, and each `-3.npy` is after a third.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import scalegcl
from tests.support import close

PREPARE = "prepare", "--edges", "edges.csv", "--nodes", "nodes.csv", "--out"


def data():
    nodes = torch.arange(30)
    ends = torch.stack([nodes, nodes * 7 % 29])
    x = torch.stack([nodes % 5, nodes % 3], 1).float()
    return Data(x=x, edge_index=ends, edge_weight=1.0 + nodes, y=nodes % 3 - 1 + (nodes % 3 == 1))


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("first-release.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "empty"))


def vectors(path):
    return np.array(scalegcl.load_embeddings(path).vectors)


def test_the_same_command_prepares_the_same_folder_and_the_run_goes_on(cli):
    assert "weighted" in cli(*PREPARE, "graph").out
    cli("run", "graph", "--out", "tables", "--epochs", 3)
    close(vectors("tables"), np.load("tables-3.npy"), 1e-4)


def test_the_model_gives_the_same_vectors_for_the_same_tables(cli):
    cli(*PREPARE, "tonight")
    cli("embed", "tables", "--graph", "tonight", "--out", "z.npy")
    close(vectors("z.npy"), vectors("tables"))


@pytest.mark.parametrize("name", ["named", "data"])
def test_a_run_resumes_and_exports_with_an_empty_cache(cli, name):
    scalegcl.run("demo@0.01" if name == "named" else data(), name, epochs=3)
    close(vectors(name), np.load(f"{name}-3.npy"), 1e-4)
    cli("embed", name, "--out", "z.npy")
    close(vectors("z.npy"), vectors(name))


def test_a_run_on_a_named_source_exports_without_being_told_the_source(cli):
    cli("embed", "named", "--out", "z.parquet")
    close(vectors("z.parquet"), vectors("named"))


@pytest.mark.parametrize("name", ["tables", "noise"])
def test_a_run_is_current_and_keeps_its_id_and_its_verdict(cli, name):
    printed = cli("run", {"tables": "graph", "noise": "links"}[name], "--out", name)
    assert "Exporting" not in printed.err and "probe" not in printed.err and "the best baseline" in printed.out
    cli("embed", name, "--out", "z.npy")
    assert scalegcl.load_embeddings("z.npy").manifest["model"] == scalegcl.load_embeddings(name).manifest["model"]
    close(vectors("z.npy"), vectors(name))
    cli("report", name, "--out", "again.html")


def test_a_store_of_noise_is_prepared_again_without_it_and_its_run_goes_on(cli):
    cli("prepare", "--edges", "links.csv", "--out", "links")
    assert np.load("links/features.npy").shape == (48, 0)
    cli("run", "links", "--out", "noise", "--epochs", 3, "--no-controls")
    close(vectors("noise"), np.load("noise-3.npy"), 1e-4)


def test_verify_checks_what_was_stored_without_checksums_as_far_as_it_can(cli):
    assert "No checksum" in cli("verify", "tables").out and "1 whole, 0 damaged" in cli("verify", "links").out
    for file in map(Path, ("graph/features.npy", "tables/model.safetensors")):
        file.write_bytes(file.read_bytes()[:-1] + b"\x01")
        assert "Damaged" in cli("verify", file.parent, status=2).out
