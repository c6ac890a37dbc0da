"""The RUN folder. Its manifest says which graph and settings it belongs to, and how far training has come."""

from dataclasses import asdict
from typing import Any

import tomli_w

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.base.version import VERSION
from scalegcl.graph.store import Graph
from scalegcl.inference.engine import clear_scratch
from scalegcl.model import model_file
from scalegcl.runs.job import Job
from scalegcl.storage.exports import NpyFiles
from scalegcl.storage.formats import digest, read_manifest, write_manifest
from scalegcl.storage.location import PARTIAL, Location
from scalegcl.storage.locks import LOCK

MANIFEST = "run.json"
FILES = (
    "config.toml", "initial.safetensors", "checkpoint.safetensors", "model.safetensors", "embeddings.npy",
    "embeddings.ids.npy", "embeddings.manifest.json", "metrics.json", "figures.json", "report.html",
    "tensorboard", "scratch",
)  # fmt: skip


class RunFolder:
    def __init__(self, path: str) -> None:
        self.root = root = Location(path)
        self.initial, self.model = root / "initial.safetensors", root / "model.safetensors"
        self.checkpoint, self.metrics = root / "checkpoint.safetensors", root / "metrics.json"
        self.report, self.tensorboard, self.scratch = root / "report.html", root / "tensorboard", root / "scratch"
        self.figures = root / "figures.json"
        self.embeddings = NpyFiles.at(root / "embeddings.npy")

    def manifest(self) -> dict[str, Any] | None:
        """Refuse a folder that is not ours, and return its manifest, if a run has started in it."""
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. A run needs a new or empty folder.")
        manifest = read_manifest("run", self.root / MANIFEST)
        if manifest is None and any(name != LOCK and not name.endswith(PARTIAL) for name in self.root.names()):
            raise InputError(f"{self.root} is not empty and is not a scalegcl run. Choose a new or empty folder.")
        return manifest

    def started(self) -> dict[str, Any]:
        manifest = self.manifest()
        if manifest is None:
            raise InputError(f"There is no run in {self.root}. Start one with scalegcl run SOURCE --out {self.root}.")
        return manifest

    def trained(self) -> dict[str, Any]:
        manifest = self.started()
        if manifest["model"] is None:
            raise InputError(f"Training in {self.root} has not finished. Run its command again to resume it.")
        return manifest

    def update(self, **changes: Any) -> dict[str, Any]:
        manifest = (read_manifest("run", self.root / MANIFEST) or {}) | changes
        write_manifest("run", self.root / MANIFEST, manifest)
        return manifest

    def add_seconds(self, stage: str, seconds: float, **changes: Any) -> dict[str, Any]:
        return self.update(seconds=self.started()["seconds"] | {stage: round(seconds, 3)}, **changes)

    def conflicts(self, manifest: dict[str, Any], job: Job, fingerprint: str, name: str) -> list[str]:
        known = manifest["graph"]
        if fingerprint != known["fingerprint"]:
            return [f"its graph is {known['name']} ({known['fingerprint'][:8]}), not {name} ({fingerprint[:8]})"]
        return config.training_differences(manifest["settings"], job.overrides)

    def settings_for(self, job: Job, graph: Graph) -> tuple[Settings, bool]:
        """The job's settings, and whether it starts afresh. Nothing is written."""
        manifest = self.manifest()
        if manifest is None or job.overwrite:
            settings = config.resolve(job.overrides, graph.shape, graph)
            # A restart that has not finished is the job that is being retried, and it resumes.
            retry = manifest is not None and manifest["restart"] == _identity(settings, graph)
            return settings, not retry
        if conflicts := self.conflicts(manifest, job, graph.fingerprint, graph.name):
            raise InputError(
                f"{self.root} holds another run: {'; '.join(conflicts)}.\n"
                "Choose another --out, or add --overwrite to start again."
            )
        settings = config.resume(manifest["settings"], job.overrides)
        steps, done = settings.steps(graph.num_nodes), self.steps_done(manifest)
        if done > steps:
            raise InputError(
                f"{self.root} has trained for {done} steps, more than the {steps} asked for. "
                "Ask for more --epochs, choose another --out, or add --overwrite to start again."
            )
        return settings, False

    def steps_done(self, manifest: dict[str, Any]) -> int:
        if manifest["model"] is not None:
            return manifest["model"]["steps"]
        resumable = not manifest["clearing"] and self.checkpoint.exists()
        return model_file.read("checkpoint", self.checkpoint)[1]["step"] if resumable else 0

    def begin(self, job: Job, graph: Graph, settings: Settings, afresh: bool, prepare_seconds: float) -> None:
        tree = settings.model_dump()
        state: dict[str, Any]
        if afresh:
            restart = _identity(settings, graph) if job.overwrite else None
            state = {
                "model": None,
                "restart": restart,
                "clearing": True,
                "seconds": {"prepare": round(prepare_seconds, 3)},
            }
        else:
            model = self.started()["model"]
            state = {"model": model if model and model["steps"] == settings.steps(graph.num_nodes) else None}
        if job.source is not None:
            source = job.source if isinstance(job.source, str) else asdict(job.source)
            place = {"source": source, "data_root": job.data_root, "folder": str(graph.folder)}
            state["graph"] = {"name": graph.name, "fingerprint": graph.fingerprint, "nodes": graph.num_nodes, **place}
        if self.update(release=VERSION, files=FILES, settings=tree, **state)["clearing"]:
            for file in (self.checkpoint, self.initial, self.tensorboard, self.metrics, self.figures, self.report):
                file.remove()
            self.update(clearing=False)
        self.root.remove_partials()
        (self.root / "config.toml").write_bytes(tomli_w.dumps(tree).encode())

    def finish(self) -> None:
        for name in (self.scratch / "tiles").names():
            clear_scratch(self.scratch / "tiles" / name)
        self.scratch.remove()
        self.update(restart=None)


def _identity(settings: Settings, graph: Graph) -> str:
    return digest(graph.fingerprint, settings.model_dump(exclude={"resources", "checkpoint"}))


def embedding_key(model_id: str, fingerprint: str, settings: Settings) -> str:
    return digest(model_id, fingerprint, settings.embed.identity())


def metrics_key(manifest: dict[str, Any], settings: Settings) -> str:
    embeddings = embedding_key(manifest["model"]["id"], manifest["graph"]["fingerprint"], settings)
    return digest(embeddings, settings.evaluate.identity())
