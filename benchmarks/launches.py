"""What can be judged without a GPU: a step's launches and bytes, and each kernel's registers and spills.

Steps are counted on the tests' pretend GPU. A launch is one of torch's operations or one of our kernels. Its bytes are
those of the tensors that it is given and returns, or of the rows that it looks up, so no cache is allowed for.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from common import save

from scalegcl import config
from scalegcl.base import progress
from scalegcl.base.sizes import human
from scalegcl.cli.printing import table
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.stages.train import Train
from scalegcl.sources import prepare, synthetic
from scalegcl.storage.cache import cache_root
from scalegcl.storage.location import Location
from scalegcl.training.replay import WARM_STEPS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.kernels.test_compilation import ARCHITECTURES, compiled
from tests.pretend import PretendGpu, inserted
from tests.support import planned

# On a GPU a step has fixed shapes, so a small graph's, with the large one's settings, is the large one's.
STEPS = {
    "papers100M, default": ("synthetic:papers100M@0.00006", {}),
    "papers100M, paper": ("synthetic:papers100M@0.00006", {"recipe": "paper"}),
    "products, default": ("synthetic:products@0.003", {}),
    "products, paper": ("synthetic:products@0.003", {"recipe": "paper"}),
    "arxiv, default": ("synthetic:arxiv@0.04", {}),
    "arxiv, paper": ("synthetic:arxiv@0.04", {"recipe": "paper"}),
    "arxiv, GRADE": ("synthetic:arxiv@0.04", {"recipe": "paper", "method": "grade", "grade.warmup_steps": 100}),
}


def count(source: str, overrides: config.Tree, capability: tuple[int, int]) -> dict[str, Any]:
    with inserted(PretendGpu(capability)) as gpu:
        resources = Resources.of(config.resources_of(overrides))
        graph = prepare.load(prepare.find(source), resources)
        settings = config.resolve(overrides, synthetic.shape_of(synthetic.parse(source.partition("@")[0])))
        space = Workspace(graph, settings, resources, WorkerGroup(), Location(cache_root() / "scratch"))
        trainer = new_trainer(space, new_encoder(space))
        for _ in range(WARM_STEPS + 1):
            gpu.launches.clear()
            trainer.advance()
        return {
            "launches": len(gpu.launches),
            "from_the_host": sum(not launch.recorded for launch in gpu.launches),
            "bytes": sum(launch.size for launch in gpu.launches),
            "peak_bytes": gpu.memory.peak,
            "planned_bytes": planned(Train, graph.shape, settings, resources).gpu,
            "by_name": dict(Counter(launch.name for launch in gpu.launches).most_common()),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", default="90", help=f"any of {', '.join(map(str, ARCHITECTURES))}")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/launches.json"))
    options = parser.parse_args()
    progress.muted = True
    architectures = list(map(int, options.architectures.split(",")))
    given = config.gather(None, options.set)

    steps = {
        f"{name}, sm_{architecture}": count(source, config.merge(own, given), divmod(architecture, 10))
        for architecture in architectures
        for name, (source, own) in STEPS.items()
    }
    sizes = "bytes", "peak_bytes", "planned_bytes"
    table(
        ["A step of", "launches", "outside the graph", "bytes", "peak", "planned"],
        [
            [name, row["launches"], row["from_the_host"], *(human(row[size]) for size in sizes)]
            for name, row in steps.items()
        ],
    )
    kernels = compiled(*architectures)
    print()
    table(["Kernel", "sm", "sizes", "registers", "spilled bytes", "shared bytes"], [row.values() for row in kernels])
    save(options.out, {"steps": steps, "kernels": kernels})


if __name__ == "__main__":
    main()
