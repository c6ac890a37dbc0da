import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import scalegcl
from scalegcl.exports import changes
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.locking import exclusive
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model
from tests.support import close, write_shop

QUICK = ["--epochs", 4, "--set", "evaluate.enabled=false", "--set", "output.spectral=0"]
NARROW = ["--set", "encoder.width=32"]


def prepared(cli, folder, names, *options):
    """A synthetic ring, in which a node's features and its two next neighbours depend on its number alone."""
    x = np.random.default_rng(0).normal(size=(400, 8))
    folder.parent.mkdir(exist_ok=True)
    pairs = [(f"n{a}", f"n{b}") for a in names for b in (a + 1, a + 2) if b in names]
    pd.DataFrame(pairs, columns=["source", "target"]).to_csv(edges := folder.parent / "edges.csv", index=False)
    table = pd.DataFrame(x[list(names)], columns=list("abcdefgh")).assign(id=[f"n{each}" for each in names])
    table.to_csv(nodes := folder.parent / "nodes.csv", index=False)
    cli("prepare", "--edges", edges, "--nodes", nodes, "--undirected", "--out", folder, *options)
    return folder


@pytest.fixture
def night(cli, tmp_path):
    """Last night's run in `old`, and a graph that has lost two nodes and gained six."""
    cli("run", prepared(cli, tmp_path / "then", range(300)), "--out", tmp_path / "old", *QUICK, *NARROW)
    prepared(cli, tmp_path / "now", range(2, 306))
    return tmp_path


def frame(path):
    return scalegcl.load_embeddings(path).to_dataframe()


def true_overlap(old, new):
    shared = old.index.intersection(new.index)
    lists = [(each.loc[shared] @ old.T).to_numpy().argsort(1)[:, -11:] for each in (old, new)]
    return np.mean([(len({*a} & {*b}) - 1) / 10 for a, b in zip(*lists, strict=True)])


def test_a_refresh_fits_the_old_index_and_says_how_well(cli, night):
    start = "--set", f"train.init_from={night / 'old'}"
    found = json.loads(cli("run", night / "now", "--out", night / "new", *QUICK, *start, "--json", "--strict").out)
    old = frame(night / "old")
    new = frame(night / "new")
    assert found["refresh"]["overlap"] == pytest.approx(true_overlap(old, new), abs=0.005)
    assert found["refresh"]["overlap"] > 0.9 and found["refresh"]["shared"] == pytest.approx(298 / 300)
    shared = old.index.intersection(new.index)
    assert found["refresh"]["drift"] == pytest.approx(
        1 - (old.loc[shared] * new.loc[shared]).sum(axis=1).mean(), abs=1e-5
    )
    assert Model.of_run(night / "new").id != Model.of_run(night / "old").id

    cli("embed", night / "old", "--out", night / "index")
    cli("embed", night / "new", "--out", night / "index", "--strict")  # The model keeps its rotation, and its lineage.
    close(frame(night / "index").to_numpy(), new.to_numpy())


def test_a_refresh_that_drifts_far_warns_and_strict_keeps_no_model(cli, night):
    free = "--set", f"train.init_from={night / 'old'}", "--set", "train.hold=0", "--set", "train.learning_rate=0.3"
    heavy = "--set", "train.weight_decay=10", "--set", "embed.own_length=0.01"
    command = "train", night / "now", "--out", night / "new", *QUICK, *free, *heavy
    assert "Rebuild the index" in cli(*command, "--strict", status=2).err
    assert not (night / "new/model.safetensors").exists()
    assert "Rebuild the index" in cli(*command).err


