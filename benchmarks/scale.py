"""The whole job, stage by stage: seconds and peak memory and disk, beside what `scalegcl plan` said."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

from common import Peak, PeakMemory, save, timed

from scalegcl import api, config
from scalegcl.base import progress
from scalegcl.base.sizes import human
from scalegcl.cli.printing import table
from scalegcl.commands.plan import describe
from scalegcl.machine import gpus
from scalegcl.machine.allocator import release_memory
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import EmbedJob, Job, PrepareJob, RunJob, TrainJob


def jobs(source: str, root: str | None, graph: Path, run: Path, overrides: config.Tree) -> dict[str, Job]:
    return {
        "prepare": PrepareJob(str(graph), api.absolute(source), api.absolute_root(root), overrides),
        "train": TrainJob(str(run), str(graph), None, overrides),
        "embed": EmbedJob(str(run), overrides=overrides),
        "evaluate": RunJob(str(run), overrides=overrides),
    }


def measure(job: Job, folder: Path) -> dict[str, float]:
    def disk() -> int:
        return shutil.disk_usage(folder).used

    release_memory()
    device = gpus.choose(config.resources_of(job.overrides))
    device.release()
    device.reset_peak()
    with PeakMemory() as memory, Peak(disk) as written:
        seconds = timed(partial(execution.execute, job, WorkerGroup()))
    return {"seconds": seconds, "ram": memory.peak, "gpu": device.peak() or 0, "disk": written.peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="such as synthetic:papers100M@0.1, or ogbn-papers100M with raw_layout.py's root")
    parser.add_argument("--data-root")
    parser.add_argument("--method", default="ggd")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--memory")
    parser.add_argument("--gpu-memory")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--stages", default="prepare,train,embed")
    parser.add_argument("--store-in", type=Path, help="where the store goes, such as /dev/shm")
    parser.add_argument("--run-in", type=Path, help="where the tiles and the export go")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/scale.json"))
    options = parser.parse_args()
    flags = {name: getattr(options, name) for name in ("method", "epochs", "device", "memory", "gpu_memory")}
    overrides = config.gather(None, options.set, **flags)

    with (
        tempfile.TemporaryDirectory(dir=options.store_in) as stores,
        tempfile.TemporaryDirectory(dir=options.run_in) as runs,
    ):
        # A small job first loads every library and kernel, which is what "the interpreter's own memory" means.
        small = config.merge(overrides, {"train.max_steps": 2})
        with progress.quiet():
            for job in jobs(
                "synthetic:papers100M@0.0002", None, Path(stores, "small"), Path(runs, "small"), small
            ).values():
                execution.execute(job, WorkerGroup())

        wanted = jobs(options.source, options.data_root, Path(stores, "graph"), Path(runs, "run"), overrides)
        plan = describe(wanted["prepare"].source, wanted["prepare"].data_root, overrides, cached=False)
        stages = {}
        for name in options.stages.split(","):
            stages[name] = measure(wanted[name], Path(stores if name == "prepare" else runs))
            save(options.out, {"plan": plan, "stages": stages})

    rows = []
    for name, measured in stages.items():
        per_edge = 1e9 * measured["seconds"] / plan["edges"]
        peaks = [f"{human(measured[kind])} ({human(plan['stages'][name][kind])})" for kind in ("gpu", "ram", "disk")]
        rows.append([name, f"{measured['seconds']:.1f}", f"{per_edge:.1f}", *peaks])
    table(["Stage", "seconds", "ns/edge", "GPU (plan)", "RAM (plan)", "disk (plan)"], rows)


if __name__ == "__main__":
    main()
