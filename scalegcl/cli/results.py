"""The commands that read finished runs."""

from typing import Annotated

from typer import Argument, Option

from scalegcl.base.errors import InputError
from scalegcl.cli import options as o
from scalegcl.cli import printing


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Evaluated runs. Several are set side by side.")],
    out: Annotated[str | None, Option(help="[default: RUN/report.html, or ./report.html for several]")] = None,
    as_json: o.Json = False,
) -> None:
    """Write one self-contained HTML page about the runs."""
    from scalegcl.report.page import write_report
    from scalegcl.runs.folder import RunFolder
    from scalegcl.runs.stages.evaluate import Evaluate
    from scalegcl.storage.location import Location

    stages = [Evaluate(RunFolder(run)) for run in runs]
    page = Location(out) if out else stages[0].report if len(runs) == 1 else Location("report.html")
    write_report([stage.evaluated() for stage in stages], page)
    printing.show({"report": str(page)}, as_json, lambda _: printing.line(page))


def verify(path: Annotated[str, Argument(help="A graph, a run or an export.")], as_json: o.Json = False) -> None:
    """Read every file, and hold it to its checksum. The exit status is 2 if any is damaged."""
    from scalegcl.runs import verify
    from scalegcl.storage.location import Location

    found = verify.verify(Location(path))
    printing.show(found, as_json, printing.verified)
    if not found["ok"]:
        raise InputError(f"Damaged: {', '.join(found['damaged'])}. Restore it, or make it again.")
