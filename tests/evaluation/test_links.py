import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import scalegcl
from scalegcl.evaluation.links import predict_links, ranking_scores
from scalegcl.graph.holdout import hold_out
from scalegcl.kernels import cpu
from scalegcl.sources import prepare
from tests.sources.tables.support import edges_of, ids_of, load
from tests.support import RESOURCES, dense, random_edges, small_graph, store


def test_ties_count_as_chance():
    scores = ranking_scores(torch.zeros(3), torch.zeros(3, 9), torch.ones(3, 9, dtype=torch.bool))
    assert scores == pytest.approx({"auc": 0.5, "mrr": np.mean(1 / np.arange(1, 11))})
    others, usable = torch.tensor([[3.0, 2, 1, 0, 9]]), torch.tensor([[True] * 4 + [False]])
    expected = {"auc": roc_auc_score([1, 0, 0, 0, 0], [2, 3, 2, 1, 0]), "mrr": (1 / 2 + 1 / 3) / 2}
    assert ranking_scores(torch.tensor([2.0]), others, usable) == pytest.approx(expected)


def test_negatives_are_never_edges():
    graph = small_graph(nodes=60, edges=900)
    a = dense(graph).float().fill_diagonal_(1)
    scores = predict_links(lambda v, u, others: (a[v, u], a[v][:, others]), graph, hold_out(graph, 0.3))
    assert scores["test"] == scores["valid"] == {"auc": 1, "mrr": pytest.approx(1)}


def test_a_pairs_ids_decide_whether_it_is_held_out():
    edges, held = random_edges(300, 3000) + 50, []
    for extra in ([], [[1, 2], [3, 60]]):
        graph = load("".join(f"{u},{v}\n" for u, v in [*extra, *edges[:, :: -1 if extra else 1]]))
        holdout, ids = hold_out(graph, 0.2), np.array(ids_of(graph))
        valid, test = (set(map(frozenset, ids[pairs].tolist())) for pairs in (holdout.valid, holdout.test))
        assert edges_of(holdout.graph) == edges_of(graph) - valid - test and not valid & test
        assert len(test) == pytest.approx(0.1 * len(edges_of(graph)), rel=0.2)
        held.append({pair for pair in test if min(pair) >= 50})
    assert held[0] == held[1]


def test_held_out_edges_reach_only_the_final_export(tmp_path, monkeypatch):
    demo, seen = prepare.load(prepare.find("demo@0.2"), RESOURCES), []
    graph = store(dense(demo).nonzero().numpy(), np.array(demo.features))
    for name in ("sample", "propagate"):
        kernel = getattr(cpu, name)
        monkeypatch.setattr(
            cpu,
            name,
            lambda topology, *rest, kernel=kernel: seen.append(len(topology.indices)) or kernel(topology, *rest),
        )
    settings = {"encoder.width": 32, "sampler.batch_size": 1000, "embed.hops": 3}
    metrics = scalegcl.run(graph.folder, tmp_path, epochs=1, device="cpu", settings=settings)

    links = metrics["link_prediction"]
    whole, reduced = graph.shape.edges, graph.shape.edges - 2 * links["held_out"]
    assert seen[:9] == [reduced] * 4 + [whole] * 5 and set(seen[9:]) == {reduced}
    assert metrics["test"] is metrics["fairness"] is None
    assert set(links["controls"]) == {"features", "propagated", "untrained", "popularity"}
    assert links["test"]["auc"] > links["controls"]["features"]["test"]["auc"] > 0.5
