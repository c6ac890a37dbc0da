"""`predict` beside LightGBM that has the table and the neighbours' means, and its cost on synthetic graphs."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import measured, save
from real_graphs import prepared
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import accuracy_score, average_precision_score, r2_score, roc_auc_score

import scalegcl
from scalegcl.cli.printing import table
from scalegcl.graph.directions import direction_weights
from scalegcl.graph.store import Graph
from scalegcl.pipeline.finding import folder_of_graph
from scalegcl.pipeline.folder import RunFolder

GRAPHS = [
    *("minesweeper", "facebook100", "fraud", "twitch", "airports", "lastfm", "photo", "arxiv-year"),
    *("unemployment", "income", "traffic"),
]
IN_THE_FILES_ORDER = "airports", "unemployment", "income"
BINS = 0, 0.1, 0.3, 0.5, 0.7, 0.9, 1


def split_of(name: str, graph: Graph) -> list[np.ndarray]:
    """The training, validation and test nodes."""
    nodes = graph.labelled_nodes()
    if name == "arxiv-year":
        return [nodes[graph.split[nodes] == part] for part in (1, 2, 3)]
    if name not in IN_THE_FILES_ORDER:
        nodes = nodes[graph.ids(0, graph.num_nodes).to_numpy(zero_copy_only=False)[nodes].argsort()]
    shares = np.array([0.5, 0.75] if graph.shape.classes else [0.6, 0.8])
    return np.split(np.random.default_rng(7).permutation(nodes), (shares * len(nodes)).astype(int))


def rivals_inputs(graph: Graph) -> np.ndarray:
    """The table, with text as 64 axes of its TF-IDF, and the log degrees. Then their means over one and two hops."""
    count = graph.num_nodes
    items = graph.sparse_rows(np.arange(count))
    keys, columns = np.unique(items.keys, return_inverse=True)
    sparse = sp.csr_array((items.values, columns, items.indptr), (count, len(keys)))
    if len(keys) > 1000:
        flags = TruncatedSVD(64, random_state=0).fit_transform(TfidfTransformer().fit_transform(sparse))
    else:
        flags = sparse.toarray()
    ways = [np.ones(len(graph.indices)), *(direction_weights(graph) if graph.is_directed else ())]
    matrices = [sp.csr_array((weights, graph.indices, graph.indptr), (count, count)) for weights in ways]
    own = np.column_stack([graph.features, flags, *(np.log1p(each.sum(1)) for each in matrices)])
    parts = [own]
    for matrix in matrices:
        mean = sp.diags_array(1 / matrix.sum(1).clip(1)) @ matrix
        parts.append(mean @ np.nan_to_num(own))
        parts.append(mean @ parts[-1])
    return np.hstack(parts, dtype=np.float32)


def by_lightgbm(graph: Graph, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The validation nodes choose the number of rounds, and then it learns from them too."""
    x = rivals_inputs(graph)
    kind = lightgbm.LGBMClassifier if graph.shape.classes else lightgbm.LGBMRegressor
    model = kind(n_estimators=2000, learning_rate=0.05, colsample_bytree=0.5, verbosity=-1, n_jobs=1)
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    model.fit(x[train], graph.truth(train), eval_X=x[valid], eval_y=graph.truth(valid), callbacks=stopping)
    both = np.append(train, valid)
    model.set_params(n_estimators=model.best_iteration_).fit(x[both], graph.truth(both))
    if graph.shape.classes == 2:
        return model.predict_proba(x[test])[:, 1]
    return model.predict(x[test])


def reliability(truth: np.ndarray, shares: np.ndarray) -> list[list[object]]:
    """The mean probability beside the share that is positive, in bins."""
    groups = pd.DataFrame({"said": shares.astype(float), "true": truth}).groupby(
        pd.cut(shares, BINS, include_lowest=True)
    )
    return [[len(rows), *(100 * rows.mean()).round(1).tolist()] for _, rows in groups]


