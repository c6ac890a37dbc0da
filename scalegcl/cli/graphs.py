"""The commands that work on a graph."""

from typer import Context

from scalegcl.cli import options as o
from scalegcl.cli import printing
from scalegcl.cli.runs import perform


def prepare(
    context: Context, source: o.Source, out: o.Out, data_root: o.DataRoot = None, memory: o.Memory = None,
    config: o.Config = None, assignments: o.Set = None, overwrite: o.Overwrite = False, as_json: o.Json = False,
) -> None:  # fmt: skip
    """Build a graph store, for runs to share."""
    perform("prepare", out, context)


def plan(
    context: Context, source: o.Source, method: o.Method = None, epochs: o.Epochs = None, device: o.Device = None,
    workers: o.Workers = None, data_root: o.DataRoot = None, memory: o.Memory = None, gpu_memory: o.GpuMemory = None,
    split: o.Split = None, controls: o.Controls = None, precision: o.Precision = None, config: o.Config = None,
    assignments: o.Set = None, as_json: o.Json = False,
) -> None:  # fmt: skip
    """Say where a run would keep things on this machine, and what it would need."""
    from scalegcl.planning.job import describe

    printing.plan(describe(source, data_root, o.overrides(context)), as_json)
