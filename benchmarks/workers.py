"""Training speed under Ray Train for several numbers of workers, beside one process without Ray.

The batch grows with the workers. Start-up is left out by taking the difference between a long run and a short one.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import save

from scalegcl import api, config, load_embeddings
from scalegcl.cli.printing import table
from scalegcl.distributed.train import launch
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline import execution
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import EmbedJob, TrainJob

BATCH = 2048


def seeds_per_second(options: argparse.Namespace, workers: int, on_ray: bool) -> float:
    settings = {"sampler.batch_size": BATCH * workers, "checkpoint.seconds": 3600}
    overrides = config.merge(
        settings, config.gather(None, options.set, device=options.device, workers=workers, epochs=10**6)
    )
    seconds = []
    with tempfile.TemporaryDirectory(dir=options.shared) as folder:
        job = TrainJob(folder, api.absolute(options.source), api.absolute_root(options.data_root))
        # The first run fills the compilers' caches.
        for steps in (1, options.steps // 10, options.steps + options.steps // 10):
            job = replace(job, overrides=config.merge(overrides, {"train.max_steps": steps}), overwrite=True)
            seconds.append((launch(job) if on_ray else execution.execute(job, WorkerGroup()))["seconds"]["train"])
    return options.steps * BATCH * workers / (seconds[2] - seconds[1])


def inference(options: argparse.Namespace) -> None:
    """One model's embeddings, by one process and by each number of Ray workers, every one with `--set`'s threads."""
    given = config.merge(
        {"train.max_steps": 1, "evaluate.enabled": False}, config.gather(None, options.set, device=options.device)
    )
    seconds = {}
    first = None
    for workers in (0, *map(int, options.workers.split(","))):
        with tempfile.TemporaryDirectory(dir=options.shared) as folder:
            execution.execute(
                TrainJob(folder, api.absolute(options.source), api.absolute_root(options.data_root), given),
                WorkerGroup(),
            )
            job = EmbedJob(folder, overrides=config.merge(given, {"resources.workers": workers or 1}))
            launch(job) if workers else execution.execute(job, WorkerGroup())
            vectors = np.array(load_embeddings(folder).vectors)
            if first is None:
                first = vectors
            if workers:
                name = f"{workers} on Ray"
            else:
                name = "no Ray"
            seconds[name] = RunFolder(folder).started()["seconds"]["embed"], float(np.abs(vectors - first).max())
    table(
        ["Workers", "seconds", "largest difference"],
        [[name, *(f"{each:.3g}" for each in row)] for name, row in seconds.items()],
    )
    save(options.out, {"inference": seconds})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--data-root")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", default="1", help="such as 1,2,4,8")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--embed", action="store_true", help="time inference and the export instead of training")
    parser.add_argument("--shared", help="a folder that all nodes share, on a cluster of several")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/workers.json"))
    options = parser.parse_args()
    if options.embed:
        inference(options)
        return

    rates = {"no Ray": seeds_per_second(options, 1, on_ray=False)}
    rates |= {
        f"{count} on Ray": seeds_per_second(options, int(count), on_ray=True) for count in options.workers.split(",")
    }
    table(
        ["Workers", "seeds/s", "× no Ray"],
        [[name, f"{rate:,.0f}", f"{rate / rates['no Ray']:.2f}"] for name, rate in rates.items()],
    )
    save(options.out, {"seeds_per_second": rates})


if __name__ == "__main__":
    main()
