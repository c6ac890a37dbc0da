"""Kill a run with SIGKILL at random moments, run the same command again, and count the byte-identical exports."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import save

SETTINGS = "sampler.batch_size=512", "checkpoint.steps=4", "resources.tiles=disk", "evaluate.enabled=false"


def start(options: argparse.Namespace, folder: Path) -> subprocess.Popen:
    """The run, with a cache of its own so that it prepares the graph too. Returns once it has begun to work."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "scalegcl", "run", options.source, "--out", folder / "run", "--device", "cpu"]
    command += ["--method", options.method, "--epochs", "1", *(f"--set={each}" for each in SETTINGS)]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, env=os.environ | {"SCALEGCL_CACHE": str(folder / "cache")}, stdout=log, stderr=log
        )
    while not (folder / "run").exists() and process.poll() is None:
        time.sleep(0.002)
    return process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="synthetic:arxiv@0.1")
    parser.add_argument("--method", default="ggd")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("results/kills.json"))
    options = parser.parse_args()
    trials = []
    moments = random.Random(0)

    with tempfile.TemporaryDirectory() as work:
        for name in ("compiling", "reference"):
            process = start(options, reference := Path(work, name))
            began = time.time()
            assert process.wait() == 0, (reference / "log").read_text()
        duration = (reference / "run/embeddings.manifest.json").stat().st_mtime - began
        expected = (reference / "run/embeddings.npy").read_bytes()

        while len(trials) < options.kills:
            folder = Path(tempfile.mkdtemp(dir=work))
            moment = moments.uniform(0, duration)
            process = start(options, folder)
            time.sleep(moment)
            process.kill()
            process.wait()
            if (folder / "run/metrics.json").exists():
                continue  # It had finished.
            after = ["the start", *(folder / "log").read_text().splitlines()][-1].partition(":")[0]
            matched = start(options, folder).wait() == 0 and (folder / "run/embeddings.npy").read_bytes() == expected
            trials.append({"seconds": moment, "after": after, "matched": matched})
            print(
                f"Killed at {moment:.2f} s, after {after}: {'the same bytes' if matched else 'DIFFERENT'}", flush=True
            )

    matched = sum(trial["matched"] for trial in trials)
    print(f"{matched} of {len(trials)} matched")
    save(options.out, {"matched": matched, "trials": trials})
    sys.exit(matched < len(trials))


if __name__ == "__main__":
    main()
