"""Planning the hops that compute X + ÂⁿX. A hop multiplies by Â, the normalised adjacency.

With `embed.fewer_hops`, a polynomial of degree six stands in for Â¹⁰, which saves four hops.
"""

from dataclasses import dataclass, replace
from math import prod

from numpy.polynomial import Chebyshev, Polynomial

from scalegcl.base.settings import EmbedSettings
from scalegcl.kernels.topology import PLAIN_HOP, Hop

# Â's eigenvalues lie in [-1, 1]. There, x¹⁰ without its two highest Chebyshev terms is off by at most 11/512.
EXACT_DEGREE = 10
APPROXIMATE_DEGREE = 6
_APPROXIMATION = (
    Polynomial.basis(EXACT_DEGREE).convert(kind=Chebyshev).cutdeg(APPROXIMATE_DEGREE).convert(kind=Polynomial)
)


def _factors(polynomial: Polynomial) -> tuple[Hop, ...]:
    """The hops that multiply by a polynomial in Â: one for each real root, and two for each complex pair.

    A hop gives gain·Â·y + own·y + kept·x, where y is its input and x is the input of the hop before.
    Each root is the furthest from those before it (Leja's order), which keeps the values on the way moderate. The
    first is the nearest to 1: it shrinks the input's large low-frequency part before later factors amplify that.
    """
    descending = polynomial.roots().astype(complex).round(12).tolist()[::-1]
    remaining = [root for root in descending if root.imag >= 0]
    done = list[complex]()
    hops = list[Hop]()
    while remaining:
        root = max(remaining, key=lambda root: prod(abs(root - each) for each in done))
        remaining.remove(root)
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
        if not settings.fewer_hops or settings.hops < EXACT_DEGREE:
            return cls((PLAIN_HOP,) * settings.hops, residual=settings.hops > 0)
        if settings.hops == EXACT_DEGREE:
            return cls(_factors(1 + _APPROXIMATION))
        # The rest are plain hops, since factors of a higher degree would magnify half precision's rounding.
        return cls(_factors(_APPROXIMATION) + (PLAIN_HOP,) * (settings.hops - EXACT_DEGREE), residual=True)
