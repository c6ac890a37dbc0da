from dataclasses import replace

import pytest
import torch

from scalegcl import kernels
from scalegcl.kernels import cpu
from tests.support import CONTRAST, close, device_at, losses, small_graph, trainer_for

SETTINGS = {"encoder.layers": 3, "sampler": {"batch_size": 8, "num_neighbors": 2}, "ggd.edge_drop": 0.1}


@pytest.mark.parametrize(
    ("half", "tolerance", "options"), [(False, 1e-4, {}), (True, 1e-2, {}), (False, 1e-4, CONTRAST)], ids=str
)
def test_training_on_the_triton_kernels_follows_the_cpu(triton_device, monkeypatch, half, tolerance, options):
    graph = small_graph(nodes=20)
    settings = SETTINGS | options
    device = device_at(triton_device)
    if half:
        device = replace(device, dtype=torch.float16, fused_inputs=kernels.FUSED_INPUTS)
    actual = losses(trainer_for(graph, settings, device), 4)
    monkeypatch.setattr(kernels, "of", lambda _: cpu)
    close(actual, losses(trainer_for(graph, settings), 4), tolerance)
