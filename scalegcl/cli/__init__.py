"""The command line. It only parses and prints, and imports torch only for the commands that need it."""

import atexit
import gc
import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def _leave(status: int) -> None:
    """End the process without taking the interpreter apart. That is slow, and makes nanobind list what is left."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def program() -> None:
    """`main` as a whole process."""
    gc.set_threshold(200_000)  # Our libraries make a million objects that stay, which Python would walk often.
    if not sys.warnoptions:  # Our own warnings are plain lines. Python's are about our libraries, and help no user.
        warnings.simplefilter("ignore")
    status = 1
    atexit.register(lambda: _leave(status))  # It runs after the handlers that libraries register from here on.
    try:
        main()
        status = 0
    except SystemExit as stopped:
        status = int(stopped.code or 0)
        raise


def main(arguments: list[str] | None = None) -> None:
    """Run one command."""
    with exit_statuses():
        app(arguments, prog_name="scalegcl")
