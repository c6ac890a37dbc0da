import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import ndcg_score, roc_auc_score

import scalegcl
from scalegcl import config
from scalegcl.evaluation.holdout import hold_out
from scalegcl.evaluation.links import LinkPrediction, Ranker, ranking_scores
from scalegcl.kernels import cpu
from scalegcl.machine.device import CPU
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.graphs import new_encoding
from scalegcl.sources import prepare
from scalegcl.sources.tables.lookups import read_pairs
from scalegcl.sources.tables.spec import Tables
from tests.sources.tables.support import edges_of, ids_of, load
from tests.support import RESOURCES, adjacency, close, dense, random_edges, small_graph, store, write_shop


def test_ties_count_as_chance():
    scores = ranking_scores(torch.zeros(3), torch.zeros(3, 9), torch.ones(3, 9, dtype=torch.bool))
    close(scores, [[0.5, np.mean(1 / np.arange(1, 11))]] * 3)
    others = torch.tensor([[3.0, 2, 1, 0, 9]])
    usable = torch.tensor([[True] * 4 + [False]])
    expected = roc_auc_score([1, 0, 0, 0, 0], [2, 3, 2, 1, 0]), (1 / 2 + 1 / 3) / 2
    close(ranking_scores(torch.tensor([2.0]), others, usable), [expected])


def ranker_of(asking, rows):
    def blocks(span):
        return ((first, rows[first : min(first + 25, span[1])]) for first in range(*span, 25))

    return Ranker(asking.__getitem__, rows.__getitem__, blocks, WorkerGroup(), CPU, by_cosine=False)


def test_negatives_are_never_edges():
    graph = small_graph(nodes=60, edges=900)
    holdout = hold_out(graph, 0.3)
    ranker = ranker_of(dense(graph).float().fill_diagonal_(1), torch.eye(60))
    scores = LinkPrediction(graph, holdout.valid, holdout.test, 60)(ranker)
    assert scores["test"] == scores["valid"] == pytest.approx(dict.fromkeys(["auc", "mrr", "recall", "ndcg"], 1))


def test_recall_and_ndcg_are_over_all_the_unlinked_items_and_equal_scikit_learns(tmp_path):
    graph = prepare.load(prepare.find(str(write_shop(tmp_path))), RESOURCES)
    holdout = hold_out(graph, 0.4)
    z = torch.randn(150, 8, generator=torch.Generator().manual_seed(0))
    found = LinkPrediction(graph, holdout.valid, holdout.test, 5)(ranker_of(z, z))["test"]

    users, items = (slice(*graph.range_of(kind)) for kind in ("user", "item"))
    wanted = adjacency(holdout.test, 150)[users, items]
    scores = (z @ z.T)[users, items].masked_fill(dense(graph)[users, items].bool() & ~wanted.bool(), -1e9)
    wanted, scores = wanted[wanted.any(1)], scores[wanted.any(1)]
    assert found["ndcg"] == pytest.approx(ndcg_score(wanted, scores, k=5))
    assert found["recall"] == pytest.approx((wanted.gather(1, scores.topk(5).indices).sum(1) / wanted.sum(1)).mean())


def test_the_latest_edges_are_held_out_where_there_is_a_time(tmp_path):
    graph = prepare.load(prepare.find(str(write_shop(tmp_path))), RESOURCES)
    first = pd.read_csv(tmp_path / "orders.csv").groupby(["user", "item"])["time"].min().sort_values()
    holdout = hold_out(graph, 0.2, "time")
    ids = np.array(ids_of(graph)).astype(int)
    order = slice(None, None, 1 if graph.kinds[0] == "user" else -1)
    valid, test = ({tuple(pair[order]) for pair in ids[pairs].tolist()} for pairs in (holdout.valid, holdout.test))
    assert test == set(first.index[-len(test) :]) and valid | test == set(first.index[-int(0.2 * len(first)) :])
    graph = new_encoding({}, graph).view(graph, RESOURCES)
    assert config.resolve({}, graph.shape, graph).train.holdout_by == "time"


