"""The commands that talk to a Ray cluster."""

import json
import sys
import time
from typing import Annotated, Any

import typer

from scalegcl.base.errors import Interrupted
from scalegcl.base.progress import say
from scalegcl.cli import options as o
from scalegcl.cli import printing
from scalegcl.distributed import require_ray

Address = Annotated[str | None, typer.Option(help="The cluster's dashboard. [default: http://127.0.0.1:8265]")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="A job's id, as submit and jobs list print it.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Print the log as it grows, and exit as the job does.")]

app = typer.Typer(help="List, inspect and stop a cluster's jobs.", no_args_is_help=True, rich_markup_mode=None)


def _connect(address: str | None) -> Any:
    require_ray()
    from scalegcl.distributed.jobs import Jobs

    return Jobs(address)


def _follow(jobs: Any, job_id: str, stream: Any) -> None:
    try:
        status = jobs.follow(job_id, lambda text: print(text, end="", file=stream, flush=True), lambda: False)
    except Interrupted as stopped:
        say(f"The job goes on. To stop it: scalegcl jobs stop {job_id}")
        status = stopped.exit_status
    raise typer.Exit(status)


def submit(
    context: typer.Context,
    job_file: Annotated[str, typer.Argument(metavar="JOB.toml")],
    address: Address = None,
    follow: Follow = False,
    out: Annotated[str | None, typer.Option(help="Replaces the file's out.")] = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = None,
    workers: o.Workers = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    as_json: o.Json = False,
) -> None:
    """Check a job file, and send it to a Ray cluster with this copy of scalegcl."""
    from scalegcl.distributed.job_file import read_job
    from scalegcl.storage.location import Location

    job = read_job(Location(job_file), o.overrides(context), out)
    jobs = _connect(address)
    job_id = jobs.submit(job.model_copy(update={"strict": strict or job.strict}))
    print(json.dumps({"id": job_id}) if as_json else job_id, flush=True)
    if follow:
        _follow(jobs, job_id, sys.stderr if as_json else sys.stdout)

    from scalegcl.distributed.jobs import START_SECONDS

    say(f"Waiting up to {START_SECONDS} s to hear that the cluster can take the job")
    deadline = time.monotonic() + START_SECONDS
    status = jobs.follow(job_id, len, lambda: jobs.is_accepted(job_id) or time.monotonic() > deadline)
    if status:
        say("\n".join(jobs.logs(job_id).splitlines()[-2:]) or jobs.status(job_id)["message"])
        raise typer.Exit(status)
    say(f"Submitted. To watch it: scalegcl jobs logs --follow {job_id}")


@app.command("list")
def list_jobs(address: Address = None, as_json: o.Json = False) -> None:
    """List the cluster's jobs, oldest first."""
    printing.show(_connect(address).all(), as_json, printing.jobs)


@app.command()
def status(job_id: JobId, address: Address = None, as_json: o.Json = False) -> None:
    """Say how a job stands."""
    printing.show(_connect(address).status(job_id), as_json, printing.job)


@app.command()
def logs(job_id: JobId, address: Address = None, follow: Follow = False) -> None:
    """Print a job's log."""
    jobs = _connect(address)
    if follow:
        _follow(jobs, job_id, sys.stdout)
    print(jobs.logs(job_id), end="")


@app.command()
def stop(job_id: JobId, address: Address = None, as_json: o.Json = False) -> None:
    """Stop a job after a checkpoint. Submitting it again resumes it."""
    printing.show(_connect(address).stop(job_id), as_json, printing.job)
