"""The commands that work on a graph."""

import sys
from typing import Annotated

from typer import Argument, Context, Option

from scalegcl.base.errors import InputError
from scalegcl.cli import options as o
from scalegcl.cli import printing
from scalegcl.cli.runs import perform
from scalegcl.cli.tables import source_of, tables_of, with_table_options
from scalegcl.pipeline.job import PrepareJob


@with_table_options
def prepare(
    context: Context,
    source: Annotated[
        str | None, Argument(help="A table of edges, a GRAPH.toml of several tables, or a graph's name.")
    ] = None,
    out: Annotated[str | None, Option(help="The folder or URL to write to.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the reading as a GRAPH.toml, and write nothing.")] = False,
    edges: Annotated[str | None, Option(help="An edge table or a graph file: a file, folder or URL.")] = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
    strict: o.Strict = False,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Build a graph store from a named graph or from your own tables."""
    if bool(source) == bool(edges):
        raise InputError("Give either a SOURCE, or --edges FILE with the options for tables.")
    given = source_of(context, source) if source else tables_of(context, str(edges))
    if dry_run:
        from scalegcl.commands.dry_run import reading

        sys.stdout.write(reading(given, o.overrides(context)))
    elif out is None:
        raise InputError("Give --out FOLDER for the graph, or --dry-run to see how the tables would be read.")
    else:
        perform(PrepareJob, out, context, given)


def plan(
    context: Context,
    source: o.Source,
    method: o.Method = None,
    epochs: o.Epochs = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    split: o.Split = None,
    controls: o.Controls = None,
    precision: o.Precision = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Say where a run would keep things on this machine, and what it would need."""
    from scalegcl.commands.plan import describe

    printing.show(describe(source, data_root, o.overrides(context)), as_json, printing.plan)
