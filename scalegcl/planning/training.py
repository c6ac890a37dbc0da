"""Where training keeps the graph and the features."""

from dataclasses import dataclass
from itertools import accumulate
from operator import mul

from scalegcl.config import options_of
from scalegcl.errors import InputError
from scalegcl.graph.store import Shape
from scalegcl.inference.tiles import Where
from scalegcl.methods.registry import METHODS
from scalegcl.planning.sizes import Usage, require
from scalegcl.resources import Resources
from scalegcl.settings import Place, Settings

SMALLER_STEP = "lower sampler.batch_size, sampler.num_neighbors or encoder.width"


@dataclass(frozen=True)
class TrainingPlan:
    graph: Where
    features: Where
    usage: Usage
    resident: Usage  # what stays between steps


def graph_bytes(shape: Shape) -> int:
    return 8 * (shape.nodes + 1) + 4 * shape.edges


def feature_bytes(shape: Shape) -> int:
    return shape.nodes * shape.features * shape.feature_bytes


def parameter_bytes(shape: Shape, settings: Settings) -> int:
    widths = [shape.features, *settings.encoder.widths]
    matrices = 1 + settings.encoder.skip + (settings.encoder.kind == "sage")
    return 4 * (matrices * sum(map(mul, widths, widths[1:])) + 2 * settings.encoder.width**2)


def _step_bytes(shape: Shape, settings: Settings, on_gpu: bool) -> tuple[int, int]:
    """A step's activations, and its input: the first layer's table and sums."""
    encoder, views = settings.encoder, METHODS[settings.method].passes(options_of(settings))
    plain = not (encoder.layer_norm or encoder.kind == "sage")
    if settings.sampler.full_batch:
        copies = 2 + encoder.skip + 2 * (not plain)
        return 4 * shape.nodes * ((views * copies + 2) * sum(encoder.widths) + 2 * shape.features), 0

    seeds = -(-settings.batch_size(shape.nodes) // settings.resources.workers)
    if on_gpu:
        rows = list(accumulate((k + 1 for k in settings.fan_outs[:-1]), mul, initial=seeds))
    else:
        rows, degree = [seeds], shape.edges / shape.nodes
        for k in settings.fan_outs[:-1]:
            draws = rows[-1] * (1 + min(k, degree))
            rows.append(int(max(rows[-1], draws / (1 + draws / shape.nodes))))  # Repeats are merged.
    size, rows = 2 if on_gpu else 4, rows[::-1]
    inputs = views * rows[0] * (size * shape.features * (1 + encoder.skip) + 10 * (settings.fan_outs[-1] + 1))
    values = [count * width for count, width in zip(rows, encoder.widths, strict=True)]
    if on_gpu and plain and shape.features <= 128 and encoder.layers > 1:
        values[0] = 0  # The fused first layer stores nothing.
    summed = sum(map(mul, rows[1:], encoder.widths))
    copies = 1 if plain else 6
    return size * (views * copies * sum(values) + (views + 2 + 4 * encoder.skip) * summed), inputs


def _place(asked: Place, size: int, gpu_room: int, ram_room: int) -> Where:
    return asked if asked != "auto" else "gpu" if size <= gpu_room else "host" if size <= ram_room else "disk"


def plan_training(shape: Shape, settings: Settings, resources: Resources, neighbours: int = 1) -> TrainingPlan:
    asked, on_gpu = settings.resources, resources.device.type == "cuda"
    if not on_gpu and "gpu" in (asked.graph, asked.features, asked.tiles):
        raise InputError("A resources placement is set to gpu, but the device is the CPU. Choose host, disk or auto.")
    beside_model, beside_graph = METHODS[settings.method].extra_bytes(options_of(settings), settings, shape)
    activations, inputs = _step_bytes(shape, settings, on_gpu)
    model = 6 * parameter_bytes(shape, settings) + beside_model
    step, per_node = model + activations + inputs, 4 * shape.nodes
    sizes = {"features": feature_bytes(shape), "graph": graph_bytes(shape) + beside_graph}

    gpu, ram = (step + per_node, per_node) if on_gpu else (0, step + per_node)
    spare = 100 * shape.nodes * METHODS[settings.method].encodes_graph  # for two narrow panels and their scales
    places: dict[str, Where] = {}
    for name, size in sizes.items():
        # Sampling on the card for features that are off it would make every step wait for a copy back.
        gpu_room = resources.gpu_memory - gpu - spare if on_gpu and places.get("features", "gpu") == "gpu" else -1
        # Workers on one host share the mapped files. Alone, a copy in RAM is faster, if it leaves room.
        ram_room = resources.memory // 2 - ram if neighbours == 1 else -1
        forced = on_gpu and settings.sampler.full_batch
        places[name] = "gpu" if forced else _place(getattr(asked, name), size, gpu_room, ram_room)
        gpu, ram = gpu + size * (places[name] == "gpu"), ram + size * (places[name] == "host")
    staging = 3 * inputs if on_gpu and places["features"] != "gpu" else 0

    advice = "set sampler.full_batch=false" if settings.sampler.full_batch else SMALLER_STEP
    if "auto" not in (asked.graph, asked.features) or asked.graph != asked.features:
        advice += ", or set resources.graph and resources.features to auto"
    if on_gpu:
        require("Training", gpu, resources.gpu_memory, "GPU memory", f"Raise --gpu-memory, or {advice}")
    require("Training", ram + staging, resources.memory, "RAM", f"Raise --memory, or {advice}")
    usage = Usage(gpu, ram + staging, 4 * parameter_bytes(shape, settings) + beside_graph * (places["graph"] == "disk"))
    transient = activations + inputs
    resident = Usage(gpu - transient, ram) if on_gpu else Usage(0, ram - transient)
    return TrainingPlan(places["graph"], places["features"], usage, resident)
