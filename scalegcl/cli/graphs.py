"""The commands that work on a graph."""

from typer import Context

from scalegcl.cli import options as o
from scalegcl.cli.runs import perform


def prepare(
    context: Context, source: o.Source, out: o.Out, data_root: o.DataRoot = None, memory: o.Memory = None,
    config: o.Config = None, assignments: o.Set = None, overwrite: o.Overwrite = False, as_json: o.Json = False,
) -> None:  # fmt: skip
    """Build a graph store, for runs to share."""
    perform("prepare", out, context)
