"""What a stage is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.planning.disk import Cost
from scalegcl.runs.folder import RunFolder
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RunManifest

if TYPE_CHECKING:  # Preparing a graph needs no torch.
    from scalegcl.machine.resources import Resources
    from scalegcl.machine.team import Team
    from scalegcl.runs.workspace import Workspace


@dataclass(frozen=True)
class Sizes:
    """All that a cost may depend on."""

    shape: Shape
    settings: Settings
    resources: "Resources"
    team: "Team"


class Stage(ABC):
    """A step of a run. Its result is current if the key that was stored with it is the key that is wanted now."""

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # the stages whose results it reads

    def __init__(self, run: RunFolder) -> None:
        self.folder = run

    @property
    def files(self) -> list[Location]:
        """What it writes in the run."""
        return []

    @property
    def stale_files(self) -> list[Location]:
        """What a restart removes at once. The rest stays until it is replaced."""
        return self.files

    @abstractmethod
    def key(self, manifest: RunManifest, settings: Settings) -> str:
        """What identifies the result. It may count on the stages that this one `needs` being current."""

    @abstractmethod
    def is_stored(self, key: str) -> bool: ...

    def is_current(self, settings: Settings) -> bool:
        return self.is_stored(self.key(self.folder.started(), settings))

    @abstractmethod
    def cost(self, sizes: Sizes) -> Cost:
        """A stage that cannot fit in memory is refused here."""

    @abstractmethod
    def run(self, space: "Workspace") -> None:
        """Every member of the team calls it."""

    def result(self) -> Mapping[str, Any]:
        """What a job that ends with this stage has to show."""
        return {}
