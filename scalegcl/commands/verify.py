"""`scalegcl verify`: check that no file of a graph, a run or an export is damaged."""

import json
from dataclasses import dataclass, field
from typing import Any

from scalegcl.base.errors import InputError
from scalegcl.graph import store
from scalegcl.report.page import is_whole
from scalegcl.storage import run_files
from scalegcl.storage.checksums import Checksum, matches, suspect
from scalegcl.storage.exports import manifest_file, parts_of
from scalegcl.storage.formats import Content, Format
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT, GRAPH, RUN
from scalegcl.storage.migrations.graphs import is_of_first_release, matches_fingerprint
from scalegcl.storage.predictors import predictor_files


@dataclass
class Findings:
    """The files that were checked, by outcome."""

    whole: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # without a checksum, or still changing
    damaged: dict[str, str] = field(default_factory=dict)

    def note(self, file: Location, right: bool, problem: str = "it does not match its checksum") -> None:
        """Record a file as whole or as damaged."""
        if right:
            self.whole.append(str(file))
        else:
            self.damaged[str(file)] = problem

    def check(self, file: Location, expected: Checksum | None, size: int | None = None) -> None:
        """Compare a file with its expected size and checksum, and record the outcome."""
        if not file.exists():
            self.note(file, False, "it is missing")
        elif size is not None and file.size() != size:
            self.note(file, False, f"it has {file.size():,} bytes instead of {size:,}")
        elif expected is None:
            self.unchecked.append(str(file))
        else:
            self.note(file, matches(file, expected))

    def manifest(self, format: Format[Content], file: Location) -> Content | None:
        """Check a manifest, and return its content unless it is unreadable."""
        data = file.read_bytes()
        try:
            content = format.parse_as_stored(data, file)
        except InputError as error:
            self.note(file, False, str(error).removeprefix(f"{file} "))
            return None
        if "checksum" in json.loads(data):
            # Its own checksum is of the values, so compare the bytes too.
            self.note(file, data.decode() == format.text(content, indent=1) + "\n", "its bytes have changed")
        else:
            self.unchecked.append(str(file))
        return content


def _graph(folder: Location, found: Findings) -> None:
    manifest = found.manifest(GRAPH, folder / store.MANIFEST)
    if manifest is None:
        return
    for name, size in manifest["files"].items():
        found.check(folder / name, manifest.get("checksums", {}).get(name), size)
    if is_of_first_release(manifest) and not found.damaged:
        right = matches_fingerprint(manifest, folder)
        found.unchecked = [str(folder / store.MANIFEST)]
        found.note(folder, right, "its files do not match its fingerprint")


def _export(path: Location, found: Findings) -> None:
    manifest = found.manifest(EXPORT, manifest_file(path))
    if manifest is None:
        return
    if not manifest["complete"]:
        found.note(path, False, "the export was interrupted")
        return
    for part in parts_of(path, manifest):
        found.check(part.file, part.checksum, part.size)
        if str(part.file) in found.damaged:
            suspect(part.file)


def _run(folder: Location, found: Findings) -> None:
    from scalegcl.answers.predict.predictor import Predictor
    from scalegcl.model.tensor_files import read_checkpoint
    from scalegcl.pipeline.folder import RunFolder
    from scalegcl.pipeline.stages.evaluate import Evaluate
    from scalegcl.pipeline.stages.train import Train
    from scalegcl.vectors.model import MODEL_FILE, Model

    manifest = found.manifest(RUN, folder / run_files.MANIFEST)
    checksums = (manifest or {}).get("checksums", {})
    for name, expected in checksums.items():
        found.check(folder / name, expected)
    run = RunFolder(folder.url)
    train = Train(run)
    report = Evaluate(run).report
    if report.exists():
        found.note(report, is_whole(report.read_bytes()))
    if manifest is not None:
        for file in (train.checkpoint, train.model):
            if file.name not in checksums and file.exists():
                try:
                    if file.name != MODEL_FILE:
                        read_checkpoint(file)
                    elif manifest["model"]:
                        found.note(file, Model.read(file).id == manifest["model"]["id"], "it is not the run's model")
                except InputError as error:
                    found.note(file, False, str(error).removeprefix(f"{file} "))
    for file in predictor_files(folder):
        try:
            found.note(file, bool(Predictor.read(file)))
        except InputError as error:
            found.note(file, False, str(error).removeprefix(f"{file} "))
    for path in (folder / "embeddings.npy", folder / "embeddings.parquet"):
        if manifest_file(path).exists():
            _export(path, found)
    seen = {*found.whole, *found.unchecked, *found.damaged}
    others = (folder / name for name in (manifest or {}).get("files", []))
    found.unchecked += [str(file) for file in others if str(file) not in seen and file.is_file()]


def verify(path: Location) -> dict[str, Any]:
    """Read every file of a graph, a run or an export, and say which are damaged."""
    found = Findings()
    if (path / store.MANIFEST).exists():
        _graph(path, found)
    elif (path / run_files.MANIFEST).exists():
        _run(path, found)
    elif manifest_file(path).exists():
        _export(path, found)
    else:
        raise InputError(f"{path} is not a scalegcl graph, run or export. Check the path.")
    return {"ok": not found.damaged, **vars(found)}
