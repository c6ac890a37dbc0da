import pytest
import torch

from scalegcl.kernels.keys import Key
from scalegcl.sampling.walks import walk_ends
from tests.support import adjacency, close, normalised, random_edges, topology_of


@pytest.mark.parametrize("steps", [1, 3])
def test_ends_follow_the_power_of_the_transition_matrix(steps):
    a = adjacency(random_edges(12, 20), 12)
    graph, nodes, seen = topology_of(a), torch.arange(12, dtype=torch.int32), torch.zeros(12, 12)
    for step in range(2000):
        seen[nodes, walk_ends(graph.indptr, graph.indices, nodes, steps, Key.of(0, step))] += 1
    transition = normalised(a, "mean") + torch.diag(a.sum(1) == 0)
    assert transition[-1, -1] == 1
    close(seen / 2000, transition.matrix_power(steps), 0.04)


def test_without_edges_every_node_stays():
    graph, nodes = topology_of(torch.zeros(3, 3)), torch.arange(3, dtype=torch.int32)
    assert walk_ends(graph.indptr, graph.indices, nodes, 2, Key.of(0)).tolist() == [0, 1, 2]
