"""How inference cuts its matrices, and where it keeps the tiles."""

from dataclasses import dataclass
from itertools import pairwise

import torch

from scalegcl.base.parallel import power_of_two
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage, require
from scalegcl.evaluation.probe import MOST_BLOCK_VALUES
from scalegcl.graph.store import Shape
from scalegcl.inference.tiles import Layout, Where
from scalegcl.machine.device import Device
from scalegcl.machine.resources import Resources
from scalegcl.planning.training import encoder_bytes, graph_bytes

MOST_ROWS, MOST_COLUMNS = 2**16, 256
CPU_BLOCK_VALUES = 2**22  # Larger blocks miss the cache, and the allocator faults each one in afresh.
GOOD_ROW_BYTES = 128  # A narrower panel wastes most of each random read.
BYTES_PER_NODE = 20  # the scales, and the degrees that they are made from
CPU_BLOCK_COPIES = 5
MOST_STREAMED_EDGES = 2**26


@dataclass(frozen=True)
class InferencePlan:
    layout: Layout
    usage: Usage
    held: Usage  # by the finished matrix, while it is exported or probed


def _row_bytes(shape: Shape, settings: Settings, device: Device) -> int:
    """What a dense layer holds, in float32, for each row of a block."""
    encoder, widths = settings.encoder, [shape.features, *settings.encoder.widths]
    if not device.is_card:
        return 4 * CPU_BLOCK_COPIES * max(widths)
    inputs = 2 if encoder.skip or encoder.kind == "sage" else 1
    outputs = 4 if encoder.skip or encoder.kind == "sage" or encoder.layer_norm else 3
    layers = [inputs * one + outputs * other for one, other in pairwise(widths)]
    return 4 * max(*layers, 2 * shape.features)


def plan_inference(
    shape: Shape, settings: Settings, resources: Resources, team_size: int = 1, graph_is_there: bool = False
) -> InferencePlan:
    """`graph_is_there` says that the graph is on the card already, outside these budgets."""
    on_gpu, dtype, encoder = resources.device.is_card, getattr(torch, settings.embed.precision), settings.encoder
    limit, flag = (resources.gpu_memory, "--gpu-memory") if on_gpu else (resources.memory, "--memory")
    budget = resources.gpu_room if on_gpu else limit
    width, column = max(shape.features, *encoder.widths), shape.nodes * dtype.itemsize
    row_bytes = _row_bytes(shape, settings, resources.device)
    rows = min(power_of_two(budget // 8 // row_bytes), MOST_ROWS, -(-shape.nodes // team_size))
    rows = rows if on_gpu else min(rows, power_of_two(max(CPU_BLOCK_VALUES // width, shape.nodes // 256)))
    fixed = rows * row_bytes + BYTES_PER_NODE * shape.nodes
    widest = min(-(-width // team_size), MOST_COLUMNS)
    good = 2 * column * min(widest, GOOD_ROW_BYTES // dtype.itemsize)

    streamed = 0
    if on_gpu:
        fixed += encoder_bytes(shape, settings)
        windows = shape.edges * widest // 512  # the partial sums of long rows
        edges = 0 if graph_is_there else graph_bytes(shape) + 4 * shape.nodes
        if edges and fixed + good + edges + windows > budget:
            streamed = min(max(budget // 256, 64), MOST_STREAMED_EDGES)
        fixed += 32 * streamed if streamed else edges + windows

    matrices = column * width * (2 if encoder.skip or encoder.kind == "sage" else 1)
    beside = BYTES_PER_NODE * shape.nodes + rows * row_bytes if on_gpu else fixed + good
    host_room = resources.memory - max(beside, probe_bytes(shape, settings) * settings.evaluate.controls)
    tiles: Where = (
        "gpu" if on_gpu and fixed + good + matrices <= budget else "host" if matrices <= host_room else "disk"
    )
    if team_size > 1:
        tiles = "disk"  # Files are what workers on different hosts can share.
    elif settings.resources.tiles != "auto":
        tiles = settings.resources.tiles
    fixed += matrices * (tiles == ("gpu" if on_gpu else "host"))

    advice = f"Raise {flag}" + (", or set embed.precision=float16" if dtype.itemsize > 2 else "")
    advice += ", or set resources.tiles=auto" if settings.resources.tiles != "auto" else ""
    require("Inference", fixed + 2 * column, limit, "GPU memory" if on_gpu else "RAM", advice)
    fitting = (budget - fixed) // (2 * column)
    columns = widest if fitting >= widest else power_of_two(fitting)
    peak = fixed + 2 * column * columns
    disk = (matrices + column * width) * (tiles == "disk")
    ram = BYTES_PER_NODE * shape.nodes + rows * row_bytes + matrices * (tiles == "host") if on_gpu else peak
    require("Inference", ram, resources.memory, "RAM", "Raise --memory, or set resources.tiles=disk")
    held = Usage(*(column * encoder.width * (tiles == place) for place in ("gpu", "host", "disk")))
    return InferencePlan(Layout(rows, columns, tiles, dtype, streamed), Usage(peak * on_gpu, ram, disk), held)


def probe_bytes(shape: Shape, settings: Settings) -> int:
    if not settings.evaluate.enabled or not shape.labelled:
        return 0
    split, width = settings.evaluate.split, max(settings.encoder.width, shape.features * settings.evaluate.controls)
    rows = {"random": shape.labelled // 5, "supervised": shape.labelled}.get(split, shape.fitted)
    solver = min(shape.classes * min(width, rows) ** 2, MOST_BLOCK_VALUES) + 4 * width * min(width, rows)
    return 4 * (rows * (2 * width + 4 * shape.classes) + solver) + 40 * shape.labelled + shape.nodes


def plan_probe(shape: Shape, settings: Settings, resources: Resources, held: Usage) -> Usage:
    """The probe runs on the card if it fits there, beside a control's tiles."""
    size, held = probe_bytes(shape, settings), held if settings.evaluate.controls else Usage()
    if not size:
        return Usage()
    if size + held.gpu + graph_bytes(shape) <= resources.gpu_room:
        return Usage(size + held.gpu, size // 2 + held.ram)
    advice = "Raise --memory, add --no-controls, or set evaluate.enabled=false"
    require("The probe", size + held.ram, resources.memory, "RAM", advice)
    return Usage(0, size + held.ram)
