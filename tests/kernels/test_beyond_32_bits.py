"""Offsets above 2^31, and matrices of more than 2^31 values. Sparse files make them cost nothing."""

import numpy as np
import pytest
import torch

from scalegcl import kernels
from scalegcl.graph.adjacency import Adjacency
from scalegcl.kernels.keys import Key
from scalegcl.kernels.topology import Activation, Affine, Block
from tests.support import close

FAR = 2**32 + 6
WIDTH = 64
ROWS = 2**32 // WIDTH + 8
LAST = [ROWS - 3, ROWS - 2, ROWS - 1]
VALUES = torch.arange(3.0 * WIDTH).view(3, WIDTH) % 17


@pytest.fixture
def sparse(tmp_path, device):
    def make(shape, dtype):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bin"
        return torch.from_numpy(np.memmap(path, dtype, "w+", shape=shape)).to(device)

    if device.type == "cuda" and torch.cuda.mem_get_info()[0] < 45 * 10**9:
        pytest.skip("a GPU has no sparse files, so this needs 45 GB of it")
    return make


@pytest.fixture
def x(sparse, request):
    matrix = sparse((ROWS, WIDTH), request.param)
    matrix[-3:] = VALUES.to(matrix)
    return matrix


def far_topology(sparse, device, members):
    """Three nodes, whose neighbours are stored beyond the 2^32nd edge."""
    indices = sparse((FAR + 4,), np.int32)
    indices[FAR:] = torch.tensor(members, dtype=torch.int32)
    return Adjacency(torch.tensor([0, 2, 3, 4], device=device) + FAR, indices).normalised("mean")


def test_sample(device, sparse):
    topology = far_topology(sparse, device, [1, 2, 2, 1])
    nodes = torch.arange(3, dtype=torch.int32, device=device)
    index, _ = kernels.backend(nodes).sample(topology, nodes, 2, Key.of(0), None)
    assert index.tolist() == [[0, 1, 2], [1, 2, 1], [2, 1, 2]]


@pytest.mark.parametrize("x", [np.float16], indirect=True)
def test_propagate(device, sparse, x, monkeypatch):
    if "gpu" in kernels.backend(x).__name__:
        monkeypatch.setattr("scalegcl.kernels.gpu.WINDOW", 2**30)  # The interpreter cannot launch two million windows.
    topology = far_topology(sparse, device, [*LAST, LAST[0]])
    out = torch.empty(3, WIDTH, device=device)
    expected = torch.stack([VALUES[:2].mean(0), VALUES[2], VALUES[0]])
    close(kernels.backend(x).propagate(topology, x, None, out), expected)


@pytest.mark.parametrize("x", [np.float32], indirect=True)
def test_gather_features_and_aggregate(device, x):
    index = torch.tensor([LAST], dtype=torch.int32, device=device)
    weight = torch.tensor([[1.0, 2, 4]], device=device)
    zeros = torch.zeros(WIDTH, device=device)
    ones = torch.ones(WIDTH, device=device)
    backend = kernels.backend(x)
    expected = weight.cpu() @ VALUES
    close(backend.gather_features(x, index, weight, Affine(zeros, ones), torch.float32), expected)
    close(backend.aggregate(x, Block(weight, index), Activation(zeros, ones[:1])), expected)
