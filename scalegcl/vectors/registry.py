"""The kinds of part, and the sections of the settings that hold their options."""

from functools import cache
from typing import Any

from pydantic import create_model

from scalegcl.base.settings import EmbedSettings, OutputSettings, Section
from scalegcl.vectors.directions import Directions
from scalegcl.vectors.encoded import Encoded
from scalegcl.vectors.local import LocalFeatures
from scalegcl.vectors.part import Part
from scalegcl.vectors.plain import Plain
from scalegcl.vectors.propagated import Propagated
from scalegcl.vectors.ranking import RankingColumns
from scalegcl.vectors.spectral import SpectralColumns

# In the order of a vector's columns. Each chooses its width before those ahead of it do.
PARTS: list[type[Part]] = [Encoded, Propagated, SpectralColumns, RankingColumns, Directions, LocalFeatures]


def kind_named(name: str) -> type[Part]:
    """The kind of part that a model file calls by this name."""
    kinds: list[type[Part]] = [Plain, *PARTS]
    return {kind.name: kind for kind in kinds}[name]


@cache
def _joined(general: type[Section], options: tuple[type[Section], ...]) -> type[Section]:
    fields: Any = {name: (field.annotation, field) for own in options for name, field in own.model_fields.items()}
    return create_model(general.__name__, __base__=general, **fields)


def output_section() -> type[Section]:
    """The settings under `output`, with every part's."""
    return _joined(OutputSettings, tuple(kind.OutputOptions for kind in PARTS))


def embed_section() -> type[Section]:
    """The settings under `embed`, with every part's."""
    return _joined(EmbedSettings, tuple(kind.EmbedOptions for kind in PARTS))
