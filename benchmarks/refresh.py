"""Last night's index after 2% new nodes: the share of a node's ten nearest that its new vector still finds there.

python benchmarks/refresh.py pubmed photo lastfm --data-root data
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import save
from real_graphs import GRAPHS, prepared
from torch.nn.functional import normalize

import scalegcl
from scalegcl import api, config
from scalegcl.base.progress import quiet
from scalegcl.cli.printing import table
from scalegcl.graph.store import Graph
from scalegcl.machine.host import Host
from scalegcl.pipeline.job import Destination, ExportJob, PrepareJob, RunJob
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables

NEW_SHARE = 0.02
QUERIES = 2000


def part_of(graph: Graph, kept: np.ndarray, folder: Path) -> str:
    folder.mkdir()
    pairs = np.stack([graph.adjacency.edge_rows().numpy(), graph.indices], 1)
    pd.DataFrame(pairs[kept[pairs].all(1)], columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)
    pd.DataFrame({"id": np.flatnonzero(kept)}).to_csv(folder / "nodes.csv", index=False)
    np.save(folder / "x.npy", graph.features[kept])
    features = None
    if not graph.is_featureless:
        features = str(folder / "x.npy")
    tables = Tables(str(folder / "edges.csv"), nodes=str(folder / "nodes.csv"), features=features, directed=False)
    api.perform(PrepareJob(str(folder / "graph"), tables))
    return str(folder / "graph")


def overlap(old: Path, new: Path) -> float:
    """A node's own old row is in neither list."""
    then, now = (scalegcl.load_embeddings(each).to_dataframe() for each in (old, new))
    index = normalize(torch.tensor(then.to_numpy()))
    places = np.random.default_rng(0).permutation(len(then))[:QUERIES]
    lists = []
    for frame in (then, now):
        scores = torch.tensor(frame.loc[then.index[places]].to_numpy()) @ index.T
        scores[np.arange(len(places)), places] = -torch.inf
        lists.append(scores.topk(10).indices.tolist())
    return float(np.mean([len({*a} & {*b}) / 10 for a, b in zip(*lists, strict=True)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="+", help="named ones, or those of real_graphs.py with dense features or none")
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--holds", default="100", help="values of train.hold")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/refresh"))
    options = parser.parse_args()
    rows = []
    settings = config.gather(None, ["evaluate.enabled=false", *options.set])
    holds = options.holds.split(",")
    for name in options.graphs:
        if name in GRAPHS:
            source = str(prepared(name, options.data_root, options.out))
        else:
            source = name
        with tempfile.TemporaryDirectory() as temporary, quiet():
            graph = prepare.load(prepare.find(source, str(options.data_root)), Host(1, 2**32))
            work = Path(temporary)
            tickets = np.random.default_rng(0).random(graph.num_nodes)
            then = part_of(graph, tickets >= NEW_SHARE, work / "then")
            now = part_of(graph, tickets >= 0, work / "now")
            api.perform(RunJob(old := str(work / "old"), then, None, settings))
            api.perform(ExportJob(old, now, None, settings, export=Destination(str(work / "same.npy"))))
            for hold in holds:
                start = {"train.init_from": old, "train.hold": float(hold)}
                api.perform(RunJob(str(work / hold), now, None, config.merge(settings, start)))
            rows.append([name, *(f"{overlap(Path(old), work / each):.3f}" for each in ("same.npy", *holds))])
    table(["Graph", "embed --graph", *(f"init_from, hold {hold}" for hold in holds)], rows)
    save(options.out / "refresh.json", {"rows": rows})


if __name__ == "__main__":
    main()
