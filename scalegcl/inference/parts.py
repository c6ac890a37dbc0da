"""A model's vectors. With a readout they have parts, side by side: the encoder's, then those that need no training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.settings import EmbedSettings
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding, embed, unit_rows
from scalegcl.inference.engine import Engine
from scalegcl.inference.powers import Power
from scalegcl.inference.tiled import TiledPass
from scalegcl.inference.tiles import ComputedTiles, Span, Tiles
from scalegcl.model.basis import Spectral
from scalegcl.model.encoder import Alone
from scalegcl.model.model_file import Model
from scalegcl.model.readout import Readout
from scalegcl.model.sides import NEAR_MIXED_GAIN, Sides

POPULARITY = 0.45  # the power of its damped degree by which a row grows. At ½, all of a node's popularity is kept.
PROPAGATED_LENGTH = 0.8  # beside the encoder's part

Part = tuple[list[Tiles], Callable[..., Tensor]]  # some matrices, and the function of their rows


def _smoothed(engine: Engine, matrix: Tiles, hops: int, label: str) -> Tiles:
    return engine.hops(matrix, hops, label, means=engine.adjacency.normalised("looped mean")) if hops else matrix


def _encoded(engine: Engine, model: Model, centre: Tensor, x: Tensor, settings: EmbedSettings) -> Part:
    """GGD gives all rows one large direction, which says nothing of any node, so their centre is taken off."""
    encoder, centre = model.encoder.to(engine.device.place), engine.device.put(centre)
    on = partial(TiledPass, engine, encoder, x, encoder.scaling.affine(x), len(centre))
    if model.encoding.spectral:  # Plain means suit these better: the inputs' lengths say nothing.
        h = encoder(on(lambda rows: unit_rows(rows[:, : len(centre)] - centre), "mean"))
        return [_smoothed(engine, h, settings.hops, "Propagating")], unit_rows
    return [encoder(on(lambda rows: rows[:, : len(centre)] - centre, power=Power.of(settings)))], unit_rows


def _with_alone(engine: Engine, part: Part, model: Model, centre: Tensor, x: Tensor, weight: float) -> Part:
    """What training has learnt about a node's own features is blurred by the encoder's first sum."""
    (matrices, join), encoder, centre = part, model.encoder, engine.device.put(centre)

    def blended(rows: Tensor, x: Tensor) -> Tensor:
        alone = encoder(Alone(x, encoder.weighting))[:, : len(centre)] - centre
        return unit_rows(join(rows).add_(unit_rows(alone), alpha=weight))

    return [*matrices, engine.features(x, encoder.scaling.affine(x), "mean")], blended


def _propagated(engine: Engine, model: Model, sides: Sides, x: Tensor, count: int, power: Power) -> Part:
    """An encoder that is hardly wider than its input loses some of it."""
    axes, centre = engine.device.put(sides.axes[:, :count]), engine.device.put(sides.centre[:count])
    given, scale = [engine.features(x, model.encoder.scaling.affine(x), "mean")], engine.scale_for("gcn")
    rows = engine.map(lambda x: x @ axes - centre, given, count, scale, "Principal columns")
    rows = engine.spread(engine.hops(rows, 2, "Averaging them"), power, "Propagating them")
    return [rows], lambda rows: unit_rows(rows).mul_(PROPAGATED_LENGTH)


def _spectral(engine: Engine, spectral: Spectral, count: int, hops: int, length: float) -> Part:
    to_columns, given = engine.device.put(spectral.tapered(count)), [ComputedTiles.of(spectral.vectors, engine.device)]
    rows = engine.map(lambda rows: unit_rows(rows @ to_columns), given, count, None, "Spectral columns")
    return [_smoothed(engine, rows, hops, "Smoothing them")], lambda rows: unit_rows(rows).mul_(length)


def popularity(graph: Graph, spectral: Spectral) -> Tensor:
    return graph.adjacency.degrees().div_(spectral.basis.damping).add_(1).pow_(POPULARITY)[:, None]


def _ranking(engine: Engine, graph: Graph, spectral: Spectral, count: int, gain: float) -> Part:
    to_columns = engine.device.put(spectral.singular(count) * gain)
    given = spectral.vectors, popularity(graph, spectral).numpy()
    return [ComputedTiles.of(each, engine.device) for each in given], lambda rows, size: rows @ to_columns * size


def _sides(engine: Engine, model: Model, readout: Readout, graph: Graph, room: int, length: float) -> Part:
    sides, second = readout.sides.to(engine.device.place), graph.range_of(graph.kinds[0])[1]

    def facts(rows: Span) -> Tensor:
        nodes = np.arange(*rows)
        return torch.from_numpy(np.stack([graph.degrees(nodes), nodes >= second], 1))

    given = [
        engine.features(graph.x, model.encoder.scaling.affine(graph.x), "mean"),
        ComputedTiles(2, facts, engine.device),
    ]
    width = sides.widths(room)[1] + 1
    own = engine.map(lambda x, facts: sides.spread(x, facts[:, :1], room), given, width, None, "Own columns")
    near = engine.hops(own, 1, "Near neighbours")
    far = engine.hops(near, 1, "Far neighbours", keep=True) if width > 1 else near

    matrices = [*given, near, far]

    def joined(x: Tensor, facts: Tensor, near: Tensor, far: Tensor) -> Tensor:
        return sides.joined(x, facts[:, :1], near, far, room)

    if count := sides.widths(room)[3]:
        mixed = engine.map(lambda *rows: sides.mixed(joined(*rows), room), matrices, count, None, "Mixing", keep=True)
        matrices.append(engine.hops(mixed, 1, "Mixed neighbours"))

    def join(x: Tensor, facts: Tensor, near: Tensor, far: Tensor, near_mixed: Tensor | None = None) -> Tensor:
        rows, is_second = joined(x, facts, near, far), facts[:, 1:]
        if near_mixed is not None:
            rows = torch.cat([rows, sides.mixed(rows, room), near_mixed * NEAR_MIXED_GAIN], 1)
        # Each type has columns of its own, which add nothing to a user's product with an item.
        return (torch.cat([rows * (1 - is_second), rows * is_second], 1) if readout.ranking else rows) * length

    return matrices, join


def vectors_of(
    engine: Engine, model: Model, graph: Graph, spectral: Spectral | None, settings: EmbedSettings
) -> Embedding:
    plain = _unaligned(engine, model, graph, spectral, settings)
    # Other `embed` settings may give another width, which fits no earlier index anyway.
    if model.alignment is None or len(model.alignment.rotation) != plain.width:
        return plain
    rotation = engine.device.put(model.alignment.rotation)
    return replace(plain, join=lambda *rows: plain.join(*rows) @ rotation)


def _unaligned(
    engine: Engine, model: Model, graph: Graph, spectral: Spectral | None, settings: EmbedSettings
) -> Embedding:
    if (readout := model.readout) is None:
        return embed(engine, model.encoder, graph.x, settings)
    widths, parts = readout.widths(model.encoder.width, settings), list[Part]()
    if readout.centre is not None:
        part = _encoded(engine, model, centre := readout.centre[: widths.encoded], graph.x, settings)
        parts.append(_with_alone(engine, part, model, centre, graph.x, readout.alone) if readout.alone else part)
    if widths.propagated:
        parts.append(_propagated(engine, model, readout.sides, graph.x, widths.propagated, Power.of(settings)))
    if spectral and readout.ranking:
        parts.append(_ranking(engine, graph, spectral, widths.spectral, readout.ranking))
    elif spectral and widths.spectral:
        parts.append(_spectral(engine, spectral, widths.spectral, readout.means, settings.spectral_length))
    if readout.sides.width(widths.room):
        parts.append(_sides(engine, model, readout, graph, widths.room, settings.own_length))
    engine.rest()

    def join(*rows: Tensor) -> Tensor:
        waiting = iter(rows)
        joined = torch.cat([function(*(next(waiting) for _ in matrices)) for matrices, function in parts], 1)
        return torch.nn.functional.pad(joined, (0, widths.total - joined.shape[1]))

    matrices = tuple(matrix for own, _ in parts for matrix in own)
    return Embedding(engine, matrices, widths.total, join, settings.unit_rows)
