"""The driver of a job on Ray Train. It needs no GPU and opens no graph."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError, Interrupted, ScaleGCLError
from scalegcl.base.progress import say
from scalegcl.base.settings import ResourceSettings
from scalegcl.distributed import own
from scalegcl.distributed.cluster import can_grow, capacity, connection
from scalegcl.distributed.mailbox import Mailbox
from scalegcl.machine.signals import deferred
from scalegcl.pipeline.job import Job
from scalegcl.storage.locks import WAIT_SECONDS

STOP_SECONDS = 22  # Schedulers commonly allow 30 between SIGTERM and SIGKILL.
REMIND_SECONDS = 30


def worker_needs(asked: ResourceSettings, present: dict[str, float], can_grow: Callable[[], bool]) -> dict[str, float]:
    """What to reserve for each worker, given what the cluster has now."""
    if ":" in asked.device:
        raise InputError(f"Ray chooses each worker's GPU, so --device {asked.device} cannot hold. Use --device cuda.")
    on_gpu = asked.device == "cuda" or (asked.device == "auto" and present["GPU"] > 0)
    needs: dict[str, float] = {"GPU": asked.gpus_per_worker} if on_gpu else {}
    needs["CPU"] = 1
    short = next((name for name, each in needs.items() if each * asked.workers > present[name]), None)
    if short and not can_grow():
        fix = "Lower --workers, or add nodes" + (", or use --device cpu" if short == "GPU" else "")
        raise InputError(
            f"The job needs {needs[short] * asked.workers:g} {short}s, and this cluster can have at most "
            f"{present[short]:g}. {fix}."
        )
    return needs


def _no_workers(asked: ResourceSettings) -> ScaleGCLError:
    return ScaleGCLError(
        f"No workers started within {asked.wait_seconds:g} s. Free or add nodes, check the autoscaler's limits, or "
        "raise resources.wait_seconds, then run the same command to resume."
    )


def _first_node(asked: ResourceSettings) -> None:
    """Have the autoscaler bring a node, which then shows whether this cluster's nodes have GPUs."""
    from ray.util import placement_group, remove_placement_group

    say(f"Waiting up to {asked.wait_seconds:g} s for the autoscaler's first node")
    group = placement_group([{"CPU": 1}])
    deadline = time.monotonic() + asked.wait_seconds
    try:
        while not group.wait(1):
            if time.monotonic() > deadline:
                raise _no_workers(asked)
    finally:
        remove_placement_group(group)


def _fit(job: Job, asked: ResourceSettings, needs: dict[str, float], mailbox: Any, storage: str) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    from scalegcl.distributed.worker import work

    logging.getLogger("ray.train").setLevel(logging.WARNING)
    on_gpu = "GPU" in needs
    overrides = config.merge(job.overrides, {"resources.device": "cuda" if on_gpu else "cpu"})
    TorchTrainer(
        work,
        train_loop_config={"job": replace(job, overrides=overrides), "mailbox": mailbox, "method": own.packed(job)},
        # NCCL refuses two processes on one GPU.
        torch_config=TorchConfig(backend="nccl" if needs.get("GPU") == 1 else "gloo", timeout_s=WAIT_SECONDS),
        scaling_config=ScalingConfig(
            num_workers=asked.workers,
            use_gpu=on_gpu,
            resources_per_worker=needs,
            placement_strategy="PACK" if on_gpu else "SPREAD",
        ),
        # Ray gets a fresh folder, so it never resumes by itself: a retry finds its place from the run's own files.
        run_config=RunConfig(storage_path=storage, failure_config=FailureConfig(max_failures=asked.retries)),
    ).fit()


def _watch(fitting: "Future[None]", mailbox: Any, asked: ResourceSettings) -> dict[str, Any]:
    import ray

    stop = threading.Event()
    stopped_at = None
    reminded = time.monotonic()
    answered = reminded
    with deferred(stop):
        while True:
            ended = bool(wait([fitting], 0.25).done)
            try:
                silence, outcome = ray.get(mailbox.state.remote(), timeout=5)
                answered = time.monotonic()
            except ray.exceptions.GetTimeoutError:
                silence = time.monotonic() - answered
                outcome = None
                ended = False
            if isinstance(outcome, ScaleGCLError):
                wait([fitting], 5)
                raise outcome
            if ended:
                if outcome is None:
                    cause = str(fitting.exception()).strip().splitlines()[-1]
                    raise ScaleGCLError(f"The workers failed {asked.retries + 1} times; the last cause: {cause}")
                return outcome
            if stop.is_set():
                stopped_at = stopped_at or time.monotonic()
                mailbox.stop.remote()
                if silence > 5 or time.monotonic() - stopped_at > STOP_SECONDS:
                    raise Interrupted
            if silence > asked.wait_seconds:
                raise _no_workers(asked)
            if silence > REMIND_SECONDS and time.monotonic() - reminded > REMIND_SECONDS:
                reminded = time.monotonic()
                say(f"Waiting for {asked.workers} workers to start; {asked.wait_seconds - silence:.0f} s left")


def _accept() -> Any:
    """Start the job's mailbox beside the driver. By that actor, `submit` knows that the cluster can take the job."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()


def launch(job: Job) -> dict[str, Any]:
    """Run a job on Ray Train workers, and return its result."""
    asked = config.resources_of(job.overrides)
    for output in job.outputs:
        if "/runtime_resources/working_dir_files/" in output:
            raise InputError(f"{output} would vanish with the job's working directory. Use a shared path or a URL.")

    with connection(asked.workers), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        import ray

        mailbox = None
        if asked.device == "auto" and not capacity()["CPU"] and can_grow():
            mailbox = _accept()
            _first_node(asked)
        needs = worker_needs(asked, capacity(), can_grow)
        mailbox = mailbox or _accept()
        say(f"Waiting up to {asked.wait_seconds:g} s for {asked.workers} {'GPU' if 'GPU' in needs else 'CPU'} workers")
        fitting: Future[None] = Future()

        def fit() -> None:
            try:
                _fit(job, asked, needs, mailbox, storage)
                fitting.set_result(None)
            except Exception as error:
                fitting.set_exception(error)

        # Off the main thread, Ray Train leaves Ctrl-C to us. Its own handler would abort without a checkpoint.
        threading.Thread(target=fit, daemon=True).start()
        try:
            return _watch(fitting, mailbox, asked)
        finally:
            ray.kill(mailbox)
