"""Synthetic nodes whose label is one faint direction among many features, which pretraining has no reason to keep."""

import numpy as np
import pandas as pd
import pytest
import torch

import scalegcl
from scalegcl.base.errors import Interrupted
from scalegcl.modelling.fine_tuning import FineTuner
from tests.support import close, write_shop

COUNT = 1200
RNG = np.random.default_rng(0)
X = RNG.standard_normal((COUNT, 48)) * np.linspace(3, 1, 48)
EDGES = pd.DataFrame({"source": np.arange(COUNT), "target": np.arange(COUNT) ^ 1})
SPLIT = np.array(["train", "train", "valid", "test"])[RNG.integers(4, size=COUNT)]


def pretrained(labels, folder):
    graph = scalegcl.prepare(EDGES, pd.DataFrame({"id": range(COUNT), "label": labels, "split": SPLIT}), features=X)
    return graph, scalegcl.fit(graph, out=folder / "start", epochs=2, controls=False, settings={"encoder.width": 32})


def tuned(graph, start, out, epochs=26):
    settings = {"train.init_from": start.__fspath__(), "train.learning_rate": 0.01}
    return scalegcl.fit(graph, out=out, method="supervised", epochs=epochs, controls=False, settings=settings)


def test_it_gains_from_the_starts_score_and_a_killed_job_ends_alike(tmp_path, monkeypatch):
    graph, start = pretrained((X[:, -1] > 0).astype(int), tmp_path)
    model = tuned(graph, start, tmp_path / "tuned")
    record = model.metrics["fine_tuning"]
    assert record["start"] == pytest.approx(start.metrics["valid"]["auc"], abs=1e-3)
    assert record["best"] == pytest.approx(model.metrics["valid"]["auc"], abs=1e-3)
    assert model.metrics["test"]["auc"] > start.metrics["test"]["auc"] + 0.02 and not model.metrics["refresh"]

    score = FineTuner._score
    looks = []

    def dying(self, model):
        looks.append(model)
        if len(looks) == 4:
            raise Interrupted
        return score(self, model)

    monkeypatch.setattr(FineTuner, "_score", dying)
    with pytest.raises(Interrupted):
        tuned(graph, start, tmp_path / "killed")
    close(tuned(graph, start, tmp_path / "killed").embeddings().vectors, model.embeddings().vectors)


def test_without_a_gain_it_stops_and_keeps_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr("scalegcl.modelling.fine_tuning.LEVEL_WITHIN", 0.2)
    graph, start = pretrained(RNG.integers(2, size=COUNT), tmp_path)
    model = tuned(graph, start, tmp_path / "tuned", epochs=100)
    assert model.metrics["steps"] == 128 and "the start was kept" in repr(model)
    close(model.embeddings().vectors, start.embeddings().vectors)


def test_pygs_data_holds_all_that_the_encoder_takes_in_any_order(tmp_path):
    encoder = scalegcl.to_pyg(scalegcl.fit(write_shop(tmp_path), out=tmp_path / "run", epochs=1, controls=False))
    data = encoder.data
    whole = encoder(data.x, data.edge_index, data.edge_weight)
    close(whole, encoder(None, data.edge_index, data.edge_weight))
    order = torch.randperm(data.num_nodes)
    shuffled = data.subgraph(order)
    close(encoder(shuffled.x, shuffled.edge_index, shuffled.edge_weight), whole[order])
    assert int((data.y >= 0).sum()) == 90 == int((data.train_mask | data.val_mask | data.test_mask).sum())
