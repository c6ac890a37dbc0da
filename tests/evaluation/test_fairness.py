import numpy as np
import pytest
from scipy.stats import binomtest

import scalegcl
from scalegcl.evaluation.fairness import fairness, wilson_interval


def test_a_worked_example():
    degrees = np.array([1, 1, 2, 2, 2, 2, 4, 70])
    correct = np.array([1, 0, 1, 1, 1, 0, 1, 0], bool)
    scores = fairness(degrees, correct, threshold=4)
    assert scores["group_mean"] == pytest.approx(0.75) and scores["bias"] == pytest.approx(np.var([0.5, 0.75, 1]))
    assert scores["slope"] == pytest.approx(np.polyfit([1, 2, 4], [0.5, 0.75, 1], 1)[0])
    assert (scores["tail_accuracy"], scores["head_accuracy"], scores["micro_f1"]) == pytest.approx((4 / 6, 0.5, 5 / 8))
    assert [(each["from"], each["to"], each["count"]) for each in scores["buckets"]] == [
        (1, 1, 2),
        (2, 3, 4),
        (4, 7, 1),
        (64, 127, 1),
    ]
    assert scores["buckets"][1]["interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)


def test_chance_is_what_shuffling_gives():
    rng = np.random.default_rng(0)
    degrees = rng.geometric(0.2, 400)
    correct = rng.random(400) < 0.3 + 0.05 * degrees
    shuffled = [fairness(degrees, rng.permutation(correct), 9) for _ in range(100)]
    scores = fairness(degrees, correct, 9)
    assert scores["chance"]["bias"] == pytest.approx(np.mean([each["bias"] for each in shuffled]), rel=0.1)
    assert scores["chance"]["slope_deviation"] == pytest.approx(np.std([each["slope"] for each in shuffled]), rel=0.25)
    assert scores["slope"] > 2 * scores["chance"]["slope_deviation"]


@pytest.mark.parametrize("degree", [3, 80])
def test_what_is_undefined_is_null(degree):
    scores = fairness(np.full(5, degree), np.ones(5, bool), 9)
    assert scores["bias"] is scores["slope"] is scores["head_accuracy" if degree < 9 else "tail_accuracy"] is None


def test_every_method_and_baseline_is_split_at_the_same_degree(tmp_path):
    runs = [scalegcl.run("demo@0.1", tmp_path / name, method=name, epochs=1) for name in ("ggd", "grade")]
    rows = [row["fairness"] for run in runs for row in (run, *run["controls"].values())]
    assert len(rows) == 12 and len({(row["threshold"], row["tail_count"], row["head_count"]) for row in rows}) == 1


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 7), (3, 7), (7, 7), (999, 1000)])
def test_wilsons_interval_is_scipys(hits, count):
    assert wilson_interval(hits, count) == pytest.approx(
        binomtest(hits, count).proportion_ci(method="wilson"), abs=1e-15
    )
