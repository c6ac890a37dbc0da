"""Whether two sets of vectors lie in one space, so that an index or a classifier made from one serves the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from scalegcl.storage.manifests import ExportManifest
from scalegcl.vectors.registry import embed_section

ROUNDING = "precision", "half_tiles", "fewer_hops"  # the settings that leave vectors in their space


@dataclass(frozen=True)
class Space:
    """What made some vectors."""

    model: str  # its id
    embed: dict[str, Any]
    fits: Sequence[str] = ()  # the earlier models that it was aligned to

    @classmethod
    def of_export(cls, manifest: ExportManifest) -> Self:
        """The space that an export lies in."""
        return cls(manifest["model"], manifest["embed"], manifest.get("fits", ()))

    def difference_from(self, newer: "Space") -> str | None:
        """What sets these vectors apart from the newer ones, as words that describe them. None if nothing does."""
        if self.model in newer.fits:
            return None
        if self.model != newer.model:
            return f"the vectors of another model ({self.model[:8]}, and this is {newer.model[:8]})"
        defaults = embed_section()().model_dump()
        ours = defaults | self.embed
        theirs = defaults | newer.embed
        keys = [key for key in ours if key not in ROUNDING and ours[key] != theirs.get(key)]
        if not keys:
            return None
        return "vectors that were made with " + ", ".join(f"embed.{key}={ours[key]}" for key in keys)
