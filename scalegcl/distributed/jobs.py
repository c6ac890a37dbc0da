"""Ray's Jobs API: submitting, following, listing and stopping."""

import logging
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient
from ray.util.state import list_actors
from ray.util.state.exception import RayStateApiException

from scalegcl.base.errors import InputError, Interrupted, first_line
from scalegcl.base.progress import say
from scalegcl.distributed.job_file import JobFile
from scalegcl.distributed.mailbox import Mailbox
from scalegcl.distributed.own import copy_source
from scalegcl.methods.registry import is_own
from scalegcl.storage.location import check_url

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
TIMEOUT = 10, 60  # seconds to connect, and to answer
STOP_SECONDS = 30
START_SECONDS = 90


class _Client(JobSubmissionClient):
    def _do_request(self, *arguments: Any, **options: Any) -> Any:
        return super()._do_request(*arguments, timeout=TIMEOUT, **options)  # Ray's own would wait for ever.


def copy_package(folder: Path) -> Path:
    """Copy our source and data files, and nothing else that lies in the checkout or the installation."""
    package = Path(__file__).resolve().parents[1]
    for pattern in ("**/*.py", "**/*.toml", "**/*.html"):
        for file in package.glob(pattern):
            target = folder / package.name / file.relative_to(package)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return folder / package.name


def entrypoint(job: JobFile) -> str:
    """The shell command that runs a job. With `exec`, Ray waits for the job's checkpoint when it stops it."""
    return shlex.join(["exec", "python", "-m", "scalegcl.cli.entry", job.model_dump_json()])


class Jobs:
    """A client of one cluster's Jobs API, whose failures become errors of ours."""

    def __init__(self, address: str | None) -> None:
        candidates = (os.environ.get(name, "") for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"))
        address = address or next((each for each in candidates if each.startswith("http")), DEFAULT_ADDRESS)
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        check_url(self.address)
        if not self.address.startswith(("http://", "https://")):
            raise InputError(f"--address {address} must be the dashboard's URL, such as {DEFAULT_ADDRESS}.")
        logging.getLogger("ray.dashboard").setLevel(logging.WARNING)
        logging.getLogger("ray._private.runtime_env").setLevel(logging.WARNING)
        for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"):
            os.environ.pop(name, None)  # Ray's client would let them beat --address.
        with self._explained():
            # Without a token Ray's client gives up before it connects, and would blame the token for a dead address.
            requests.head(self.address, timeout=TIMEOUT)
            self.client = _Client(self.address)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"The cluster at {self.address} refused us: its token is missing or wrong. "
                "Set RAY_AUTH_TOKEN to it, or put it in ~/.ray/auth_token."
            ) from None
        except OSError as error:
            raise InputError(
                f"No Ray cluster answers at {self.address} ({type(error).__name__}). "
                "Start one, or forward its dashboard's port, and check --address."
            ) from error
        except RuntimeError as error:
            raise InputError(f"The cluster at {self.address} says: {first_line(error)}") from error

    def submit(self, job: JobFile) -> str:
        """Upload our package, submit the job, and return its id."""
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            environment: dict[str, Any] = {
                "py_modules": [str(copy_package(Path(folder)))],
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)},
            }
            method = job.settings.get("method", "")
            if is_own(method):
                environment["working_dir"] = str(copy_source(method, Path(folder, "method")))
            metadata = {"scalegcl": job.command, "out": job.out}
            return self.client.submit_job(entrypoint=entrypoint(job), runtime_env=environment, metadata=metadata)

    def status(self, job_id: str) -> dict[str, Any]:
        """How a job stands."""
        with self._explained():
            return _summary(self.client.get_job_info(job_id))

    def all(self) -> list[dict[str, Any]]:
        """How every job stands, oldest first."""
        with self._explained():
            jobs = [_summary(job) for job in self.client.list_jobs() if job.submission_id]
        return sorted(jobs, key=lambda job: job["started"] or 0)

    def logs(self, job_id: str) -> str:
        """A job's whole log."""
        with self._explained():
            return self.client.get_job_logs(job_id)

    def is_accepted(self, job_id: str) -> bool:
        """Whether the job's driver has found the cluster large enough, which is when it starts its mailbox."""
        with self._explained(), suppress(RayStateApiException):  # A cluster that is still starting cannot say yet.
            driver = self.client.get_job_info(job_id).job_id
            filters: Any = [("job_id", "=", driver), ("class_name", "=", Mailbox.__name__)]
            return bool(driver and list_actors(self.address, filters, raise_on_missing_output=False))
        return False

    def follow(self, job_id: str, write: Callable[[str], object], until: Callable[[], bool]) -> int | None:
        """Pass the log on as it grows. Return the job's exit status, or None once `until` is true."""
        shown = 0
        while True:
            status = self.status(job_id)
            log = self.logs(job_id)
            write(log[shown:])
            shown = len(log)
            if status["ended"]:
                return status["exit_status"]
            if until():
                return None
            time.sleep(1)

    def stop(self, job_id: str) -> dict[str, Any]:
        """Stop a job, wait for its checkpoint, and say how it stands."""
        with self._explained():
            self.client.stop_job(job_id)
        say(f"Waiting up to {STOP_SECONDS + 10} s for {job_id} to save a checkpoint and stop")
        deadline = time.monotonic() + STOP_SECONDS + 10
        self.follow(job_id, len, lambda: time.monotonic() > deadline)
        return self.status(job_id)


def _summary(job: Any) -> dict[str, Any]:
    state = job.status.value
    exit_status = {"SUCCEEDED": 0, "STOPPED": Interrupted.exit_status, "FAILED": max(job.driver_exit_code or 1, 1)}
    return {
        "id": job.submission_id,
        "status": state,
        "ended": state in exit_status,
        "exit_status": exit_status.get(state),
        "started": job.start_time and job.start_time / 1000,
        "out": (job.metadata or {}).get("out"),
        "message": (job.message or "").partition("\n")[0],
    }
