"""The pretend GPU earns its keep: each fault passes on the CPU, and fails a test that the sound code passes."""

import pytest
import torch

from scalegcl.inference.tiles import Layout
from scalegcl.machine import ring
from scalegcl.methods.ggd import GGD
from scalegcl.sampling.loader import Loader
from tests.gpu.support import STEPS, assert_follows_the_cpu, labelled_graph, settings_for
from tests.inference.test_embedding import assert_exact
from tests.pretend.streams import Stream
from tests.support import in_float32, losses, small_graph, trainer_for, workspace

pytestmark = pytest.mark.pretend


def mixed_devices(self, batch, loss):
    return (loss * torch.ones(1)).sum()


def numpy(self, batch, loss):
    return loss + 0 * float(loss.detach().numpy())


def item(self, batch, loss):
    return loss + 0 * loss.item()


def host_copy(self, batch, loss):
    return loss * torch.ones(1).to(loss.device).sum()


def data_dependent_shape(self, batch, loss):
    return loss + 0 * batch.seeds[batch.seeds > 3].sum()


def baked_in_scalar(self, batch, loss):
    return loss * (1 + self.step)


def freed_memory(self, batch, loss):
    return loss * self.one


def host_tensor_in_a_kernel(self, batch, loss):
    batch.inputs.device.kernels.walk(
        batch.inputs.topology.indptr.cpu(), batch.inputs.topology.indices, batch.seeds, 1, batch.key
    )
    return loss


def unwritten_memory(self, batch, loss):
    scratch = loss.new_empty(4)
    return loss + (0 * scratch.sum() if batch.inputs.device.is_gpu else 0)


# The error, and what the replayer must have said before it, if it went on with plain launches.
FAULTS = {
    mixed_devices: (RuntimeError, "on the same device", ""),
    numpy: (TypeError, "can't convert cuda:0", ""),
    item: (AssertionError, "was not replayed", "capturing (_local_scalar_dense)"),
    host_copy: (AssertionError, "was not replayed", "capturing (a copy to the GPU)"),
    data_dependent_shape: (AssertionError, "was not replayed", "capturing (a boolean mask)"),
    baked_in_scalar: (AssertionError, "not close", ""),
    freed_memory: (RuntimeError, "memory that has been freed", ""),
    host_tensor_in_a_kernel: (ValueError, "cannot be accessed from Triton", ""),
    unwritten_memory: (Exception, "not finite", ""),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_fault_in_a_step_is_caught(pretend_device, monkeypatch, capsys, fault):
    def before_step(self, step):
        self.step = step
        self.one = self.encoder.layers[0].bias.new_ones(())

    sound = GGD.loss
    kind, message, warning = FAULTS[fault]
    monkeypatch.setattr(GGD, "before_step", before_step)
    monkeypatch.setattr(GGD, "loss", lambda self, batch: fault(self, batch, sound(self, batch)))
    assert losses(trainer_for(labelled_graph(), settings_for()), STEPS).isfinite().all()
    with pytest.raises(kind, match=message):
        assert_follows_the_cpu(in_float32(pretend_device), settings_for())
    assert warning in capsys.readouterr().err


def test_seeds_that_a_recording_keeps_are_caught(pretend_device, monkeypatch):
    seek = Loader.seek
    current = Loader.current

    def remember(self, step):
        self.first = step % self.steps_per_epoch * self.batch_size
        return seek(self, step)

    def from_python(self, count):
        self._start.fill_(self.first)
        return current(self, count)

    monkeypatch.setattr(Loader, "seek", remember)
    monkeypatch.setattr(Loader, "current", from_python)
    with pytest.raises(AssertionError, match="not close"):
        assert_follows_the_cpu(in_float32(pretend_device), settings_for())


def test_a_ring_that_does_not_wait_for_the_gpu_is_caught(pretend_device, monkeypatch):
    monkeypatch.setattr(ring, "SLOT_BYTES", 96)
    monkeypatch.setattr(torch.cuda.Event.func, "synchronize", lambda self: None)
    with pytest.raises(RuntimeError, match="may still be copying"):
        assert_exact(workspace(small_graph()), Layout(25, 6, "host"), pretend_device)


@pytest.mark.parametrize("careless", ["computing", "copying"])
def test_a_stream_that_does_not_wait_for_the_other_is_caught(pretend, pretend_device, monkeypatch, careless):
    wait = Stream.wait_event

    def wait_unless_careless(stream, event):
        if (stream is pretend.computing) != (careless == "computing"):
            wait(stream, event)

    monkeypatch.setattr(ring, "SLOT_BYTES", 96)
    monkeypatch.setattr(Stream, "wait_event", wait_unless_careless)
    with pytest.raises(RuntimeError, match="Two streams"):
        assert_exact(workspace(small_graph()), Layout(25, 6, "host"), pretend_device)
