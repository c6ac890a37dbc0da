"""`recommend` on later links that it never sees, beside implicit's models, and its cost on synthetic graphs.

The rivals need `pip install implicit`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import measured, save

COUNT = 20
MOST_ASKERS = 1000
TWO_TYPES = "wikipedia", "retail", "gowalla"
RIVALS = {
    "ALS": "als.AlternatingLeastSquares(factors=128, regularization=0.1, alpha=10, random_state=0)",
    "item-item": "nearest_neighbours.CosineRecommender(K=100)",
}
RIVAL = """
import sys, implicit, numpy as np, pandas as pd, scipy.sparse as sp
rows = pd.read_parquet(sys.argv[1]).drop_duplicates(["source", "target"])
(user, users), (item, items) = (pd.factorize(rows[end]) for end in ("source", "target"))
matrix = sp.csr_matrix((np.ones(len(rows)), (user, item)))
model = implicit.{model}
model.fit(matrix, show_progress=False)
found, _ = model.recommend(np.arange(len(users)), matrix, N={count})
pd.DataFrame({{"id": users.repeat({count}), "neighbor": items[found.ravel()]}}).to_parquet(sys.argv[2])
"""


def rows_of(name: str, data: Path, seed: int) -> pd.DataFrame:
    """A graph's rows, in the order of their times or else at random."""
    if name == "lastfm":
        return pd.read_csv(data / "lastfm_asia/edges.csv", names=["source", "target"], header=0).sample(
            frac=1, random_state=np.random.default_rng(seed)
        )
    if name == "bitcoin":
        rows = pd.read_csv(
            data / "bitcoin_otc/soc-sign-bitcoinotc.csv.gz", names=["source", "target", "rating", "time"]
        )
    elif name == "retail":
        table = pd.read_parquet(data / "online_retail/transactions.parquet")
        table = table[table["CustomerID"].notna() & ~table["InvoiceNo"].astype(str).str.startswith("C")]
        rows = pd.DataFrame(
            {
                "source": table["CustomerID"].astype(float).astype(int),
                "target": table["StockCode"],
                "time": table["InvoiceDate"],
            }
        )
    else:
        folder = {"collegemsg": "collegemsg", "wikipedia": "wikipedia_jodie"}[name]
        rows = pd.read_csv(data / folder / "edges.csv.gz", names=["source", "target", "time"], header=0)
    return rows.sort_values("time", kind="stable")


