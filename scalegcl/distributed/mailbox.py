"""How workers and their driver talk. It imports little, so that its actor starts quickly."""

import time
from typing import Any

from scalegcl.base.errors import ScaleGCLError


class Mailbox:
    """An actor beside the driver. Ray Train's own `report` is a barrier, and carries nothing without a checkpoint."""

    def __init__(self) -> None:
        self.stopping = False
        self.heard = time.monotonic()
        self.outcome: dict[str, Any] | ScaleGCLError | None = None

    def poll(self) -> bool:
        """Note that a worker is alive, and tell it whether to stop."""
        self.heard = time.monotonic()
        return self.stopping

    def stop(self) -> None:
        """Ask the workers to stop."""
        self.stopping = True

    def finish(self, outcome: dict[str, Any] | ScaleGCLError) -> None:
        """Leave the job's result or error for the driver."""
        self.outcome = outcome

    def state(self) -> tuple[float, dict[str, Any] | ScaleGCLError | None]:
        """The seconds since a worker was last heard from, and the job's outcome, if it has one."""
        return time.monotonic() - self.heard, self.outcome
