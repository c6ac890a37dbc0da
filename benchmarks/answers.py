"""`predict` beside gradient boosting on the table alone, and its time and memory on large synthetic graphs."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import PeakMemory, save, timed
from real_graphs import prepared
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score, roc_auc_score

import scalegcl
from scalegcl import api, config
from scalegcl.answers.predict import predict
from scalegcl.base.sizes import human
from scalegcl.cli.printing import table
from scalegcl.machine.allocator import release_memory
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import EmbedJob
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location

# Each graph's table, its ids and its labels.
TABLES = {
    "twitch": ("twitch/musae_DE_target.csv", "new_id", "mature"),
    "imdb": ("imdb/movie_metadata.csv", "movie_imdb_link", "genres"),
}


def beside_boosting(name: str, data: Path, work: Path) -> list[list[object]]:
    """Both learn from the same four fifths of the labels, and are scored on the rest."""
    file, key, label = TABLES[name]
    rows = pd.read_csv(data / file).drop_duplicates(key).set_index(key).sample(frac=1, random_state=0)
    labels = rows.pop(label).astype(str)
    known = np.arange(len(rows)) % 5 > 0
    truth = labels.str.get_dummies("|").drop(columns="False", errors="ignore")
    truth = truth.loc[:, truth[known].sum() >= 20]

    scalegcl.run(prepared(name, data, work), work / "run", settings={"evaluate.enabled": False})
    labels[known].rename("label").rename_axis("id").to_csv(work / "labels.csv")
    predict(
        RunFolder(str(work / "run")), Location(work / "p.parquet"), Tables("", str(work / "labels.csv")), None, None, {}
    )
    ours = pd.read_parquet(work / "p.parquet").set_index("id").rename(columns=str.lower)
    ours = ours.loc[rows.index[~known], [f"probability_{each}".lower() for each in truth]].to_numpy()

    text = rows.select_dtypes(exclude=["number", "bool"])
    x = rows.drop(columns=["id", *text], errors="ignore").join(text.loc[:, text.nunique() < 255].astype("category"))
    fits = (HistGradientBoostingClassifier(random_state=0).fit(x[known], truth[each][known]) for each in truth)
    theirs = np.stack([fit.predict_proba(x[~known])[:, 1] for fit in fits], 1)

    def scores(shares: np.ndarray) -> list[str]:
        wanted = truth[~known].to_numpy()
        found = roc_auc_score(wanted, shares), f1_score(wanted.ravel(), shares.ravel() >= 0.5)
        return [f"{100 * each:.1f}" for each in found]

    return [[name, "predict", *scores(ours)], [name, "boosting", *scores(theirs)]]


def at_scale(millions: float, memory: str, work: Path) -> list[list[object]]:
    """Every node has one of two labels, and a vector of 64 values."""
    rng = np.random.default_rng(0)
    count = int(millions * 1e6)
    x = rng.standard_normal((count, 4), np.float32)
    labels = (x[:, 0] + rng.standard_normal(count) > 2).astype(np.int8)
    pd.DataFrame({"id": np.arange(count), **dict(zip("abcd", x.T, strict=True)), "label": labels}).to_parquet(
        work / "n.parquet"
    )
    pd.DataFrame({"from": np.arange(count), "to": rng.permutation(count)}).to_parquet(work / "e.parquet")
    settings = ["encoder.width=64", "encoder.layers=1", "embed.hops=0", "train.epochs=0", "inputs.columns=numbers"]
    tables = Tables(str(work / "e.parquet"), str(work / "n.parquet"), directed=False)
    api.perform(EmbedJob(str(work / "run"), tables, None, config.gather(None, settings)))
    del x, labels
    release_memory()
    job = RunFolder(str(work / "run")), Location(work / "p.parquet"), None, None, None
    with PeakMemory() as peak:
        seconds = timed(partial(predict, *job, config.gather(None, [], memory=memory)))
    return [[millions, round(seconds, 1), human(peak.peak)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="twitch, imdb, or millions of nodes")
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--out", type=Path, default=Path("results/answers.json"))
    options = parser.parse_args()
    quality = []
    scale = []
    for case in options.cases:
        with tempfile.TemporaryDirectory() as work:
            if case in TABLES:
                quality += beside_boosting(case, options.data_root, Path(work))
            else:
                scale += at_scale(float(case), options.memory, Path(work))
    table(["Graph", "", "AUC %", "F1 % at ½"], quality)
    table(["Millions of nodes", "seconds", "peak RAM"], scale)
    save(options.out, {"quality": quality, "scale": scale})


if __name__ == "__main__":
    main()
