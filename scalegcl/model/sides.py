"""What averaging over a neighbourhood destroys: a node's own features, its near and far neighbours', and its degree."""

import copy
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.model.scaling import Scaling

SAMPLED_NODES, SAMPLED_VALUES, DRAWS = 2**11, 2**23, 16
OWN_COLUMNS, NEAR_COLUMNS = 384, 128
MIXED_UP_TO, MIXED_COLUMNS = 32, 128
NEAR_MIXED_GAIN = 3  # A mean varies less than what it is taken of.
ROLE_LENGTH = 1 / 3  # beside the own features'


def some_nodes(graph: Graph, width: int, most: int = SAMPLED_NODES) -> np.ndarray:
    count = min(graph.num_nodes, most, max(SAMPLED_VALUES // max(width, 1), 512))
    return np.sort(np.random.default_rng(0).choice(graph.num_nodes, count, replace=False))


def principal_axes(rows: Tensor, count: int) -> Tensor:
    """Each has its largest entry positive."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(rows - rows.mean(0), min(count + 16, *rows.shape), 3)[2][:, :count]
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()


def _inverse_size(rows: Tensor) -> float:
    size = float(rows.var(0, correction=0).sum().sqrt()) if rows.numel() else 0
    return 1 / size if size > 1e-5 else 0


@dataclass(frozen=True)
class Sample:
    """Some nodes' own columns, and the mean over a few neighbours of each, with the log degree last."""

    axes: Tensor
    own: Tensor
    near: Tensor

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling, columns: np.ndarray, count: int) -> "Sample":
        scaling, nodes = copy.deepcopy(scaling).cpu(), some_nodes(graph, graph.shape.features)
        axes = torch.zeros(graph.shape.features, 0)
        if len(columns):
            rows = scaling(torch.tensor(graph.features[nodes]))[:, columns]
            found = principal_axes(rows, count)
            axes = torch.zeros(len(axes), found.shape[1])
            axes[columns] = found * _inverse_size(rows @ found)

        def rows_of(nodes: np.ndarray) -> Tensor:
            pieces = (nodes[slice(*span)] for span in spans(len(nodes), max(1, 2**20 // len(axes))))
            own = torch.cat([scaling(torch.tensor(graph.features[piece])) @ axes for piece in pieces])
            return torch.cat([own, torch.from_numpy(graph.degrees(nodes)).float().log1p()[:, None]], 1)

        own, degrees = rows_of(nodes), graph.degrees(nodes)
        near, draws = torch.zeros_like(own), degrees.clip(1, DRAWS)
        for draw in range(DRAWS):
            if len(have := np.flatnonzero(degrees > draw)):
                near[have] += rows_of(graph.indices[graph.indptr[nodes[have]] + draw * degrees[have] // draws[have]])
        return cls(axes, own, near / torch.from_numpy(draws)[:, None])

    @property
    def likeness(self) -> float:
        """How many columns' worth of a node's features its neighbours' mean explains, beyond chance."""
        own, near = (normalize(rows[:, :-1] - rows[:, :-1].mean(0), dim=0, eps=1e-3) for rows in (self.own, self.near))
        return float((own * near).sum(0).square().sum()) - own.shape[1] / len(own)


@dataclass(frozen=True)
class Sides:
    axes: Tensor  # from the scaled features to their principal columns, whose variances add up to 1
    centre: Tensor  # of those, and of the log degree
    gains: Tensor  # of the neighbours' means, and of the log degrees
    mixer: Tensor  # a random layer, with its bias last. A few features often matter only in combination.

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling, columns: np.ndarray) -> "Sides":
        sample = Sample.of(graph, scaling, columns, OWN_COLUMNS)
        count, degrees = sample.axes.shape[1], torch.stack([sample.own[:, -1], sample.near[:, -1]], 1)
        shape = (3 * count + 3, MIXED_COLUMNS) if 0 < count <= MIXED_UP_TO else (0, 0)
        mixer = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        if count <= MIXED_UP_TO:
            near = min(_inverse_size(sample.near[:, :-1]), DRAWS**0.5)
        else:  # Many columns that say nothing of the node are noise, which a classifier would learn by heart.
            near = min(max(sample.likeness, 0.1), 1)
        gains = near, ROLE_LENGTH * _inverse_size(degrees)
        return cls(sample.axes, sample.own.mean(0), torch.tensor(gains).float(), mixer)

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def to(self, place: torch.device) -> "Sides":
        return replace(self, **{name: tensor.to(place) for name, tensor in self.tensors().items()})

    def widths(self, room: int) -> tuple[int, int, int, int]:
        """Within so many columns: the own features, each of two means, the degrees, and the random layer."""
        count = self.axes.shape[1]
        role = 2 if room >= (8 if count else 2) else 0
        near = min(count, NEAR_COLUMNS, (room - role) // (4 if count <= MIXED_UP_TO else 8))
        own = min(count, room - role - 2 * near)
        mixed = min(self.mixer.shape[1], (room - role - 2 * near - own) // 2) if near == count and role else 0
        return own, near, role, mixed

    def width(self, room: int) -> int:
        own, near, role, mixed = self.widths(room)
        return own + 2 * near + role + 2 * mixed  # The random layer comes with its mean over the neighbours.

    def spread(self, x: Tensor, degrees: Tensor, room: int) -> Tensor:
        """What is averaged over neighbours."""
        near = self.widths(room)[1]
        return torch.cat([x @ self.axes[:, :near] - self.centre[:near], degrees.log1p() - self.centre[-1]], 1)

    def joined(self, x: Tensor, degrees: Tensor, near: Tensor, far: Tensor, room: int) -> Tensor:
        """`near` and `far` are the first and second means of `spread`."""
        own, _, role, _ = self.widths(room)
        roles = torch.cat([degrees.log1p() - self.centre[-1], near[:, -1:]], 1) * self.gains[1]
        means = torch.cat([near[:, :-1], far[:, :-1]], 1) * self.gains[0]
        return torch.cat([x @ self.axes[:, :own] - self.centre[:own], means, roles[:, :role]], 1)

    def mixed(self, joined: Tensor, room: int) -> Tensor:
        count = self.widths(room)[3]
        return (joined @ self.mixer[:-1, :count] + self.mixer[-1, :count] / 2).relu() * count**-0.5
