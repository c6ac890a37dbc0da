"""The command line. It only parses and prints, and imports torch only for the commands that need it."""

import gc
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from scalegcl.base.errors import Interrupted, ScaleGCLError, explained
from scalegcl.base.version import VERSION
from scalegcl.cli import answers, graphs, jobs, machine, printing, results, runs

_UsageError: Any = typer.BadParameter.__base__  # Typer does not export it.


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """With --json, a failure is JSON on standard output too."""
        as_json = "--json" in context.args
        try:
            with explained():
                return super().invoke(context)
        except (typer.Exit, typer.Abort):
            raise
        except Exception as error:
            if as_json:
                message = getattr(error, "format_message", error.__str__)()
                if isinstance(error, _UsageError):
                    status = 2
                else:
                    status = getattr(error, "exit_status", 1)
                printing.line(json.dumps({"error": message, "exit_status": status}, indent=1))
            raise


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    runs.run,
    graphs.prepare,
    runs.train,
    runs.embed,
    runs.evaluate,
    results.report,
    runs.compare,
    graphs.plan,
    answers.predict,
    answers.recommend,
    answers.neighbors,
    jobs.submit,
    machine.doctor,
    results.verify,
    results.clean,
):
    app.command()(command)
app.add_typer(jobs.app, name="jobs")


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Label-free node embeddings for very large graphs."""
    if version:
        print(VERSION)


def _interrupt(*_: object) -> None:
    raise Interrupted


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Our errors, and signals, become a line or two and an exit status."""
    before = {number: signal.signal(number, _interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with explained():
            yield
    except ScaleGCLError as error:
        printing.line(error if isinstance(error, Interrupted) else f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def program() -> None:
    """`main` as a whole process."""
    # Our libraries make a million objects that stay. Python would walk them often as they load, and again at the end.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run one command."""
    with exit_statuses():
        app(arguments, prog_name="scalegcl")
