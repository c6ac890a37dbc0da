import json
import sys

import pandas as pd
import torch

import scalegcl
from scalegcl.base import progress
from scalegcl.storage.cache import cache_root
from tests.support import random_edges, write_shop


def test_embed_gives_a_runs_vectors_and_leaves_no_run_or_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    edges = pd.DataFrame(random_edges(60, 200), columns=["source", "target"])
    found = scalegcl.embed(edges, epochs=1, settings={"encoder.width": 16})
    assert not [*cache_root().glob("graphs/*"), *cache_root().glob("tmp*")]
    scalegcl.run(edges, tmp_path / "run", epochs=1, settings={"encoder.width": 16, "evaluate.enabled": False})
    stored = scalegcl.load_embeddings(tmp_path / "run")
    assert torch.equal(found.to_tensor(), stored.to_tensor()) and found.to_tensor().shape == (len(stored.ids), 16)
    assert (found.to_dataframe().loc[stored.ids[7]] == stored.vectors[7]).all()


def test_a_dataframe_of_two_types_is_indexed_by_both(tmp_path):
    found = scalegcl.embed(write_shop(tmp_path), method="spectral")
    assert (found.to_dataframe().loc["item"].to_numpy() == found.of_type("item").vectors).all()


def test_progress_in_a_notebook_is_one_line_that_changes(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    with progress.track("Training", 2, "steps") as meter:
        meter.advance()
        assert "\rTraining: 1/2 steps" in capsys.readouterr().err
        meter.advance()
    assert capsys.readouterr().err.count("\n") == 1


def test_compare_sweeps_settings_and_scores_each_baseline_once(cli, tmp_path):
    sweeps = "--sweep", "encoder.width=8,16", "--sweep", "ggd.feature_drop=0.1,0.4"
    options = "--methods", "ggd,dgi", "--seeds", 1, "--epochs", 1, "--out", tmp_path
    printed = cli("compare", "demo@0.061", *options, *sweeps, "--json")
    rows = [row["name"] for row in json.loads(printed.out)["rows"] if not row["control"]]
    assert (
        len(rows) == 6 and rows[1] == "ggd encoder.width=8 ggd.feature_drop=0.4" and rows[5] == "dgi encoder.width=16"
    )
    assert scalegcl.load_embeddings(tmp_path / "dgi_encoder.width=16-0").vectors.shape[1] == 16
    assert printed.err.count("Baseline: propagated") == 1
    assert "none of the methods" in cli("compare", "demo", *options, "--sweep", "grade.threshold=2,3", status=2).err
    assert "Did you mean" in cli("compare", "demo", *options, "--sweep", "encoder.wdth=2,3", status=2).err