@pytest.mark.parametrize(("since", "out"), [("a.parquet", "delta.npy"), ("a.npy", "delta.parquet")])
def test_changes_are_the_new_and_the_moved_and_the_gone_are_listed(cli, night, since, out):
    newer = "embed", night / "old", "--graph", night / "now", "--out"
    cli("embed", night / "old", "--out", night / since)
    cli(*newer, night / "whole")
    found = json.loads(cli(*newer, night / out, "--changed-since", night / since, "--min-cosine", 0.99, "--json").out)
    old, whole, delta = (frame(night / each) for each in (since, "whole", out))
    cosines = (old * whole).dropna().sum(axis=1)
    moved = set(cosines.index[cosines < 0.99])
    assert 0 < len(moved) < 40 and set(delta.index) == moved | {f"n{each}" for each in range(300, 306)}
    assert delta.equals(whole.loc[delta.index]) and found["changes"]["moved"] == len(moved)
    gone = night / ("delta.gone.csv" if out.endswith("npy") else "delta.parquet/_gone.csv")
    assert sorted(pd.read_csv(gone)["id"]) == ["n0", "n1"] and cli("verify", night / out).status == 0

    assert "only changes" in cli(*newer, night / "next", "--changed-since", night / out, status=2).err
    assert "would replace" in cli(*newer, night / since, "--changed-since", night / since, status=2).err
    cli(*newer, night / out, "--changed-since", night / "whole")
    assert frame(night / out).shape == (0, 32) and pd.read_csv(gone).empty
    cli(*newer, night / out)
    assert not gone.exists()


def test_changes_keep_two_types_with_the_same_ids_apart(cli, tmp_path):
    scalegcl.run(write_shop(tmp_path / "a"), tmp_path / "run", epochs=1, settings={"evaluate.enabled": False})
    newer = "--graph", write_shop(tmp_path / "b", users=88, items=63)
    cli(
        "embed",
        tmp_path / "run",
        *newer,
        "--out",
        tmp_path / "d",
        "--changed-since",
        tmp_path / "run",
        "--min-cosine",
        -1,
    )
    assert sorted(frame(tmp_path / "d").index) == [("item", 60), ("item", 61), ("item", 62)]
    assert pd.read_csv(tmp_path / "d/embeddings.gone.csv").values.tolist() == [[88, "user"], [89, "user"]]


def test_another_models_export_is_replaced_with_a_warning_and_never_by_a_strict_job(cli, night):
    cli("train", night / "then", "--out", night / "other", *QUICK, *NARROW, "--seed", 1)
    cli("embed", night / "old", "--out", night / "index")
    replacing = "embed", night / "other", "--out", night / "index", "--json"
    before = frame(night / "index")
    assert "another model" in json.loads(cli(*replacing, "--strict", status=2).out)["error"]
    assert frame(night / "index").equals(before)
    assert "another model" in json.loads(cli(*replacing).out)["warnings"][0]
    assert not frame(night / "index").equals(before) and not json.loads(cli(*replacing, "--strict").out)["warnings"]


def test_other_embed_settings_do_not_fit_an_export_and_other_rounding_does(cli, night):
    cli("embed", night / "old", "--out", night / "index")
    for place in ("--out", night / "index"), ("--out", night / "delta", "--changed-since", night / "index"):
        command = "embed", night / "old", *place, "--strict", "--set"
        assert "embed.hops=10" in cli(*command, "embed.hops=1", status=2).err
        cli(*command, "embed.precision=float16")


def test_a_refresh_that_was_not_measured_fits_no_older_export(cli, night):
    for source, out in ("old", "second"), ("second", "third"):
        cli("train", night / "now", "--out", night / out, *QUICK, "--set", f"train.init_from={night / source}")
    assert Model.of_run(night / "second").alignment.fits == [Model.of_run(night / "old").id]
    assert Model.of_run(night / "third").alignment.fits == []


def test_a_run_is_refreshed_in_place(cli, night):
    old = frame(night / "old")
    in_place = "--out", night / "old", "--overwrite", "--set", f"train.init_from={night / 'old'}"
    cli("run", night / "now", *QUICK, *in_place, "--strict")
    assert true_overlap(old, frame(night / "old")) > 0.9 and len(frame(night / "old")) == 304


def test_a_row_that_changes_only_its_length_has_drifted():
    then = torch.tensor([[3.0, 4], [3, 4], [0, 0], [0, 0]])
    now = torch.tensor([[6.0, 8], [4, 3], [0, 0], [1, 0]])
    assert changes._drift(then.double(), now.double()).tolist() == pytest.approx([0.25, 1 - 24 / 25, 0, 2])


