"""The arguments and options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Context, Option

from scalegcl.methods.registry import METHODS

_SOURCES = (
    "A table of edges, a GRAPH.toml, a prepared graph's folder or URL, or a name: ogbn-arxiv, ogbn-products, "
    "ogbn-papers100M, cora, citeseer, pubmed, photo, computers, demo, synthetic:customers, "
    "synthetic:[local-]arxiv|products|papers100M[@FRACTION]."
)

Source = Annotated[str, Argument(help=_SOURCES)]
Run = Annotated[str, Argument(help="A run's folder or URL.")]
Out = Annotated[str, Option(help="The folder or URL to write.")]
Method = Annotated[str | None, Option(help=f"{', '.join(METHODS)}, or your own module:Class. [default: ggd]")]
Epochs = Annotated[int | None, Option(help="Exactly this many epochs. [default: the recipe's]")]
Seed = Annotated[int | None, Option(help="Decides every random choice. [default: 0]")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, Option(help="Ray Train workers, each with one GPU or a share of the CPUs.")]
DataRoot = Annotated[str | None, Option(help="Data sets as ogb and PyG lay them out. [default: $SCALEGCL_DATA]")]
Memory = Annotated[str | None, Option(help="Each worker's RAM budget, such as 4GB.")]
GpuMemory = Annotated[str | None, Option(help="Each worker's GPU memory budget, such as 16GB.")]
Split = Annotated[str | None, Option(help="public, random, supervised or semi-supervised.")]
Controls = Annotated[bool | None, Option("--controls/--no-controls", help="Score the training-free baselines.")]
TestEdges = Annotated[str | None, Option(help="A file of edges that the vectors should find.")]
Precision = Annotated[str | None, Option(help="float32 or float16.")]
Config = Annotated[str | None, Option(help="A TOML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="One setting. Repeatable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what the folder holds.")]
Strict = Annotated[bool, Option("--strict", help="Fail on any warning, and on a loss to a baseline.")]
AcceptDrift = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Go on though this column is far from the model's training day, or all. Repeatable."),
]
Verbose = Annotated[bool | None, Option("--verbose", "-v", help="Show every step's progress.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def overrides(context: Context, checked: bool = True) -> dict[str, Any]:
    """The settings that the command's options give."""
    from scalegcl import config

    given = context.params
    flags = {name: given.get(name) for name in config.FLAGS}
    return config.gather(given.get("config"), given.get("assignments") or [], checked, **flags)
