"""What a stage is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.pipeline.folder import RunFolder
from scalegcl.planning.disk import Cost
from scalegcl.storage.location import Location

if TYPE_CHECKING:  # Preparing a graph needs no torch.
    from scalegcl.machine.resources import Resources
    from scalegcl.machine.workers import WorkerGroup
    from scalegcl.modelling.workspace import Workspace


@dataclass(frozen=True)
class Sizes:
    """All that a cost may depend on."""

    shape: Shape
    settings: Settings
    resources: "Resources"
    workers: "WorkerGroup"


class Stage(ABC):
    """A step of a run, which is skipped if its result is current."""

    name: ClassVar[str]
    title: ClassVar[str]  # for its line of progress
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
    def is_current(self, settings: Settings) -> bool:
        """Whether its stored result is the one that these settings give, if those that it `needs` are current."""

    @abstractmethod
    def cost(self, sizes: Sizes) -> Cost:
        """The memory and disk that it takes. A stage that cannot fit in memory is refused here."""

    @abstractmethod
    def run(self, space: "Workspace") -> None:
        """Do the work, and store the result. Every worker calls it."""

    def result(self) -> Mapping[str, Any]:
        """What a job that ends with this stage has to show."""
        return {}
