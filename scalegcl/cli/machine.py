"""The command that examines this machine."""

import typer

from scalegcl.cli import options as o
from scalegcl.cli import printing


def doctor(context: typer.Context, device: o.Device = None, as_json: o.Json = False) -> None:
    """Say what this machine has, and test the kernels on it. The exit status is 1 if a run could not rely on them."""
    from scalegcl.commands.doctor import diagnose
    from scalegcl.config import resources_of

    findings = diagnose(resources_of(o.overrides(context)))
    printing.show(findings, as_json, printing.diagnosis)
    raise typer.Exit(0 if findings["ok"] else 1)
