"""The options that say how tables are read, which `prepare` and `run` share."""

import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Context, Option

from scalegcl.base.errors import InputError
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


def _options(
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
) -> None:
    """Typer takes the options from this signature."""


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets their values from `tables_of`."""
    own = inspect.signature(command).parameters
    added = inspect.signature(_options).parameters

    @wraps(command)
    def taking_them(**given: Any) -> None:
        command(**{name: given[name] for name in own})

    taking_them.__signature__ = inspect.Signature([*own.values(), *added.values()])  # type: ignore[attr-defined]
    taking_them.__annotations__ = command.__annotations__ | _options.__annotations__
    return taking_them


def tables_of(context: Context, edges: str) -> Tables:
    """The tables that a command's options describe."""
    from scalegcl.storage.location import Location

    options: dict[str, Any] = {field.name: context.params.get(field.name) for field in fields(Tables)}
    options["edges"] = edges
    options |= {name: listed(options[name]) for name in ("feature_columns", "ignore_columns", "edge_columns")}
    options |= {"encode": listed(",".join(options["encode"] or [])), "fill_missing": _gap(options["fill_missing"])}
    options |= {name: str(Location(options[name])) for name in Tables.FILES if options[name]}
    return Tables(**options)


def source_of(context: Context, source: str) -> str | Tables:
    """A command's SOURCE, which is a table of edges if it is a file or comes with options for tables."""
    from scalegcl.sources.prepare import is_graph_file, is_named
    from scalegcl.storage.location import Location

    tables = tables_of(context, source)
    has_options = replace(tables, edges="") != Tables("")
    location = Location(source)
    if is_named(source) or is_graph_file(source) or (not location.is_file() and (location / "graph.json").exists()):
        if has_options:
            raise InputError(f"{source} is no table of edges, so it takes no options for tables. Leave them out.")
        return source
    is_table = has_options or location.is_file() or (location.exists() and location.name.lower().endswith(".parquet"))
    return tables if is_table else source
