"""A model: all that turns a graph into vectors, and the file that stores it."""

import copy
import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.settings import EmbedSettings, EncoderSettings
from scalegcl.graph.plain import column_order
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.inference.engine import Engine
from scalegcl.model.alignment import Alignment
from scalegcl.model.basis import Basis, Spectral
from scalegcl.model.encoder import Encoder
from scalegcl.model.encoding import Encoding
from scalegcl.model.tensor_files import decode, encode, tensors_digest
from scalegcl.storage.location import Location, PathLike
from scalegcl.storage.manifests import MODEL
from scalegcl.storage.migrations.models import upgrade_model
from scalegcl.vectors.layout import VectorLayout, compute_vectors, lay_out
from scalegcl.vectors.part import Computing, Part
from scalegcl.vectors.plain import Plain
from scalegcl.vectors.registry import kind_named
from scalegcl.vectors.space import Space

MODEL_FILE = "model.safetensors"


def _take(tensors: dict[str, Tensor], prefix: str) -> dict[str, Any]:
    """Remove the tensors whose names have this prefix, and return them without it."""
    names = [name for name in tensors if name.startswith(f"{prefix}.")]
    return {name.removeprefix(f"{prefix}."): tensors.pop(name) for name in names}


def _put(tensors: dict[str, Tensor], prefix: str, record: Any) -> dict[str, Any]:
    """Add a dataclass's tensors under a prefix, and return its other fields."""
    others = {}
    for name in (each.name for each in fields(record)):
        value = getattr(record, name)
        if isinstance(value, Tensor):
            tensors[f"{prefix}.{name}"] = value
        else:
            others[name] = value
    return others


@dataclass(frozen=True)
class Model:
    """An encoder, how a graph becomes its input, and how its output becomes vectors."""

    encoder: Encoder
    feature_names: list[str] | None
    encoding: Encoding = field(default_factory=Encoding)  # how a table's columns become numeric features
    basis: Basis | None = None  # what places the spectral columns, if it has any
    parts: tuple[Part, ...] = (Plain(),)  # the groups of columns in a vector
    trim: bool = False  # whether columns that no part takes are left out
    alignment: Alignment | None = None

    @classmethod
    def read(cls, file: Location, advice: str = "Restore it, or run the command that trained it again") -> "Model":
        """Read a model's file. `advice` is what to tell the user if it is damaged."""
        tensors, description = upgrade_model(*decode(MODEL, file, advice))
        arrays = {name: tensor.numpy() for name, tensor in _take(tensors, "encoding").items()}
        encoding = Encoding.restored(description["encoding"], arrays)
        parts = []
        for name, values in description["parts"].items():
            parts.append(kind_named(name)(**values, **_take(tensors, f"parts.{name}")))
        basis = alignment = None
        if "basis" in description:
            basis = Basis(**description["basis"], **_take(tensors, "basis"))
        if "alignment" in description:
            alignment = Alignment(**description["alignment"], **_take(tensors, "alignment"))
        encoder = Encoder(EncoderSettings(**description["encoder"]), len(tensors["scaling.gain"]))
        encoder.load_state_dict(tensors)
        model = cls(
            encoder, description["feature_names"], encoding, basis, tuple(parts), description["trim"], alignment
        )
        vars(model)["id"] = description["id"]  # This fills the cached `id`. A changed copy computes its own.
        return model

    @classmethod
    def of_run(cls, run: PathLike) -> "Model":
        """Read a run's trained model."""
        file = Location(run) / MODEL_FILE
        if not file.exists():
            raise InputError(f"{run} holds no trained model. Give a run whose training has finished.")
        return cls.read(file)

    def _contents(self) -> tuple[dict[str, Tensor], Any]:
        tensors = dict(self.encoder.state_dict())
        tensors |= {f"encoding.{name}": torch.tensor(array) for name, array in self.encoding.arrays().items()}
        description = {
            "encoder": self.encoder.settings.model_dump(),
            "feature_names": self.feature_names,
            "encoding": self.encoding.description(),
            "parts": {part.name: _put(tensors, f"parts.{part.name}", part) for part in self.parts},
            "trim": self.trim,
        }
        if self.basis:
            description["basis"] = _put(tensors, "basis", self.basis)
        if self.alignment:
            description["alignment"] = _put(tensors, "alignment", self.alignment)
        return tensors, description

    def write(self, file: Location) -> None:
        """Write the model's file, with its id in it."""
        tensors, description = self._contents()
        file.write_bytes(encode(MODEL, tensors, description | {"id": self.id}))

    @cached_property
    def id(self) -> str:
        """The stored id of a model that was read, and otherwise a digest of its contents."""
        tensors, description = self._contents()
        return tensors_digest(tensors, json.dumps(description))

    @property
    def is_plain(self) -> bool:
        """Whether its vectors are the encoder's output alone."""
        return self.parts == (Plain(),)

    @property
    def uses_encoder(self) -> bool:
        """Whether any of the encoder's output gets into its vectors."""
        return any(part.uses_encoder for part in self.parts)

    def with_part(self, new: Part) -> "Model":
        """A copy that has this part in place of the one of its kind."""
        return replace(self, parts=tuple(new if part.name == new.name else part for part in self.parts))

    def for_graph(self, graph: Graph) -> "Model":
        """A copy that takes this graph's feature columns, matched to the model's by name."""
        width = len(self.encoder.scaling.gain)
        order = column_order(self.feature_names, width, graph.feature_names, graph.shape.features, graph.name)
        encoder = copy.deepcopy(self.encoder)
        parts = self.parts
        if order:
            first = encoder.layers[0]
            for tensor in (first.matrix, first.root, first.skip, encoder.scaling.shift, encoder.scaling.gain):
                if tensor is not None:
                    tensor.data = tensor.data[order]
            parts = tuple(part.with_feature_order(order) for part in parts)
        return replace(self, encoder=encoder, feature_names=graph.feature_names, parts=parts)

    def layout(self, embed: EmbedSettings) -> VectorLayout:
        """Which columns its parts take, with these settings."""
        return lay_out(self.parts, self.encoder.settings, embed, self.trim)

    def space(self, embed: EmbedSettings) -> Space:
        """What decides whether its vectors, with these settings, can be compared with others."""
        return Space(self.id, embed.model_dump(), self.alignment.fits if self.alignment else ())

    def vectors(self, engine: Engine, graph: Graph, spectral: Spectral | None, embed: EmbedSettings) -> Embedding:
        """Compute every node's vector. Every worker calls it."""
        layout = self.layout(embed)
        rotation = None
        # Other `embed` settings may give another width, which no earlier search index could take anyway.
        if self.alignment and len(self.alignment.rotation) == layout.width:
            rotation = engine.device.put(self.alignment.rotation)
        computing = Computing(graph, self.encoding, self.encoder, spectral, engine, embed, self.parts)
        return compute_vectors(layout, computing, rotation)
