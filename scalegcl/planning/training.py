"""Where training keeps the graph and the features."""

from dataclasses import dataclass, replace
from functools import partial

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Place, Settings
from scalegcl.base.sizes import Usage, Where, held_at, require
from scalegcl.config import options_of
from scalegcl.graph.store import Shape
from scalegcl.machine.device import CPU
from scalegcl.machine.resources import Resources
from scalegcl.methods.registry import method_class
from scalegcl.planning.steps import step_bytes
from scalegcl.planning.stored import encoder_bytes, feature_bytes, graph_bytes

SMALLER_STEP = "lower sampler.batch_size, sampler.num_neighbors or encoder.width"
VIEW_ROW_BYTES = 24  # for each node, of two views whose edges are in files
LEAST_ENCODING_BYTES = 100  # for each node: two narrow panels and their scales


@dataclass(frozen=True)
class TrainingPlan:
    """Where training keeps its data, and what it takes."""

    graph: Where
    features: Where
    usage: Usage
    while_encoding: Usage | None  # what stays while the method encodes the whole graph, if it does
    spilled: int  # the bytes of the method's views that go into temporary files
    views_replace_graph: bool  # whether the two take turns on the GPU, which has no room for both


def _place(asked: Place, size: int, gpu_room: int, ram_room: int) -> Where:
    if asked != "auto":
        return asked
    if size <= gpu_room:
        return "gpu"
    return "host" if size <= ram_room else "disk"


def plan_training(shape: Shape, settings: Settings, resources: Resources, local_size: int = 1) -> TrainingPlan:
    """Put the graph and the features in the fastest place that fits, or refuse budgets that are too small."""
    asked = settings.resources
    device = resources.device
    if not device.is_gpu and "gpu" in (asked.graph, asked.features, asked.tiles):
        raise InputError("A resources placement is set to gpu, but the device is the CPU. Choose host, disk or auto.")
    cost_on = partial(method_class(settings.method).cost, options_of(settings), settings, shape)
    cost = cost_on(device)
    parameters = encoder_bytes(shape, settings) + cost.head
    step = step_bytes(shape, settings, (*cost.passes, 1, 1) if settings.train.hold else cost.passes, device)
    model = 3 * parameters  # with Adam's two moments
    # The loss has dropped its temporaries when the gradients are made, first one by one and then joined.
    passing = step.inputs + step.kept + max(cost.loss, step.passing + 2 * parameters)
    bare_graph = graph_bytes(shape) + (8 if settings.sampler.run_length > 1 else 4) * shape.nodes
    graph = bare_graph + cost.kept
    take_turns = False
    if cost.encoded:
        refresh = cost.encoded + max(cost.refresh, cost.joined, LEAST_ENCODING_BYTES * shape.nodes)
    else:
        refresh = 0

    # Workers on one host share the mapped files. Alone, a copy in RAM is faster, if it leaves room.
    if local_size == 1:
        ram_room = resources.memory // 2
    else:
        ram_room = -1
    if not device.is_gpu:
        ram_room -= model + max(passing, refresh)
    if device.is_gpu:
        gpu_room = resources.gpu_room - model
    else:
        gpu_room = -1
    if device.is_gpu and settings.sampler.full_batch:
        features_in: Where = "gpu"
        graph_in: Where = "gpu"
    else:
        encoding = 0
        if cost.encoded:
            encoding = LEAST_ENCODING_BYTES * shape.nodes
        features_in = _place(asked.features, feature_bytes(shape), gpu_room - max(passing, encoding), ram_room)
        if features_in == "host":
            ram_room -= feature_bytes(shape)
        # Sampling on the GPU for features that are off it would make every step wait for a copy back.
        if features_in == "gpu":
            gpu_room = gpu_room - feature_bytes(shape)
        else:
            gpu_room = -1
        together = graph + max(passing, refresh)
        in_turns = max(max(bare_graph, cost.kept) + passing, bare_graph + refresh)
        may_take_turns = asked.graph in ("auto", "gpu") and not settings.train.hold  # That samples the graph itself.
        take_turns = may_take_turns and in_turns <= gpu_room < together
        if take_turns:
            graph_in = "gpu"
        else:
            graph_in = _place(asked.graph, graph, gpu_room - max(passing, refresh), ram_room)

    computing: Where = "gpu" if device.is_gpu else "host"
    beside_graph: Where = "gpu" if graph_in == "gpu" else "host"
    beside = held_at(computing, model) + held_at(features_in, feature_bytes(shape))
    # The store is on disk already, but a mapped graph's scales are in RAM.
    if graph_in == "disk":
        scales = Usage(ram=4 * shape.nodes)
    else:
        scales = Usage()

    def resident(graph: int) -> Usage:
        return replace(beside + held_at(graph_in, graph) + scales, disk=4 * parameters)

    in_step = held_at(computing, passing)
    if device.is_gpu and features_in != "gpu":
        in_step += Usage(ram=3 * step.inputs)  # The host sums in float32, and then converts.
    encoded = held_at(beside_graph, cost.encoded)
    spilled = 0
    if take_turns or graph_in == "disk":
        spilled = cost.kept
    drawing = cost_on(device if graph_in == "gpu" else CPU).refresh
    rewiring = held_at(beside_graph, drawing + VIEW_ROW_BYTES * shape.nodes if spilled else max(drawing, cost.joined))
    stepping = resident(max(bare_graph, cost.kept) if take_turns else graph) + in_step
    refreshing = resident(bare_graph if take_turns else graph) + encoded + rewiring
    usage = stepping | refreshing

    if settings.sampler.full_batch:
        advice = "set sampler.full_batch=false"
    else:
        advice = SMALLER_STEP
    if "auto" not in (asked.graph, asked.features) or asked.graph != asked.features:
        advice += ", or set resources.graph and resources.features to auto"
    require("Training", usage.gpu, resources.gpu_memory, "GPU memory", f"Raise --gpu-memory, or {advice}")
    require("Training", usage.ram, resources.memory, "RAM", f"Raise --memory, or {advice}")
    # A refresh has dropped the last one's views when it encodes the graph.
    encoding_beside = None
    if cost.encoded:
        encoding_beside = resident(bare_graph) + encoded
    return TrainingPlan(graph_in, features_in, usage, encoding_beside, spilled, take_turns)
