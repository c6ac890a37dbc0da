import pytest
import torch

from scalegcl import kernels
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from tests.support import adjacency, close, normalised, random_edges, topology_of


@pytest.mark.parametrize("steps", [1, 3])
def test_ends_follow_the_power_of_the_transition_matrix(steps):
    a = adjacency(random_edges(12, 20), 12)
    graph = topology_of(a)
    nodes = torch.arange(12, dtype=torch.int32)
    seen = torch.zeros(12, 12)
    for step in range(2000):
        seen[nodes, cpu.walk(graph.indptr, graph.indices, nodes, steps, Key.of(0, step))] += 1
    transition = normalised(a, "mean") + torch.diag(a.sum(1) == 0)
    assert transition[-1, -1] == 1
    close(seen / 2000, transition.matrix_power(steps), 0.04)


def test_without_edges_every_node_stays(device):
    graph = topology_of(torch.zeros(3, 3), device=device)
    nodes = torch.arange(3, dtype=torch.int32, device=device)
    assert kernels.of(device).walk(graph.indptr, graph.indices, nodes, 2, Key.of(0)).tolist() == [0, 1, 2]


def test_the_cpu_and_triton_take_the_same_walks(triton_device):
    a = adjacency(random_edges(300, 900), 300)
    nodes = torch.arange(300, dtype=torch.int32)
    key = Key.of(2**62, 3)
    here = topology_of(a)
    there = topology_of(a, device=triton_device)
    ends = kernels.of(triton_device).walk(there.indptr, there.indices, nodes.to(triton_device), 3, key)
    assert torch.equal(ends.cpu(), cpu.walk(here.indptr, here.indices, nodes, 3, key))
