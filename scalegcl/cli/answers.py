"""The commands that ask something of finished embeddings."""

from typing import Annotated

from typer import Argument, Context, Option

from scalegcl.base.errors import InputError
from scalegcl.base.strict import watching
from scalegcl.cli import options as o
from scalegcl.cli import printing


def predict(
    context: Context,
    run: o.Run,
    out: Annotated[str, Option(help="The .parquet file to write.")],
    labels: Annotated[str | None, Option(help="A table of ids and labels. [default: the graph's own]")] = None,
    id_column: Annotated[str | None, Option(help="Its ids: a name, or a number from 1.")] = None,
    label_column: Annotated[str | None, Option(help="Its labels.")] = None,
    kind: Annotated[str | None, Option("--type", help="The type of the nodes that it labels.")] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="[default: detected]")] = None,
    separator: Annotated[str | None, Option(help="[default: detected]")] = None,
    embeddings: Annotated[
        str | None, Option(help="Score this export of the run's model, such as a newer graph's.")
    ] = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    as_json: o.Json = False,
) -> None:
    """Write each node's likeliest class and its probabilities. The classifier is kept in the run."""
    from scalegcl.answers.predict import predict
    from scalegcl.pipeline.folder import RunFolder
    from scalegcl.sources.tables.spec import Tables
    from scalegcl.storage.location import Location

    if not labels and (id_column or label_column or kind):
        raise InputError("--id-column, --label-column and --type describe the table of --labels. Give that too.")
    spec = Tables(
        "", labels, id_column=id_column, label_column=label_column, node_type=kind, header=header, separator=separator
    )
    other = None
    if embeddings:
        other = Location(embeddings)
    with watching(strict):
        result = predict(
            RunFolder(run), Location(out), spec if labels else None, other, data_root, o.overrides(context)
        )
    printing.show(result, as_json, printing.predictions)
    printing.warn(result["warnings"])


def neighbors(
    context: Context,
    run: Annotated[str, Argument(help="A run or an export.")],
    node: Annotated[
        str | None, Argument(metavar="[ID]", help="A node's original id. Put -- before one that starts with -.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Write every node's list to --out. Run it again to resume.")] = False,
    out: Annotated[str | None, Option(help="The .parquet file for --all.")] = None,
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
    """Find the nodes whose vectors are most similar: by cosine, or between two types by inner product."""
    from scalegcl.answers.neighbors import find_neighbors
    from scalegcl.storage.location import Location

    if every != bool(out) or every == (node is not None):
        raise InputError("Give either a node's ID, or --all with --out FILE.parquet.")
    wanted = Location(out) if out else str(node)
    edges = (graph, data_root) if unlinked else None
    found = find_neighbors(Location(run), wanted, count, (source, target), edges, exact, o.overrides(context))
    printing.show(found, as_json, printing.lists if every else printing.neighbors)
