"""`predict` on a synthetic graph of customers, whose labels have planted causes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error, precision_score, r2_score

from scalegcl.answers.predict import learning
from scalegcl.answers.predict.inputs import Builder, Inputs, Recipe
from scalegcl.answers.predict.known import Known
from scalegcl.answers.predict.predictor import Predictor
from scalegcl.answers.predict.reasons import contributions
from scalegcl.evaluation.tasks import task_of
from scalegcl.graph.store import Graph
from scalegcl.planning import inference
from scalegcl.storage.location import Location
from tests.support import close
from tests.tonight.support import command, prepared

COUNT = 1500
RNG = np.random.default_rng(0)
GROUP = np.arange(COUNT) // 10
SOURCE = np.repeat(np.arange(COUNT), 3)
TARGET = GROUP[SOURCE] * 10 + (SOURCE + RNG.integers(1, 10, len(SOURCE))) % 10
TARGET[::6] = RNG.integers(COUNT, size=len(TARGET[::6]))
EDGES = pd.DataFrame({"source": SOURCE, "target": TARGET}).query("source != target").drop_duplicates()
NODES = pd.DataFrame(RNG.standard_normal((COUNT, 3)).round(3), columns=["age", "spend", "visits"])
NODES = NODES.assign(plan=RNG.choice(["basic", "plus", "gold"], COUNT)).rename_axis("id").reset_index()
OUT = np.zeros((COUNT, COUNT))
OUT[EDGES["source"], EDGES["target"]] = 1
QUICK = "--epochs", 0, "--set", "encoder.width=32", "--set", "evaluate.enabled=false"


def means(matrix):
    return matrix / matrix.sum(1, keepdims=True).clip(1)


MEAN = means(np.maximum(OUT, OUT.T))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    command("run", prepared(folder, EDGES, NODES, "--undirected"), "--out", folder / "run", *QUICK)
    return folder / "run"


@pytest.fixture
def predict(cli, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run")

    def run(*options, status=0, out="p.parquet", **labels):
        """The even nodes' labels are given."""
        if labels:
            pd.DataFrame({"id": NODES["id"], **labels})[::2].to_csv(tmp_path / "labels.csv", index=False)
            options = "--labels", tmp_path / "labels.csv", *options
        printed = cli("predict", tmp_path / "run", "--out", tmp_path / out, "--json", *options, status=status)
        if status:
            return printed.err
        return json.loads(printed.out), (pd.read_csv if out.endswith("csv") else pd.read_parquet)(tmp_path / out)

    return run


def inputs_of(graph, known, work, memory=2**30):
    work.mkdir()
    builder = Builder(graph, Recipe.of(graph, {"columns": "all", "weights": True}), (0, COUNT), memory, work)
    inputs = Inputs.built(builder, known, task_of(np.array([0, 1]), 2), "fraud", ["no", "yes"])
    return pd.DataFrame(inputs(np.arange(COUNT)), columns=inputs.names)


