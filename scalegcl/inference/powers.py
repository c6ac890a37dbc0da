"""I + Âⁿ as a run of hops."""

from dataclasses import dataclass, replace
from math import prod

from numpy.polynomial import Chebyshev, Polynomial

from scalegcl.base.settings import EmbedSettings
from scalegcl.kernels.topology import PLAIN_HOP, Hop

# Â's eigenvalues lie in [-1, 1]. There, x¹⁰ without its two highest Chebyshev terms is off by at most 11/512.
TEN = 10
SIX = 6
_NEARLY_TEN = Polynomial.basis(TEN).convert(kind=Chebyshev).cutdeg(SIX).convert(kind=Polynomial)


def _factors(polynomial: Polynomial) -> tuple[Hop, ...]:
    """A hop for each real root, and two for each complex pair, the second of which overwrites the input of the first.

    Each root is the furthest from those before it (Leja's order), which keeps the values on the way moderate.
    The first is the nearest to 1, so the smooth part of the input, which is its largest, shrinks before it grows.
    """
    left = [root for root in polynomial.roots().astype(complex).round(12).tolist()[::-1] if root.imag >= 0]
    done = list[complex]()
    hops = list[Hop]()
    while left:
        root = max(left, key=lambda root: prod(abs(root - each) for each in done))
        left.remove(root)
        done += {root, root.conjugate()}
        if root.imag:
            hops += [PLAIN_HOP, Hop(own=-2 * root.real, kept=abs(root) ** 2)]
        else:
            hops += [Hop(own=-root.real)]
    gain = float(polynomial.coef[-1])
    last = hops.pop()
    return *hops, replace(last, gain=gain, own=gain * last.own, kept=gain * last.kept)


@dataclass(frozen=True)
class Power:
    """The hops that multiply a matrix by I + Âⁿ."""

    hops: tuple[Hop, ...] = ()
    residual: bool = False  # whether their input is added at the end, which takes a second reading of it

    @classmethod
    def of(cls, settings: EmbedSettings) -> "Power":
        """The hops that these settings ask for. With n = 0 there are none."""
        if not settings.fewer_hops or settings.hops < TEN:
            return cls((PLAIN_HOP,) * settings.hops, residual=settings.hops > 0)
        if settings.hops == TEN:  # The factors of a higher degree would magnify half precision's rounding.
            return cls(_factors(1 + _NEARLY_TEN))
        return cls(_factors(_NEARLY_TEN) + (PLAIN_HOP,) * (settings.hops - TEN), residual=True)
