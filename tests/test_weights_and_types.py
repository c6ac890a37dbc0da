"""Edge weights against dense maths, and node types, from the kernels up to whole jobs."""

import signal
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch

import scalegcl
from scalegcl import kernels
from scalegcl.inference.tiles import Layout
from scalegcl.kernels import cpu, ops
from scalegcl.kernels.keys import Key
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline import execution
from scalegcl.pipeline.graphs import new_encoding
from scalegcl.pipeline.job import RunJob
from scalegcl.sampling.neighbors import walk_from
from scalegcl.sources import prepare
from tests.gpu.test_jobs import assert_alike
from tests.inference.test_embedding import assert_exact
from tests.kernels.test_sums import assert_same, normal
from tests.pipeline.test_resume import COMMON, die_at
from tests.processes import finish, fork, in_worker_group
from tests.sampling.test_views import ENCODERS, assert_equals_dense_maths
from tests.support import (
    RESOURCES,
    close,
    dense,
    device_at,
    normalised,
    small_graph,
    trainer_for,
    workspace,
    write_shop,
)


@pytest.mark.parametrize("weighting", ["gcn", "mean"])
def test_a_weighted_hop_and_its_transpose(device, monkeypatch, weighting):
    if kernels.of(device) is not cpu:
        monkeypatch.setattr("scalegcl.kernels.gpu.WINDOW", 4)
    graph = small_graph(nodes=14, edges=50, weighted=True)
    topology = graph.adjacency.moved(lambda array: array.to(device)).normalised(weighting)
    plain = normalised(dense(graph), weighting).matmul
    assert_same(lambda x: ops.propagate(topology, x, None), plain, [normal(14, 11).requires_grad_()], device)


@pytest.mark.parametrize("encoder", [ENCODERS[1], ENCODERS[-1]], ids=["gcn", "sage"])
@pytest.mark.parametrize("full_batch", [False, True])
def test_weighted_training_gives_the_dense_output_and_gradients(device, encoder, full_batch):
    graph = small_graph(nodes=12, edges=20, weighted=True)
    sampler = {"full_batch": full_batch, "batch_size": 5, "num_neighbors": graph.manifest["counts"]["max_degree"]}
    assert_equals_dense_maths(graph, trainer_for(graph, {"encoder": encoder, "sampler": sampler}, device_at(device)))


def test_a_weighted_sample_is_unbiased_and_a_walk_follows_the_weights():
    graph = small_graph(nodes=12, edges=60, weighted=True)
    total = torch.zeros(12, 12).double()
    topology = graph.adjacency.normalised("mean")
    nodes = torch.arange(12).int()
    visits = total.clone()
    draws = 3000
    for key in map(Key.of, range(draws)):
        index, weight = cpu.sample(topology, nodes, 3, key, None)
        total.scatter_add_(1, index.long(), weight.double())
        visits[nodes, walk_from(topology, nodes, 1, key)] += 1
    close(total / draws, normalised(dense(graph), "mean"), 0.06)
    close(visits[:-1] / draws, normalised(dense(graph), "mean")[:-1], 0.08)


@pytest.mark.parametrize("encoder", [ENCODERS[1], ENCODERS[-1]], ids=["gcn", "sage"])
@pytest.mark.parametrize("layout", [Layout(7, 3, "disk"), Layout(9, 5, "gpu", streamed_edges=20)])
def test_weighted_inference_is_exact(gpu, encoder, layout):
    space = workspace(small_graph(weighted=True), {"encoder": encoder, "embed": {"hops": 3, "unit_rows": False}})
    assert_exact(space, layout, gpu)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"))


def test_corruption_stays_within_each_type(shop):
    graph = prepare.load(prepare.find(str(shop)), RESOURCES)
    view = trainer_for(new_encoding({}, graph).view(graph, RESOURCES)).loader.batch(0).view().corrupted()
    moved = view.feature_rows(torch.arange(150).int()).tolist()
    for start, stop in map(graph.range_of, graph.kinds):
        assert sorted(moved[start:stop]) == list(range(start, stop)) != moved[start:stop]


def shop_job(shop, folder, method, device):
    settings = {"encoder": {"width": 16}, "sampler": {"batch_size": 32, "num_neighbors": 3}, "train": {"epochs": 2}}
    settings |= {
        "method": method,
        "evaluate": {"controls": False},
        "resources": {"device": device, "gpus_per_worker": 0.5},
    }
    return RunJob(str(folder / method), str(shop), None, settings)


def shop_work(workers, shop, folder, pretending):
    if pretending:
        from tests.pretend import PretendGpu, inserted
    with inserted(PretendGpu()) if pretending else nullcontext():
        for method in ("ggd", "grade"):
            execution.execute(shop_job(shop, folder, method, "cuda"), workers)


@pytest.mark.long
def test_two_workers_on_a_gpu_give_one_cpus_result(gpu, request, shop, tmp_path):
    in_worker_group(2, shop_work, shop, tmp_path / "two", "pretend" in request.fixturenames)
    for method in ("ggd", "grade"):
        execution.execute(shop_job(shop, tmp_path / "one", method, "cpu"), WorkerGroup())
        assert_alike(tmp_path / "two" / method, tmp_path / "one" / method)


def test_a_killed_job_resumes_to_the_same_bytes_and_its_exports_carry_the_type(cli, shop, tmp_path, monkeypatch):
    job = ["run", shop, *COMMON, "--memory", "200MB", "--epochs", 4, "--out"]
    log = tmp_path / "log"
    # The shared cache may hold eigenvectors that a GPU or a worker group found, with other rounding.
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "first"))
    finish(
        fork(die_at, "scalegcl.training.trainer.Trainer:advance", 8, [*job, tmp_path / "killed"], log=log),
        log,
        -signal.SIGKILL,
    )
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "empty"))
    assert "Resuming at step 6" in cli(*job, tmp_path / "killed").err
    cli(*job, tmp_path / "whole")
    killed, whole = (scalegcl.load_embeddings(tmp_path / name) for name in ("killed", "whole"))
    assert np.array_equal(killed.vectors, whole.vectors)

    cli("embed", tmp_path / "whole", "--out", tmp_path / "z.parquet")
    frame = pd.read_parquet(tmp_path / "z.parquet")
    assert frame["type"].value_counts().to_dict() == {"user": 90, "item": 60}
    items = scalegcl.load_embeddings(tmp_path / "z.parquet", type="item")
    assert items.ids.tolist() == list(range(60))
    close(items.vectors, whole.vectors[whole.types == "item"])
