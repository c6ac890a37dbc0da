"""Randomness as a function: every draw is a hash of a key and two counters, so there is no state to save."""

import zlib
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from scalegcl.kernels.hashing import COIN_BITS, GOLDEN, MASK, MIX_1, MIX_2, mix


def _signed(value: int) -> int:
    if value >= 2**63:
        return value - 2**64
    return value


def _shift(value: Tensor, bits: int) -> Tensor:
    return (value >> bits) & (2 ** (64 - bits) - 1)


def _mix_tensor(value: Tensor) -> Tensor:
    value = (value ^ _shift(value, 30)) * _signed(MIX_1)
    value = (value ^ _shift(value, 27)) * _signed(MIX_2)
    return value ^ _shift(value, 31)


def key_state(seed: int, step: int) -> int:
    """The 64 bits that stand for a seed and a step."""
    return _signed(mix(mix(seed + GOLDEN) + step * GOLDEN))


@dataclass(frozen=True)
class Key:
    """`state` stands for (seed, step) and is a tensor, so that a CUDA graph can replay with a new step."""

    state: Tensor
    salt: int = 0

    @classmethod
    def of(cls, seed: int, step: int = 0, device: torch.device | str = "cpu") -> Self:
        """The key of one step of a run."""
        return cls(torch.full((1,), key_state(seed, step), dtype=torch.int64, device=device))

    def child(self, *labels: str | int) -> "Key":
        """An independent key, named by these labels."""
        return Key(self.state, zlib.crc32(repr((self.salt, labels)).encode()) >> 1)

    def word(self) -> int:
        """The key as one 64-bit number, for the CPU's kernels."""
        return mix(int(self.state) + self.salt * GOLDEN)

    def uniform(self, first: Tensor, second: Tensor | int = 0) -> Tensor:
        """One float32 strictly between 0 and 1 for each pair of counters below 2^32."""
        word = _mix_tensor(self.state.to(first.device) + _signed(self.salt * GOLDEN & MASK))
        bits = _mix_tensor(word + ((first.long() << 32) | second) * _signed(GOLDEN))
        return (_shift(bits, 41).float() + 0.5) / 2**23

    def below(self, limit: int, first: Tensor, second: Tensor | int = 0) -> Tensor:
        """One integer in range(limit) for each pair of counters. A float32 has too few values for node ids."""
        coarse, fine = (self.child(part).uniform(first, second).double() for part in ("coarse", "fine"))
        return ((coarse + (fine - 0.5) / 2**23) * limit).long()


@dataclass(frozen=True)
class EdgeDrop:
    """One coin for each ordered pair of nodes. `flipped` reads the pair backwards, for the transpose."""

    key: Key
    rate: float
    flipped: bool = False

    @property
    def threshold(self) -> int:
        """The coin's value below which an edge is dropped."""
        return round(self.rate * 2**COIN_BITS)

    @property
    def boost(self) -> float:
        """The factor by which surviving edges keep a sum unbiased."""
        return 1 / (1 - self.rate)