def test_the_users_test_edges_are_kept_from_training_and_scored(cli, tmp_path):
    shop = write_shop(tmp_path)
    file = tmp_path / "later.csv"
    later = pd.read_csv(tmp_path / "orders.csv").drop_duplicates(["user", "item"])[-100:]
    file.write_text(later[["item", "user"]].to_csv(index=False, sep=";") + "1;nobody\n")
    job = "run", shop, "--epochs", 1, "--set", "encoder.width=16", "--json", "--out"
    metrics = json.loads(cli(*job, tmp_path / "hidden", "--test-edges", file).out)
    links = metrics["link_prediction"]
    assert (links["held_out"], links["chosen"], links["queries"]) == (100, "by the user", later["user"].nunique())
    assert ["not in the graph" in warning for warning in metrics["warnings"] if "later.csv" in warning] == [True]
    pd.read_csv(tmp_path / "orders.csv").drop_duplicates(["user", "item"])[:50].to_csv(file, index=False)
    assert "Training saw 50 of the edges" in cli("evaluate", tmp_path / "hidden", "--no-controls", status=2).err
    assert "controls = true" in (tmp_path / "hidden/config.toml").read_text()


def test_popularity_on_lightgcns_split_of_gowalla(datasets):
    folder = datasets("gowalla")
    tables = Tables(str(folder / "gowalla_train.npz"), source_type="user", target_type="item")
    graph = prepare.load(prepare.find(tables), RESOURCES)
    test = read_pairs(graph, str(folder / "gowalla_test.npz"), RESOURCES, [])
    scores = LinkPrediction(graph, test[:0], test, 20)(Ranker.by_popularity(graph))
    assert scores["test"]["recall"] == pytest.approx(0.04, abs=0.005)


def test_a_pairs_ids_decide_whether_it_is_held_out():
    edges = random_edges(300, 3000) + 50
    held = []
    for extra in ([], [[1, 2], [3, 60]]):
        graph = load("".join(f"{u},{v}\n" for u, v in [*extra, *edges[:, :: -1 if extra else 1]]))
        holdout = hold_out(graph, 0.2)
        ids = np.array(ids_of(graph))
        valid, test = (set(map(frozenset, ids[pairs].tolist())) for pairs in (holdout.valid, holdout.test))
        assert edges_of(holdout.graph) == edges_of(graph) - valid - test and not valid & test
        assert len(test) == pytest.approx(0.1 * len(edges_of(graph)), rel=0.2)
        held.append({pair for pair in test if min(pair) >= 50})
    assert held[0] == held[1]


def test_held_out_edges_reach_only_the_final_export(tmp_path, monkeypatch):
    demo = prepare.load(prepare.find("demo@0.2"), RESOURCES)
    seen = []
    graph = store(dense(demo).nonzero().numpy(), np.array(demo.features))
    for name in ("sample", "propagate"):
        kernel = getattr(cpu, name)
        monkeypatch.setattr(
            cpu,
            name,
            lambda topology, *rest, kernel=kernel: seen.append(len(topology.indices)) or kernel(topology, *rest),
        )
    settings = {
        "encoder": {"width": 32, "layers": 2},
        "sampler.batch_size": 1000,
        "embed.hops": 3,
        "output.parts": False,
    }
    metrics = scalegcl.run(graph.folder, tmp_path, epochs=1, device="cpu", settings=settings)

    links = metrics["link_prediction"]
    whole = graph.shape.edges
    reduced = graph.shape.edges - 2 * links["held_out"]
    assert seen[:9] == [reduced] * 4 + [whole] * 5 and set(seen[9:]) == {reduced}
    assert metrics["test"] is metrics["fairness"] is None
    assert set(links["controls"]) == {"features", "propagated", "stack", "spectral", "untrained", "popularity"}
    assert links["test"]["auc"] > links["controls"]["features"]["test"]["auc"] > 0.5
