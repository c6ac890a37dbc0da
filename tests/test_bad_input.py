"""What must end in a line or two of ours, and never in a traceback or in silence."""

import json
import os
import resource
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalegcl
from scalegcl.cli import main
from scalegcl.sources.tables import dialect
from tests.processes import finish, fork
from tests.support import random_edges, write_ogb

EDGES = "source,target\na,b\nb,c\n"
NODES = "id,age,label\na,30,x\nb,41,y\nc,17,x\n"


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text(EDGES)
    Path("nodes.csv").write_text(NODES)


@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff"])
def test_an_empty_edge_file_is_refused(cli, content):
    Path("edges.csv").write_text(content)
    error = cli("prepare", "--edges", "edges.csv", "--nodes", "nodes.csv", "--out", "graph", status=2).err
    assert "edges.csv is empty" in error and not Path("graph").exists()


def test_an_edge_table_without_rows_gets_a_warning(cli):
    Path("header.csv").write_text("source,target\n")
    assert "header.csv has no rows" in cli("prepare", "--edges", "header.csv", "--nodes", "nodes.csv", "--out", "a").err


@pytest.mark.parametrize("separator", ["§", '"', "\n", "tabs"])
def test_a_separator_that_cannot_be_one(cli, separator):
    assert (
        "must be ASCII signs"
        in cli("prepare", "--edges", "edges.csv", "--separator", separator, "--out", "g", status=2).err
    )


@pytest.mark.parametrize("column", ["label", "split", "age"])
def test_a_column_of_bytes_that_are_not_text(cli, column):
    pq.write_table(pa.table({"id": list("abc"), column: [b"\xff", b"\xfe", b"\xff"]}), "nodes.parquet")
    if column == "age":
        chosen = "--feature-columns", "age"
    else:
        chosen = ()
    error = cli("prepare", "--edges", "edges.csv", "--nodes", "nodes.parquet", *chosen, "--out", "graph", status=2).err
    assert f"column {column}: its binary values are not UTF-8 text" in error


@pytest.mark.parametrize(
    "key", ["encoder.layers", "encoder.width", "encoder.hidden_ratio", "ggd.projector_layers", "ggd.walk"]
)
@pytest.mark.parametrize("value", [10**12, 10**400], ids=["10^12", "10^400"])
def test_an_absurd_size(cli, key, value):
    job = "train", "demo@0.01", "--out", "run", "--device=cpu", "--set=encoder.layers=2"
    assert "Error: " in cli(*job, f"--set={key}={value}", status=2).err


def within_an_address_space():
    room = psutil.Process().memory_info().vms + 2 * 10**9
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    wide = "encoder.width=16384", "encoder.layers=1", "ggd.projector_layers=0", "sampler.full_batch=true"
    wide += ("output.parts=false",)  # Thousands of eigenvectors would take minutes before the first step.
    main(["train", "demo@2", "--out=run", "--device=cpu", "--epochs=1", *(f"--set={each}" for each in wide)])


def test_a_step_beyond_the_address_space(tmp_path):
    said = finish(fork(within_an_address_space, log=tmp_path / "log"), tmp_path / "log", 2)
    assert "--memory" in said and "Traceback" not in said


@pytest.mark.parametrize("name", ["back\\slash [1]*", os.fsdecode(b"caf\xe9")])
def test_odd_paths_work(cli, monkeypatch, name):
    (folder := Path(name)).mkdir()
    monkeypatch.setenv("SCALEGCL_CACHE", str(folder.absolute() / "cache"))
    Path("edges.csv").rename(folder / f"{name}.csv")
    write_ogb(folder, random_edges(30, 60), random_edges(30, 30))
    cli("prepare", "ogbn-arxiv", "--data-root", folder, "--out", folder / "ogb")
    cli("prepare", "--edges", folder / f"{name}.csv", "--nodes", "nodes.csv", "--out", folder / "graph")
    cli("run", folder / "graph", "--out", folder / name, "--epochs", 1)
    cli("embed", folder / name, "--out", folder / "z.parquet")
    cli("verify", folder / name)
    assert scalegcl.load_embeddings(folder / "z.parquet").ids.tolist() == ["a", "b", "c"]


def test_terminal_escapes_in_names_are_spelled_out(cli):
    name = "\x1b[2J\x9b\x07"
    Path(f"{name}.csv").write_text(f"source,target,{name}\n{name},b,1\nb,c,2\n")
    printed = [
        cli("prepare", "--edges", f"{name}.csv", "--out", "graph"),
        cli("run", "graph", "--out", f"run{name}", "--epochs", 1),
        cli("neighbors", f"run{name}", "b"),
        cli("neighbors", f"run{name}", f"{name}x", status=2),
    ]
    for each in printed:
        assert "\\x1b[2J\\x9b\\x07" in each.out + each.err and not set(name[0] + name[-2:]) & set(each.out + each.err)
    assert name in [each["id"] for each in json.loads(cli("neighbors", f"run{name}", "b", "--json").out)]


@pytest.mark.parametrize(
    ("cell", "pattern"), [("node12", "no9"), ("0xdead1", "9x9"), ("face", "face"), ("a-1f", "a-9")]
)
def test_a_cells_pattern_joins_each_run_of_hex_digits_that_has_a_digit(cell, pattern):
    assert dialect._pattern(cell) == pattern


def test_a_ray_that_does_not_start(cli, monkeypatch):
    def timing_out(*_, **__):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(pytest.importorskip("ray"), "init", timing_out)
    assert (
        "Ray did not start: The current node timed out"
        in cli("run", "demo", "--out", "run", "--workers", 2, status=1).err
    )
