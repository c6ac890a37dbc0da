"""Several workers against one, over gloo. tests/distributed does the same through Ray."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import scalegcl
from scalegcl import config
from scalegcl.inference.tiles import FileTiles
from scalegcl.machine.workers import WorkerGroup
from scalegcl.methods.registry import METHODS, TRAINED
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import Destination, RunJob
from tests.processes import in_worker_group
from tests.support import CONTRAST, close, small_graph, trainer_for, workspace

# 41 nodes in batches of 8 leave a last batch of one seed for three workers.
SETTINGS = {
    "encoder.width": 8,
    "sampler": {"batch_size": 8, "num_neighbors": 3, "full_batch": False},
    "train.epochs": 2,
}
GROUPED = config.merge(CONTRAST, {"ggd.contrast_group": 4})  # Each group has seeds of two workers.
CASES = [(method, full_batch) for method in TRAINED for full_batch in (False, True)]


def gradients(graph, workers, method, full_batch):
    """At a whole batch and at the short one, early and late in training, all from the initial weights."""
    settings = SETTINGS | {"method": method, "sampler.full_batch": full_batch} | (GROUPED if method == "ggd" else {})
    trainer = trainer_for(graph, settings, workers=workers)
    steps = []
    for step in (0, 5, 6, 11):
        trainer.method.before_step(step)
        steps.append(workers.all_reduce(trainer.gradients.flat(trainer.loader.batch(step))))
    return steps


def job(graph, out, method):
    return RunJob(
        str(out), str(graph.folder), None, config.merge(SETTINGS, {"method": method, "resources.device": "cpu"})
    )


OWN_ROWS = {"encoder": {"skip": True, "kind": "sage"}, "embed.own_share": 0.25}
# The workers on each host, the format, and settings.
EXPORTS = {
    "one host": (3, "npy", OWN_ROWS),
    "three hosts": (1, "npy", {}),
    "shards": (1, "parquet", {"embed.precision": "float16"}),
    "files": (3, "npy", OWN_ROWS | {"resources.tiles": "disk"}),
}


def export_job(graph, out, destination, settings):
    plain = job(graph, out, "ggd")
    return replace(
        plain,
        export=destination,
        overrides=config.merge(plain.overrides, {"evaluate.controls": False, "output.spectral": 6}, settings),
    )


def work(workers, graph, folder):
    results = {case: gradients(graph, workers, *case) for case in CASES}
    with patch.object(FileTiles, "writing", side_effect=AssertionError("tiles that fit are not written")):
        for method in METHODS:
            execution.execute(job(graph, folder / method, method), workers)
    for name, (local_size, format, settings) in EXPORTS.items():
        workers.local_size = local_size
        destination = Destination(str(folder / f"{name}.{format}"), format)
        with patch("scalegcl.planning.inference.MOST_ROWS", 4), patch("scalegcl.planning.inference.MOST_COLUMNS", 2):
            execution.execute(export_job(graph, folder / name, destination, settings), workers)
    try:
        execution.execute(job(graph, folder / f"unshared-{workers.rank}", "ggd"), workers)
    except scalegcl.InputError as error:
        (folder / f"error-{workers.rank}").write_text(str(error))
    if workers.is_rank_0:
        torch.save(results, folder / "gradients")


@pytest.fixture(scope="module")
def three_workers(tmp_path_factory):
    graph = small_graph(nodes=41, edges=250, labelled=True)
    folder = tmp_path_factory.mktemp("worker group")
    in_worker_group(3, work, graph, folder)
    return graph, folder


@pytest.mark.parametrize("case", CASES, ids=str)
def test_three_workers_give_one_workers_gradients(three_workers, case):
    graph, folder = three_workers
    for shared, alone in zip(
        torch.load(folder / "gradients")[case], gradients(graph, WorkerGroup(), *case), strict=True
    ):
        close(shared, alone, 1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_three_workers_give_one_workers_embeddings_and_baselines(three_workers, tmp_path, monkeypatch, method):
    monkeypatch.setenv("SCALEGCL_CACHE", f"{tmp_path}-cache")  # or the baselines would be remembered
    graph, folder = three_workers
    alone = execution.execute(job(graph, tmp_path, method), WorkerGroup())
    close(scalegcl.load_embeddings(folder / method).vectors, scalegcl.load_embeddings(tmp_path).vectors, 2e-3)
    assert json.loads((folder / method / "metrics.json").read_text())["controls"] == alone["controls"]


def test_workers_that_do_not_share_the_run_all_say_so(three_workers):
    assert all("cannot see what worker" in (three_workers[1] / f"error-{rank}").read_text() for rank in range(3))


@pytest.mark.parametrize("name", EXPORTS)
def test_three_workers_export_what_one_does_from_the_same_model(three_workers, cli, tmp_path, name):
    _, folder = three_workers
    cli("embed", folder / name, "--out", tmp_path / "alone.npy", "--device", "cpu")
    alone = scalegcl.load_embeddings(tmp_path / "alone.npy")
    for path in (folder / name, folder / f"{name}.{EXPORTS[name][1]}"):
        shared = scalegcl.load_embeddings(path)
        assert shared.ids.tolist() == alone.ids.tolist()
        close(shared.vectors, alone.vectors, 2e-3 if name == "shards" else 1e-5)
        cli("verify", path)


def gradient_of_a_large_batch(workers, graph, file):
    settings = config.resolve({"sampler.batch_size": 8192, "encoder.width": 32}, graph.shape)
    assert config.options_of(settings).contrast
    space = replace(workspace(graph, workers=workers), settings=settings)
    trainer = new_trainer(space, new_encoder(space))
    gradient = workers.all_reduce(trainer.gradients.flat(trainer.loader.batch(0)))
    if workers.is_rank_0:
        torch.save(gradient, file)


def test_two_workers_give_one_workers_gradients_at_a_batch_of_8192(tmp_path):
    graph = small_graph(nodes=9000, edges=30_000)
    in_worker_group(2, gradient_of_a_large_batch, graph, tmp_path / "two")
    gradient_of_a_large_batch(WorkerGroup(), graph, tmp_path / "one")
    close(torch.load(tmp_path / "two"), torch.load(tmp_path / "one"), 1e-4)
