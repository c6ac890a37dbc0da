"""The SplitMix64 finaliser, behind every draw. Tests hold it equal in Python, torch, Numba and Triton."""

from math import isqrt

GOLDEN = 0x9E3779B97F4A7C15
MIX_1 = 0xBF58476D1CE4E5B9
MIX_2 = 0x94D049BB133111EB
COIN_BITS = 24
FEISTEL_ROUNDS = 3
MASK = 2**64 - 1


def mix(value: int) -> int:
    """Scramble the bits of a 64-bit number."""
    value &= MASK
    value = ((value ^ value >> 30) * MIX_1) & MASK
    value = ((value ^ value >> 27) * MIX_2) & MASK
    return value ^ value >> 31


def feistel_sides(size: int) -> tuple[int, int]:
    """Sides of the near-square grid that a keyed bijection of range(size) shuffles."""
    rows = isqrt(max(size - 1, 0)) + 1
    return rows, -(-size // rows)
