import numpy as np
import pytest

from scalegcl.base.settings import EvaluateSettings
from scalegcl.graph.splits import choose_split
from scalegcl.sources import prepare
from tests.support import RESOURCES

SIZES = {"random": [500, 500, 4000], "supervised": [3600, 400, 1000], "semi-supervised": [160, 500, 1000]}


@pytest.mark.parametrize("name", SIZES)
def test_the_parts_are_disjoint_and_of_the_stated_sizes(name):
    split = choose_split(prepare.load(prepare.find("demo"), RESOURCES), EvaluateSettings(split=name))
    assert list(split.sizes.values()) == SIZES[name]
    assert len(np.unique(np.concatenate([split.train, split.valid, split.test]))) == sum(SIZES[name])


def test_grades_two_splits_share_test_nodes_of_degree_below_50():
    graph = prepare.load(prepare.find("demo"), RESOURCES)
    full, semi = (choose_split(graph, EvaluateSettings(split=name)) for name in ("supervised", "semi-supervised"))
    assert np.array_equal(full.test, semi.test)
    assert graph.degrees(full.test).max() < 50 < graph.manifest["counts"]["max_degree"]
    assert np.bincount(graph.labels[semi.train]).tolist() == [20] * 8
