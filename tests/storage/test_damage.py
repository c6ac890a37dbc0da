"""Flipped bits, and files that change under a job."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import scalegcl
from scalegcl.base.errors import Interrupted
from scalegcl.graph import store as graph_store
from scalegcl.pipeline.stages import train
from scalegcl.storage import checksums
from scalegcl.storage.location import Location
from scalegcl.training.trainer import Trainer
from tests.support import random_edges

SETTINGS = "--set=encoder.width=8", "--set=sampler.batch_size=32", "--no-controls", "--device=cpu"
SETTINGS += ("--set=output.spectral=8", "--set=inputs.spectral=0")


def prepare(cli, nodes, *more):
    names = np.array([f"n{number}" for number in range(nodes)])
    Path("edges.csv").write_text("source,target\n" + "".join(f"{a},{b}\n" for a, b in names[random_edges(nodes, 200)]))
    rows = (
        f"{name},{i % 7},{i * i % 11},{i % 2},{('train', 'valid', 'test')[i % 3]}\n" for i, name in enumerate(names)
    )
    Path("nodes.csv").write_text("id,a,b,label,split\n" + "".join(rows))
    cli("prepare", "--edges", "edges.csv", "--nodes", "nodes.csv", "--out", "graph", *more)


@pytest.fixture
def stored(cli, tmp_path, monkeypatch):
    """A graph, its run and two exports, in the working directory. Returns the vectors."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    prepare(cli, 60)
    cli("run", "graph", "--out", "run", "--epochs", 1, *SETTINGS)
    cli("embed", "run", "--out", "exports/z.npy")
    cli("embed", "run", "--out", "exports/z.parquet")
    return np.array(scalegcl.load_embeddings("run").vectors)


