"""Every setting but a method's own, by section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1, lt=2**63)]
Whole = Annotated[int, Field(ge=0, lt=2**63)]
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
    if isinstance(value, int):
        return [value]
    if isinstance(value, str):
        return value.split(",")
    return value


Size = Annotated[Count | Literal["auto"], BeforeValidator(_bytes)]


def setting(default: Any, meaning: str) -> Any:
    """A field with its help, from which docs/settings.md is made."""
    return Field(default, description=meaning)


class Section(BaseModel):
    """A group of settings. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def identity(self) -> dict[str, Any]:
        """The settings that are off their defaults. Keys are made from these, so a new setting changes no key."""
        fields = type(self).model_fields
        return {key: value for key, value in self if value != fields[key].default}


class InputSettings(Section):
    """Which of a graph's columns a model takes, and how it shrinks them."""

    columns: Literal["all", "numbers"] = setting(
        "all",
        "`all` takes [every column](own-graph.md#columns) and the edges' summaries. `numbers` takes only plain numbers",
    )
    weights: bool = setting(True, "Use [the edges' weights](own-graph.md#weights), if the graph has any")
    bounded: bool = setting(False, "Clip [wild values](own-graph.md#wild-values) in each numeric column")
    compressed_width: Count = setting(
        192, "The columns to which words, many categories and wide sparse features shrink"
    )
    projected_width: Whole = setting(
        0, "[Wider numeric features](methods.md#wide-features) shrink to this many columns. 0 keeps them as they are"
    )
    spectral: Whole | Literal["auto"] = setting(
        "auto",
        "The [spectral columns](methods.md#spectral-columns) that the encoder takes. `auto` gives them to a graph "
        "with no features but a few flags and counts. With 0, such a graph gets noise",
    )


class EncoderSettings(Section):
    """The shape of the encoder."""

    kind: Literal["gcn", "sage"] = setting("gcn", "`gcn`, or `sage` for GraphSAGE with the mean of the neighbours")
    layers: Annotated[int, Field(ge=1, le=1000)] = setting(2, "How many times a node takes in its neighbours' rows")
    width: Count = setting(256, "The number of values in a node's vector")
    outputs: Whole = setting(0, "The encoder's own number of columns, if other parts fill the rest. 0 is all")
    hidden_ratio: Count = setting(1, "The layers before the last are this many times as wide")
    activation: Literal["prelu", "relu"] = setting("prelu", "`prelu` or `relu`")
    skip: bool = setting(False, "Add an affine map of each layer's input to its output")
    layer_norm: bool = setting(False, "Normalise each row before each activation")
    scaling: Literal["none", "row", "center", "standardize", "auto"] = setting(
        "auto", "[How feature columns are scaled](#feature-scaling)"
    )

    @property
    def widths(self) -> list[int]:
        """Each layer's number of output columns."""
        return [self.width * self.hidden_ratio] * (self.layers - 1) + [self.outputs or self.width]


class SamplerSettings(Section):
    """How a step's seeds and their neighbours are drawn."""

    full_batch: bool = setting(False, "Take one step an epoch, on the whole graph")
    backend: Literal["native", "pyg"] = setting(
        "native", "`native`, or `pyg` for [PyG's sampler](python.md#pyg-as-a-source)"
    )
    batch_size: Count = setting(2048, "The seeds in a step, over all workers")
    run_length: Count = setting(
        1, "Seeds come in runs of this many [from one community](methods.md#sampling), which share their neighbours"
    )
    num_neighbors: Annotated[list[FanOut], BeforeValidator(_listed), Field(min_length=1)] = setting(
        [12], "The fan-out. A list gives one for each hop from the seeds outwards, and sets the layers"
    )


class TrainSettings(Section):
    """How long and how the encoder is trained, and which edges it may see."""

    epochs: Whole = setting(1, "Each epoch makes every node a seed once")
    max_steps: Whole = setting(0, "A cap on the steps; 0 is none")
    least_gain: Share = setting(
        0.0, "[Stop](methods.md#when-training-stops) once twice the steps have lowered the loss by less than this share"
    )
    learning_rate: Positive = setting(1e-3, "The size of the optimiser's steps")
    optimizer: Literal["adam", "adamw"] = setting("adam", "`adam` or `adamw`")
    weight_decay: Annotated[float, Field(ge=0)] = setting(0.0, "How strongly the weights are pulled towards 0")
    holdout: Share | Literal["auto"] = setting(
        "auto", "The share of edges kept back for [link prediction](evaluation.md#link-prediction)"
    )
    holdout_by: Literal["hash", "time"] = setting(
        "hash", "`hash` holds edges out at random, and `time` the latest. A graph with times gets `time`"
    )
    hidden_edges: str = setting("", "A file of edges that training must not see. `--test-edges` sets it for a new run")
    check: bool = setting(False, "[Let held-out edges decide](methods.md#the-check) whether to keep what training did")
    init_from: str = setting("", "A run whose encoder and scaling to start from")
    align: bool = setting(False, "[Rotate the vectors](nightly.md#train-on) onto that run's. `init_from` turns it on")
    hold: Annotated[float, Field(ge=0)] = setting(
        0.0, "The weight of a loss that holds each node near the first encoder's output. `init_from` sets it"
    )


