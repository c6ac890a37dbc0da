"""Everything that needs a GPU, as named rows, most valuable first. It needs no network and installs nothing.

The sizes suit an 80 GB GPU, 128 GB of RAM and 64 GB of disk. The call ends within --budget.
A row is stopped after 5 minutes, and keeps the figures that it has by then. OUT gets log.txt, results.json and a file
for each row. A later call with the same OUT goes on with the rows that have not passed.
"""

import argparse
import ctypes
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
BUDGET_SECONDS = 1500
ROW_SECONDS = 300
LEAST_SECONDS = 15  # No row ends sooner.
CLOSING_SECONDS = 5  # to remove the work folder
WHOLE_JOB = "--epochs 1 --stages prepare,train,embed,evaluate"
PR_SET_PDEATHSIG = 1
OURS_ALONE = "--baselines= --hop-columns 0"
# What --pretend puts in place of a row's sizes.
REHEARSED_GRAPHS = {"arxiv": 0.001, "products": 0.0001, "papers100M": 0.000002}
REHEARSED_SETTINGS = "sampler.batch_size=32", "sampler.num_neighbors=2", "encoder.width=16"


@dataclass(frozen=True)
class Row:
    about: str
    command: str  # a script of this folder with its arguments, `doctor`, or `pytest` with its markers
    needs: str | None = None


PAPER = "--recipe --set recipe=paper"
DEFAULT = "--recipe --set train.epochs=1"
ROWS = {
    "doctor": Row("Versions, and each kernel against the CPU", "doctor"),
    "papers100M": Row("The default recipe's epoch", f"speed synthetic:papers100M --generate {DEFAULT} {OURS_ALONE}"),
    "papers100M-paper": Row("The paper's epoch", f"speed synthetic:papers100M --generate {PAPER} {OURS_ALONE}"),
    "products": Row("The default recipe's epoch", f"speed synthetic:products --generate {DEFAULT} {OURS_ALONE}"),
    "products-paper": Row("The paper's epoch", f"speed synthetic:products --generate {PAPER} {OURS_ALONE}"),
    "arxiv-job": Row("The whole job beside its plan", f"scale synthetic:arxiv {WHOLE_JOB}"),
    "products-peers": Row(
        "An epoch at width 1024 beside both baselines, GRADE's, and a hop",
        "speed synthetic:products --generate --width 1024 --methods ggd,grade",
    ),
    "papers100M-peers": Row(
        "Steps beside both baselines, and a hop", "speed synthetic:papers100M --generate --steps 2000 --hop-columns 64"
    ),
    "tests": Row("Steps, placements, resume, workers and whole jobs", "pytest gpu and not ray"),
    "kernels": Row("Every kernel against dense maths", "pytest triton"),
    "papers100M-embed": Row(
        "Exact encoding and 10 hops, with the tiles in RAM",
        f"speed synthetic:papers100M --generate {PAPER} --steps 10 --embed {OURS_ALONE}",
    ),
    "papers100M-job": Row(
        "A quarter of it, from its edges to its score", f"scale synthetic:papers100M@0.25 {WHOLE_JOB}"
    ),
    "papers100M-grade": Row(
        "GRADE's epoch", f"speed synthetic:papers100M --generate {DEFAULT} --methods grade {OURS_ALONE}"
    ),
    "papers100M-16GB": Row(
        "Steps with the graph and the features in RAM",
        f"speed synthetic:papers100M --generate --steps 300 {OURS_ALONE} --set resources.gpu_memory=16GB",
    ),
    "ray-tests": Row("Two Ray workers on one GPU", "pytest gpu and ray", needs="ray"),
    "ray": Row("One NCCL worker under Ray Train, beside no Ray", "workers synthetic:products@0.2", needs="ray"),
}


def rehearsed(program: str, arguments: list[str]) -> list[str]:
    source, *rest = arguments
    # The pretend GPU has no sparse tensors.
    if program == "speed":
        rest += ["--own-hop-only"]
    name = source.removeprefix("synthetic:").partition("@")[0]
    return [f"synthetic:{name}@{REHEARSED_GRAPHS[name]}", *rest, *(f"--set={each}" for each in REHEARSED_SETTINGS)]


