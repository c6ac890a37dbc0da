"""Whole jobs on the pretend GPU and on a real one."""

import gc
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import scalegcl
from scalegcl.inference.tiles import Layout
from scalegcl.machine import cuda
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import RunJob
from scalegcl.training import loop
from scalegcl.training.trainer import Trainer
from tests.gpu.support import labelled_graph, settings_for
from tests.inference.test_embedding import assert_exact
from tests.processes import in_worker_group
from tests.sampling.test_views import ENCODERS
from tests.support import CONTRAST, close, random_edges, small_graph, workspace, write_ogb


def assert_alike(run, other):
    one, two = (scalegcl.load_embeddings(folder).vectors.astype(np.float32) for folder in (run, other))
    assert np.sum(one * two, axis=1).min() > 0.99


@pytest.mark.parametrize("encoder", ENCODERS[2:], ids=str)
@pytest.mark.parametrize("streamed", [0, 50])
@pytest.mark.parametrize("tiles", ["gpu", "host", "disk"])
def test_inference_is_exact_wherever_its_tiles_are(gpu, monkeypatch, tiles, streamed, encoder):
    monkeypatch.setattr("scalegcl.machine.ring.SLOT_BYTES", 96)  # so that a tile takes several turns of the ring
    embed = {"hops": 2, "unit_rows": False, "own_share": 0.4, "own_length": 0.3}
    space = workspace(small_graph(), {"encoder": encoder, "embed": embed})
    assert_exact(space, Layout(25, 6, tiles, streamed_edges=streamed), gpu)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("demo@0.2", {"sampler.batch_size": 256, "encoder.width": 64, "evaluate.controls": False}),
        pytest.param("demo@0.2", {"sampler.batch_size": 256, "encoder.width": 64}, marks=pytest.mark.long),
        (
            "demo@0.2",
            {
                "method": "grade",
                "evaluate.controls": False,
                "sampler.batch_size": 128,
                "encoder.width": 64,
                "train.holdout": 0.1,
            },
        ),
        (
            "synthetic:papers100M@0.00001",
            {"sampler.batch_size": 128, "sampler.num_neighbors": 4, "evaluate.controls": False},
        ),
    ],
    ids=["default", "baselines", "grade", "papers100M"],
)
def test_the_whole_job_matches_the_cpu(gpu, tmp_path, monkeypatch, source, settings):
    metrics = {}
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / f"{device}-cache"))  # or the baselines would be remembered
        metrics[device] = scalegcl.run(source, tmp_path / device, epochs=1, device=device, settings=settings)
    assert_alike(tmp_path / "cuda", tmp_path / "cpu")
    assert metrics["cuda"]["training_memory"]["gpu_bytes"] > 0
    if metrics["cpu"]["test"] and source.startswith("demo"):
        scores = [
            [each["test"]["accuracy"] for each in (result, *result["controls"].values()) if each]
            for result in metrics.values()
        ]
        assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_the_main_command_and_its_exports(gpu, cli, tmp_path, monkeypatch):
    # A GPU host may lack ogb, which gives this.
    monkeypatch.setattr("scalegcl.sources.ogb.catalogue", lambda _: defaultdict(str, split="time"))
    write_ogb(tmp_path, random_edges(300, 1500), np.random.default_rng(0).normal(size=(300, 16)))
    job = "run", "ogbn-arxiv", "--method", "ggd", "--epochs", 1, "--data-root", tmp_path, "--set=sampler.batch_size=32"
    job += ("--no-controls",)
    assert "Warning" not in cli(*job, "--out", tmp_path / "gpu", "--set=sampler.num_neighbors=4").err
    cli(*job, "--out", tmp_path / "cpu", "--set=sampler.num_neighbors=4", "--device", "cpu")
    assert_alike(tmp_path / "gpu", tmp_path / "cpu")
    (tmp_path / "ids.txt").write_text("7\n250\n")
    cli("embed", tmp_path / "gpu", "--ids", tmp_path / "ids.txt", "--out", tmp_path / "two.parquet")
    whole, two = (scalegcl.load_embeddings(tmp_path / name).vectors for name in ("gpu", "two.parquet"))
    close(two, whole[[7, 250]])


