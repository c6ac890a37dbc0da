"""A command that fails changes nothing, and one that succeeds harms no other."""

import gc
import os

import pytest

import scalegcl
from scalegcl import api
from scalegcl.graph.store import Graph
from scalegcl.pipeline.job import RunJob
from scalegcl.storage.location import Location
from tests.tonight.support import customers, links, prepared, trained

GOOD = "demo@0.2", "--epochs", 1, "--set=encoder.width=16", "--no-controls"
LOSING = "--set=embed.hops=0", "--set=embed.own_share=0.99", "--controls"
BAD = "demo@0.2", "--epochs", 0, "--set=encoder.width=2", "--set=embed.hops=0"


def contents(folder):
    return {name: (folder / name).read_bytes() for name in folder.names() if (folder / name).is_file()}


@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=pytest.mark.long)])
def test_a_strict_overwrite_that_fails_leaves_the_run_and_loses_no_work(cli, tmp_path, request, place):
    out = Location(request.getfixturevalue("bucket") if place == "bucket" else tmp_path) / "replaced"
    cli("run", *GOOD, "--out", out)
    before = contents(out)
    assert "score below" in cli("run", *BAD, "--out", out, "--overwrite", "--strict", status=2).err
    assert contents(out) == before
    assert "Exporting" not in cli("run", *BAD, "--out", out, "--overwrite").err
    assert scalegcl.load_embeddings(out).vectors.shape[1] == 2 and ".replacement" not in out.names()
    assert b".replacement" not in b"".join(contents(out).values())
    cli("verify", out)


def test_a_strict_change_of_settings_that_fails_leaves_the_run(cli, tmp_path):
    out = Location(tmp_path / "run")
    cli("run", *GOOD, "--out", out)
    before = contents(out)
    more = "run", "demo@0.2", "--out", out, "--epochs", 2, "--strict"
    assert "did not beat" in cli(*more, *LOSING, status=2).err
    assert contents(out) == before
    assert "Resuming at step" in cli(*more).err
    cli("run", *GOOD, "--out", tmp_path / "plain", "--epochs", 2)
    assert (out / "embeddings.npy").read_bytes() == (tmp_path / "plain/embeddings.npy").read_bytes()
    cli("verify", out)


def test_a_job_without_a_source_overwrites_with_the_runs_own_graph(cli, tmp_path):
    cli("run", *GOOD, "--out", tmp_path)
    settings = {"seed": 1, "train": {"epochs": 0}, "evaluate": {"controls": False}}
    assert api.perform(RunJob(str(tmp_path), overrides=settings, overwrite=True))["seed"] == 1


@pytest.mark.parametrize("links_made", [0, 7])
def test_a_swap_that_is_cut_short_shows_no_mixed_run_and_is_done_again(cli, tmp_path, monkeypatch, links_made):
    out = tmp_path / "run"
    cli("run", *GOOD, "--out", out)
    job = "run", *GOOD, "--seed", 1, "--out"
    left = iter(range(links_made, -1, -1))
    replace = os.replace

    def dying(source, target):
        if os.stat(source).st_nlink > 1 and not next(left):
            raise ZeroDivisionError
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "replace", dying)
        cli(*job, out, "--overwrite")
    with pytest.raises(scalegcl.InputError, match="interrupted"):
        scalegcl.load_embeddings(out)
    retry = ("embed", out) if links_made else (*job, out, "--overwrite")
    assert "Training" not in cli(*retry).err
    cli(*job, tmp_path / "plain")
    assert (out / "embeddings.npy").read_bytes() == (tmp_path / "plain/embeddings.npy").read_bytes()
    cli("verify", out)


def test_predict_and_neighbors_replace_only_their_own_files(cli, tmp_path):
    run = trained(tmp_path, links(90, 400), customers(90)[["id", "age", "label"]])
    listing = "neighbors", run, "--all", "--out"
    cli(*listing, tmp_path / "lists.parquet")
    assert "neighbors did not write it" in cli(*listing, tmp_path / "day-0.parquet", status=2).err
    assert "predict did not write it" in cli("predict", run, "--out", tmp_path / "lists.parquet", status=2).err
    cli(*listing, tmp_path / "lists.parquet")


def test_a_strict_predict_that_fails_keeps_the_classifier(cli, tmp_path):
    nodes = customers(90)[["id", "age", "label"]]
    run = trained(tmp_path, links(90, 400), nodes)
    before = (run / "predictors/label.safetensors").read_bytes()
    nodes[["id", "label"]].replace("c5", "nobody").to_csv(tmp_path / "labels.csv", index=False)
    cli(
        "predict",
        run,
        "--labels",
        tmp_path / "labels.csv",
        "--target",
        "label",
        "--out",
        tmp_path / "p.parquet",
        "--strict",
        status=2,
    )
    assert (run / "predictors/label.safetensors").read_bytes() == before


def test_a_graphs_files_keep_a_name_while_a_job_has_them_open(tmp_path):
    """On NFS, a file goes stale for other hosts once it has no name."""

    def inodes():
        return {file.stat().st_ino for file in folder.rglob("*.*") if file.suffix in (".npy", ".arrow")}

    folder = prepared(tmp_path, links(90, 400))
    held = inodes()
    job = Graph(folder)
    for rows in (500, 600):
        prepared(tmp_path, links(90, rows), None, "--overwrite")
        assert held <= inodes() and len(inodes()) == 2 * len(held)
    del job
    gc.collect()
    prepared(tmp_path, links(90, 700), None, "--overwrite")
    assert len(inodes()) == len(held) and not (folder / ".retired").exists()
