"""How a run's model sees the graph that a job works on."""

from collections.abc import Sequence

from scalegcl import config
from scalegcl.graph.store import Graph
from scalegcl.model.encoding import Encoding
from scalegcl.model.fitting import fit_encoding
from scalegcl.pipeline.finding import stored_graph
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import Job
from scalegcl.pipeline.newer import encoding_for_newer
from scalegcl.pipeline.stages.train import Train
from scalegcl.storage import run_files
from scalegcl.storage.manifests import RUN
from scalegcl.vectors.model import Model


def encoding_of(run: RunFolder, model: Model, graph: Graph, accepted: Sequence[str]) -> Encoding:
    """The encoding of a run's model, for the run's own graph or for another."""
    manifest = RUN.read(run.root / run_files.MANIFEST)
    if manifest and manifest["graph"]["fingerprint"] == graph.fingerprint:
        return model.encoding
    trained_on = None
    if manifest and model.encoding.usual is None:
        trained_on = stored_graph(run.root, manifest["graph"]["fingerprint"])
    return encoding_for_newer(model, trained_on, graph, accepted)


def new_encoding(overrides: config.Tree, graph: Graph, accepted: Sequence[str] = ()) -> Encoding:
    """The encoding of a new run: that of `train.init_from`, or else one fitted to the graph."""
    start = overrides.get("train", {}).get("init_from")
    if start:
        return encoding_of(RunFolder(start), Model.of_run(start), graph, accepted)
    return fit_encoding(graph, config.inputs_for(overrides, graph.shape))


def encoding_for(job: Job, run: RunFolder, graph: Graph) -> Encoding:
    """The encoding that a job works with: the run's own, once it has one."""
    manifest = run.manifest()
    train = Train(run)
    if manifest is None or job.overwrite:
        return new_encoding(job.overrides, graph, job.accept_drift)
    if manifest["graph"]["fingerprint"] != graph.fingerprint:
        return Encoding()  # The job is about to be refused.
    if not manifest["clearing"] and train.finished_steps() is not None:
        return train.finished_model().encoding
    if not manifest["clearing"] and train.initial.exists():
        return train.initial_model().encoding
    return new_encoding(manifest["settings"], graph, job.accept_drift)
