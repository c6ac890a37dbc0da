"""version-3.zip holds `demo@0.01`, a run of two epochs, and the vectors after three, as commit 060f151 wrote them."""

import shutil
from pathlib import Path

import numpy as np

import scalegcl
from tests.support import close


def test_a_run_goes_on_with_its_own_contrast(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-3.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    assert cli("run", "graph", "--out", "run").err == ""
    assert "Resuming at step 2 of 3" in cli("run", "graph", "--out", "run", "--epochs", 3).err
    close(scalegcl.load_embeddings("run").vectors, np.load("three-epochs.npy"), 1e-3)


def test_its_config_file_gives_the_same_run(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-3.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    cli("run", "graph", "--config", "run/config.toml", "--out", "again")
    close(scalegcl.load_embeddings("again").vectors, scalegcl.load_embeddings("run").vectors, 1e-3)
