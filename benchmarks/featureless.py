"""A large synthetic graph without features: within a budget, through a kill, and on one worker and two."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import Peak, save

import scalegcl
from scalegcl.base.sizes import human


def write_edges(path: Path, nodes: int, degree: int) -> None:
    """Nine edges in ten stay within one of 50 communities."""
    rng = np.random.default_rng(0)
    source = np.tile(np.arange(nodes), degree // 2)
    target = (rng.random(len(source)) ** 2 * (nodes // 50)).astype(np.int64) * 50
    target += np.where(rng.random(len(source)) < 0.9, source % 50, rng.integers(50, size=len(source)))
    pd.DataFrame({"source": source, "target": target}).to_parquet(path)


def run(command: list[object], cache: Path, kill_at: str | None = None) -> tuple[float, int]:
    """The seconds, and the peak private memory of its first process, with the interpreter's."""
    arguments = ["env", f"SCALEGCL_CACHE={cache}", sys.executable, "-m", "scalegcl", *map(str, command)]
    started = time.perf_counter()
    process = psutil.Popen(arguments, stderr=subprocess.PIPE, text=True)

    def private() -> int:
        if process.poll() is not None:
            return 0
        memory = process.memory_info()
        return memory.rss - memory.shared

    with Peak(private) as memory:
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if kill_at and line.startswith(kill_at):
                process.kill()
    if process.wait() != (-signal.SIGKILL if kill_at else 0):
        raise SystemExit(f"{command} failed, or ended before its kill")
    return time.perf_counter() - started, memory.peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_400_000)
    parser.add_argument("--degree", type=int, default=8)
    parser.add_argument("--memory", default="4GB")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("results/featureless.json"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_edges(work / "edges.parquet", options.nodes, options.degree)
        run(["prepare", "--edges", work / "edges.parquet", "--undirected", "--out", work / "graph"], work / "cache")
        job = ["run", work / "graph", "--memory", options.memory, "--device=cpu", "--set=evaluate.enabled=false"]
        job += [f"--set=train.max_steps={options.steps}", "--verbose", "--out"]
        costs = {
            "until the kill": run([*job, work / "one"], work / "cache", kill_at="Propagating"),
            "resumed": run([*job, work / "one"], work / "cache"),
            "two workers": run([*job, work / "two", "--workers", 2], work / "other-cache"),
        }
        one, two = (scalegcl.load_embeddings(work / name).vectors[::97] for name in ("one", "two"))
        least = float((one * two).sum(1).min())
    for name, (seconds, peak) in costs.items():
        print(f"{name}: {seconds:.0f} s" + ("" if name == "two workers" else f", {human(peak)}"))
    print(f"The least cosine between a node's two vectors, of every 97th node: {least:.6f}")
    save(options.out, {"costs": costs, "least_cosine": least})


if __name__ == "__main__":
    main()
