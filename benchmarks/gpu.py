"""Everything that needs a card, as named rows, most valuable first. It needs no network and installs nothing.

The sizes suit an 80 GB card, 128 GB of RAM and 64 GB of disk. A row is stopped after 8 minutes, and the next one runs.
OUT gets log.txt and results.json, and a later call adds to both.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parents[1]
ROW_SECONDS = 470
OURS_ALONE = "--baselines= --hop-columns 0"
# What --pretend puts in place of a row's sizes.
REHEARSED_GRAPHS = {"arxiv": 0.001, "products": 0.0001, "papers100M": 0.000002}
REHEARSED_SETTINGS = "sampler.batch_size=32", "sampler.num_neighbors=2", "encoder.width=16"


@dataclass(frozen=True)
class Row:
    about: str
    command: str  # a script of this folder with its arguments, `doctor`, or `pytest` with its markers
    needs: str | None = None


ROWS = {
    "doctor": Row("Versions, and each kernel against the CPU", "doctor"),
    "tests": Row("Steps, placements, resume, workers and whole jobs", "pytest gpu and not ray"),
    "products": Row(
        "An epoch at width 1024 beside both baselines, GRADE's, and a hop",
        "speed synthetic:products --generate --width 1024 --methods ggd,grade",
    ),
    "papers100M": Row(
        "An epoch beside both baselines, and a hop", "speed synthetic:papers100M --generate --hop-columns 64"
    ),
    "kernels": Row("Every kernel against dense maths", "pytest triton"),
    "products-recipe": Row(
        "The shipped recipes' epochs", f"speed synthetic:products --generate --recipe --methods ggd,grade {OURS_ALONE}"
    ),
    "papers100M-embed": Row(
        "Exact encoding and 10 hops, with the tiles in RAM",
        f"speed synthetic:papers100M --generate --recipe --set recipe=paper --steps 10 --embed {OURS_ALONE}",
    ),
    "arxiv-job": Row("The whole job beside its plan", "scale synthetic:arxiv --stages prepare,train,embed,evaluate"),
    "papers100M-job": Row("A quarter of it, from its edges to its export", "scale synthetic:papers100M@0.25"),
    "papers100M-16GB": Row(
        "Steps with the graph and the features in RAM",
        f"speed synthetic:papers100M --generate --steps 300 {OURS_ALONE} --set resources.gpu_memory=16GB",
    ),
    "arxiv-recipe": Row(
        "The shipped recipes' epochs", f"speed synthetic:arxiv --generate --recipe --methods ggd,grade {OURS_ALONE}"
    ),
    "ray-tests": Row("Two Ray workers on one card", "pytest gpu and ray", needs="ray"),
    "ray": Row("One NCCL worker under Ray Train, beside no Ray", "workers synthetic:products@0.2", needs="ray"),
}


def rehearsed(program: str, arguments: list[str]) -> list[str]:
    source, *rest = arguments
    rest += ["--own-hop-only"] if program == "speed" else []  # The pretend card has no sparse tensors.
    name = source.removeprefix("synthetic:").partition("@")[0]
    return [f"synthetic:{name}@{REHEARSED_GRAPHS[name]}", *rest, *(f"--set={each}" for each in REHEARSED_SETTINGS)]


def command_for(row: Row, result: Path, pretend: bool) -> list[str]:
    program, *arguments = shlex.split(row.command)
    python = [sys.executable, "-m", "tests.pretend"] if pretend else [sys.executable]
    if program == "doctor":
        return [*python, "-m", "scalegcl", "doctor", "--device=cuda"]
    if program == "pytest":
        markers = " ".join(arguments).replace("gpu", "pretend") if pretend else " ".join(arguments)
        # Compiling the kernels takes most of the time, and the processes share what they have compiled.
        parallel = [f"--numprocesses={min(os.cpu_count() or 1, 8)}", "--dist=loadfile"] if find_spec("xdist") else []
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", markers, *parallel]
    arguments = rehearsed(program, arguments) if pretend else arguments
    return [*python, str(ROOT / f"benchmarks/{program}.py"), *arguments, "--device=cuda", f"--out={result}"]


def run(command: list[str], log: IO[str]) -> str:
    """Pass the command's output on, and say how it ended."""
    process = subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )

    def end() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(ROW_SECONDS, end)
    timer.start()
    try:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            log.write(line)
        return "passed" if process.wait() == 0 else "timed out" if timer.finished.is_set() else "failed"
    finally:
        timer.cancel()
        end()


def main() -> None:
    rows = "\n".join(f"  {name:18}{row.about}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="[default: all, in the order below]")
    parser.add_argument("--out", type=Path, default=ROOT / "results/gpu")
    parser.add_argument("--wheels", type=Path, help="a folder with the wheels of packages that this Python lacks")
    parser.add_argument("--pretend", action="store_true", help="rehearse on the pretend card, with tiny graphs")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    summary = options.out / "results.json"
    results, names = json.loads(summary.read_text()) if summary.exists() else {}, options.rows or list(ROWS)

    with tempfile.TemporaryDirectory() as work, (options.out / "log.txt").open("a", buffering=1) as log:
        for wheel in options.wheels.glob("*.whl") if options.wheels else ():
            zipfile.ZipFile(wheel).extractall(f"{work}/site")
        sys.path.insert(0, f"{work}/site")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), f"{work}/site", os.getenv("PYTHONPATH")]))
        os.environ.setdefault("SCALEGCL_CACHE", f"{work}/cache")
        # Without a card the tests would all skip, and that would look like success.
        card = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
        if not options.pretend and subprocess.run(card).returncode:
            sys.exit("torch sees no GPU. `scalegcl doctor` says why, and --pretend rehearses without one.")

        for name in names:
            row, result, started = ROWS[name], Path(work, f"{name}.json"), time.monotonic()
            for stream in (sys.stdout, log):
                print(f"\n== {name}: {row.about}", file=stream, flush=True)
            if row.needs and (options.pretend or not find_spec(row.needs)):
                status = f"skipped: needs {row.needs} and a real card"
            else:
                status = run(command_for(row, result, options.pretend), log)
            figures = json.loads(result.read_text()) if result.exists() else {}
            seconds = round(time.monotonic() - started)
            results[name] = {"status": status, "seconds": seconds, "pretend": options.pretend, **figures}
            summary.write_text(json.dumps(results, indent=1) + "\n")

    print("", *(f"{name:18}{results[name]['seconds']:4} s  {results[name]['status']}" for name in names), sep="\n")
    sys.exit(any(results[name]["status"] in ("failed", "timed out") for name in names))


if __name__ == "__main__":
    main()
