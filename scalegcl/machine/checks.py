"""Each kernel on a small input, compared with plain maths on the CPU.

The sizes are those of the OGB recipes, so that their runs find these kernels compiled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import prelu

from scalegcl.base.errors import InputError, ScaleGCLError, first_line
from scalegcl.base.strict import warn
from scalegcl.kernels.hashing import FEISTEL_ROUNDS, GOLDEN, feistel_sides, mix
from scalegcl.kernels.keys import Key
from scalegcl.kernels.ops import layer_sum
from scalegcl.kernels.topology import PLAIN_HOP, Affine, Block, Hop, Topology
from scalegcl.machine.device import HOST, Device

NODES = 40
HUB_EDGES = 4200
FAN_OUT = 12
FEATURES = 128
WIDTH = 256
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}  # as shares of the largest value
FUSED = "fused layer"
REPLAY = "replay"

Pairs = list[tuple[Tensor, Tensor]]  # what the device gave, and what it should have given


@dataclass(frozen=True)
class Verdict:
    """The outcome of one check."""

    name: str
    status: Literal["ok", "wrong", "failed"]
    detail: str


def run_check(name: str, check: Callable[[], Pairs], tolerance: float) -> Verdict:
    """Run one check, and compare its pairs of results. Whole numbers must be equal."""
    try:
        pairs = [(actual.detach().cpu(), expected.detach()) for actual, expected in check()]
    except ScaleGCLError:
        raise
    except Exception as error:  # Compilers and drivers raise all kinds.
        return Verdict(name, "failed", f"{type(error).__name__}: {first_line(error)}")
    errors = [
        float((actual.double() - expected).abs().nan_to_num(torch.inf).max() / expected.abs().max())
        for actual, expected in pairs
    ]
    allowed = [tolerance if actual.is_floating_point() else 0 for actual, _ in pairs]
    right = all(error <= most for error, most in zip(errors, allowed, strict=True))
    return Verdict(name, "ok" if right else "wrong", f"largest error {max(errors):.1e}")


def _values(*shape: int) -> Tensor:
    """Small multiples of 1/8, whose products and short sums are exact in any precision that we use."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))) / 8


@dataclass(frozen=True)
class _Checks:
    device: Device

    @cached_property
    def graph(self) -> Topology:
        """Some nodes have no neighbours, some more than the fan-out, and one is a hub."""
        degrees = torch.tensor([0, HUB_EDGES, *(node % 20 for node in range(1, NODES))])
        indices = torch.arange(int(degrees.sum())) ** 2 % 97 % NODES
        scale = _values(NODES) / 4 + 1 / 4
        return Topology(degrees.cumsum(0), indices.int(), scale, scale, loops=True, undirected=False)

    @cached_property
    def key(self) -> Key:
        return Key.of(1, device=self.device.place).child("check")

    @cached_property
    def word(self) -> int:
        return self.key.word()

    def _nodes(self) -> Tensor:
        return torch.arange(NODES, dtype=torch.int32, device=self.device.place)

    def _neighbours(self, node: int) -> list[int]:
        return self.graph.indices[self.graph.indptr[node] : self.graph.indptr[node + 1]].tolist()

    def _bits(self, first: int, second: int) -> int:
        return mix(self.word + (first << 32 | second) * GOLDEN)

    def _below(self, limit: int, first: int, second: int) -> int:
        return (self._bits(first, second) >> 32) * limit >> 32

    def _uniform(self, first: int, second: int) -> float:
        return ((self._bits(first, second) >> 41) + 0.5) / 2**23

    def permute(self) -> Pairs:
        rows, columns = feistel_sides(NODES)

        def image(value: int) -> int:
            row, column = divmod(value, columns)
            for turn in range(FEISTEL_ROUNDS):
                row = (row + self._below(rows, 2 * turn, column)) % rows
                column = (column + self._below(columns, 2 * turn + 1, row)) % columns
            value = row * columns + column
            return value if value < NODES else image(value)

        actual = self.device.kernels.permute(self._nodes(), NODES, self.key)
        return [(actual, torch.tensor([image(node) for node in range(NODES)]))]

    def mask(self) -> Pairs:
        values = _values(FEATURES)
        kept = torch.tensor([self._uniform(column, 0) >= 0.25 for column in range(FEATURES)])
        return [(self.device.kernels.mask(self.device.put(values), 0.25, self.key), values * kept)]

    def walk(self) -> Pairs:
        def end(origin: int) -> int:
            node = origin
            for step in range(3):
                choices = self._neighbours(node) or [node]
                node = choices[int(self._uniform(origin, step) * len(choices))]
            return node

        edges = map(self.device.put, (self.graph.indptr, self.graph.indices))
        actual = self.device.kernels.walk(next(edges), next(edges), self._nodes(), 3, self.key)
        return [(actual, torch.tensor([end(node) for node in range(NODES)]))]

    def sample(self) -> Pairs:
        index = torch.arange(NODES)[:, None].repeat(1, 1 + FAN_OUT)
        weight = torch.zeros(NODES, 1 + FAN_OUT)
        for node in range(NODES):
            neighbours = self._neighbours(node)
            places = []
            for turn, top in enumerate(range(max(len(neighbours) - FAN_OUT, 0), len(neighbours))):
                if len(neighbours) > FAN_OUT:
                    place = self._below(top + 1, node, turn)
                else:
                    place = top
                places.append(top if place in places else place)
                index[node, 1 + turn] = neighbours[places[-1]]
                weight[node, 1 + turn] = max(len(neighbours) / FAN_OUT, 1)
        weight[:, 0] = 1
        weight *= self.graph.left[:, None] * self.graph.left[index]
        actual = self.device.kernels.sample(self.graph.moved(self.device.put), self._nodes(), FAN_OUT, self.key, None)
        return list(zip(actual, (index, weight), strict=True))

    def gather(self) -> Pairs:
        put = self.device.put
        x = _values(NODES, FEATURES)
        weight = _values(NODES, 1 + FAN_OUT)
        index = self.graph.indices[: weight.numel()].view_as(weight)
        shift, gain = _values(2, FEATURES)
        given = put(x.half()), put(index), put(weight), Affine(put(shift), put(gain)), self.device.dtype
        return [(self.device.kernels.gather_features(*given), (weight[..., None] * (x[index] - shift) * gain).sum(1))]

    def _layer(self, fused: bool) -> tuple[Tensor, Callable[[], Tensor], Callable[[Tensor], list[Tensor]]]:
        """An input; a function for the layer's output and gradients on the device; and the same in plain maths."""
        put = self.device.put
        weight = _values(NODES, 1 + FAN_OUT)
        probe = _values(NODES, WIDTH)
        parameters = [_values(FEATURES, WIDTH), _values(WIDTH) + 1 / 128, torch.full((1,), 0.25)]
        x = put(_values(weight.numel(), FEATURES)).to(self.device.dtype)
        block = Block(put(weight))
        pull = put(probe)
        matrix, bias, slope = there = [put(each).clone().requires_grad_() for each in parameters]

        def fast() -> Tensor:
            out = layer_sum(x, matrix, bias, slope, block, fused).float()
            return torch.cat([each.flatten() for each in (out.detach(), *torch.autograd.grad(out, there, pull))])

        def plain(rows: Tensor) -> list[Tensor]:
            matrix, bias, slope = here = [each.double().requires_grad_() for each in parameters]
            h = prelu(rows.double() @ matrix + bias, slope).view(NODES, -1, WIDTH)
            out = (h * weight[..., None]).sum(1)
            return [each.flatten() for each in (out, *torch.autograd.grad(out, here, probe.double()))]

        return x, fast, plain

    def layer(self, fused: bool = False, replayed: bool = False) -> Pairs:
        x, fast, plain = self._layer(fused)
        step = fast
        if replayed:
            fast()
            step = self.device.record(fast)
            x.neg_()  # A replay must read its input anew.
        expected = plain(x.cpu())
        return list(zip(step().split([len(each) for each in expected]), expected, strict=True))

    def propagate(self) -> Pairs:
        graph = self.graph
        x = _values(NODES, WIDTH) + 1
        matrix = torch.eye(NODES).index_put_((graph.edge_rows(), graph.indices), torch.ones(1), accumulate=True)
        out = torch.empty(x.shape, device=self.device.place)
        expected = graph.left[:, None] * matrix * graph.left
        for hop in (PLAIN_HOP, Hop(gain=1.5, own=0.25, kept=-0.5)):
            self.device.kernels.propagate(graph.moved(self.device.put), self.device.put(x), None, out, hop)
        return [(out, expected.double() @ x.double() + 0.25 * x)]

    def copies(self) -> Pairs:
        values = torch.arange(5_000_000, dtype=torch.int32)  # more than one of the ring's buffers
        return [(self.device.put(self.device.put(values) + 1, HOST)[::1000], values[::1000] + 1)]


