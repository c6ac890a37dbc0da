"""The commands that work on a run."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from typer import Context, Option

from scalegcl.base.errors import InputError
from scalegcl.base.progress import detailed, say
from scalegcl.cli import options as o
from scalegcl.cli import printing
from scalegcl.cli.tables import source_of, with_table_options
from scalegcl.pipeline.job import MIN_COSINE, Destination, EmbedJob, ExportJob, Job, RunJob, TrainJob
from scalegcl.report.graphs import graph_summary
from scalegcl.sources.tables.spec import Tables


def perform(make: Callable[..., Job], folder: str, context: Context, source: str | Tables | None = None) -> None:
    """Build a job from a command's options, do it, and print its result."""
    from scalegcl import api
    from scalegcl.storage.location import Location

    given = context.params
    source = api.absolute(source)
    root = given.get("data_root")
    if source or root:
        root = api.absolute_root(root)
    else:
        root = None
    flags = given.get("overwrite", False), given["strict"], given.get("accept_drift") or ()
    job = make(str(Location(folder)), source, root, o.overrides(context), *flags)
    printing.outcome(job, api.perform(job), given["as_json"])


def _show_reading(tables: Tables, context: Context) -> None:
    """Say how the tables are read before the long work starts. The job then finds the graph in the cache."""
    from scalegcl import config
    from scalegcl.machine.host import host_share
    from scalegcl.sources import prepare
    from scalegcl.storage.cache import using_cache

    asked = config.resources_of(o.overrides(context))
    with using_cache(), detailed(asked.verbose):
        graph = prepare.load(prepare.find(tables), host_share(asked))
    for line in graph_summary(dict(graph.manifest), str(graph.folder))[1:]:
        say(line)


@with_table_options
def run(
    context: Context,
    source: o.Source,
    out: o.Out,
    method: o.Method = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    split: o.Split = None,
    controls: o.Controls = None,
    test_edges: o.TestEdges = None,
    precision: o.Precision = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
    strict: o.Strict = False,
    accept_drift: o.AcceptDrift = None,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """From tables or a graph to vectors and their scores. Run it again to resume."""
    given = source_of(context, source)
    if isinstance(given, Tables):
        _show_reading(given, context)
    perform(RunJob, out, context, given)


def train(
    context: Context,
    source: o.Source,
    out: o.Out,
    method: o.Method = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    split: o.Split = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
    strict: o.Strict = False,
    accept_drift: o.AcceptDrift = None,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Prepare and train, and stop at the model."""
    perform(TrainJob, out, context, source)


def embed(
    context: Context,
    run: o.Run,
    graph: Annotated[str | None, Option(help="Another graph with the same features, such as a newer one.")] = None,
    out: Annotated[str | None, Option(help="An .npy file, or a folder. [default: in the run]")] = None,
    format: Annotated[Literal["npy", "parquet"] | None, Option(help="[default: by --out's ending, or npy]")] = None,
    ids: Annotated[str | None, Option(help="A file that lists the nodes to export. [default: all]")] = None,
    changed_since: Annotated[
        list[str] | None,
        Option(
            metavar="EXPORT",
            help="Write only what an index lacks. Repeat it: the last whole export, and each file of changes since.",
        ),
    ] = None,
    min_cosine: Annotated[
        float, Option(min=-1, max=1, help="A vector has moved if its cosine with the old one is below this.")
    ] = MIN_COSINE,
    precision: o.Precision = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    config: o.Config = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    accept_drift: o.AcceptDrift = None,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Export a trained run's embeddings, for its own graph or another."""
    from scalegcl.storage.location import Location

    if not out and (graph or ids or changed_since):
        raise InputError("--graph, --ids and --changed-since need --out, so that the run's own embeddings stay.")
    out = out or (f"{run}/embeddings.parquet" if format == "parquet" else None)
    if out:
        earlier = [str(Location(path)) for path in changed_since or ()]
        destination = Destination(str(Location(out)), format, ids and str(Location(ids)), earlier, min_cosine)
        perform(partial(ExportJob, export=destination), run, context, graph)
    else:
        perform(EmbedJob, run, context)


def evaluate(
    context: Context,
    run: o.Run,
    split: o.Split = None,
    controls: o.Controls = None,
    test_edges: o.TestEdges = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    config: o.Config = None,
    assignments: o.Set = None,
    strict: o.Strict = False,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Score a trained run's embeddings beside the baselines."""
    perform(RunJob, run, context)


def compare(
    context: Context,
    source: o.Source,
    out: o.Out,
    methods: Annotated[str, Option(help="The methods, separated by commas.")] = "ggd,grade",
    seeds: Annotated[int, Option(help="The number of seeds for each method.")] = 3,
    sweep: Annotated[
        list[str] | None, Option(metavar="SECTION.KEY=A,B", help="Try each of these values. Repeatable.")
    ] = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = None,
    workers: o.Workers = None,
    data_root: o.DataRoot = None,
    memory: o.Memory = None,
    gpu_memory: o.GpuMemory = None,
    split: o.Split = None,
    controls: o.Controls = None,
    test_edges: o.TestEdges = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
    strict: o.Strict = False,
    verbose: o.Verbose = None,
    as_json: o.Json = False,
) -> None:
    """Run several methods or settings over several seeds, beside the baselines. Run it again to resume."""
    from scalegcl import api
    from scalegcl.commands.compare import compare

    overrides = o.overrides(context, checked=False)
    names = methods.replace(",", " ").split()
    template = RunJob(out, api.absolute(source), api.absolute_root(data_root), overrides, overwrite, strict)
    printing.show(compare(template, names, seeds, api.perform, sweep or []), as_json, printing.comparison)