def test_a_stopped_job_resumes_on_the_gpu_or_off_it(gpu, tmp_path, monkeypatch):
    settings = {"encoder.width": 16, "sampler.batch_size": 64, "checkpoint.steps": 1, "evaluate.enabled": False}
    scalegcl.run("demo@0.1", tmp_path / "whole", epochs=2, device="cuda", settings=settings)
    advance = Trainer.advance
    for device in ("cuda", "cpu"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Trainer, "advance", lambda self: advance(self) if self.step < 7 else 1 / 0)
            scalegcl.run("demo@0.1", tmp_path / device, epochs=2, device="cuda", settings=settings)
        scalegcl.run("demo@0.1", tmp_path / device, device=device)
    close(*(scalegcl.load_embeddings(tmp_path / name).vectors for name in ("cuda", "whole")), 1e-4)
    assert_alike(tmp_path / "cpu", tmp_path / "whole")


def test_a_gpu_stops_where_the_cpu_does_though_it_looks_at_the_loss_less_often(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "FIRST_STOP", loop.GPU_STEPS_BETWEEN_LOOKS)
    settings = {"sampler": {"batch_size": 8, "num_neighbors": 2}, "encoder.width": 16, "ggd.walk": 1}
    settings |= {"train.least_gain": 0.9, "evaluate.enabled": False}
    for device in ("cpu", "cuda"):
        metrics = scalegcl.run("demo@0.1", tmp_path / device, epochs=1, device=device, settings=settings)
        assert metrics["steps"] == loop.FIRST_STOP


def test_a_small_budget_is_kept_and_changes_no_result(gpu, tmp_path, monkeypatch):
    settings = {"sampler": {"batch_size": 32, "num_neighbors": 4}, "train.max_steps": 5, "evaluate.enabled": False}
    settings["recipe"] = "paper"
    peaks = {}
    monkeypatch.setattr("scalegcl.machine.ring.SLOT_BYTES", 2**18)  # It lies beside the budget.
    monkeypatch.setattr(cuda.Cuda, "reset_peak", lambda self: None)
    scalegcl.run("demo@0.1", tmp_path / "warm", gpu_memory="60MB", settings=settings)  # cuBLAS takes its workspaces.
    for budget in ("60MB", "auto"):
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        scalegcl.run("synthetic:arxiv@0.3", tmp_path / budget, gpu_memory=budget, settings=settings)
        peaks[budget] = torch.cuda.max_memory_allocated() - before
    assert peaks["60MB"] <= 60_000_000 < peaks["auto"] / 3
    assert_alike(tmp_path / "60MB", tmp_path / "auto")


def test_going_over_the_budget_is_an_error_that_is_not_retried(gpu, cli, tmp_path, monkeypatch):
    job = "train", "demo@0.1", "--epochs", 1, "--device", "cuda", "--out"
    before = torch.cuda.get_per_process_memory_fraction()
    size = 100_000_000 + 2 * cuda.LIBRARY_BYTES
    greedy = lambda *_: torch.empty(size, dtype=torch.uint8, device=gpu.place)  # noqa: E731
    monkeypatch.setattr("scalegcl.methods.ggd.GGD.before_step", greedy)
    error = cli(*job, tmp_path / "capped", "--gpu-memory", "100MB", status=2).err
    assert "The GPU ran out of memory. The budget is 100.0 MB" in error and "Traceback" not in error
    assert torch.cuda.get_per_process_memory_fraction() == before
    cli(*job, tmp_path / "free")


WORKER_CASES = {"ggd": ("ggd", {"ggd.contrast": 0}), "contrast": ("ggd", CONTRAST), "grade": ("grade",)}


def shared_job(graph, folder, case, device):
    shared = {"resources": {"device": device, "gpus_per_worker": 0.5}, "train.epochs": 3, "encoder.width": 16}
    shared["evaluate.controls"] = False
    return RunJob(str(folder / case), str(graph.folder), None, settings_for(*WORKER_CASES[case], shared))


def shared_work(workers, graph, folder, pretending):
    if pretending:
        from tests.pretend import PretendGpu, inserted
    with inserted(PretendGpu()) if pretending else nullcontext() as gpu:
        for case in WORKER_CASES:
            execution.execute(shared_job(graph, folder, case, "cuda"), workers)
            if gpu:
                samples = [launch.recorded for launch in gpu.launches if launch.name == "triton.sample"]
                assert sum(samples) > len(samples) / 3, f"{case} is replayed around its exchanges"
                gpu.launches.clear()


def test_two_workers_give_one_cpus_result(gpu, request, tmp_path):
    graph = labelled_graph()
    in_worker_group(2, shared_work, graph, tmp_path / "two", "pretend" in request.fixturenames)
    for case in WORKER_CASES:
        execution.execute(shared_job(graph, tmp_path / "one", case, "cpu"), WorkerGroup())
        assert_alike(tmp_path / "two" / case, tmp_path / "one" / case)
