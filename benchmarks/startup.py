"""CPU seconds of small commands, each in a new process, where nearly all the time goes into starting."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = {
    "prepare": ["-m", "scalegcl", "prepare", "--edges", "edges.csv", "--out", "graph-{}"],
    "run": ["-m", "scalegcl", "run", "demo@0.05", "--epochs", "1", "--out", "run-{}"],
    "neighbors": ["-m", "scalegcl", "neighbors", "run-{}", "3"],
    "load_embeddings": ["-c", "import scalegcl; scalegcl.load_embeddings('run-{}')"],
}


def cpu_seconds(arguments: list[str], folder: str, cache: Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    environment = os.environ | {"SCALEGCL_CACHE": str(cache)}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)
    return used() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "edges.csv").write_text("source,target\n1,2\n2,3\n3,4\n4,1\n")
        for name, command in COMMANDS.items():
            # The first turn fills Python's and Numba's caches. Each turn has an empty cache of graphs and baselines.
            _, *seconds = (
                cpu_seconds([part.format(turn) for part in command], folder, Path(folder, f"cache-{turn}"))
                for turn in range(1 + repeats)
            )
            print(f"{name:16}{statistics.median(seconds):6.2f} CPU seconds, the median of {repeats}")


if __name__ == "__main__":
    main()
