"""The commands that read finished runs."""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

from scalegcl.base.errors import InputError
from scalegcl.cli import options as o
from scalegcl.cli import printing


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Evaluated runs. Several are set side by side.")],
    out: Annotated[str | None, Option(help="[default: RUN/report.html, or ./report.html for several]")] = None,
    as_json: o.Json = False,
) -> None:
    """Write one self-contained HTML page about the runs."""
    from scalegcl.pipeline.folder import RunFolder
    from scalegcl.pipeline.stages.evaluate import Evaluate
    from scalegcl.report.page import write_report
    from scalegcl.storage.location import Location

    stages = [Evaluate(RunFolder(run)) for run in runs]
    if out:
        page = Location(out)
    else:
        if len(runs) == 1:
            page = stages[0].report
        else:
            page = Location("report.html")
    write_report([stage.evaluated() for stage in stages], page)
    printing.show({"report": str(page)}, as_json, lambda _: printing.line(page))


def verify(path: Annotated[str, Argument(help="A graph, a run or an export.")], as_json: o.Json = False) -> None:
    """Check that no file is damaged. The exit status is 2 if any is."""
    from scalegcl.commands import verify
    from scalegcl.storage.location import Location

    found = verify.verify(Location(path))
    error = None
    if not found["ok"]:
        error = f"Damaged: {', '.join(found['damaged'])}. Restore it, or make it again."
    printing.show(found | ({"error": error, "exit_status": 2} if error else {}), as_json, printing.verified)
    if error:
        printing.line(f"Error: {error}", file=sys.stderr)
        raise Exit(InputError.exit_status)


def clean(
    run: Annotated[str | None, Argument(help="A run, or a folder of runs.")] = None,
    cache: Annotated[bool, Option("--cache", help="Free what the cache can make again.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list. That is the default without RUN or --cache.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Free what finished runs and the cache no longer need. What a job is using stays."""
    from scalegcl.commands import clean
    from scalegcl.storage.location import Location

    frees = bool(run or cache) and not dry_run
    printing.show(clean.clean(Location(run) if run else None, cache or not run, frees), as_json, printing.cleaned)
