"""Âⁿ as a product of hops, each of which may add its input times a shift."""

from dataclasses import dataclass

from numpy.polynomial import Chebyshev, Polynomial

from scalegcl.base.settings import EmbedSettings

# Â's eigenvalues lie in [-1, 1]. There, x¹⁰ without its two highest Chebyshev terms is off by at most 11/512.
TEN, SIX = 10, 6
_NEARLY_TEN = Polynomial.basis(TEN).convert(kind=Chebyshev).cutdeg(SIX).convert(kind=Polynomial)


@dataclass(frozen=True)
class Power:
    """gain · (Â + s₁)(Â + s₂)…"""

    shifts: tuple[float, ...]
    gain: float = 1

    @classmethod
    def of(cls, settings: EmbedSettings) -> "Power":
        if not settings.fewer_hops or settings.hops < TEN:
            return cls((0,) * settings.hops)
        # A shift follows its opposite, so that the values on the way stay about as large as those at the start.
        shifts = sorted((-_NEARLY_TEN.roots().real).round(12).tolist(), key=abs)
        return cls((*shifts, *[0] * (settings.hops - TEN)), float(_NEARLY_TEN.coef[-1]))