def check_kernels(device: Device) -> list[Verdict]:
    """Check every kernel that this device uses."""
    checks = _Checks(device)
    exact = TOLERANCES[torch.float32]
    rounded = TOLERANCES[device.dtype]
    wanted: list[tuple[str, Callable[[], Pairs], float]] = [
        ("permute", checks.permute, exact),
        ("mask", checks.mask, exact),
        ("walk", checks.walk, exact),
        ("sample", checks.sample, exact),
        ("gather features", checks.gather, rounded),
        ("aggregate and spread", checks.layer, rounded),
        ("propagate", checks.propagate, exact),
    ]
    if device.is_gpu:
        wanted.append(("copies", checks.copies, exact))
    if device.fused_inputs:
        wanted.append((FUSED, lambda: checks.layer(fused=True), rounded))
    if device.replays:
        wanted.append((REPLAY, lambda: checks.layer(replayed=True), rounded))
    with torch.enable_grad():
        return [run_check(*check) for check in wanted]


def less_what_fails(device: Device, verdicts: list[Verdict]) -> Device:
    """The device without the fast paths that it cannot take."""
    failed = {verdict.name for verdict in verdicts if verdict.status == "failed"}
    if FUSED in failed:
        device = replace(device, fused_inputs=0)
    if REPLAY in failed:
        return replace(device, replays=False)
    return device


def is_fatal(verdict: Verdict) -> bool:
    """Whether a job cannot go on after this outcome."""
    return verdict.status == "wrong" or (verdict.status == "failed" and verdict.name not in (FUSED, REPLAY))


def proven(device: Device) -> Device:
    """The device as far as it works. One that gives a wrong result is refused."""
    verdicts = check_kernels(device)
    device.release()
    fatal = next(filter(is_fatal, verdicts), None)
    if fatal:
        if fatal.status == "wrong":
            problem = "gave a wrong result"
        else:
            problem = "could not run"
        raise (ScaleGCLError if fatal.status == "wrong" else InputError)(
            f"The check of '{fatal.name}' {problem} on {device} ({fatal.detail}).\n"
            "Run scalegcl doctor for the whole picture, or use --device cpu."
        )
    for verdict in verdicts:
        if verdict.status == "failed":
            warn(f"The {verdict.name} fails on {device} ({verdict.detail}). Going on with plain launches.")
    return less_what_fails(device, verdicts)
