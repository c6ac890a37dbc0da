"""Every stored format: its version, and what its manifest holds. docs/formats.md describes them."""

from typing import Any, NotRequired, TypedDict

from scalegcl.storage.checksums import Checksum
from scalegcl.storage.formats import Format
from scalegcl.storage.migrations.runs import upgrade_metrics, upgrade_run


class Notes(TypedDict, total=False):
    """What a source says of itself. No recipe may go by it."""

    synthetic: bool
    ogb: str
    features: str
    tables: dict[str, Any]
    warnings: list[str]


class NodeType(TypedDict):
    """A type of node, which is one range of the nodes."""

    name: str
    start: int
    stop: int
    integer_ids: bool  # The graph's ids are text unless every type's are integers.


class Column(TypedDict):
    """A column of a node table, or a file of features."""

    name: str  # after its type's and a dot, in a graph with types
    encoding: str
    width: int
    type: str | None
    plain: bool  # whether it is numbers that `inputs.columns=numbers` takes


class EdgeTable(TypedDict):
    """What a table of edges had beside its two ends."""

    name: str
    directed: bool | None  # None leaves it to the rows, and is never stored.
    time: str | None
    numbers: list[str]


class GraphManifest(TypedDict):
    """The content of graph.json."""

    name: str
    fingerprint: str
    shape: dict[str, Any]
    counts: dict[str, int]
    notes: Notes
    files: dict[str, int]  # their sizes
    checksums: NotRequired[dict[str, Checksum]]
    class_names: list[str] | None
    feature_names: list[str] | None
    types: NotRequired[list[NodeType]]
    relations: NotRequired[list[list[str]]]
    columns: NotRequired[list[Column]]
    fields: NotRequired[list[Column]]
    edge_tables: NotRequired[list[EdgeTable]]
    version_1: NotRequired[dict[str, Any]]  # for `migrations`


class DerivedManifest(TypedDict):
    """The manifest of a cache entry, which only says that the files beside it are whole."""

    checksums: NotRequired[dict[str, Checksum]]


class GraphOfRun(TypedDict):
    """Which graph a run was trained on, and how to find it again."""

    name: str
    fingerprint: str
    nodes: int
    source: str | dict[str, Any]
    data_root: str | None
    folder: str


class Check(TypedDict):
    """What training did to the score on some held-out edges."""

    score: str
    trained: float
    untrained: float
    harms: bool  # If so, the run keeps its untrained model.


class Refresh(TypedDict):
    """How well a model's vectors fit the embeddings of the run that it started from."""

    source: str
    shared: float  # the share of that run's nodes which this one has
    drift: float | None  # 1 less the mean cosine of a node's two vectors
    overlap: float | None  # the share of a node's ten nearest old vectors that its new vector finds too


class FineTuning(TypedDict):
    """What training on the labels did to the validation score of the run that it started from."""

    score: str
    start: float
    best: float
    step: int  # whose model was kept. At 0, it is the start.


class ModelOfRun(TypedDict):
    """A run's record of its finished model."""

    id: str
    steps: int
    levelled: NotRequired[float]  # the `train.least_gain` that stopped it short of the steps asked for
    check: NotRequired[Check | None]
    refresh: NotRequired[Refresh]
    fine_tuning: NotRequired[FineTuning]
    hidden: NotRequired[list[str]]  # the digests of the file of edges that it was not trained on


class RunManifest(TypedDict, total=False):
    """The content of run.json."""

    version: int
    release: str
    files: list[str]
    settings: dict[str, Any]
    graph: GraphOfRun
    model: ModelOfRun | None  # once training has finished
    restart: str | None  # which --overwrite is under way
    clearing: bool  # whether the run before that may still have files here
    swapping: bool  # whether its replacement is being put in its place
    seconds: dict[str, float]
    memory: dict[str, int | None]
    checksums: dict[str, Checksum]  # of the files that carry none of their own


class ModelManifest(TypedDict):
    """The description in a model's file. `migrations` gives an older one the keys from `id` to `trim`."""

    encoder: dict[str, Any]
    feature_names: list[str] | None
    id: NotRequired[str]
    encoding: NotRequired[dict[str, Any]]
    parts: NotRequired[dict[str, Any]]  # by name, in the order of their columns
    trim: NotRequired[bool]
    basis: NotRequired[dict[str, Any]]
    alignment: NotRequired[dict[str, Any]]