@pytest.mark.parametrize("tiles", ["host", "disk"])
def test_summaries_and_labels_equal_dense_maths_and_no_label_returns_to_its_node(tmp_path, monkeypatch, tiles):
    if tiles == "disk":
        layout = inference.Layout(256, 4, "disk")
        monkeypatch.setattr("scalegcl.answers.predict.spreading.plan_means", lambda *_: (layout, 0))
    graph = Graph(prepared(tmp_path, EDGES, NODES, "--directed"))
    nodes = np.arange(0, COUNT, 2)
    known = Known(nodes, nodes // 2 % 3 % 2, (nodes // 2 % 10).astype(np.uint8))
    found = inputs_of(graph, known, tmp_path / "first")
    age = found["age"].to_numpy()
    close(found["mean age of neighbours"].to_numpy(), MEAN @ age, 2e-3)
    close(found["mean age of neighbours' neighbours"].to_numpy(), MEAN @ MEAN @ age, 2e-3)
    close(found["mean age of the nodes that link to it"].to_numpy(), means(OUT.T) @ age, 2e-3)
    close(found["highest age among neighbours"].to_numpy(), np.where(MEAN > 0, age, -9).max(1))
    sees = known.folds_of(np.arange(COUNT))[:, None] != known.folds
    walks = {
        "neighbours": MEAN,
        "nodes within a few links": np.linalg.matrix_power((MEAN + np.eye(COUNT)) / 2, 4) @ MEAN @ MEAN,
        "the nodes that link to the same nodes": means(OUT) @ means(OUT.T),
    }
    for who, walk in walks.items():
        weights = walk[:, nodes] * sees
        share = np.where(weights.any(1), weights @ known.truth / weights.sum(1).clip(1e-30), 0.5)
        close(found[f"share of {who} whose fraud is yes"].to_numpy(), share, 2e-3)

    known.truth[known.folds == 3] ^= 1
    changed = (inputs_of(graph, known, tmp_path / "second") != found).any(axis=1).to_numpy()
    assert changed.any() and not changed[nodes[known.folds == 3]].any()


def test_a_few_separable_frauds_are_flagged(predict):
    fraud = NODES["spend"].rank() > COUNT - 30
    about, found = predict(fraud=fraud.astype(int))
    assert about["scores"]["cross_validated"]["auc"] > 0.99 and found["learnt_from"].tolist() == [True, False] * 750
    assert found["prediction"][fraud].mean() > 0.8 and found["prediction"][~fraud].mean() < 0.01


def test_the_printed_scores_describe_the_file_at_any_threshold(predict):
    churn = np.where(NODES["age"] + np.random.default_rng(1).standard_normal(COUNT) > 1.3, "yes", "no")
    about, found = predict(churn=churn)
    low, flagged = predict("--threshold", 0.2)
    assert ((flagged["prediction"] == "yes") == (found["probability_yes"] >= 0.2)).all()
    for summary, rows in ((about, found), (low, flagged)):
        hidden = balanced_accuracy_score(churn[1::2], rows["prediction"][1::2])
        assert summary["scores"]["cross_validated"]["balanced_accuracy"] == pytest.approx(hidden, abs=0.05)
    (cut,) = (each for each in low["scores"]["cut_offs"] if each["threshold"] == 0.2)
    precision = precision_score(churn[1::2], flagged["prediction"][1::2], pos_label="yes")
    assert cut["precision"] == pytest.approx(precision, abs=0.08)
    assert found["probability_yes"][1::2].mean() == pytest.approx((churn[1::2] == "yes").mean(), abs=0.03)


def test_shuffled_labels_score_chance(predict):
    scores = predict(coin=np.random.default_rng(2).integers(2, size=COUNT))[0]["scores"]
    assert scores["verdict"]["outcome"] == "chance" and scores["cross_validated"]["auc"] < 0.56


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (NODES["age"].to_numpy(), r"^age \(high\)"),
        (MEAN @ NODES["spend"].to_numpy(), r"^mean spend of neighbours \(high\)"),
        (np.random.default_rng(3).standard_normal(150)[GROUP], r"^share of .* whose risk is 1 \(high\)"),
    ],
    ids=["column", "neighbours' mean", "neighbours' labels"],
)
def test_the_reasons_name_the_planted_cause(predict, cause, words):
    risk = cause > np.quantile(cause, 0.8)
    about, found = predict("--explain", risk=risk.astype(int))
    assert found[risk & (found["prediction"] == 1)]["reason_1"].str.contains(words).mean() > 0.8
    assert (about["scores"]["verdict"]["outcome"] == "ahead") == ("age" not in words)


def test_the_reasons_add_up_to_the_prediction(predict):
    about, _ = predict(tier=(NODES["age"] * NODES["spend"]).clip(-1, 1).round().astype(int) + 1)
    blend = Predictor.read(Location(about["classifier"])).blend.of_fold(0)
    vectors = torch.randn(20, len(blend.vector_centre))
    inputs = np.random.default_rng(0).standard_normal((20, len(blend.centre)), np.float32)
    added = contributions(blend, vectors, inputs, np.tile(np.float32([0, 0, 1]), (20, 1))).sum(1)
    assert blend.trees or blend.table_trees
    assert np.ptp(blend.outputs(vectors, inputs)[:, 2].numpy() - added) < 1e-3


def test_a_number_as_people_write_it_and_as_csv(predict):
    income = 50_000 + 9000 * (MEAN @ NODES["spend"]) + 4000 * NODES["age"].abs()
    about, found = predict(income=income.map("${:,.2f}".format), out="p.csv")
    scores = about["scores"]
    assert about["task"] == "number" and list(found) == ["id", "prediction", "learnt_from"]
    assert scores["cross_validated"]["r2"] > 0.9 > 0.4 > scores["table_alone"]["r2"]
    assert r2_score(income[1::2], found["prediction"][1::2]) > 0.9
    error = mean_absolute_error(income[1::2], found["prediction"][1::2])
    assert scores["cross_validated"]["mae"] == pytest.approx(error, rel=0.25)
    assert "is neither" in predict("--threshold", 0.3, out="p.csv", status=2)


def test_a_sample_of_the_labels_keeps_the_rare_class_and_the_probabilities(predict, monkeypatch):
    monkeypatch.setattr(learning, "MOST_ROWS", 300)
    rare = NODES["age"] + np.random.default_rng(1).standard_normal(COUNT) > 1.8
    about, found = predict(rare=rare)
    assert about["scores"]["nodes"] == 750 and about["scores"]["cross_validated"]["auc"] > 0.8
    assert found["probability_True"].mean() == pytest.approx(rare.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        ({"Plan": NODES["plan"]}, "plan"),
        ({"tier": NODES["plan"].map({"basic": 1, "plus": 2, "gold": 3})}, "plan"),
        ({"cents": 100 * NODES["spend"]}, "spend"),
    ],
)
def test_a_label_that_is_also_a_feature_is_refused(predict, labels, column):
    assert f"--ignore-columns {column}" in predict(status=2, **labels)


