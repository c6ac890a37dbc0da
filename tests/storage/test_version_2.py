"""version-2.zip holds `demo@0.01` and a run with a projection and parts, as commit 2d7a235 wrote them."""

import shutil
from pathlib import Path

import numpy as np

import scalegcl
from tests.support import close


def test_a_run_with_parts_keeps_its_id_and_its_vectors(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-2.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    old = scalegcl.load_embeddings("run")
    vectors, manifest = np.array(old.vectors), old.manifest
    assert "Exporting" not in cli("embed", "run").err
    cli("embed", "run", "--out", "again.npy")
    again = scalegcl.load_embeddings("again.npy")
    close(again.vectors, vectors, 1e-4)
    assert again.manifest["model"] == manifest["model"]

    other = "--out", "other.npy", "--changed-since", "run/embeddings.npy", "--set", "embed.propagated_share=0.25"
    assert "made with embed.propagated_share=0.0" in cli("embed", "run", *other).err
    assert "Resuming at step 2 of 3" in cli("run", "graph", "--out", "run", "--epochs", 3).err
    assert np.abs(scalegcl.load_embeddings("run").vectors - vectors).max() < 0.1