def cut(name: str, data: Path, repeats: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows before nine tenths of the pairs have appeared, and the later pairs between nodes that those have."""
    if name == "gowalla":
        train, test = (sp.load_npz(data / f"gowalla/gowalla_{part}.npz").nonzero() for part in ("train", "test"))
        return pd.DataFrame({"source": train[0], "target": train[1]}), pd.DataFrame(
            {"id": test[0], "neighbor": test[1]}
        )
    name, _, seed = name.partition("@")
    rows = rows_of(name, data, int(seed or 0)).reset_index(drop=True)
    ends = rows[["source", "target"]]
    if name not in TWO_TYPES:
        ends = pd.DataFrame(np.sort(ends, axis=1), columns=ends.columns)
    is_new = ~ends.duplicated()
    is_before = is_new.cumsum() <= 0.9 * is_new.sum()
    train = rows[is_before]
    test = ends[(is_new | repeats) & ~is_before].drop_duplicates().set_axis(["id", "neighbor"], axis=1)
    if name in TWO_TYPES:
        test = test[test["id"].isin(train["source"]) & test["neighbor"].isin(train["target"])]
    else:
        test = test[np.isin(test, train[["source", "target"]]).all(1) & (test["id"] != test["neighbor"])]
        test = pd.concat([test, test.set_axis(["neighbor", "id"], axis=1)])
    return train, test[test["id"].isin(np.random.default_rng(0).permutation(test["id"].unique())[:MOST_ASKERS])]


def recall(lists: Path, test: pd.DataFrame) -> float:
    found = pd.read_parquet(lists, columns=["id", "neighbor"]).astype(str).drop_duplicates().assign(hit=1)
    return 100 * test.astype(str).merge(found, how="left").fillna({"hit": 0}).groupby("id")["hit"].mean().mean()


def quality(name: str, data: Path, work: Path, repeats: bool, with_rivals: bool) -> dict[str, object]:
    """The seconds are those from the file of edges to every node's list."""
    train, test = cut(name, data, repeats)
    edges = work / "edges.parquet"
    train.to_parquet(edges, index=False)
    options = ["--source-type", "user", "--target-type", "item"] if name in TWO_TYPES else []
    steps = [
        measured("prepare", "--edges", edges, *options, "--out", work / "graph"),
        measured("run", work / "graph", "--out", work / "run", "--set", "evaluate.enabled=false"),
        measured(
            "recommend",
            work / "run",
            "--all",
            "-k",
            COUNT,
            "--out",
            work / "ours.parquet",
            "--json",
            *["--repeats"] * repeats,
        ),
    ]
    printed = json.loads(steps[-1]["printed"])["scores"]["lists"]
    row = {
        "graph": name,
        "recall": recall(work / "ours.parquet", test),
        "seconds": [round(each["seconds"], 1) for each in steps],
    }
    row["printed"] = {title: round(100 * scores["recall"], 1) for title, scores in printed.items()}
    for title, model in RIVALS.items() if with_rivals and name in TWO_TYPES else ():
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", RIVAL.format(model=model, count=COUNT), edges, work / "theirs.parquet"], check=True
        )
        row[title] = {"seconds": time.perf_counter() - started, "recall": recall(work / "theirs.parquet", test)}
    return row


def at_scale(millions: float, work: Path, memory: str, with_hub: bool) -> dict[str, object]:
    """Seven timed edges a node, with log-normal degrees. Half of them stay within a community of a thousand nodes."""
    rng = np.random.default_rng(0)
    count = int(millions * 1e6)
    appeal = rng.lognormal(0, 1, count)
    source, target = rng.choice(count, (2, 7 * count), p=appeal / appeal.sum())
    target = np.where(rng.random(len(source)) < 0.5, source // 1000 * 1000 + target % 1000, target)
    if with_hub:
        source[:count] = np.arange(count)
        target[:count] = 0
    pd.DataFrame({"source": source, "target": target, "time": rng.integers(10**9, 2 * 10**9, len(source))}).to_parquet(
        work / "e.parquet"
    )
    measured("prepare", "--edges", work / "e.parquet", "--undirected", "--out", work / "graph")
    measured(
        "train",
        work / "graph",
        "--out",
        work / "run",
        "--epochs",
        0,
        "--set=evaluate.enabled=false",
        "--set=inputs.spectral=0",
        "--set=output.parts=false",
    )
    cost = measured(
        "recommend", work / "run", "--all", "-k", COUNT, "--out", work / "lists.parquet", "--memory", memory, "--json"
    )
    return {
        "millions": millions,
        "hub": with_hub,
        "printed": json.loads(cost.pop("printed"))["scores"]["lists"],
        **cost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="+", help="bitcoin, collegemsg, lastfm[@SEED], wikipedia, retail, gowalla, or millions"
    )
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--repeats", action="store_true", help="Count repeated pairs among the later links.")
    parser.add_argument("--rivals", action="store_true")
    parser.add_argument("--hub", action="store_true", help="Link every synthetic node to one.")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--out", type=Path, default=Path("results/recommendations.json"))
    options = parser.parse_args()
    rows = []
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SCALEGCL_CACHE"] = f"{folder}/cache"  # Nothing may come from an earlier run.
            if case[0].isdigit():
                rows.append(at_scale(float(case), Path(folder), options.memory, options.hub))
            else:
                rows.append(quality(case, options.data_root, Path(folder), options.repeats, options.rivals))
        print(rows[-1], flush=True)
    save(options.out, {"rows": rows})


if __name__ == "__main__":
    main()
