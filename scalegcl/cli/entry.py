"""The program that a submitted job runs: `python -m scalegcl.cli.entry JOB_FILE_AS_JSON`."""

import sys

from scalegcl.cli import exit_statuses, printing
from scalegcl.distributed.job_file import JobFile

if __name__ == "__main__":
    with exit_statuses():
        from scalegcl.api import perform

        job = JobFile.model_validate_json(sys.argv[1]).job()
        printing.outcome(job, perform(job), as_json=False)
