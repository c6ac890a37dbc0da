"""second-release.zip holds what commit 8608201 stored, less the reports and the curves, with its paths made relative.

The tables are synthetic. Each trained run had two epochs, and each `-3.npy` is after a third. `refreshed` started from
`default`, of which `classes.parquet` has the predictions and `vectors.parquet` an export.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scalegcl
from tests.support import close

# The runs, which between them have every kind of part and encoding, and their graphs.
TRAINED = {"default": "people", "featureless": "links", "noise": "links", "projected": "wide", "plain": "people"}
RUNS = TRAINED | {"ranking": "shop", "refreshed": "people"}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("second-release.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "empty"))


def stored_files(run):
    return [Path(run, name).stat().st_mtime_ns for name in ("model.safetensors", "embeddings.npy", "metrics.json")]


def vectors(path):
    return np.array(scalegcl.load_embeddings(path).vectors)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_is_whole_and_current_and_its_model_keeps_its_id_and_its_vectors(cli, run):
    before = stored_files(run)
    cli("verify", run)
    cli("verify", RUNS[run])
    cli("run", RUNS[run], "--out", run)
    assert stored_files(run) == before
    cli("embed", run, "--out", "again.npy")
    close(vectors("again.npy"), vectors(run), 1e-4)
    assert scalegcl.load_embeddings("again.npy").manifest["model"] == scalegcl.load_embeddings(run).manifest["model"]


@pytest.mark.parametrize("run", TRAINED)
def test_a_run_trains_on(cli, run):
    assert "Resuming at step 2 of 3" in cli("run", RUNS[run], "--out", run, "--epochs", 3, "--no-controls").err
    close(vectors(run), np.load(f"{run}-3.npy"), 1e-3)


@pytest.mark.parametrize("run", ["featureless", "noise"])
def test_a_store_of_noise_is_prepared_again_without_it_and_its_runs_go_on(cli, run):
    cli("prepare", "--edges", "edges.csv", "--out", "links")
    assert np.load("links/features.npy").shape == (48, 0)
    cli("neighbors", run, "n1", "--unlinked", "--graph", "links")
    cli("run", "links", "--out", run, "--epochs", 3, "--no-controls")
    close(vectors(run), np.load(f"{run}-3.npy"), 1e-3)


@pytest.mark.parametrize("export", [(), ("--embeddings", "vectors.parquet")])
def test_the_classifier_is_kept_and_gives_the_same_predictions(cli, export):
    before = Path("default/classifier.safetensors").read_bytes()
    cli("predict", "default", *export, "--out", "again.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), pd.read_parquet("classes.parquet"), atol=1e-5)
    assert Path("default/classifier.safetensors").read_bytes() == before


def test_a_config_file_gives_the_same_run(cli):
    cli("run", "people", "--config", "plain/config.toml", "--out", "again", "--no-controls")
    close(vectors("again"), vectors("plain"), 1e-3)


def test_changes_are_found_against_an_old_export(cli):
    cli("embed", "default", "--out", "changes.npy", "--changed-since", "vectors.parquet", "--strict")
    assert scalegcl.load_embeddings("changes.npy").manifest["rows"] == 0
