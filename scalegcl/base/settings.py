"""Every setting but a method's own, by section. docs/settings.md describes them."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
FanOut = Annotated[int, Field(ge=1, le=1023)]
Place = Literal["auto", "gpu", "host", "disk"]
Split = Literal["auto", "public", "random", "supervised", "semi-supervised"]


def _bytes(value: object) -> object:
    if not isinstance(value, str) or value == "auto":
        return value
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", value.lower())
    if not match:
        raise ValueError("write a size such as 512MB, 4GB or 16GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _listed(value: object) -> object:
    return [value] if isinstance(value, int) else value.split(",") if isinstance(value, str) else value


Size = Annotated[Count | Literal["auto"], BeforeValidator(_bytes)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    # The keys that were hashed into ids in format version 1. Never add to them.
    ALWAYS_HASHED: ClassVar[tuple[str, ...]] = ()

    def identity(self) -> dict[str, Any]:
        """What ids and keys are made from. A later setting counts only off its default, so stored ids stay valid."""
        fields = type(self).model_fields
        return {key: value for key, value in self if key in self.ALWAYS_HASHED or value != fields[key].default}


class EncoderSettings(Section):
    ALWAYS_HASHED = "kind", "layers", "width", "hidden_ratio", "activation", "skip", "layer_norm", "scaling"

    kind: Literal["gcn", "sage"] = "gcn"
    layers: Count = 2
    width: Count = 256
    hidden_ratio: Count = 1
    activation: Literal["prelu", "relu"] = "prelu"
    skip: bool = False
    layer_norm: bool = False
    scaling: Literal["none", "row", "center", "standardize", "auto"] = "auto"

    @property
    def widths(self) -> list[int]:
        return [self.width * self.hidden_ratio] * (self.layers - 1) + [self.width]


class SamplerSettings(Section):
    full_batch: bool = False
    backend: Literal["native", "pyg"] = "native"
    batch_size: Count = 2048
    num_neighbors: Annotated[list[FanOut], BeforeValidator(_listed), Field(min_length=1)] = [12]


class TrainSettings(Section):
    epochs: Whole = 1
    max_steps: Whole = 0
    learning_rate: Positive = 1e-3
    optimizer: Literal["adam", "adamw"] = "adam"
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    holdout: Share | Literal["auto"] = "auto"
    init_from: str = ""


class EmbedSettings(Section):
    ALWAYS_HASHED = "hops", "own_share", "own_length", "unit_rows", "precision"

    hops: Whole = 10
    own_share: Share = 0.0
    own_length: Positive = 0.25
    unit_rows: bool = True
    precision: Literal["float32", "float16"] = "float32"

    def identity(self) -> dict[str, Any]:
        # The first runs had no own columns, and their exports must stay current.
        unused = () if self.own_share else ("own_share", "own_length")
        return {key: value for key, value in super().identity().items() if key not in unused}


class EvaluateSettings(Section):
    ALWAYS_HASHED = "enabled", "controls", "split", "split_seed", "tail_threshold"

    enabled: bool = True
    controls: bool = True
    split: Split = "auto"
    split_seed: Whole = 0
    tail_threshold: Count | Literal["auto"] = "auto"


class CheckpointSettings(Section):
    seconds: Positive = 30.0
    steps: Whole = 0


class ResourceSettings(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    workers: Count = 1
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] = 1.0
    retries: Whole = 3
    wait_seconds: Positive = 900.0
    threads: Count | Literal["auto"] = "auto"
    memory: Size = "auto"
    gpu_memory: Size = "auto"
    graph: Place = "auto"
    features: Place = "auto"
    tiles: Place = "auto"
    cuda_graphs: bool = True


class Settings(Section):
    method: str = "ggd"
    recipe: str = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    encoder: EncoderSettings = EncoderSettings()
    sampler: SamplerSettings = SamplerSettings()
    train: TrainSettings = TrainSettings()
    embed: EmbedSettings = EmbedSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    resources: ResourceSettings = ResourceSettings()

    @model_validator(mode="after")
    def _one_fan_out_a_layer(self) -> Self:
        if len(self.sampler.num_neighbors) not in (1, self.encoder.layers):
            raise ValueError(
                f"sampler.num_neighbors has {len(self.sampler.num_neighbors)} hops but encoder.layers is "
                f"{self.encoder.layers}; give one number, or one for each layer"
            )
        return self

    @property
    def fan_outs(self) -> list[int]:
        """From the seeds outwards."""
        return self.sampler.num_neighbors * (self.encoder.layers // len(self.sampler.num_neighbors))

    def batch_size(self, num_nodes: int) -> int:
        return num_nodes if self.sampler.full_batch else min(self.sampler.batch_size, num_nodes)

    def steps_per_epoch(self, num_nodes: int) -> int:
        return -(-num_nodes // self.batch_size(num_nodes))

    def steps(self, num_nodes: int) -> int:
        steps = self.train.epochs * self.steps_per_epoch(num_nodes)
        return min(steps, self.train.max_steps or steps)