def flip(file, bit):
    data = bytearray(Path(file).read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    Path(file).write_bytes(data)


def right_or_refused(path, vectors):
    try:
        loaded = scalegcl.load_embeddings(path)
    except scalegcl.InputError:
        return False
    assert np.array_equal(loaded.vectors, vectors) and sorted(loaded.ids) == sorted(f"n{i}" for i in range(60))
    return True


@pytest.mark.parametrize("flips", [26, pytest.param(200, marks=pytest.mark.long)])
def test_every_flipped_bit_is_named_by_verify_and_changes_no_vector(cli, stored, tmp_path, flips):
    files = sorted(file for folder in ("graph", "run", "exports") for file in Path(folder).rglob("*"))
    files = [file for file in files if file.is_file() and file.stat().st_size]
    rng = random.Random(0)
    assert len(files) == 26
    shutil.copytree(".", tmp_path / "whole")
    for number in range(flips):
        file = files[number % len(files)]
        flip(file, rng.randrange(8 * file.stat().st_size))
        if file.parts[0] != "exports":
            owner = file.parts[0]
        else:
            owner = f"exports/z.{'parquet' if len(file.parts) > 2 else 'npy'}"
        assert list(json.loads(cli("verify", owner, "--json", status=2).out)["damaged"]) == [str(file.absolute())]

        # `cli` fails on a traceback, and on any exit status but these.
        right_or_refused(owner if owner != "graph" else "run", stored)
        for command, result in (
            (("embed", "run", "--out", "fresh/z.npy"), "fresh/z.npy"),
            (("embed", "run", "--out", owner), owner)
            if owner.startswith("exports")
            else (("run", "graph", "--out", "run"), "run"),
        ):
            if cli(*command, status=(0, 2)).status == 0:
                assert right_or_refused(result, stored)
            else:
                assert not owner.startswith("exports"), "exporting again mends an export"
        for folder in ("graph", "run", "exports", "fresh"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(tmp_path / "whole", ".", dirs_exist_ok=True)
    for path in ("graph", "run", "exports/z.npy", "exports/z.parquet"):
        assert cli("verify", path).out.endswith(" 0 damaged, 0 without a checksum\n")


@pytest.mark.parametrize("file", ["graph/indices.npy", "graph/features.npy", "graph/ids.arrow"])
@pytest.mark.parametrize("bit", [100, -100])
def test_a_job_checks_a_graphs_large_files_too(cli, stored, monkeypatch, file, bit):
    monkeypatch.setattr(graph_store, "SMALL_BYTES", 0)
    flip(file, bit)
    Path("ids.txt").write_text("n1\n")
    monkeypatch.setattr(graph_store.Graph, "ids", lambda *_: pytest.fail("unchecked ids were read"))
    for command in (("embed", "run", "--out", "new.npy", "--ids", "ids.txt"), ("train", "graph", "--out", "new")):
        assert f"{file} is damaged" in cli(*command, status=2).err


def test_a_large_export_is_read_again_only_once_it_has_been_written_to(cli, stored, monkeypatch):
    monkeypatch.setattr(checksums, "SMALL_BYTES", 0)
    cli("embed", "run", "--out", "large.npy")
    scalegcl.load_embeddings("large.npy")
    with monkeypatch.context() as patch:
        patch.setattr(checksums, "matches", lambda *_: pytest.fail("it was read again"))
        scalegcl.load_embeddings("large.npy")
    shutil.copy("large.npy", "copy")
    flip("copy", 2000)
    Path("copy").replace("large.npy")
    with pytest.raises(scalegcl.InputError, match="large.npy is damaged"):
        scalegcl.load_embeddings("large.npy")


def test_exporting_again_mends_a_large_export_that_rotted(cli, stored, monkeypatch):
    monkeypatch.setattr(checksums, "SMALL_BYTES", 0)
    expected = cli("embed", "run", "--out", "large.npy", "--json").out
    flip("large.npy", 2000)
    checksums.trust(Location("large.npy"), json.loads(expected)["checksums"]["vectors"])  # Rot changes no ctime.
    cli("verify", "large.npy", status=2)
    cli("embed", "run", "--out", "large.npy")
    cli("verify", "large.npy")


def test_a_graph_whose_manifest_is_damaged_can_be_prepared_again(cli, stored):
    flip("graph/graph.json", 1000)
    assert "--overwrite" in cli("prepare", "--edges", "edges.csv", "--out", "graph", status=2).err
    prepare(cli, 60, "--overwrite")
    cli("verify", "graph")

    job = "train", "synthetic:arxiv@0.001", "--out", "cached", "--set=train.max_steps=1", *SETTINGS[:2]
    cli(*job)
    folder = json.loads(Path("cached/run.json").read_text())["graph"]["folder"]
    for command in (job, ("embed", "cached")):
        flip(f"{folder}/graph.json", 1000)
        cli(*command)
        cli("verify", folder)


def test_a_kill_at_the_end_of_an_extension_does_not_swap_the_model(cli, stored, monkeypatch):
    def killed(*_):
        raise Interrupted

    with monkeypatch.context() as patch:
        patch.setattr(train, "remember", killed)
        cli("run", "graph", "--out", "run", "--epochs", 3, status=130)
    assert "not the model that the run records" in cli("embed", "run", "--out", "z.npy", status=2).err
    assert "has trained for 6 steps" in cli("run", "graph", "--out", "run", "--epochs", 1, status=2).err
    assert json.loads(cli("run", "graph", "--out", "run", "--json").out)["steps"] == 6


def test_damaged_initial_weights_get_advice_that_works(cli, stored):
    flip("run/initial.safetensors", -100)
    assert "--overwrite" in cli("run", "graph", "--out", "run", "--epochs", 2, status=2).err
    cli("run", "graph", "--out", "run", "--epochs", 1, "--overwrite", *SETTINGS)
    assert right_or_refused("run", stored)


def test_a_job_keeps_its_version_of_a_graph_that_is_prepared_again(cli, stored, monkeypatch):
    advance = Trainer.advance

    def meanwhile(self):
        if self.step == 1:
            prepare(cli, 150, "--overwrite")
        return advance(self)

    monkeypatch.setattr(Trainer, "advance", meanwhile)
    cli("run", "graph", "--out", "second", "--epochs", 1, *SETTINGS)
    assert right_or_refused("second", stored)
    assert scalegcl.load_embeddings("second").ids.tolist() == scalegcl.load_embeddings("run").ids.tolist()


def test_a_graph_that_is_replaced_while_it_is_opened_is_refused(cli, stored, monkeypatch):
    load = np.load

    def meanwhile(*arguments, **options):
        monkeypatch.setattr(np, "load", load)
        prepare(cli, 150, "--overwrite")
        return load(*arguments, **options)

    monkeypatch.setattr(np, "load", meanwhile)
    with pytest.raises(scalegcl.InputError, match="is being prepared again"):
        graph_store.Graph(Path("graph").absolute())


def test_a_finished_model_outlives_an_interrupted_extension(cli, stored, monkeypatch):
    advance = Trainer.advance

    def until_stopped(self):
        if self.step == 3:
            raise Interrupted
        return advance(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", until_stopped)
        cli("run", "graph", "--out", "run", "--epochs", 3, status=130)
    cli("embed", "run", "--out", "old.npy")
    assert "Training" not in cli("embed", "run").err + cli("evaluate", "run", "--split", "random").err
    assert right_or_refused("old.npy", stored) and right_or_refused("run", stored)
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["steps"] == 2 and "an extension to step 6" in " ".join(metrics["warnings"])
    cli("verify", "run")
    assert "Resuming at step 3 of 6" in cli("run", "graph", "--out", "run").err


def test_a_finished_model_outlives_its_checkpoint(cli, stored):
    Path("run/checkpoint.safetensors").write_bytes(b"garbage")
    assert "checkpoint.safetensors is damaged" in cli("run", "graph", "--out", "run", "--epochs", 2, status=2).err
    cli("embed", "run", "--out", "old.npy")
    assert right_or_refused("old.npy", stored)
    assert "no loss curve" in cli("evaluate", "run", "--split", "random").err


def test_verify_refuses_what_is_not_ours(cli, tmp_path):
    assert "not a scalegcl graph, run or export" in cli("verify", tmp_path, status=2).err
