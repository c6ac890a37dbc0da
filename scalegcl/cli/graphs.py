"""The commands that work on a graph."""

import sys
from dataclasses import fields, replace
from typing import Annotated, Literal

from typer import Argument, Context, Option

from scalegcl.base.errors import InputError
from scalegcl.cli import options as o
from scalegcl.cli import printing
from scalegcl.cli.runs import perform
from scalegcl.pipeline.job import PrepareJob
from scalegcl.sources.tables.spec import Tables, listed

_COLUMN = "A name, or a number from 1."
_ENCODE = "number, amount, category, date, text, list or vector. Repeatable. [default: detected]"


def _gap(given: str | None) -> float | str | None:
    if given is None or given.lower() == "median":
        return given and "median"
    try:
        return float(given)
    except ValueError:
        raise InputError(f"--fill-missing {given} must be a number, or median.") from None


def prepare(
    context: Context,
    source: Annotated[
        str | None, Argument(help="A graph's name, or a GRAPH.toml of several tables, if --edges is not given.")
    ] = None,
    out: Annotated[str | None, Option(help="The folder or URL to write to.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the reading as a GRAPH.toml, and write nothing.")] = False,
    edges: Annotated[str | None, Option(help="An edge table or a graph file: a file, folder or URL.")] = None,
    nodes: Annotated[str | None, Option(help="A node table: ids, and any features, labels and split.")] = None,
    features: Annotated[str | None, Option(help=".npy, sparse .npz, JSON lists of active columns, or a table.")] = None,
    source_column: Annotated[str | None, Option(help=f"One end of an edge. {_COLUMN}")] = None,
    target_column: Annotated[str | None, Option(help="The other end.")] = None,
    source_type: Annotated[str | None, Option(help="The kind of node at one end, such as user.")] = None,
    target_type: Annotated[str | None, Option(help="That at the other, such as item. Each has its own ids.")] = None,
    weight_column: Annotated[str | None, Option(help="The edges' weights, or none. [default: detected]")] = None,
    time_column: Annotated[str | None, Option(help="The edges' times, or none. [default: detected]")] = None,
    link_column: Annotated[str | None, Option(help="Only rows with 1 or true in it are edges; or none.")] = None,
    shared_ids: Annotated[bool, Option("--shared-ids", help="An id is one node at either end.")] = False,
    id_spelling: Annotated[
        Literal["exact", "any-case"] | None, Option(help="Take ids as they are written, or in lower case.")
    ] = None,
    edge_columns: Annotated[
        str, Option(help="Only these are summed for each node, or none. [default: all numbers]")
    ] = "",
    directed: Annotated[bool | None, Option("--directed/--undirected", help="Count edges in and out apart.")] = None,
    node_type: Annotated[str | None, Option(help="The type that --nodes and --features describe.")] = None,
    add_features: Annotated[str | None, Option(help="As --features, but beside the node table's columns.")] = None,
    encode: Annotated[list[str] | None, Option(metavar="COLUMN=ENCODING", help=_ENCODE)] = None,
    dates: Annotated[Literal["day-first", "month-first"] | None, Option(help="For dates such as 03/04/2026.")] = None,
    id_column: Annotated[str | None, Option(help=f"The node table's ids. {_COLUMN}")] = None,
    label_column: Annotated[str | None, Option(help="Its labels, which training never sees; or none.")] = None,
    task: Annotated[Literal["classes", "number"] | None, Option(help="What they are. [default: detected]")] = None,
    missing_label: Annotated[str | None, Option(help="What stands for no label, or empty. [default: NA, -1]")] = None,
    split_column: Annotated[str | None, Option(help="Its column of train, valid and test.")] = None,
    feature_columns: Annotated[str, Option(help="Only these are features, separated by commas.")] = "",
    ignore_columns: Annotated[str, Option(help="These are not features, separated by commas.")] = "",
    separator: Annotated[str | None, Option(help="Such as ; or ::, or tab or space. [default: detected]")] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="[default: detected]")] = None,
    comments: Annotated[bool | None, Option("--comments/--no-comments", help="Whether #x starts a comment.")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark. [default: detected]")] = None,
    fill_missing: Annotated[str | None, Option(help="A number for gaps. [default: the median, with a flag]")] = None,
    unreadable_cells: Annotated[Literal["error", "gap"], Option(help="For text among numbers or dates.")] = "error",
    sheet: Annotated[str | None, Option(help="The sheet of a workbook that has several.")] = None,
    unknown_ids: Annotated[Literal["error", "drop", "add"], Option(help="For ids not in the node table.")] = "error",
    repeated_ids: Annotated[Literal["error", "first"], Option(help="For a node with several rows.")] = "error",
    feature_rows: Annotated[Literal["table", "id"] | None, Option(help="What orders an array's rows.")] = None,
    feature_count: Annotated[int | None, Option(help="The width of JSON features. [default: detected]")] = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
    strict: o.Strict = False,
    as_json: o.Json = False,
) -> None:
    """Build a graph store from a named graph or from your own tables."""
    from scalegcl.storage.location import Location

    given = {field.name: context.params[field.name] for field in fields(Tables)}
    given |= {name: listed(given[name]) for name in ("feature_columns", "ignore_columns", "edge_columns")}
    given |= {"encode": listed(",".join(encode or [])), "fill_missing": _gap(fill_missing)}
    given |= {name: str(Location(given[name])) for name in Tables.FILES if given[name]}
    if bool(source) == bool(edges) or (source and replace(Tables(**given), edges="") != Tables("")):
        raise InputError("Give either a SOURCE, or --edges FILE with the options for tables.")
    if dry_run:
        from scalegcl.commands.dry_run import reading

        sys.stdout.write(reading(source or Tables(**given), o.overrides(context)))
    elif out is None:
        raise InputError("Give --out FOLDER for the graph, or --dry-run to see how the tables would be read.")
    else:
        perform(PrepareJob, out, context, source or Tables(**given))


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
