"""Randomness as a function: every draw is a hash of a key and two counters, so there is no state to save.

The hash is the SplitMix64 finaliser. It is written in Python, torch, Numba and Triton; tests hold them equal.
"""

import zlib
from dataclasses import dataclass
from math import isqrt
from typing import Self

import torch
from torch import Tensor

GOLDEN, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
COIN_BITS = 24
FEISTEL_ROUNDS = 3
_MASK = 2**64 - 1


def mix(value: int) -> int:
    value &= _MASK
    value = ((value ^ value >> 30) * MIX_1) & _MASK
    value = ((value ^ value >> 27) * MIX_2) & _MASK
    return value ^ value >> 31


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _shift(value: Tensor, bits: int) -> Tensor:
    return (value >> bits) & (2 ** (64 - bits) - 1)


def _mix_tensor(value: Tensor) -> Tensor:
    value = (value ^ _shift(value, 30)) * _signed(MIX_1)
    value = (value ^ _shift(value, 27)) * _signed(MIX_2)
    return value ^ _shift(value, 31)


def key_state(seed: int, step: int) -> int:
    return _signed(mix(mix(seed + GOLDEN) + step * GOLDEN))


def feistel_sides(size: int) -> tuple[int, int]:
    """Sides of the near-square grid that a keyed bijection of range(size) shuffles."""
    rows = isqrt(max(size - 1, 0)) + 1
    return rows, -(-size // rows)


@dataclass(frozen=True)
class Key:
    """`state` stands for (seed, step) and is a tensor, so that a CUDA graph can replay with a new step."""

    state: Tensor
    salt: int = 0

    @classmethod
    def of(cls, seed: int, step: int = 0, device: torch.device | str = "cpu") -> Self:
        return cls(torch.full((1,), key_state(seed, step), dtype=torch.int64, device=device))

    def child(self, *labels: str | int) -> "Key":
        return Key(self.state, zlib.crc32(repr((self.salt, labels)).encode()) >> 1)

    def word(self) -> int:
        return mix(int(self.state) + self.salt * GOLDEN)

    def uniform(self, first: Tensor, second: Tensor | int = 0) -> Tensor:
        """One float32 strictly between 0 and 1 for each pair of counters below 2^32."""
        word = _mix_tensor(self.state.to(first.device) + _signed(self.salt * GOLDEN & _MASK))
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
        return round(self.rate * 2**COIN_BITS)

    @property
    def boost(self) -> float:
        return 1 / (1 - self.rate)