def quality(name: str, data: Path, work: Path, shuffled: bool, with_rival: bool) -> dict[str, object]:
    """`predict` gets the training and validation labels in a file, and is scored on the test nodes."""
    run = work / "runs" / name
    if not (run / "embeddings.npy").exists():
        source = name if name == "photo" else prepared(name, data, work / "graphs")
        scalegcl.run(source, run, data_root=data, settings={"evaluate.enabled": False, "recipe": "default"})
    graph = Graph(folder_of_graph(RunFolder(str(run))))
    train, valid, test = split_of(name, graph)
    ids = graph.ids(0, graph.num_nodes).to_numpy(zero_copy_only=False)
    given = np.append(train, valid)
    labels = graph.truth(np.random.default_rng(0).permutation(given) if shuffled else given)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"id": ids[given], "y": labels}).to_csv(f"{folder}/labels.csv", index=False)
        task = "classes" if graph.shape.classes else "number"
        options = "--labels", f"{folder}/labels.csv", "--target", f"trial {time.time()}", "--task", task
        cost = measured("predict", run, *options, "--out", f"{folder}/p.parquet", "--json")
        found = pd.read_parquet(f"{folder}/p.parquet").set_index("id").loc[ids[test]]
    result = json.loads(cost.pop("printed"))
    Path(result["classifier"]).unlink()
    truth = graph.truth(test)
    score = {0: r2_score, 2: average_precision_score}.get(graph.shape.classes, accuracy_score)
    ours = found["probability_1" if graph.shape.classes == 2 else "prediction"].to_numpy()
    row = {"graph": name, "score": score.__name__, "predict": 100 * score(truth, ours), **cost}
    if with_rival:
        row["lightgbm"] = 100 * score(truth, by_lightgbm(graph, train, valid, test))
    verdict = result["scores"]["verdict"]
    hidden = row["predict"] / 100
    if verdict["score"] == "auc":
        hidden = roc_auc_score(truth, ours)
        row["reliability"] = reliability(truth, ours)
    elif verdict["score"] == "balanced_accuracy":
        hidden = pd.Series(ours == truth).groupby(truth).mean().mean()
    printed = [result["scores"]["cross_validated"][verdict["score"]], *verdict["interval"], verdict["chance"], hidden]
    row |= dict(zip(("printed", "low", "high", "chance", "hidden"), 100 * np.array(printed), strict=True))
    return row | {"printed score": verdict["score"]}


def at_scale(millions: float, memory: str, work: Path) -> dict[str, object]:
    """Every node has 4 columns, 6 neighbours on average, one of two labels, and a vector of 64 values."""
    rng = np.random.default_rng(0)
    count = int(millions * 1e6)
    x = rng.standard_normal((count, 4), np.float32)
    ends = np.tile(np.arange(count), 3), rng.integers(count, size=3 * count)
    near = sum(np.bincount(one, x[other, 1], count) for one, other in (ends, ends[::-1])) / 6
    labels = (x[:, 0] + 2 * near + rng.standard_normal(count) > 2).astype(np.int8)
    pd.DataFrame(x, columns=list("abcd")).assign(label=labels).rename_axis("id").reset_index().to_parquet(
        work / "n.parquet"
    )
    pd.DataFrame({"from": ends[0], "to": ends[1]}).to_parquet(work / "e.parquet")
    measured(
        "prepare", "--edges", work / "e.parquet", "--nodes", work / "n.parquet", "--undirected", "--out", work / "graph"
    )
    settings = "encoder.width=64", "embed.hops=0", "evaluate.enabled=false", "output.parts=false"
    measured("run", work / "graph", "--out", work / "run", "--epochs", 0, *(f"--set={each}" for each in settings))
    cost = measured("predict", work / "run", "--out", work / "p.parquet", "--memory", memory, "--json")
    return {"millions": millions, "auc": json.loads(cost.pop("printed"))["scores"]["cross_validated"]["auc"], **cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=GRAPHS, help="graphs' names, or millions of nodes")
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--work", type=Path, default=Path("results/predictions"))
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--shuffled", action="store_true", help="Shuffle the labels that predict is given.")
    parser.add_argument("--no-rival", action="store_true")
    options = parser.parse_args()
    rows = []
    for case in options.cases:
        if case[0].isdigit():
            with tempfile.TemporaryDirectory() as work:
                row = at_scale(float(case), options.memory, Path(work))
        else:
            row = quality(case, options.data_root, options.work, options.shuffled, not options.no_rival)
        table(list(row), [[round(each, 2) if isinstance(each, float) else each for each in row.values()]])
        rows.append(row)
    save(options.work / "predictions.json", {"rows": rows})


if __name__ == "__main__":
    main()
