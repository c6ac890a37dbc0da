"""How inference cuts its matrices, and where it keeps the tiles."""

from dataclasses import dataclass

import torch

from scalegcl.base.parallel import power_of_two
from scalegcl.base.settings import Settings
from scalegcl.base.sizes import Usage, Where, held_at, require
from scalegcl.config.recipes.default import HALF_TILES_FROM_NODES
from scalegcl.evaluation.newton import block_width
from scalegcl.graph import order
from scalegcl.graph.store import Shape
from scalegcl.inference.tiles import Layout
from scalegcl.machine.device import Device
from scalegcl.machine.resources import Resources
from scalegcl.model.shapes import LayerShape, layer_shapes
from scalegcl.planning.stored import encoder_bytes, graph_bytes
from scalegcl.vectors.layout import planned_layout
from scalegcl.vectors.spectral import eigenvector_count

MOST_ROWS = 2**16
MOST_COLUMNS = 256
CPU_BLOCK_VALUES = 2**22  # Larger blocks miss the cache, and the allocator faults each one in afresh.
GOOD_ROW_BYTES = 128  # A narrower panel wastes most of each random read.
BYTES_PER_NODE = 20  # the scales, and the degrees that they are made from
CPU_BLOCK_COPIES = 5
MOST_STREAMED_EDGES = 2**26
ORDERED_FROM_NODES = 50_000


@dataclass(frozen=True)
class Matrices:
    """Work on tiles other than an encoder's."""

    width: int  # of the widest
    held: int  # the columns of all that exist at once


@dataclass(frozen=True)
class InferencePlan:
    """How inference will go, and what it will take."""

    layout: Layout
    usage: Usage
    held: Usage  # by the finished matrix, while it is exported or probed

    def with_export(self, written: int) -> Usage:
        """The peaks, if the finished matrix is then exported in `written` bytes."""
        return self.usage | Usage(disk=self.held.disk + written)


def _row_bytes(layers: list[LayerShape], device: Device) -> int:
    """What a dense layer holds, in float32, for each row of a block."""
    if not device.is_gpu:
        return 4 * CPU_BLOCK_COPIES * max(max(layer.inputs, layer.outputs) for layer in layers)

    def held(layer: LayerShape) -> int:
        inputs = layer.inputs * (2 if layer.needs_own else 1)
        return inputs + layer.outputs * (4 if layer.needs_own or layer.norm else 3)

    return 4 * max(*map(held, layers), 2 * layers[0].inputs)


def is_ordered(shape: Shape, resources: Resources) -> bool:
    """Whether hops visit the nodes by community. Small panels fit the cache anyway."""
    fits = shape.edge_bytes + order.BYTES_PER_NODE * shape.nodes <= resources.memory
    return not resources.device.is_gpu and shape.nodes >= ORDERED_FROM_NODES and fits


def _tile_place(settings: Settings, fits_gpu: bool, fits_host: bool) -> Where:
    if settings.resources.tiles != "auto":
        return settings.resources.tiles
    if fits_gpu:
        return "gpu"
    return "host" if fits_host else "disk"


