"""GRADE's views against the distributions that the dense method defines."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from scipy import stats

from scalegcl.kernels.keys import Key
from scalegcl.machine.workers import WorkerGroup
from scalegcl.sampling import rewiring
from scalegcl.sampling.rewiring import Rewiring, Rule
from tests.support import adjacency, adjacency_of, dense

# With a threshold of 3, nodes 0, 1 and 2 are heads, and node 8 is isolated.
EDGES = np.array([[0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [1, 2], [1, 6], [2, 7], [2, 3], [6, 7]])
A = adjacency(EDGES, 9)
RULE = Rule(threshold=3, deletion=0.4)
DRAWS = 1500
H = torch.nn.functional.normalize(torch.randn(9, 3, generator=torch.Generator().manual_seed(2)) + 0.7)
S = (H @ H.T).double().clamp(0, 1).fill_diagonal_(0)
DEGREES = A.sum(1)


def view(rule=RULE, step=0, directions=H):
    return dense(
        Rewiring(adjacency_of(A), directions, rule).draw(
            Key.of(0, step), WorkerGroup(), lambda chunks: torch.cat(list(chunks))
        )
    )


@pytest.fixture(scope="module")
def views():
    return [view(step=step) for step in range(DRAWS)]


def subsets(weights, size):
    """The exact distribution of a weighted draw without replacement."""
    chances = Counter()
    candidates = weights.nonzero().flatten().tolist()
    for order in permutations(candidates, min(size, len(candidates))):
        chance = 1.0
        left = float(weights.sum())
        for u in order:
            chance = chance * float(weights[u]) / left
            left = left - float(weights[u])
        chances[frozenset(order)] += chance
    return chances


def assert_distributed(samples, chances):
    counts = Counter(samples)
    assert all(chances.get(outcome, 0) > 0 for outcome in counts)
    common = [outcome for outcome in chances if chances[outcome] * len(samples) >= 5]
    observed = [counts[each] for each in common]
    expected = [chances[each] * len(samples) for each in common]
    observed[0] = len(samples) - sum(observed[1:])
    expected[0] = len(samples) - sum(expected[1:])
    assert len(common) > 1 and stats.chisquare(observed, expected).pvalue > 0.001


def members(row):
    return frozenset(row.nonzero().flatten().tolist())


@pytest.mark.parametrize("draws", [1, 3])
def test_the_partner_is_drawn_in_proportion_to_similarity(draws):
    drawer = Rewiring(adjacency_of(A), H, Rule(3, 0.4, partner_draws=draws))
    tails = torch.tensor([3, 8])
    found = torch.stack([drawer.partners(tails, Key.of(0, step))[0] for step in range(DRAWS // draws)])
    for v, partners in zip(tails, found.T, strict=True):
        values, order = S[v].sort()
        best_of = ((values / values.sum()).cumsum(0) ** draws).diff(prepend=torch.zeros(1))
        assert_distributed(partners.tolist(), dict(zip(order.tolist(), best_of.tolist(), strict=True)))


@pytest.mark.parametrize("v", [3, 4, 6, 8])
def test_a_tails_neighbours(views, v):
    chances = Counter()
    sizes = DEGREES[DEGREES >= 3].int().tolist()
    for m in S[v].nonzero().flatten():
        mixing = min(float(S[v, m]), 0.5)
        weights = (1 - mixing) * A[v] / DEGREES[v].clamp(min=1) + mixing * A[m] / DEGREES[m].clamp(min=1)
        weights[v] = 0
        for size in sizes:
            for subset, chance in subsets(weights, size).items():
                chances[subset] += chance * float(S[v, m] / S[v].sum()) / len(sizes)
    assert_distributed([members(each[v]) for each in views], chances)


@pytest.mark.parametrize(("v", "kept"), [(0, 3), (2, 2)])
def test_a_heads_kept_set(views, v, kept):
    assert_distributed([members(each[v]) for each in views], subsets(A[v] * (S[v] + rewiring.TINY), kept))


def test_a_head_gains_no_neighbour_and_nobody_gets_one_twice(views):
    for each in views:
        assert (each[:3] <= A[:3]).all() and each[:3].sum(1).tolist() == [3, 1, 2]
        assert each.max() == 1 and each.trace() == 0


def test_the_ablations_take_the_most_similar():
    drawn = view(Rule(3, 0.4, random_interpolation=False, random_deletion=False))
    assert drawn[0].sum() == 3 and drawn[0] @ S[0] == pytest.approx((A[0] * S[0]).topk(3).values.sum())
    for v in range(3, 9):
        assert members(drawn[v]) <= members(A[v] + A[S[v].argmax()])
    partners, _ = Rewiring(adjacency_of(A), H, Rule(3, 0.4, random_interpolation=False)).partners(
        torch.arange(9), Key.of(0)
    )
    assert torch.equal(partners, S.argmax(1))


def test_without_similarity_tails_keep_their_neighbours_and_heads_their_share():
    drawn = view(directions=torch.eye(9))
    assert torch.equal(drawn[3:], A[3:]) and drawn[:3].sum(1).tolist() == [3, 1, 2]


def test_without_heads_the_size_is_the_threshold():
    assert torch.stack([view(Rule(6, 0.4), step).sum(1) for step in range(30)]).max() == 6


def test_a_view_does_not_depend_on_how_its_rows_are_cut(views, monkeypatch):
    monkeypatch.setattr(rewiring, "SPAN_EDGES", 2)
    assert all(torch.equal(view(step=step), views[step]) for step in range(10))
