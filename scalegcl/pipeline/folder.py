"""The RUN folder. Its manifest says which graph and settings it belongs to, and how far training has come."""

from typing import Unpack

from scalegcl.base.errors import InputError
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RUN, RunManifest
from scalegcl.storage.run_files import MANIFEST


class RunFolder:
    """A run's folder, and its manifest run.json."""

    def __init__(self, path: str, home: Location | None = None) -> None:
        self.root = Location(path)
        self.home = home or self.root  # where the run will be, if it is being built beside another
        self.config = self.root / "config.toml"
        self.scratch = self.root / "scratch"

    @property
    def replacement(self) -> "RunFolder":
        """Where a run is built that is to take this one's place."""
        return RunFolder(f"{self.root}/.replacement", self.root)

    def manifest(self) -> RunManifest | None:
        """Refuse a folder that is not ours, and return its manifest, if a run has started in it."""
        return RUN.claim(self.root / MANIFEST)

    def started(self) -> RunManifest:
        """The manifest. It is an error if no run has started here."""
        manifest = self.manifest()
        if manifest is None:
            raise InputError(f"There is no run in {self.root}. Start one with scalegcl run SOURCE --out {self.root}.")
        return manifest

    def trained(self) -> RunManifest:
        """The manifest. It is an error if training has not finished."""
        manifest = self.started()
        if manifest["model"] is None:
            raise InputError(f"Training in {self.root} has not finished. Run its command again to resume it.")
        return manifest

    def update(self, **changes: Unpack[RunManifest]) -> RunManifest:
        """Change these entries of the manifest."""
        manifest = (RUN.read(self.root / MANIFEST) or RunManifest()) | changes
        RUN.write(self.root / MANIFEST, manifest)
        return manifest

    def add_seconds(self, stage: str, taken: float, /, **changes: Unpack[RunManifest]) -> RunManifest:
        """Record the time that a stage took, with any other changes."""
        changes["seconds"] = self.started()["seconds"] | {stage: round(taken, 3)}
        return self.update(**changes)
