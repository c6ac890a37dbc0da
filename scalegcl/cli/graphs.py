"""The commands that work on a graph."""

from typer import Context

from scalegcl.cli import options as o
from scalegcl.cli import printing


def prepare(
    context: Context, source: o.Source, out: o.Out, data_root: o.DataRoot = None, memory: o.Memory = None,
    config: o.Config = None, assignments: o.Set = None, overwrite: o.Overwrite = False, as_json: o.Json = False,
) -> None:  # fmt: skip
    """Build a graph store, for runs to share."""
    from scalegcl.config import resources_of
    from scalegcl.resources import Resources
    from scalegcl.sources import prepare as preparing
    from scalegcl.storage.location import Location

    resources = Resources.of(resources_of(o.overrides(context)).model_copy(update={"device": "cpu"}))
    graph = preparing.prepare(preparing.find(source, data_root), Location(out), resources, overwrite)
    printing.show(graph.manifest, as_json, printing.graph, out)