def test_strict_refuses_a_doubtful_table_before_it_replaces_the_graph(cli, night):
    (night / "bought.csv").write_text("from,to,weight\n1,2,-1\n2,3,1\n3,1,2\n")
    before = (night / "now/graph.json").read_bytes()
    command = "prepare", "--edges", night / "bought.csv", "--out", night / "now", "--overwrite"
    assert "--strict" in cli(*command, "--strict", status=2).err and (night / "now/graph.json").read_bytes() == before
    cli(*command)
    assert "--strict" in cli("run", night / "now", "--out", night / "run", "--strict", status=2).err


def test_strict_fails_a_run_that_loses_to_a_baseline_each_time(cli, tmp_path):
    command = "run", "demo@0.2", "--out", tmp_path, "--epochs", 0, "--set", "encoder.width=2", "--set", "embed.hops=0"
    assert "score below" in cli(*command, "--strict", status=2).err
    assert "score below" in cli(*command).out and "score below" in cli(*command, "--strict", status=2).err


@pytest.mark.parametrize("command", [["embed", "nowhere"], ["run", "demo"], ["plan", "demo", "--epochs", "x"]])
def test_with_json_an_error_is_json(cli, command):
    printed = cli(*command, "--json", status=2)
    found = json.loads(printed.out)
    assert found["exit_status"] == 2 and found["error"][:20] in printed.err


def test_a_replaced_graph_is_named_and_one_that_moved_with_its_run_is_found(cli, night):
    shutil.copytree(night, moved := night.parent / f"{night.name}-moved")
    prepared(cli, night / "then", range(310), "--overwrite")
    error = cli("embed", night / "old", "--out", night / "x", status=2).err
    assert f"{night / 'then'} was replaced" in error and "--graph" in error and "edges.csv" not in error
    cli("embed", moved / "old", "--out", moved / "x")
    assert frame(moved / "x").equals(frame(night / "old"))
    shutil.rmtree(night / "then")
    assert "is gone" in cli("embed", night / "old", "--out", night / "x", status=2).err


def test_clean_frees_a_finished_run_which_still_works(cli, night):
    checkpoint = night / "old/checkpoint.safetensors"
    shutil.copytree(night / "old", night / "copy")
    with exclusive(Location(night / "old"), WorkerGroup()):
        assert "a job is using it" in cli("clean", night / "old").out
    listed = json.loads(cli("clean", night / "old", "--dry-run", "--json").out)
    assert listed["bytes"] == checkpoint.stat().st_size
    cli("clean", night / "old")
    assert not checkpoint.exists() and cli("verify", night / "old").status == 0
    for run in ("old", "copy"):
        cli("run", night / "then", "--out", night / run, "--epochs", 5)
    assert frame(night / "old").equals(frame(night / "copy"))

    (night / "copy/model.safetensors").unlink()
    (night / "foreign").mkdir()
    (night / "foreign/run.json").write_text('{"a": 1}')
    printed = cli("clean", night).out
    assert "cannot be read" in printed and not checkpoint.exists()
    assert "has not finished" in printed and (night / "copy/checkpoint.safetensors").exists()


def test_clean_frees_the_cache_but_not_under_a_job_nor_what_cannot_be_made_again(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGCL_CACHE", str(cache := tmp_path / "cache"))
    edges = pd.DataFrame({"source": range(50), "target": range(1, 51)})
    for name, source in {"named": "demo@0.02", "frame": edges}.items():
        scalegcl.run(source, tmp_path / name, epochs=1, settings={"evaluate.enabled": False})
    (cache / "graphs/mine.txt").write_text("not ours")
    before = sorted(cache.rglob("*"))
    with using_cache():
        assert "a job is using it" in cli("clean", "--cache").out
    assert "Would free" in cli("clean").out and sorted(cache.rglob("*")) == before
    cli("clean", "--cache")
    assert len(list(cache.glob("graphs/*"))) == 2 and not list(cache.glob("spectra/*"))
    for name in ("named", "frame"):
        cli("embed", tmp_path / name, "--out", tmp_path / f"{name}.npy")
        assert frame(tmp_path / f"{name}.npy").equals(frame(tmp_path / name))
