"""The memory of one training step."""

from dataclasses import dataclass
from itertools import accumulate
from operator import mul

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device


@dataclass(frozen=True)
class StepBytes:
    kept: int  # activations, from the forward pass to the backward one
    passing: int  # the most that either pass holds beside those
    inputs: int  # the first layer's table and sums, which are made where the features are


def step_bytes(shape: Shape, settings: Settings, passes: tuple[int, ...], device: Device) -> StepBytes:
    if settings.sampler.full_batch:
        return _full_batch(shape, settings, sum(passes), device)
    seeds = -(-settings.batch_size(shape.nodes) // settings.resources.workers)
    return (
        _padded(shape, settings, seeds, passes, device)
        if device.padded
        else _merged(shape, settings, seeds, sum(passes))
    )


def _is_plain(settings: Settings) -> bool:
    """Whether a layer's activation is applied within the next sum, and so is never stored."""
    return not settings.encoder.layer_norm and settings.encoder.kind == "gcn"


def _full_batch(shape: Shape, settings: Settings, views: int, device: Device) -> StepBytes:
    widths = settings.encoder.widths
    if not device.is_card:  # Its allocator keeps most of what a step frees.
        copies = (2 if _is_plain(settings) else 4) + (1 if settings.encoder.skip else 0)
        return StepBytes(4 * shape.nodes * ((views * copies + 2) * sum(widths) + 2 * shape.features), 0, 0)
    kept = views * sum(widths) * (2 if _is_plain(settings) else 3) + shape.features
    passing = max(widths) * (3 if settings.encoder.skip else 2)
    return StepBytes(4 * shape.nodes * kept, 4 * shape.nodes * max(passing, shape.features), 0)


def _merged(shape: Shape, settings: Settings, seeds: int, views: int) -> StepBytes:
    """On a CPU, where a node that is drawn twice has one row."""
    encoder, rows, degree = settings.encoder, [seeds], shape.edges / shape.nodes
    for k in settings.fan_outs[:-1]:
        draws = rows[0] * (1 + min(k, degree))
        rows.insert(0, int(max(rows[0], draws / (1 + draws / shape.nodes))))
    tables = 2 if encoder.skip else 1
    inputs = views * rows[0] * (4 * shape.features * tables + 10 * (settings.fan_outs[-1] + 1))
    outputs, sums = sum(map(mul, rows, encoder.widths)), sum(map(mul, rows[1:], encoder.widths))
    kept = views * (outputs * (1 if _is_plain(settings) else 6) + sums)
    return StepBytes(4 * kept, 4 * sums * (6 if encoder.skip else 2), inputs)


def _padded(shape: Shape, settings: Settings, seeds: int, passes: tuple[int, ...], device: Device) -> StepBytes:
    """On a card. Every pass keeps what its gradient needs, and the largest also has its temporaries."""
    encoder, size, plain = settings.encoder, device.dtype.itemsize, _is_plain(settings)
    own = encoder.skip or encoder.kind == "sage"
    rows = list(accumulate((k + 1 for k in settings.fan_outs[:-1]), mul, initial=seeds))[::-1]
    outputs = list(map(mul, rows, encoder.widths))
    sums = list(map(mul, rows[1:], encoder.widths))
    hidden, last = outputs[:-1], outputs[-1]
    if plain:
        fused = bool(hidden) and shape.features <= device.fused_inputs
        # A product is stored unless it is fused, and its gradient overwrites it. A skip needs the nodes' own rows too.
        kept = size * (sum(hidden[1:] if fused else hidden) + sum(sums) * (3 if own else 1))
        passing = size * max(sums, default=0) * (2 if own else 1)
    else:
        # The norm works in float32.
        kept = (size + 4 if encoder.layer_norm else size) * sum(hidden) + size * sum(sums)
        kept += size * sum(hidden) if own else 0
        passing = (size + 4 if encoder.layer_norm else 2 * size) * max(hidden, default=0)
    kept += (2 * size + 8) * last
    table = 8 * rows[0] * (settings.fan_outs[-1] + 1)
    gathered = size * rows[0] * shape.features * (2 if own else 1)
    views, together = sum(passes), max(passes)
    tables = len(passes) + (together if together > 1 else 0)
    return StepBytes(views * kept, together * passing, views * gathered + tables * table)
