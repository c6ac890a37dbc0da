"""The memory of one training step."""

from dataclasses import dataclass
from operator import mul

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.model.shapes import LayerShape, layer_shapes


@dataclass(frozen=True)
class StepBytes:
    """What one step holds."""

    kept: int  # activations, from the forward pass to the backward one
    passing: int  # the most that either pass holds beside those
    inputs: int  # the first layer's table and sums, which are made where the features are


def step_bytes(shape: Shape, settings: Settings, passes: tuple[int, ...], device: Device) -> StepBytes:
    """The memory of a step that calls the encoder on so many views at a time."""
    layers = layer_shapes(settings.encoder, shape.features)
    if settings.sampler.full_batch:
        return _full_batch(shape.nodes, layers, sum(passes), device)
    rows = [-(-settings.batch_size(shape.nodes) // settings.resources.workers)]  # of each layer's output
    for k in settings.fan_outs[:-1]:
        rows.insert(0, rows[0] * (1 + k) if device.padded else _distinct(rows[0], k, shape))
    slots = rows[0] * (1 + settings.fan_outs[-1])
    if device.padded:
        return _padded(layers, rows, slots, passes, device)
    return _merged(layers, rows, slots, sum(passes))


def _distinct(rows: int, k: int, shape: Shape) -> int:
    """About how many nodes those rows and their sampled neighbours are."""
    draws = rows * (1 + min(k, shape.edges / shape.nodes))
    return int(max(rows, draws / (1 + draws / shape.nodes)))


def _full_batch(nodes: int, layers: list[LayerShape], views: int, device: Device) -> StepBytes:
    first = layers[0]
    widths = [layer.outputs for layer in layers]
    if not device.is_gpu:  # Its allocator keeps most of what a step frees.
        copies = (2 if first.is_plain else 4) + (1 if first.skip else 0)
        return StepBytes(4 * nodes * ((views * copies + 2) * sum(widths) + 2 * first.inputs), 0, 0)
    kept = views * sum(widths) * (2 if first.is_plain else 3) + first.inputs
    passing = max(max(widths) * (3 if first.skip else 2), first.inputs)
    return StepBytes(4 * nodes * kept, 4 * nodes * passing, 0)


def _merged(layers: list[LayerShape], rows: list[int], slots: int, views: int) -> StepBytes:
    """A step's memory on a CPU, where a node that is drawn twice has one row."""
    first = layers[0]
    widths = [layer.outputs for layer in layers]
    inputs = views * (4 * rows[0] * first.inputs * (2 if first.skip else 1) + 10 * slots)
    outputs = sum(map(mul, rows, widths))
    sums = sum(map(mul, rows[1:], widths))
    kept = views * (outputs * (1 if first.is_plain else 6) + sums)
    return StepBytes(4 * kept, 4 * sums * (6 if first.skip else 2), inputs)


def _padded(
    layers: list[LayerShape], rows: list[int], slots: int, passes: tuple[int, ...], device: Device
) -> StepBytes:
    """A step's memory on a GPU. Every pass keeps what its gradient needs, and the largest also has temporaries."""
    first = layers[0]
    size = device.dtype.itemsize
    widths = [layer.outputs for layer in layers]
    *hidden, last = map(mul, rows, widths)
    sums = list(map(mul, rows[1:], widths))
    if first.is_plain:
        # A product is stored unless it is fused, and its gradient overwrites it. A skip needs the nodes' own rows too.
        if first.inputs <= device.fused_inputs:
            stored = hidden[1:]
        else:
            stored = hidden
        kept = size * (sum(stored) + sum(sums) * (3 if first.needs_own else 1))
        passing = size * max(sums, default=0) * (2 if first.needs_own else 1)
    else:
        wide = 4 if first.norm else 0  # The norm works in float32.
        kept = (wide + size * (2 if first.needs_own else 1)) * sum(hidden) + size * sum(sums)
        passing = (size + (wide or size)) * max(hidden, default=0)
    kept += (2 * size + 8) * last
    gathered = size * rows[0] * first.inputs * (2 if first.needs_own else 1)
    views = sum(passes)
    together = max(passes)
    tables = len(passes) + (together if together > 1 else 0)
    return StepBytes(views * kept, together * passing, views * gathered + 8 * slots * tables)
