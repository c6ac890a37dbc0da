"""version-1.zip holds a graph and a run of `demo@0.01` as commit 689238f wrote them, less the report and the curves."""

import shutil
from pathlib import Path

import numpy as np

import scalegcl
from tests.support import close


def test_an_old_run_is_current_gives_the_same_vectors_and_trains_on(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    old = np.array(scalegcl.load_embeddings("run").vectors)
    assert cli("run", "graph", "--out", "run").err == ""
    cli("embed", "run", "--out", "again.npy")
    close(scalegcl.load_embeddings("again.npy").vectors, old)
    assert "Resuming at step 2 of 3" in cli("run", "graph", "--out", "run", "--epochs", 3).err
