"""`scalegcl doctor`: what this machine has, and whether it computes rightly."""

import platform
import tempfile
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from scalegcl import config
from scalegcl.base.progress import quiet
from scalegcl.base.settings import ResourceSettings
from scalegcl.base.version import VERSION
from scalegcl.graph.builder import staging, write_store
from scalegcl.machine import gpus
from scalegcl.machine.checks import TOLERANCES, Pairs, Verdict, check_kernels, is_fatal, less_what_fails, run_check
from scalegcl.machine.device import CPU, Device
from scalegcl.machine.host import host_cores, host_memory
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.disk import free_bytes
from scalegcl.sources import synthetic
from scalegcl.storage.cache import cache_root
from scalegcl.storage.location import Location
from scalegcl.training.replay import WARM_STEPS

PACKAGES = ("torch", "triton", "numba", "numpy", "pyarrow", "torch-geometric", "ray")
GRAPH = "demo@0.1"
STEP = {
    "recipe": "ogbn-products",
    "encoder.width": 64,
    "sampler": {"batch_size": 64, "num_neighbors": 3},
    "ggd": {"feature_drop": 0.2, "edge_drop": 0.2, "logit": "mean"},
    "train.holdout": 0,
}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_step(resources: Resources, device: Device) -> Verdict:
    """The loss and the gradients of the first step that a GPU replays, beside the CPU's."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        with staging(Path(folder)) as work:
            graph = write_store(synthetic.generate(GRAPH, synthetic.parse(GRAPH), 1), work, resources)
        settings = config.resolve(config.merge(STEP), graph.shape)

        def step_on(chosen: Device) -> list[torch.Tensor]:
            own = replace(resources, device=chosen, gpu_memory=chosen.memory)
            space = Workspace(graph, settings, own, WorkerGroup(), Location(folder))
            trainer = new_trainer(space, new_encoder(space))
            for _ in range(WARM_STEPS + 1):
                trainer.advance()
            trainer.read_losses()
            if chosen.replays and not trainer.replayer.recordings:
                raise RuntimeError("the step could not be recorded")
            # Adam's running mean is a sum of the steps' gradients.
            return [torch.tensor(trainer.losses), torch.cat([mean.flatten() for mean in trainer.optimizer.means])]

        def pairs() -> Pairs:
            return list(zip(step_on(device), step_on(CPU), strict=True))

        return run_check("training step", pairs, 10 * TOLERANCES[torch.float32] + 2 * TOLERANCES[device.dtype])


def diagnose(asked: ResourceSettings) -> dict[str, Any]:
    """Describe the machine, and test the kernels on its device."""
    resources = Resources.of(asked)
    with resources.in_use():
        verdicts = check_kernels(resources.device)
        if resources.device.is_gpu and not any(map(is_fatal, verdicts)):
            verdicts.append(_check_step(resources, less_what_fails(resources.device, verdicts)))
    if resources.device.is_gpu or asked.device == "cpu":
        unused = None
    else:
        unused = gpus.passed_over()
    return {
        "versions": {
            "scalegcl": VERSION,
            "python": platform.python_version(),
            **{package: _version(package) for package in PACKAGES},
            "cuda": torch.version.cuda,
        },
        "cores": host_cores(),
        "memory": host_memory(),
        "disk": {str(folder): free_bytes(folder) for folder in (Path.cwd(), cache_root())},
        "driver": gpus.driver().version,
        "cards": gpus.seen_by_torch() or [{"name": name} for name in gpus.driver().gpus],
        "device": str(resources.device),
        "checks": list(map(asdict, verdicts)),
        "warnings": [unused] if unused else [],
        "ok": not any(map(is_fatal, verdicts)),
    }
