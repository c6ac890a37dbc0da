"""The program that a submitted job runs: `python -m scalegcl.cli.entry JOB_AS_JSON`."""

import sys

from pydantic import TypeAdapter

from scalegcl.cli import exit_statuses, printing
from scalegcl.runs.job import Job

if __name__ == "__main__":
    with exit_statuses():
        from scalegcl.api import perform

        job = TypeAdapter(Job).validate_json(sys.argv[1])
        printing.outcome(job, perform(job), as_json=False)