def command_for(row: Row, result: Path, pretend: bool) -> list[str]:
    program, *arguments = shlex.split(row.command)
    if pretend:
        python = [sys.executable, "-m", "tests.pretend"]
    else:
        python = [sys.executable]
    if program == "doctor":
        return [*python, "-m", "scalegcl", "doctor", "--device=cuda"]
    if program == "pytest":
        if pretend:
            markers = " ".join(arguments).replace("gpu", "pretend") + " and not long"
        else:
            markers = " ".join(arguments)
        # Compiling the kernels takes most of the time, and the processes share what they have compiled.
        parallel = []
        if find_spec("xdist"):
            parallel = [f"--numprocesses={min(os.cpu_count() or 1, 8)}", "--dist=loadfile"]
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", markers, *parallel]
    if pretend:
        arguments = rehearsed(program, arguments)
    return [*python, str(ROOT / f"benchmarks/{program}.py"), *arguments, "--device=cuda", f"--out={result}"]


def end_with_parent() -> None:
    """Have Linux kill this process when its parent dies, which covers a SIGKILL that the parent cannot handle."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def run(command: list[str], log: IO[str], seconds: float) -> str:
    """Pass the command's output on, and say how it ended."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(command, cwd=ROOT, **output, start_new_session=True, preexec_fn=end_with_parent)

    def end() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(seconds, end)
    timer.start()
    try:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            log.write(line)
        if process.wait() == 0:
            return "passed"
        if timer.finished.is_set():
            return "timed out"
        return "failed"
    finally:
        timer.cancel()
        end()


def main() -> None:
    rows = "\n".join(f"  {name:18}{row.about}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="[default: all that have not passed, in order]")
    parser.add_argument("--out", type=Path, default=ROOT / "results/gpu")
    parser.add_argument("--wheels", type=Path, help="a folder with the wheels of packages that this Python lacks")
    parser.add_argument("--pretend", action="store_true", help="rehearse on the pretend GPU, with tiny graphs")
    parser.add_argument("--budget", type=int, default=BUDGET_SECONDS, help="seconds in all [default: %(default)s]")
    options = parser.parse_args()
    deadline = time.monotonic() + options.budget
    for stopping in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stopping, signal.default_int_handler)  # so that `run` ends its row's processes
    unknown = set(options.rows) - set(ROWS)
    if unknown:
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    summary = options.out / "results.json"
    results = {}
    if summary.exists():
        results = json.loads(summary.read_text())
    passed = {name for name, row in results.items() if row["status"] == "passed" and row["pretend"] == options.pretend}
    names = options.rows or [name for name in ROWS if name not in passed]

    with tempfile.TemporaryDirectory() as work, (options.out / "log.txt").open("a", buffering=1) as log:
        for wheel in options.wheels.glob("*.whl") if options.wheels else ():
            zipfile.ZipFile(wheel).extractall(f"{work}/site")
        sys.path.insert(0, f"{work}/site")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), f"{work}/site", os.getenv("PYTHONPATH")]))
        os.environ["PYTHONUNBUFFERED"] = "1"
        os.environ.setdefault("SCALEGCL_CACHE", f"{work}/cache")
        # Without a GPU the tests would all skip, and that would look like success.
        gpu = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
        if not options.pretend and subprocess.run(gpu).returncode:
            sys.exit("torch sees no GPU. `scalegcl doctor` says why, and --pretend rehearses without one.")

        for name in names:
            row = ROWS[name]
            result = options.out.absolute() / f"{name}.json"
            result.unlink(missing_ok=True)
            started = time.monotonic()
            left = deadline - started - CLOSING_SECONDS
            for stream in (sys.stdout, log):
                print(f"\n== {name}: {row.about}", file=stream, flush=True)
            if row.needs and (options.pretend or not find_spec(row.needs)):
                status = f"skipped: needs {row.needs} and a real GPU"
            elif left < LEAST_SECONDS:
                status = "skipped: the budget is spent"
            else:
                status = run(command_for(row, result, options.pretend), log, min(left, ROW_SECONDS))
            figures = {}
            if result.exists():
                figures = json.loads(result.read_text())
            seconds = round(time.monotonic() - started)
            results[name] = {"status": status, "seconds": seconds, "pretend": options.pretend, **figures}
            summary.write_text(json.dumps(results, indent=1) + "\n")

    print("", *(f"{name:18}{results[name]['seconds']:4} s  {results[name]['status']}" for name in names), sep="\n")
    sys.exit(any(results[name]["status"] in ("failed", "timed out") for name in names))


if __name__ == "__main__":
    main()
