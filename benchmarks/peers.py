"""Us beside pycleora, ProNE, DeepWalk and implicit's ALS: the same graphs, threads and scorer, from a file to vectors.

python -m venv peers && peers/bin/pip install -r benchmarks/peers.txt
python benchmarks/peers.py blogcatalog gowalla --data-root data --peers-python peers/bin/python
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from common import save
from matplotlib.figure import Figure
from real_graphs import prepared

import scalegcl
from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.base.settings import EvaluateSettings
from scalegcl.base.sizes import human
from scalegcl.cli.printing import table
from scalegcl.evaluation.classification import Classification
from scalegcl.evaluation.links import LinkPrediction, Ranker
from scalegcl.graph.splits import folds_of
from scalegcl.graph.store import Graph
from scalegcl.machine.device import CPU
from scalegcl.machine.host import Host
from scalegcl.machine.workers import WorkerGroup
from scalegcl.sources import prepare, synthetic
from scalegcl.sources.tables.lookups import read_pairs

OURS = "spectral", "ggd"
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"
# A process that is forked from this one would count this one's memory as its own peak.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measured(commands: list[list[object]], threads: int, work: Path) -> tuple[float, int]:
    """Seconds and the peak of resident memory, with the interpreter's start and an empty cache."""
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"SCALEGCL_CACHE": str(work / "cache")}
    started = time.perf_counter()
    peaks = []
    for command in commands:
        wrapped = [sys.executable, "-c", MEASURE, *map(str, command)]
        peaks.append(int(subprocess.run(wrapped, env=environment, stdout=subprocess.PIPE, check=True).stdout))
    return time.perf_counter() - started, 1024 * max(peaks)


def embedded(method: str, graph: Graph, options: argparse.Namespace, work: Path) -> tuple[np.ndarray, float, int]:
    adjacency = graph.adjacency
    edges = work / "edges.txt"
    pairs = np.stack([adjacency.edge_rows().numpy(), graph.indices], 1)
    np.savetxt(edges, pairs[pairs[:, 0] < pairs[:, 1]], "%d")
    if method not in OURS:
        script = Path(__file__).with_name("peer_methods.py")
        cost = measured(
            [[options.peers_python, script, method, edges, work / "z.npy", options.threads]], options.threads, work
        )
        rows = np.load(work / "z.npy")
        nodes = np.arange(len(rows))
    else:
        us = [sys.executable, "-m", "scalegcl"]
        if graph.types:
            types = ["--source-type=a", "--target-type=b"]
        else:
            types = []
        settings = f"--set=resources.threads={options.threads}", "--set=train.holdout=0", "--device=cpu"
        options_of_ours = "--undirected", *types, "--method", method, *settings, "--set=evaluate.enabled=false"
        commands = [[*us, "run", edges, *options_of_ours, "--out", work / "run"]]
        cost = measured(commands, options.threads, work)
        export = scalegcl.load_embeddings(work / "run")
        rows = export.vectors
        nodes = export.ids.astype(np.int64)
    z = np.zeros((graph.num_nodes, rows.shape[1]), np.float32)
    z[nodes] = rows
    return z, *cost


def score(graph: Graph, vectors: np.ndarray, data: Path) -> tuple[str, float]:
    z = torch.from_numpy(vectors)
    if graph.labels is not None:
        classify = Classification(graph, folds_of(graph, EvaluateSettings()), 2, z.device)
        scores = ((graph.num_nodes > 10**6 and classify.quick()) or classify)(z.__getitem__)["test"]
        return next((name, scores[name]) for name in ("micro_f1", "accuracy") if name in scores)
    test = read_pairs(graph, str(data / "gowalla/gowalla_test.npz"), Host(1, 2**32), [])

    def blocks(span: tuple[int, int]) -> Iterator[tuple[int, torch.Tensor]]:
        return ((span[0] + a, z[span[0] + a : span[0] + b]) for a, b in spans(span[1] - span[0], 2**14))

    ranker = Ranker(z.__getitem__, z.__getitem__, blocks, WorkerGroup(), CPU)
    return "recall@20", LinkPrediction(graph, test[:0], test, 20, whole_test=True)(ranker)["test"]["recall"]


def plot(rows: list[list[str]], file: Path) -> None:
    graphs = list(dict.fromkeys(row[0] for row in rows))
    figure = Figure(figsize=(9, 2.6 * (lines := -(-len(graphs) // 3))), layout="constrained")
    for number, graph in enumerate(graphs, 1):
        axes = figure.add_subplot(lines, 3, number)
        own = [row for row in rows if row[0] == graph]
        for _, method, _, value, seconds, _ in own:
            axes.plot(*(point := (float(seconds), float(value))), "o", color="C3" if method in OURS else "gray")
            axes.annotate(f"ours, {method}" if method in OURS else method, point, (0, 5), textcoords="offset points")
        axes.margins(0.3)
        axes.set(title=graph, xlabel="seconds", ylabel=f"{own[0][2]} %", xlim=(0, 1.6 * max(float(r[4]) for r in own)))
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "graphs",
        nargs="+",
        help="those of real_graphs.py that have labels and no features, gowalla, or a generated one",
    )
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--methods", help="[default: all that suit the graph]")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results/peers"))
    options = parser.parse_args()
    rows = []
    for name in options.graphs:
        if synthetic.is_generated(name):
            graph = prepare.load(prepare.find(name), Host(1, 2**32))
        else:
            graph = Graph(prepared(name, options.data_root, options.out))
        if graph.types:
            usual = ["spectral", "als"]
        else:
            usual = [*OURS, "cleora", "prone", "deepwalk"]
        for method in options.methods.split(",") if options.methods else usual:
            with tempfile.TemporaryDirectory() as work, quiet():
                vectors, seconds, peak = embedded(method, graph, options, Path(work))
                measure, value = score(graph, vectors, options.data_root)
            rows.append([name, method, measure, f"{100 * value:.1f}", f"{seconds:.1f}", human(peak)])
            print(*rows[-1], file=sys.stderr)
    table(["Graph", "method", "score", "test %", "seconds", "peak RAM"], rows)
    save(options.out / "peers.json", {"rows": rows})
    plot(rows, options.out / "peers.png")


if __name__ == "__main__":
    main()