def plan_inference(
    shape: Shape,
    settings: Settings,
    resources: Resources,
    num_workers: int = 1,
    graph_is_there: bool = False,
    matrices: Matrices | None = None,
) -> InferencePlan:
    """Choose the tiles' sizes and place, or refuse budgets that are too small.

    `graph_is_there` says that the graph is on the GPU already, outside these budgets.
    """
    on_gpu = resources.device.is_gpu
    dtype = getattr(torch, settings.embed.tile_precision)
    layers = layer_shapes(settings.encoder, shape.features)
    if on_gpu:
        budget = resources.gpu_room
    else:
        budget = resources.memory
    width = max(shape.features, *settings.encoder.widths)
    column = shape.nodes * dtype.itemsize
    row_bytes = _row_bytes(layers, resources.device)
    kept = planned_layout(settings, shape).cost(settings).held
    held = max(kept, width * (1 + layers[0].needs_own))
    if matrices:
        width = matrices.width
        held = matrices.held
        kept = matrices.held
        row_bytes = 4 * CPU_BLOCK_COPIES * max(shape.features, held)
    rows = min(power_of_two(budget // 8 // row_bytes), MOST_ROWS, -(-shape.nodes // num_workers))
    if not on_gpu:
        rows = min(rows, power_of_two(max(CPU_BLOCK_VALUES // width, shape.nodes // 256)))
    working = rows * row_bytes + BYTES_PER_NODE * shape.nodes
    widest = min(-(-width // num_workers), MOST_COLUMNS)
    good_panels = 2 * column * min(widest, GOOD_ROW_BYTES // dtype.itemsize)

    # `fixed` is all that the computing device holds beside the panels.
    fixed = working
    streamed = 0
    if on_gpu:
        fixed += encoder_bytes(shape, settings)
        edges = 0
        if not graph_is_there:
            edges = graph_bytes(shape) + 4 * shape.nodes
        windows = shape.edges * widest // 512  # the partial sums of long rows
        if edges and fixed + good_panels + edges + windows > budget:
            streamed = min(max(budget // 256, 64), MOST_STREAMED_EDGES)
        if streamed:
            fixed += 32 * streamed
        else:
            fixed += edges + windows

    whole = column * held
    # In memory each worker holds its share, and a block is on its way in each direction.
    if num_workers == 1:
        share = whole
    else:
        share = whole // num_workers + 3 * rows * width * dtype.itemsize
    # A baseline's tiles stay beside the probe.
    probe = 0
    if settings.evaluate.controls:
        probe = probe_bytes(shape, settings, held if matrices else None)
    host_room = resources.memory - max(working if on_gpu else working + good_panels, probe)
    tiles = _tile_place(settings, on_gpu and fixed + good_panels + share <= budget, share <= host_room)
    computing: Where = "gpu" if on_gpu else "host"
    room = budget - fixed - (share if tiles == computing else 0)
    fitting = room // (2 * column)
    if fitting >= widest:
        columns = widest
    else:
        columns = power_of_two(fitting)

    usage = held_at(computing, fixed + 2 * column * columns) + held_at(tiles, whole if tiles == "disk" else share)
    if on_gpu:
        usage += Usage(ram=working)
    if tiles == "disk":
        usage += Usage(disk=column * width)  # A pass keeps its input until its output is whole.
    advice = ""
    if dtype.itemsize > 2:
        advice = ", or set embed.precision=float16"
    if settings.resources.tiles != "auto":
        advice += ", or set resources.tiles=auto"
    require("Inference", usage.gpu, resources.gpu_memory, "GPU memory", f"Raise --gpu-memory{advice}")
    if on_gpu:
        advice = ", or set resources.tiles=disk"
    require("Inference", usage.ram, resources.memory, "RAM", f"Raise --memory{advice}")
    layout = Layout(rows, columns, tiles, dtype, streamed)
    return InferencePlan(layout, usage, held_at(tiles, column * kept // (1 if tiles == "disk" else num_workers)))


def probe_bytes(shape: Shape, settings: Settings, width: int | None = None) -> int:
    """The memory that the probe takes, on rows of this width."""
    if not settings.evaluate.enabled or not shape.labelled:
        return 0
    width = width or max(settings.encoder.width, shape.features if settings.evaluate.controls else 0)
    rows = {"random": shape.labelled // 5, "supervised": shape.labelled}.get(settings.evaluate.split, shape.fitted)
    solver = shape.classes * block_width(width, rows, shape.classes) ** 2 + 4 * width * min(width, rows)
    return 4 * (rows * (2 * width + 4 * shape.classes) + solver) + 40 * shape.labelled + shape.nodes


def plan_probe(
    shape: Shape, settings: Settings, resources: Resources, held: Usage | None = None, width: int | None = None
) -> Usage:
    """Put the probe on the GPU if it fits there beside a baseline's tiles, and otherwise in RAM."""
    size = probe_bytes(shape, settings, width)
    if held is None or not settings.evaluate.controls:
        held = Usage()
    if not size:
        return Usage()
    if size + held.gpu + graph_bytes(shape) <= resources.gpu_room:
        return Usage(size + held.gpu, size // 2 + held.ram)
    advice = "Raise --memory, add --no-controls, or set evaluate.enabled=false"
    require("The probe", size + held.ram, resources.memory, "RAM", advice)
    return Usage(0, size + held.ram)


def export_bytes(shape: Shape, settings: Settings) -> int:
    """The size of a whole export, with its ids."""
    if settings.embed.precision == "float16":
        value = 2
    else:
        value = 4
    return shape.nodes * (8 + planned_layout(settings, shape).width * value)


def for_eigenvectors(settings: Settings, nodes: int) -> Settings:
    """The settings with which eigenvectors are found. The export's precision must not change what a model is fed."""
    precision = {"precision": "float32", "half_tiles": nodes >= HALF_TILES_FROM_NODES}
    return settings.model_copy(update={"embed": settings.embed.model_copy(update=precision)})


def eigenvector_usage(shape: Shape, settings: Settings, resources: Resources, num_workers: int) -> Usage:
    """The peaks while a run's eigenvectors are found."""
    count = eigenvector_count(shape, settings)
    if not count:
        return Usage()
    settings = for_eigenvectors(settings, shape.nodes)
    return plan_inference(shape, settings, resources, num_workers, matrices=Matrices(count, count)).usage


def plan_means(nodes: int, matrices: Matrices, memory: int) -> tuple[Layout, int]:
    """The tiles for means over neighbours on the CPU, and the disk that they take."""
    column = 4 * nodes
    rows = min(MOST_ROWS, power_of_two(min(CPU_BLOCK_VALUES, memory // 256) // matrices.width))
    room = memory * 3 // 4 - 2 * BYTES_PER_NODE * nodes
    require("Taking means over neighbours", memory - room + 2 * column, memory, "RAM", "Raise --memory")
    columns = min(matrices.width, MOST_COLUMNS)
    if column * (2 * columns + matrices.held) <= room:
        return Layout(rows, columns, "host"), 0
    return Layout(rows, min(columns, room // (2 * column)), "disk"), column * (matrices.held + matrices.width)
