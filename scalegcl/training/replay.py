"""Taking a step from a recording, which spares the host its hundreds of launches."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from scalegcl.base.errors import first_line
from scalegcl.base.strict import warn
from scalegcl.machine.device import Device, Step

WARM_STEPS = 2  # taken plainly before recording, so that every kernel is compiled


class Replayer:
    """Records a step for each number of seeds, and replays it. The recordings share their memory."""

    def __init__(self, device: Device, enabled: bool) -> None:
        self.device = device
        self.enabled = enabled
        self.recordings: dict[int, Step] = {}
        self._warm = 0

    def forget(self) -> None:
        """Drop the recordings, and free their memory."""
        self.recordings = {}
        self._warm = 0
        self.device.release()

    def take(self, step: Callable[[int], Tensor], count: int) -> Tensor:
        """The result of step(count), which holds until the next call."""
        if self.enabled and self._warm >= WARM_STEPS and count not in self.recordings:
            self._record(partial(step, count), count)
        if count in self.recordings:
            return self.recordings[count]()
        self._warm += 1
        return step(count)

    def _record(self, step: Step, count: int) -> None:
        # A smaller batch's blocks could not hold this one's tensors.
        self.recordings = {size: each for size, each in self.recordings.items() if size > count}
        try:
            self.recordings[count] = self.device.record(step, next(iter(self.recordings.values()), None))
        except RuntimeError as error:
            warn(f"The step could not be recorded ({first_line(error)}). Going on with plain launches.")
            self.enabled = False
            self.recordings = {}
