"""From a model to embeddings outside the run: another format, some of the nodes, or another graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from scalegcl.base.errors import InputError
from scalegcl.base.progress import stage
from scalegcl.base.settings import EmbedSettings
from scalegcl.base.strict import heed, warn
from scalegcl.exports import npy, parquet
from scalegcl.exports.changes import History, changes_since
from scalegcl.exports.content import Content
from scalegcl.exports.gone import gone_contents
from scalegcl.model.basis import FEW_ANCHORS
from scalegcl.model.drift import is_accepted
from scalegcl.modelling.spectra import in_basis
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import Destination
from scalegcl.pipeline.locking import exclusive
from scalegcl.pipeline.stages.base import Sizes
from scalegcl.pipeline.stages.embed import Embed, embedding_key, provenance
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning.disk import Cost, check_disk
from scalegcl.storage.exports import NpyFiles, finished_manifest, key_at, manifest_at, manifest_file
from scalegcl.storage.formats import digest
from scalegcl.storage.location import PARTIAL, Location
from scalegcl.storage.run_files import is_run
from scalegcl.vectors.model import Model
from scalegcl.vectors.space import Space


def _runs_own(out: Location, run: Location) -> InputError:
    return InputError(f"{out} is where the run {run} keeps its own embeddings. Choose another --out.")


class Export:
    """An export outside the run. It only reads the run, so it is no `Stage`, and several can go on at once."""

    def __init__(self, run: RunFolder, destination: Destination, accepted: Sequence[str] = ()) -> None:
        self.accepted = accepted
        self.folder = run
        self.destination = destination
        self.out = Location(destination.out)
        if destination.is_parquet:
            self.target = self.out.resolved()
        else:
            self.target = NpyFiles.at(self.out).vectors
        self.work = self.target.parent / f"._{self.target.name}{PARTIAL}"

    def check(self) -> None:
        """Refuse now what `run` would refuse of the destination, or of the exports that --changed-since names."""
        self._check_destination()
        self._history()

    def _check_destination(self) -> None:
        """Refuse a destination that would replace something that it must not."""
        if self.destination.is_parquet:
            owner = self.target.parent
            is_anothers = is_run(owner) and owner.url != self.folder.home.resolved().url
            if is_anothers and self.target.name == "embeddings.parquet":
                raise _runs_own(self.out, owner)
            parquet.check_target(self.target)
        else:
            self._spare_runs()
            npy.check_target(NpyFiles.at(self.out), bool(self.destination.earlier))
        for since in self.destination.earlier:
            if manifest_file(Location(since)).resolved().url == manifest_file(self.target).resolved().url:
                raise InputError(f"The changes would replace {since}, which they are made from. Choose another --out.")
        if self.out.remote and "/" not in self.out.url.partition("://")[2]:
            raise InputError(f"{self.out} is a whole bucket. Give a folder in it.")

    def _spare_runs(self) -> None:
        """Refuse to write any file of a run's own export, even through a link."""
        files = NpyFiles.at(self.out)
        places = [place for file in (files.vectors, files.ids, files.manifest) for place in (file, file.resolved())]
        runs = [self.folder, *(RunFolder(place.parent.url) for place in places if is_run(place.parent))]
        for run in runs:
            if {file.resolved().url for file in Embed(run).files} & {place.resolved().url for place in places}:
                raise _runs_own(self.out, run.root)

    def _history(self) -> History | None:
        if self.destination.earlier:
            return History.of(self.destination.earlier)
        return None

    def key(self, whole: str, nodes: np.ndarray | None, history: History | None) -> str:
        """What identifies this export, given the key of all the graph's embeddings."""
        earlier = []
        if history:
            earlier = [history.keys, self.destination.min_cosine]
        return digest(whole, None if nodes is None else xxhash.xxh3_128_hexdigest(nodes.data), *earlier)

    def _mind_the_old(self, model: Model, settings: EmbedSettings, history: History | None) -> None:
        """Warn if an index that was built from earlier vectors would not fit these."""
        space = model.space(settings)
        consequences = {}
        if key_at(self.target):
            consequences[self.target] = "Once they are replaced, rebuild any index that was made from them."
        if history:
            since = history.exports[-1].path
            consequences[since] = "Changes cannot bring its index up to date, so rebuild that from a whole export."
        for export, consequence in consequences.items():
            difference = Space.of_export(manifest_at(export)).difference_from(space)
            if difference:
                warn(f"{export} holds {difference}. {consequence}")
        heed()

    def _check_anchors(self, space: Workspace) -> None:
        """Refuse a graph whose spectral columns cannot be aligned to the model's."""
        if space.spectral and space.spectral.anchored < FEW_ANCHORS and not is_accepted("nodes", self.accepted):
            raise InputError(
                f"{space.graph.name} has only {space.spectral.anchored:.0%} of the nodes by which the model places "
                "its spectral columns, so its vectors would not fit the run's index or classifier. "
                "Train on this graph. To use its vectors on their own, add --accept-drift nodes"
            )

    def _changed(self, content: Content, history: History) -> Content:
        changes = changes_since(history, content.embedding, content.graph, self.destination.min_cosine)
        nodes = np.flatnonzero(changes.new | changes.moved)
        if content.nodes is not None:
            nodes = np.intersect1d(nodes, content.nodes)
        counts = {"new": int(changes.new[nodes].sum()), "moved": int(changes.moved[nodes].sum())}
        about: dict[str, Any] = {"since": str(history.exports[-1].path), "after": history.keys}
        about |= {"gone": len(changes.gone), "min_cosine": self.destination.min_cosine}
        content.record["changes"] = about | counts
        return replace(content, nodes=nodes, gone=gone_contents(changes.gone))

    def cost(self, sizes: Sizes) -> Cost:
        """The memory and disk that a whole export takes."""
        return replace(Embed(self.folder).cost(sizes), folder=self.work)

    def run(self, space: Workspace) -> None:
        """Write the export, unless it is current. Every worker calls it."""
        with space.workers.shared_errors():
            self._check_destination()
            history = self._history()
        with stage("Exporting the vectors"):
            self._write(space, history)
        if history:
            space.workers.on_rank_0(lambda: history.record(self.result()["key"], self.out))

    def _write(self, space: Workspace, history: History | None) -> None:
        workers = space.workers
        graph = space.graph
        settings = space.settings
        with workers.shared_errors():
            model = Train(self.folder).finished_model()
            matched = model.for_graph(graph)
            graph.check()
            nodes = None
            if self.destination.ids:
                from scalegcl.exports.selection import select  # It needs the libraries that read tables.

                nodes = select(graph, self.destination.ids)
        whole = embedding_key(model.id, graph.fingerprint, settings)
        key = self.key(whole, nodes, history)
        if workers.on_rank_0(lambda: key_at(self.target)) == key:
            workers.on_rank_0(lambda: heed(self.result()["warnings"]))
            return
        if history:
            workers.on_rank_0(lambda: history.check_complete(key))
        workers.on_rank_0(lambda: self._mind_the_old(model, settings.embed, history))

        with exclusive(self.work, workers):
            with workers.shared_errors():
                cost = self.cost(Sizes(graph.shape, settings, space.resources, workers))
                check_disk([cost] if nodes is None and not history else [])
            space = in_basis(replace(space, scratch=self.work / "scratch"), model.basis)
            self._check_anchors(space)
            with space.vectors(matched, whole) as embedding:
                record = provenance(space, model, key, embedding.warnings())
                content = Content(embedding, graph, settings.embed.precision, record, nodes)
                if history:
                    content = self._changed(content, history)
                if not self.destination.is_parquet:
                    record["warnings"] += workers.on_rank_0(lambda: npy.id_warnings(content))
                workers.on_rank_0(lambda: heed(record["warnings"]))
                if self.destination.is_parquet:
                    parquet.write_parquet(content, self.target, self.work, workers)
                else:
                    npy.write_npy(content, NpyFiles.at(self.out), workers)
        workers.on_rank_0(self.work.remove)

    def result(self) -> Mapping[str, Any]:
        """The export's manifest."""
        return finished_manifest(self.target)
