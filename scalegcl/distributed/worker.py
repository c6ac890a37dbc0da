"""What runs on each Ray Train worker."""

import os
import threading
from contextlib import suppress
from typing import Any

import ray
import ray.train
from ray.util.metrics import Gauge

from scalegcl.base import progress
from scalegcl.base.errors import ScaleGCLError, Unavailable, explained
from scalegcl.distributed import own
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.job import Job

POLL_SECONDS = 0.5


def _listen(mailbox: Any, stop: threading.Event, done: threading.Event) -> None:
    with suppress(ray.exceptions.RayError):  # Without its driver, a job stops.
        while not done.is_set():
            if ray.get(mailbox.poll.remote()):
                stop.set()
            done.wait(POLL_SECONDS)
    stop.set()


def work(message: dict[str, Any]) -> None:
    """Do the job as one of its workers, and pass the outcome to the driver."""
    from scalegcl.answers.jobs import execute  # Not at the top, or Ray Train's controller would load it all too.

    job: Job = message["job"]
    mailbox = message["mailbox"]
    context = ray.train.get_context()
    done = threading.Event()
    gauges: dict[str, Gauge] = {}

    def publish(values: dict[str, float]) -> None:
        for name, value in values.items():
            if name not in gauges:
                gauges[name] = Gauge(f"scalegcl_{name}", tag_keys=("run",))
            gauges[name].set(value, {"run": job.folder})

    workers = WorkerGroup(
        context.get_world_rank(), context.get_world_size(), context.get_local_world_size(), publish=publish
    )
    workers.is_preempted = lambda: ray.train.get_preemption_info() is not None
    progress.muted = not workers.is_rank_0
    os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it to the one CPU that reserves a worker's place.
    threading.Thread(target=_listen, args=(mailbox, workers.stop, done), daemon=True).start()
    outcome: dict[str, Any] | ScaleGCLError
    try:
        with explained():
            own.unpack(job, message["method"])
            outcome = dict(execute(job, workers))
    except Unavailable:
        raise  # so that Ray retries
    except ScaleGCLError as error:
        outcome = error  # Raising it would make Ray retry.
    finally:
        done.set()
    if workers.is_rank_0 or isinstance(outcome, ScaleGCLError):
        ray.get(mailbox.finish.remote(outcome))