class CheckpointManifest(TypedDict):
    """The description in a checkpoint's file."""

    step: int
    seconds: float
    tensors: NotRequired[str]  # their digest


class ClassifierManifest(TypedDict):
    """The description in a predictor's file."""

    key: str  # of the vectors and the labels that it was fitted on
    model: str
    embed: dict[str, Any]
    type: str | None
    classes: list[str]  # A numeric target has none.
    several: bool  # labels a node
    labels: str  # where they came from
    graph: NotRequired[dict[str, str]]  # whose vectors it was fitted on
    labelled: int
    scores: dict[str, Any] | None
    warnings: list[str]
    task: NotRequired[dict[str, Any]]
    inputs: NotRequired[dict[str, Any]]
    tensors: NotRequired[str]  # their digest


class Provenance(TypedDict):
    """What an export says of its making."""

    key: str
    model: str
    method: str
    graph: dict[str, str]
    embed: dict[str, Any]
    warnings: list[str]
    fits: NotRequired[list[str]]  # the earlier models whose index these vectors may join
    changes: NotRequired[dict[str, Any]]  # if it holds only what has changed since another export


class ExportFiles(TypedDict, total=False):
    """The sizes and checksums of an export's files."""

    gone_bytes: int
    gone_table_bytes: int
    id_bytes: int
    vector_bytes: int
    shards: dict[str, int]
    checksums: dict[str, Checksum]  # by shard, or of "ids" and "vectors"; and of "gone" and "gone table"


class ExportManifest(Provenance, ExportFiles):
    """The content of an export's manifest."""

    complete: bool
    rows: int
    width: int
    precision: str
    types: NotRequired[list[NodeType]]  # with their ranges of rows


class ChangesMade(TypedDict):
    """The record, beside a whole export, of the files of changes that were made from it."""

    whole: str  # its key
    made: dict[str, str]  # where each was written, by its key


class Scores(TypedDict, total=False):
    """A run's scores."""

    split: dict[str, Any] | None
    probe: dict[str, Any] | None
    valid: dict[str, float] | None
    test: dict[str, float] | None
    fairness: dict[str, Any] | None
    link_prediction: dict[str, Any] | None
    controls: dict[str, Any]
    precision_recall: list[list[float]]
    table: dict[str, Any] | None
    left_out: list[str]  # the baselines that would have cost more than the run's own inference
    verdict: dict[str, Any] | None


class Metrics(Scores):
    """The content of metrics.json."""

    key: str
    method: str
    seed: int
    graph: dict[str, Any]
    synthetic: bool
    steps: int
    check: NotRequired[Check | None]
    refresh: NotRequired[Refresh | None]
    fine_tuning: NotRequired[FineTuning]
    seconds: dict[str, float | None]
    training_memory: NotRequired[dict[str, int | None]]
    warnings: list[str]


class BaselineScores(TypedDict):
    """One baseline's scores, in the cache."""

    scores: dict[str, Any]


class Figures(TypedDict):
    """The content of figures.json."""

    loss: list[list[float]]
    map: list[dict[str, Any]]
    neighbours: NotRequired[list[dict[str, Any]]]


class Comparison(TypedDict, total=False):
    """The content of comparison.json."""

    graph: dict[str, Any]
    score: str
    winner: str | None
    rows: list[dict[str, Any]]
    seeds: int


GRAPH = Format("graph", 2, GraphManifest)
RUN = Format("run", 6, RunManifest, upgrade=upgrade_run)
MODEL = Format("model", 4, ModelManifest, sealed=False)
CHECKPOINT = Format("checkpoint", 1, CheckpointManifest)
CLASSIFIER = Format("classifier", 2, ClassifierManifest)
EXPORT = Format("embeddings", 2, ExportManifest)
CHANGES_MADE = Format("changes", 1, ChangesMade)
METRICS = Format("metrics", 2, Metrics, sealed=False, upgrade=upgrade_metrics)
FIGURES = Format("figures", 1, Figures, sealed=False)
COMPARISON = Format("comparison", 1, Comparison, sealed=False)
# These two live in the cache alone.
DERIVED = Format("graph", 1, DerivedManifest)
BASELINE = Format("metrics", 1, BaselineScores)
