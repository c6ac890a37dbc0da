"""Loss, speed and memory, for TensorBoard and for Ray's metrics."""

import tempfile
import time
from contextlib import closing

from scalegcl.machine.device import Device
from scalegcl.machine.host import private_memory
from scalegcl.machine.workers import WorkerGroup
from scalegcl.storage.location import Location

SECONDS_BETWEEN_POINTS = 0.2


class Telemetry:
    """Keeps a run's training curves and its peaks of memory.

    Events are written whole with each checkpoint, so they can go to an object store, and none is ever redone.
    """

    def __init__(self, folder: Location, workers: WorkerGroup, device: Device) -> None:
        self.folder = folder
        self.workers = workers
        self.device = device
        self.file = folder / f"events.out.tfevents.{time.time_ns()}.scalegcl"
        self.points: list[tuple[float, int, dict[str, float]]] = []
        self.records = bytearray()
        self.last = 0.0
        self.before = private_memory()
        self.peaks: dict[str, int | None] = {"ram_bytes": 0, "gpu_bytes": None}  # RAM beyond what was in use before
        device.reset_peak()

    def record(self, step: int, loss: float, seeds_per_second: float, final: bool) -> None:
        """Add a point, unless the last one was only a moment ago."""
        if not self.workers.is_rank_0 or (time.time() - self.last < SECONDS_BETWEEN_POINTS and not final):
            return
        self.last = time.time()
        memory = private_memory()
        values = {"loss": loss, "seeds_per_second": seeds_per_second, "memory_bytes": memory}
        self.peaks["ram_bytes"] = max(self.peaks["ram_bytes"] or 0, memory - self.before)
        peak = self.device.peak()
        if peak is not None:
            values["gpu_memory_bytes"] = self.peaks["gpu_bytes"] = peak
        self.workers.publish(values)
        self.points.append((self.last, step, values))

    def flush(self) -> None:
        """Write the events so far, if there are any."""
        if not (self.points or self.records):
            return
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        events = []
        if not self.records:
            events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        for moment, step, values in self.points:
            summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
            events.append(Event(wall_time=moment, step=step, summary=summary))
        with tempfile.NamedTemporaryFile() as file:  # The library writes only to a path.
            with closing(RecordWriter(file.name)) as writer:
                for event in events:
                    writer.write(event.SerializeToString())
            self.records += file.read()
        self.points.clear()
        self.folder.remove_partials()
        self.file.write_bytes(bytes(self.records))
