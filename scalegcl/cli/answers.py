"""The commands that ask something of finished embeddings."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option

from scalegcl.base.errors import InputError
from scalegcl.base.strict import watching
from scalegcl.cli import options as o
from scalegcl.cli import printing

if TYPE_CHECKING:
    from scalegcl.answers.scored import Question

Newer = Annotated[str | None, Option(help="A newer graph to answer for, in place of the run's own.")]


def _question(context: Context) -> "Question":
    from scalegcl import api
    from scalegcl.answers.scored import Question
    from scalegcl.pipeline.folder import RunFolder
    from scalegcl.storage.location import Location

    given = context.params
    graph = given["graph"] and str(api.absolute(given["graph"]))
    root = api.absolute_root(given["data_root"]) if graph or given["data_root"] else None
    embeddings = Location(given["embeddings"]) if given.get("embeddings") else None
    return Question(RunFolder(given["run"]), graph, embeddings, root, o.overrides(context), given["accept_drift"] or ())


def predict(
    context: Context,
    run: o.Run,
    out: Annotated[str, Option(help="The .parquet or .csv file to write.")],
    labels: Annotated[str | None, Option(help="A table of ids and labels. [default: the graph's own]")] = None,
    target: Annotated[str | None, Option(help="The name that it is kept under. [default: its column's]")] = None,
    graph: Newer = None,
    threshold: Annotated[float | None, Option(help="Predict yes, or the rarer class, from this probability.")] = None,
    explain: Annotated[bool, Option("--explain", help="Give each row its three largest reasons.")] = False,
    task: Annotated[
        Literal["classes", "number"] | None, Option(help="What the labels are. [default: detected]")
    ] = None,
    id_column: Annotated[str | None, Option(help="The ids of --labels: a name, or a number from 1.")] = None,
    label_column: Annotated[str | None, Option(help="Its labels.")] = None,
    kind: Annotated[str | None, Option("--type", help="The type of the nodes that it labels.")] = None,
    missing_label: Annotated[str | None, Option(help="What stands for no label, or empty. [default: NA, -1]")] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="[default: detected]")] = None,
    separator: Annotated[str | None, Option(help="[default: detected]")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark. [default: detected]")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook that has several.")] = None,
    embeddings: Annotated[str | None, Option(help="Score this export of the run's model.")] = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    accept_drift: o.AcceptDrift = None,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Predict a class or a number for each node. What is learnt is kept in the run, for newer graphs."""
    from scalegcl.answers.predict.command import Request, predict
    from scalegcl.sources.tables.spec import Tables
    from scalegcl.storage.location import Location

    spec = Tables(
        "",
        labels and str(Location(labels)),
        id_column=id_column,
        label_column=label_column,
        node_type=kind,
        header=header,
        separator=separator,
        decimal=decimal,
        missing_label=missing_label,
        sheet=sheet,
    )
    if not labels and (id_column or label_column or kind or missing_label or sheet):
        raise InputError(
            "--id-column, --label-column, --type and the like describe the table of --labels. Give that too."
        )
    request = Request(spec if labels else None, target, task, threshold, explain)
    with watching(strict):
        result = predict(_question(context), request, Location(out))
    printing.show(result, as_json, printing.predictions)
    printing.warn(result["warnings"])


def recommend(
    context: Context,
    run: o.Run,
    nodes: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Put -- before an id that starts with -.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Write every node's list to --out. Run it again to resume.")] = False,
    pairs: Annotated[str | None, Option(help="A table of pairs of ids to score, in place of lists.")] = None,
    out: Annotated[str | None, Option(help="The .parquet or .csv file to write. [default: print]")] = None,
    count: Annotated[int, Option("--count", "-k", min=1, help="The length of a list.")] = 10,
    source: Annotated[str | None, Option("--from", help="The type that asks. [default: the edges' source]")] = None,
    target: Annotated[str | None, Option("--to", help="The type that is recommended. [default: their target]")] = None,
    repeats: Annotated[bool, Option("--repeats", help="Also list the nodes that are linked already.")] = False,
    among: Annotated[str | None, Option(help="A file of the only ids to recommend, such as those in stock.")] = None,
    graph: Newer = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    accept_drift: o.AcceptDrift = None,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """List whom a node is likeliest to link to next, and say how good such lists have been."""
    from scalegcl.answers.recommend.command import Request, recommend
    from scalegcl.storage.location import Location

    if bool(nodes) + every + bool(pairs) != 1 or (every and not out):
        raise InputError("Give some nodes' IDs, or --all with --out FILE, or --pairs FILE.")
    if pairs and among:
        raise InputError("--among limits lists, and --pairs scores every pair that it is given. Leave one out.")
    request = Request(source, target, count, repeats, among)
    with watching(strict) as watch:
        result = recommend(_question(context), request, nodes or [], pairs, Location(out) if out else None)
    printing.show(result | {"warnings": watch.warnings}, as_json, printing.recommendations)


def neighbors(
    context: Context,
    run: Annotated[str, Argument(help="A run or an export.")],
    node: Annotated[
        str | None, Argument(metavar="[ID]", help="A node's original id. Put -- before one that starts with -.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Write every node's list to --out. Run it again to resume.")] = False,
    out: Annotated[str | None, Option(help="The .parquet or .csv file for --all.")] = None,
    count: Annotated[int, Option("--count", "-k", min=1, help="The length of a list.")] = 10,
    source: Annotated[str | None, Option("--from", help="The type of the nodes that ask. [default: any]")] = None,
    target: Annotated[str | None, Option("--to", help="The type to look in. [default: each node's own]")] = None,
    unlinked: Annotated[bool, Option("--unlinked", help="Leave out the nodes that an edge already joins.")] = False,
    graph: Annotated[str | None, Option(help="An export's graph, for --unlinked.")] = None,
    exact: Annotated[bool | None, Option("--exact/--approximate", help="[default: exact, unless too slow]")] = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Find the nodes whose vectors are most similar. For whom a node will link to next, use recommend."""
    from scalegcl.answers.nearest import Request, nearest
    from scalegcl.storage.location import Location

    if every != bool(out) or every == (node is not None):
        raise InputError("Give either a node's ID, or --all with --out FILE.parquet.")
    request = Request(Location(run), count, source, target, unlinked, graph, data_root, o.overrides(context))
    if out:
        from scalegcl.answers.neighbors import write_neighbors

        printing.show(write_neighbors(request, Location(out), exact), as_json, printing.lists)
    else:
        printing.show(nearest(request, str(node)), as_json, printing.neighbors)
