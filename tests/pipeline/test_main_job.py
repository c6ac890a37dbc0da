import json
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import scalegcl
from scalegcl import config
from scalegcl.cli import printing
from scalegcl.evaluation.tasks import task_of
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling import baselines
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import Destination, RunJob
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model
from tests.support import close, dense, dense_encode, normalised, random_edges, scaled, small_graph, write_ogb

SMALL = "--set", "encoder.width=16", "--epochs", 1, "--device", "cpu"


def test_the_main_job_writes_exact_embeddings_and_scores_them(cli, tmp_path):
    graph = small_graph(nodes=200, edges=500, labelled=True)
    printed = cli(
        "run", graph.folder, "--out", tmp_path, *SMALL, "--set", "embed.hops=3", "--set", "output.parts=false"
    )
    assert all(row in printed.out for row in ("GGD, trained", "features alone", "propagated", "untrained"))
    assert "\x1b" not in printed.err and "Training: 1/1 steps" in printed.err

    encoder = Model.read(Location(tmp_path / "model.safetensors")).encoder
    a_hat = normalised(dense(graph))
    h = dense_encode(encoder, a_hat, scaled(encoder, graph.features))
    loaded = scalegcl.load_embeddings(tmp_path)
    close(loaded.vectors, torch.nn.functional.normalize(h + a_hat.matrix_power(3) @ h))
    assert isinstance(loaded.vectors, np.memmap) and loaded.ids.tolist() == list(range(200))

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["version"] == 2 and metrics["warnings"] == []
    assert metrics["controls"]["features"]["test"]["accuracy"] > 0.8  # The label is the sign of a feature.
    names = {"accuracy", "macro_f1", "balanced_accuracy", "auc", "average_precision"}
    assert set(metrics["valid"]) == set(metrics["controls"]["untrained"]["test"]) == names
    assert set(metrics["seconds"]) == {"prepare", "train", "embed", "evaluate"}


def test_the_same_seed_gives_the_same_bytes_by_any_route(cli, tmp_path):
    cli("run", "demo@0.2", "--out", tmp_path / "whole", *SMALL, "--no-controls")
    cli("run", "demo@0.2", "--out", tmp_path / "other", *SMALL, "--no-controls", "--seed", 1)
    cli("prepare", "demo@0.2", "--out", tmp_path / "graph")
    cli("train", tmp_path / "graph", "--out", tmp_path / "staged", *SMALL)
    assert not (tmp_path / "staged/embeddings.npy").exists()
    cli("embed", tmp_path / "staged", "--device", "cpu")
    staged = json.loads(cli("evaluate", tmp_path / "staged", "--no-controls", "--json").out)
    for name in ("embeddings.npy", "model.safetensors"):
        whole, again, other = ((tmp_path / run / name).read_bytes() for run in ("whole", "staged", "other"))
        assert whole == again != other
    assert staged["controls"] == dict.fromkeys(["features", "propagated", "stack", "spectral", "untrained"])


def test_the_untrained_baseline_is_the_runs_own_start(tmp_path):
    metrics = scalegcl.run("demo@0.2", tmp_path, epochs=0, settings={"encoder.width": 16})
    assert metrics["test"] == metrics["controls"]["untrained"]["test"]


def test_test_labels_choose_nothing(tmp_path):
    results = []
    for name in ("true", "flipped"):
        folder = write_ogb(tmp_path / name, random_edges(90, 200), np.random.default_rng(0).normal(size=(90, 4)))
        if name == "flipped":
            np.savetxt(folder / "raw/node-label.csv.gz", (np.arange(90) + (np.arange(90) % 3 == 2)) % 2, fmt="%d")
        results.append(scalegcl.run("ogbn-arxiv", tmp_path / name / "run", data_root=tmp_path / name, controls=False))
    true, flipped = results
    assert (true["valid"], true["probe"]) == (flipped["valid"], flipped["probe"])
    assert true["test"]["accuracy"] == pytest.approx(1 - flipped["test"]["accuracy"])


