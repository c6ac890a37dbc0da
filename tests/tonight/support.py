"""Synthetic customers in three segments, whose columns and links both tell the segment a little."""

import numpy as np
import pandas as pd

from scalegcl.cli import main

DAY = 86_400
START = 1_700_000_000
SMALL = "--epochs", 2, "--set", "encoder.width=64", "--set", "evaluate.enabled=false"


def command(*arguments):
    """Run a command that must succeed. Unlike the fixture `cli`, it serves a whole module's fixtures."""
    try:
        main(list(map(str, arguments)))
    except SystemExit as stopped:
        assert not stopped.code


def customers(count=600, seed=0):
    rng = np.random.default_rng(seed)
    segment = np.arange(count) % 3
    return pd.DataFrame(
        {
            "id": [f"c{number}" for number in range(count)],
            "age": (rng.normal(40, 8, count) + 12 * segment).round(1),
            "spend": (rng.lognormal(5, 0.5, count) * (1 + segment)).round(2),
            "renewal": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 700, count), "D"),
            "plan": np.array(["basic", "plus", "gold"])[(segment + (rng.random(count) < 0.4)) % 3],
            "coupon": np.where(rng.random(count) < 0.03, "spring", ""),
            "label": np.array(["a", "b", "c"])[segment],
        }
    )


def links(count=600, rows=4000, days=30, seed=1):
    """Rows at an even rate over so many days. Three in four stay within a segment."""
    rng = np.random.default_rng(seed)
    source = rng.integers(count, size=rows)
    target = rng.integers(count // 3, size=rows) * 3 + np.where(rng.random(rows) < 0.75, source, source + 1) % 3
    ends = {"source": [f"c{each}" for each in source], "target": [f"c{each}" for each in target]}
    return pd.DataFrame(ends | {"time": START + rng.integers(days * DAY, size=rows)})


def prepared(folder, edges, nodes=None, *options):
    folder.mkdir(parents=True, exist_ok=True)
    edges.to_csv(folder / "edges.csv", index=False)
    if nodes is not None:
        nodes.to_csv(folder / "nodes.csv", index=False)
        options = "--nodes", folder / "nodes.csv", *options
    command("prepare", "--edges", folder / "edges.csv", *options, "--out", folder / "graph")
    return folder / "graph"


def trained(folder, edges, nodes, *options):
    """A run with a classifier."""
    command("run", prepared(folder, edges, nodes), "--out", folder / "run", *SMALL, *options)
    command("predict", folder / "run", "--out", folder / "day-0.parquet")
    return folder / "run"


def accuracy(run, graph, nodes, *options):
    """The nightly job's, in percent."""
    command("embed", run, "--graph", graph, "--out", graph.parent / "z.npy", "--strict", *options)
    command("predict", run, "--embeddings", graph.parent / "z.npy", "--out", graph.parent / "p.parquet", "--strict")
    predicted = pd.read_parquet(graph.parent / "p.parquet").merge(nodes, on="id")
    return 100 * (predicted["prediction"] == predicted["label"]).mean()