class OutputSettings(Section):
    """How a model's vectors are put together. Each kind of part, in `vectors`, adds its own keys."""

    parts: bool = setting(False, "Put a vector together from [several parts](methods.md#the-parts-of-a-vector)")
    trim: bool = setting(False, "Leave out columns that no part needs. It is off if you change `encoder.width`")


class EmbedSettings(Section):
    """How vectors are computed, which each export may change. Each kind of part adds its own keys."""

    hops: Whole = setting(10, "How far the encoder's output is spread over the graph: n in Z = H + ÂⁿH. 0 gives Z = H")
    fewer_hops: bool = setting(False, "Take [six hops in place of ten](methods.md#six-hops-for-ten), within 2.2% of H")
    unit_rows: bool = setting(True, "Scale each vector to length 1")
    precision: Literal["float32", "float16"] = setting(
        "float32", "`float32` or `float16`, for the export and the tiles. Sums are always float32"
    )
    half_tiles: bool = setting(False, "Keep the tiles in `float16` whatever the export's precision, which is faster")

    @property
    def tile_precision(self) -> str:
        """The type in which inference keeps its matrices."""
        if self.half_tiles:
            return "float16"
        return self.precision


class EvaluateSettings(Section):
    """How the vectors are scored."""

    enabled: bool = setting(True, "Score the embeddings")
    controls: bool = setting(True, "Score the baselines too. `--no-controls` turns it off")
    split: Split = setting("auto", "[Which nodes train and test the probe](evaluation.md#splits)")
    split_seed: Whole = setting(0, "Decides a random split")
    cross_validate_below: Whole = setting(0, "With fewer labels than this, and no split of yours, cross-validate")
    test_edges: str = setting("", "[A file of edges](evaluation.md#link-prediction) to score in place of held-out ones")
    top_k: Count = setting(20, "The length of the lists whose recall and NDCG are measured")
    tail_threshold: Count | Literal["auto"] = setting(
        "auto", "Nodes of lower degree are the tail. `auto` is the mean degree, and at least 2"
    )


class CheckpointSettings(Section):
    """How often training saves a checkpoint."""

    seconds: Positive = setting(30.0, "The time between checkpoints")
    steps: Whole = setting(0, "Also save one every so many steps; 0 is never")


class ResourceSettings(Section):
    """The device, workers and budgets. They belong to a machine, and change no result."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = setting(
        "auto", "`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if it can. `cuda` never falls back to the CPU"
    )
    workers: Count = setting(1, "The number of [Ray Train workers](ray.md)")
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] = setting(
        1.0, "Below 1, workers share a GPU, and talk over gloo instead of NCCL"
    )
    retries: Whole = setting(3, "How often a job is retried after a lost worker or node")
    wait_seconds: Positive = setting(900.0, "How long to wait for workers to start")
    threads: Count | Literal["auto"] = setting("auto", "`auto` is the host's cores, divided among its workers")
    memory: Size = setting("auto", "Each worker's [budget of RAM](scale.md#budgets), such as `4GB` or `4GiB`")
    gpu_memory: Size = setting("auto", "Each worker's [budget of GPU memory](gpu.md#memory)")
    graph: Place = setting("auto", "[Where the edges are kept](scale.md#placement): `gpu`, `host` or `disk`")
    features: Place = setting("auto", "Where the features are kept")
    tiles: Place = setting("auto", "Where inference keeps its matrix")
    cuda_graphs: bool = setting(True, "On a GPU, record a step once and replay it")
    verbose: bool = setting(False, "Show every step's progress, and not just the stages")


class Settings(Section):
    """All of a run's settings. `config` adds the method's own section."""

    method: str = setting(
        "ggd",
        "[One of](methods.md) `ggd`, `spectral`, `grade`, `grace`, `dgi`, `cca-ssg`, `gbt`, `bgrl` and `supervised`, "
        "or [your own](own-method.md) `module:Class`",
    )
    recipe: str = setting(
        "auto",
        "`default`; `paper`, for the method's paper's settings; or a graph's name, for those of that graph. "
        "`auto` is `paper` on a named graph, except for GGD on OGB's, and otherwise `default`",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] = setting(0, "Decides every random choice in training")
    inputs: InputSettings = InputSettings()
    encoder: EncoderSettings = EncoderSettings()
    sampler: SamplerSettings = SamplerSettings()
    train: TrainSettings = TrainSettings()
    output: OutputSettings = OutputSettings()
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
        """The neighbours to sample at each hop, from the seeds outwards."""
        return self.sampler.num_neighbors * (self.encoder.layers // len(self.sampler.num_neighbors))

    @property
    def is_untrained(self) -> bool:
        """Whether the method takes no training step."""
        return self.method == "spectral"

    @property
    def is_fine_tuning(self) -> bool:
        """Whether it trains another run's encoder on the labels."""
        return self.method == "supervised" and bool(self.train.init_from) and not self.train.align

    def batch_size(self, num_nodes: int) -> int:
        """The seeds in a step on a graph of so many nodes."""
        if self.sampler.full_batch:
            return num_nodes
        return min(self.sampler.batch_size, num_nodes)

    def steps_per_epoch(self, num_nodes: int) -> int:
        """The steps that make every node a seed once."""
        return -(-num_nodes // self.batch_size(num_nodes))

    def steps(self, num_nodes: int) -> int:
        """The most steps that the run trains for."""
        steps = 0
        if not self.is_untrained:
            steps = self.train.epochs * self.steps_per_epoch(num_nodes)
        return min(steps, self.train.max_steps or steps)
