import numpy as np
import pytest
import torch

import scalegcl
from scalegcl import kernels
from scalegcl.kernels import cpu
from scalegcl.resources import CPU
from tests.support import CONTRAST, close, small_graph, trainer_for

SETTINGS = {"encoder.layers": 3, "sampler": {"batch_size": 8, "num_neighbors": 2}, "ggd.edge_drop": 0.1}


def losses(trainer, steps):
    for _ in range(steps):
        trainer.advance()
    trainer.read_losses()
    return torch.tensor(trainer.losses)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "options"),
    [(torch.float32, 1e-4, {}), (torch.float16, 1e-2, {}), (torch.float32, 1e-4, CONTRAST)],
)
def test_training_on_the_triton_kernels_follows_the_cpu(triton_device, monkeypatch, dtype, tolerance, options):
    graph, settings = small_graph(nodes=20), SETTINGS | options
    actual = losses(trainer_for(graph, settings, triton_device, padded=True, dtype=dtype), 4)
    monkeypatch.setattr(kernels, "backend", lambda _: cpu)
    close(actual, losses(trainer_for(graph, settings, CPU), 4), tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("full_batch", [False, True])
@pytest.mark.parametrize("options", [{}, CONTRAST])
def test_a_replayed_cuda_graph_equals_eager_steps(full_batch, options):
    graph, settings = small_graph(nodes=60), SETTINGS | options | {"sampler.full_batch": full_batch}
    replayed = trainer_for(graph, settings, torch.device("cuda", 0))
    eager = trainer_for(graph, settings | {"resources.cuda_graphs": False}, torch.device("cuda", 0))
    close(losses(replayed, 20), losses(eager, 20), 1e-4)
    assert replayed.gradients.recording is not None


@pytest.mark.gpu
@pytest.mark.parametrize("graph_place", ["gpu", "host", "disk"])
@pytest.mark.parametrize("feature_place", ["gpu", "host", "disk"])
def test_placement_does_not_change_the_result(graph_place, feature_place):
    graph, places = small_graph(nodes=60), {"resources": {"graph": graph_place, "features": feature_place}}
    actual = losses(trainer_for(graph, SETTINGS | CONTRAST | places, torch.device("cuda", 0)), 10)
    close(actual, losses(trainer_for(graph, SETTINGS | CONTRAST, CPU), 10), 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_memory", ["auto", "200MB"])
def test_the_whole_job_on_a_card_matches_the_cpu(tmp_path, gpu_memory):
    options = {"epochs": 1, "settings": {"sampler.batch_size": 256}}
    on_card = scalegcl.run("demo", tmp_path / "gpu", device="cuda", gpu_memory=gpu_memory, **options)
    on_cpu = scalegcl.run("demo", tmp_path / "cpu", device="cpu", **options)
    assert on_card["test"]["accuracy"] == pytest.approx(on_cpu["test"]["accuracy"], abs=0.02)
    one, other = (scalegcl.load_embeddings(tmp_path / name).vectors for name in ("gpu", "cpu"))
    assert np.mean(np.sum(one * other, axis=1)) > 0.99