def test_each_target_is_kept_under_its_name_and_a_refreshed_run_has_them(cli, predict, trained, tmp_path):
    _, old = predict(old=NODES["age"] > 0)
    _, rich = predict(**{"../Rich": NODES["spend"] > 0})
    assert "../rich, old" in predict(status=2) and "no target young" in predict("--target", "young", status=2)
    pd.testing.assert_frame_equal(predict("--target", "OLD")[1], old)
    cli("verify", tmp_path / "run")
    start = "--set", f"train.init_from={tmp_path / 'run'}", "--set", "evaluate.enabled=false"
    cli("run", trained.parent / "graph", "--out", tmp_path / "next", "--epochs", 1, *start)
    cli("predict", tmp_path / "next", "--target", "../rich", "--out", tmp_path / "next.parquet")
    assert (pd.read_parquet(tmp_path / "next.parquet")["prediction"] == rich["prediction"]).mean() > 0.95


def test_two_files_of_a_column_called_label_are_two_targets(predict, tmp_path):
    for name, column in (("fraud", "age"), ("churn", "spend")):
        pd.DataFrame({"id": range(60), "label": NODES[column][:60] > 0}).to_csv(tmp_path / f"{name}.csv", index=False)
        predict("--labels", tmp_path / f"{name}.csv")
    assert "churn, label" in predict(status=2)
    (tmp_path / "other").mkdir()
    assert "--target" in predict("--labels", (tmp_path / "fraud.csv").rename(tmp_path / "other/churn.csv"), status=2)


def test_tonights_vectors_go_with_tonights_table(cli, predict, trained, tmp_path):
    predict(old=NODES["age"] > 0)
    nodes = NODES.assign(age=-NODES["age"])[::-1]
    tonight = prepared(tmp_path / "tonight", EDGES, nodes, "--undirected")
    _, found = predict("--graph", tonight)
    found = found.set_index("id")
    assert ((found["prediction"] == "True") == (nodes.set_index("id")["age"] > 0).loc[found.index]).mean() > 0.95
    assert (found["learnt_from"] == (found.index % 2 == 0)).all()

    (tmp_path / "ids.txt").write_text("3\n700\n8\n")
    cli("embed", tmp_path / "run", "--graph", tonight, "--out", tmp_path / "z.npy", "--ids", tmp_path / "ids.txt")
    export = "--embeddings", tmp_path / "z.npy"
    some = predict(*export)[1].set_index("id")
    pd.testing.assert_frame_equal(some, found.loc[some.index], atol=1e-5)
    moved = tonight.rename(tmp_path / "moved")
    assert "--graph" in predict(*export, status=2)
    assert "were not made from" in predict(*export, "--graph", trained.parent / "graph", status=2)
    assert len(predict(*export, "--graph", moved)[1]) == 3


def test_a_spreadsheet_gets_text_and_a_users_file_stays(predict, tmp_path):
    _, found = predict(kind=np.where(NODES["age"] > 0, "=cmd()", "plain"), out="p.csv")
    assert set(found["prediction"]) == {"'=cmd()", "plain"}
    assert "did not write it" in predict(out="labels.csv", status=2)
    assert "between 0 and 1" in predict("--threshold", 20, status=2)


def test_run_scores_a_numeric_label_as_ridge_regression_does(cli, tmp_path):
    label = 10 + 3 * NODES["age"] + np.random.default_rng(0).standard_normal(COUNT)
    graph = prepared(tmp_path, EDGES, NODES.assign(label=label))
    said = cli("run", graph, "--out", tmp_path / "run", *QUICK[:4]).out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert "R²" in said and "mean absolute error" in (tmp_path / "run/report.html").read_text()
    assert metrics["table"]["alone"]["test"] == pytest.approx({"r2": 0.9, "mae": 0.8}, abs=0.04)

    x = torch.randn(200, 5, dtype=torch.float64)
    y = label.to_numpy()[:200] + x[:, 0].numpy()
    task = task_of(y, 0)
    problem = task.problem(x.clone(), y, unit=False)
    probe = next(problem.probes([10.0]))
    streamed = problem.on_all(lambda: [(problem.centred(x.clone()), torch.tensor(y))], 200, probe)
    expected = Ridge(10 * float(x.var(0, correction=0).sum())).fit(x, y).predict(x)
    for each in (probe, streamed):
        close(task.answers(y, each.of_all(x, 1)).predicted, expected, 1e-4)


def test_a_hubs_total_does_not_give_a_tested_label_away(cli, tmp_path):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame({"source": np.arange(3000), "target": 3000 + rng.integers(20, size=3000)})
    nodes = pd.DataFrame({"id": np.arange(3020), "age": rng.normal(size=3020), "label": rng.random(3020) < 0.04})
    cli("run", prepared(tmp_path, edges, nodes, "--undirected"), "--out", tmp_path / "run", *QUICK)
    about = json.loads(cli("predict", tmp_path / "run", "--out", tmp_path / "p.parquet", "--json").out)
    assert about["scores"]["verdict"]["outcome"] == "chance" and about["scores"]["cross_validated"]["auc"] < 0.6


def test_a_column_that_nearly_gives_the_label_is_named(predict):
    assert "--ignore-columns plan" in predict("--strict", status=2, gold=NODES["plan"] == "gold")
