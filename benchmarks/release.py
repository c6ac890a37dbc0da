"""Whole commands beside the first release's: seconds with the interpreter's start, and the vectors' accuracy.

mkdir first && git archive c16c00c | tar -x -C first
python benchmarks/release.py first ogbn-arxiv facebook citeseer squirrel synthetic:papers100M@0.1 --data-root data

Run it once on a small graph before, such as synthetic:arxiv@0.3, so that Numba has compiled both sides' kernels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import save, timed
from peers import THREAD_VARIABLES, score
from real_graphs import GRAPHS

import scalegcl
from scalegcl.base.progress import quiet
from scalegcl.cli.printing import table
from scalegcl.graph.store import Graph

COLUMNS = "train", "embed", "accuracy"


@dataclass(frozen=True)
class Side:
    code: Path
    work: Path
    threads: int

    def __call__(self, *arguments: object) -> float:
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        environment |= {"PYTHONPATH": str(self.code), "SCALEGCL_CACHE": str(self.work / "cache")}
        command = [sys.executable, "-m", "scalegcl", *map(str, arguments), f"--set=resources.threads={self.threads}"]
        return timed(lambda: subprocess.run(command, env=environment, cwd=self.work, check=True, stdout=sys.stderr))


def source_of(name: str, data: Path, work: Path, is_first: bool) -> list[object]:
    if name not in GRAPHS:
        return [name, "--data-root", data]
    tables = GRAPHS[name](data, work)
    undirected = tables.pop("directed", True) is False and not is_first  # The first release knew no other kind.
    return [f"--{key.replace('_', '-')}={value}" for key, value in tables.items()] + ["--undirected"] * undirected


def measure(name: str, side: Side, data: Path, is_first: bool) -> dict[str, float]:
    is_huge = "papers100M" in name
    if "arxiv" in name:
        recipe = "ogbn-arxiv"
    else:
        recipe = "default"
    budget = ["--memory=2GB"] * is_huge
    if is_huge:
        flags = ["--set=recipe=ogbn-papers100M", "--set=train.max_steps=10"]
    else:
        flags = [f"--set=recipe={recipe}"]
    side("prepare", *source_of(name, data, side.work, is_first), *budget, "--out", "graph")
    seconds = {"train": side("train", "graph", "--device=cpu", *flags, *budget, "--out", "run")}
    seconds["embed"] = side("embed", "run", "--device=cpu", *budget)
    if is_huge:
        return seconds
    with quiet():
        vectors = scalegcl.load_embeddings(side.work / "run").vectors.copy()
        return seconds | {"accuracy": 100 * score(Graph(side.work / "graph"), vectors, data)[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=Path, help="the first release's code")
    parser.add_argument("graphs", nargs="+", help="OGB's get the paper's recipe, and others the default")
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sides", default="first,now")
    parser.add_argument("--out", type=Path, default=Path("results/release.json"))
    options = parser.parse_args()
    results = {}
    rows = []
    codes = {"first": options.first.absolute(), "now": Path(scalegcl.__file__).parents[1]}
    for name in options.graphs:
        for which in options.sides.split(","):
            with tempfile.TemporaryDirectory() as work:
                side = Side(codes[which], Path(work), options.threads)
                found = results[f"{name}, {which}"] = measure(
                    name, side, options.data_root.absolute(), which == "first"
                )
            rows.append([name, which, *(f"{found[key]:.1f}" if key in found else "" for key in COLUMNS)])
    table(["Graph", "code", "train s", "embed s", "test %"], rows)
    save(options.out, results)


if __name__ == "__main__":
    main()