def test_accuracy_is_what_ogbs_evaluator_gives(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb would start an online version check
    evaluator = pytest.importorskip("ogb.nodeproppred").Evaluator("ogbn-arxiv")
    truth = np.random.default_rng(0).integers(5, size=200)
    logits = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
    task = task_of(truth, 5, by_accuracy=True)
    theirs = evaluator.eval({"y_true": truth[:, None], "y_pred": logits.argmax(1, keepdim=True).numpy()})
    assert task.scores(task.answers(truth, logits))["accuracy"] == theirs["acc"]


def test_a_jobs_export_takes_its_format_from_its_ending_and_is_named_in_the_summary(tmp_path, capsys):
    overrides = config.merge({"train.epochs": 1, "encoder.width": 8, "evaluate.controls": False})
    job = RunJob(str(tmp_path / "run"), "demo@0.05", None, overrides, export=Destination(str(tmp_path / "x.parquet")))
    printing.outcome(job, dict(execution.execute(job, WorkerGroup())), as_json=False)
    assert pq.read_table(tmp_path / "x.parquet").num_rows == 250
    assert str(tmp_path / "x.parquet") in capsys.readouterr().out


def test_a_very_large_graph_leaves_out_the_costly_baselines_and_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.planning.baselines.VERY_LARGE_NODES", 100)
    printed = cli("run", "demo@0.1", "--out", tmp_path, "--epochs", 1, "--set", "output.spectral=0")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["left_out"] == ["spectral"] and metrics["controls"]["spectral"] is None
    assert metrics["controls"]["untrained"] and not metrics["warnings"]
    assert "spectral vectors" in printed.out.partition("Left out")[2]


AWKWARD = {
    "isolated nodes, the last too": (9, [[1, 2], [2, 3]]),
    "self loops and duplicates": (6, [[0, 0], [1, 2], [2, 1], [1, 2], [5, 5]]),
    "no edges": (7, []),
    "one node": (1, []),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("full_batch", [False, True])
def test_awkward_graphs_give_a_finite_row_for_every_node(tmp_path, case, full_batch):
    nodes, edges = AWKWARD[case]
    write_ogb(tmp_path, np.array(edges).reshape(-1, 2), np.random.default_rng(0).normal(size=(nodes, 3)))
    scalegcl.run("ogbn-arxiv", tmp_path / "run", data_root=tmp_path, settings={"sampler.full_batch": full_batch})
    vectors = scalegcl.load_embeddings(tmp_path / "run").vectors
    assert len(vectors) == nodes and 0 < vectors.shape[1] <= 512 and np.isfinite(vectors).all()


def test_a_non_finite_loss_stops_the_run(cli, tmp_path):
    wild = "--set", "train.learning_rate=1e30", "--set", "sampler.batch_size=100"
    assert "The loss is not finite at step 2" in cli("run", "demo@0.2", "--out", tmp_path, *SMALL, *wild, status=2).err
    assert not (tmp_path / "model.safetensors").exists() and not (tmp_path / "embeddings.npy").exists()


def test_collapsed_embeddings_get_a_warning(cli, tmp_path):
    write_ogb(tmp_path, random_edges(50, 100), np.ones((50, 3)))
    printed = cli(
        "run", "ogbn-arxiv", "--data-root", tmp_path, "--out", tmp_path / "run", "--json", "--set=recipe=paper"
    )
    assert "collapsed" in printed.err and "collapsed" in json.loads(printed.out)["warnings"][0]


def test_a_folder_that_is_not_ours_is_left_alone(cli, tmp_path):
    (tmp_path / "embeddings.npy").write_text("mine")
    assert "not a scalegcl run" in cli("run", "demo", "--out", tmp_path, "--overwrite", status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["embeddings.npy"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_never_falls_back_to_the_cpu(cli, tmp_path):
    assert "--device cuda needs a GPU" in cli("run", "demo", "--out", tmp_path, "--device", "cuda", status=2).err


def test_the_baselines_are_remembered_under_a_version_that_their_scores_are_held_to(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    job = "run", "demo@0.1", *SMALL, "--json", "--out"
    first = cli(*job, tmp_path / "first")
    scores = {name: each["test"]["macro_f1"] for name, each in json.loads(first.out)["controls"].items()}
    expected = {2: {"features": 0.389, "propagated": 0.886, "stack": 0.823, "spectral": 0.880, "untrained": 0.681}}
    assert scores == pytest.approx(expected[baselines.SCORES_VERSION], abs=0.006), "raise SCORES_VERSION"
    assert "Baseline: features" in first.err and "Baseline: features" not in cli(*job, tmp_path / "second").err
    monkeypatch.setattr(baselines, "SCORES_VERSION", baselines.SCORES_VERSION + 1)
    assert "Baseline: features" in cli(*job, tmp_path / "third").err
