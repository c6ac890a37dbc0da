"""The GPU's state, and the rules that it applies to each of torch's operations."""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.pretend.marks import Block, is_pinned, on_gpu, pinned, spoil, tensors
from tests.pretend.memory import Memory
from tests.pretend.streams import Stream, is_over, merge

# Operations whose result, or its shape, the host must wait for.
WAITING = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
PRODUCTS = {"mm", "addmm", "addmm_", "mv", "bmm"}


@dataclass(frozen=True)
class Launch:
    name: str
    place: str  # the line of scalegcl that made it
    size: int  # of the tensors that it is given and returns, in bytes
    recorded: bool


def _place():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("scalegcl."):
        frame = frame.f_back
    if frame:
        return f"{frame.f_globals['__name__']}:{frame.f_lineno}"
    return ""


def _in_float32(operation, *arguments, **options):
    """A GPU sums half-precision products in float32. A CPU may do so very slowly, or not at all."""
    wide = tree_map_only(torch.Tensor, torch.Tensor.float, arguments)
    result = operation(*wide, **options)
    if operation._schema.is_mutable:
        return arguments[0].copy_(result)
    return result.to(arguments[0].dtype)


class PretendGpu(TorchDispatchMode):
    def __init__(self, capability=(9, 0), total=80 * 10**9, interpreted=False, shrink=1):
        """With `interpreted`, Triton's interpreter runs the kernels' own code. Otherwise the CPU's stand in."""
        super().__init__()
        self.capability = capability
        self.total = total
        self.interpreted = interpreted
        self.memory = Memory(total, shrink)
        self.graphs = weakref.WeakSet()
        self.capturing = None
        self.launches = []
        self.replays = 0
        self.pinned_bytes = 0
        self.waits = Counter()
        self.moved = Counter()
        self.moved_beside_kernels = 0
        self.last_on_gpu = False
        self.stream = self.computing = Stream(self)
        self.streams = {self.stream}
        self.finished = {}  # by stream, the operations that the host has waited for

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def claim(self, tensor):
        storage = tensor.untyped_storage()
        graph = self.capturing
        weakref.finalize(storage, self.memory.allocate(storage.nbytes(), graph and graph.pool()))
        storage.block = Block(weakref.ref(storage), storage.nbytes(), graph and graph.token)
        return tensor

    def pin(self, tensor):
        self.pinned_bytes += tensor.nbytes
        return pinned(tensor)

    def wait(self, reason, until=None):
        if self.capturing:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")
        self.waits[reason] += 1
        merge(self.finished, self.stream.known if until is None else until)

    def transfer(self, host, direction, non_blocking):
        """`host` is the end of the copy that is off the GPU."""
        quick = non_blocking and is_pinned(host)
        self.moved[f"{direction}, {'pinned' if quick else 'pageable'}"] += host.nbytes
        if self.capturing or not quick:
            self.wait(f"a copy {direction}")
        else:
            self.stream.run([host.untyped_storage()])
            self.moved_beside_kernels += host.nbytes * (self.stream is not self.computing)

    def check_idle(self, given):
        if any(is_pinned(each) and not is_over(each.untyped_storage(), self.finished) for each in given):
            raise RuntimeError("The host uses pinned memory that the GPU may still be copying")

    def launch(self, name, work, arguments, options, results, size=None):
        if size is None:
            size = sum(each.nbytes for each in tensors(arguments, options, results))
        launch = Launch(name, _place(), size, self.capturing is not None)
        if self.capturing:
            self.capturing.append(launch, work, arguments, options, results)
        else:
            self.launches.append(launch)

    def _check_devices(self, operation, name, arguments, given):
        strangers = [each for each in given if not on_gpu(each) and each.dim()]
        if name in INDEXING and on_gpu(arguments[0]):
            for index in tensors(arguments[1]):
                if not on_gpu(index):
                    self.transfer(index, "to the GPU", False)
                elif index.dtype == torch.bool:
                    self.wait("a boolean mask")
            strangers = [each for each in tensors(arguments[2:]) if not on_gpu(each) and each.dim()]
        elif name.endswith("_like") or name.startswith("new_"):
            strangers = []
        writes_host = operation._schema.is_mutable and not all(map(on_gpu, tensors(arguments[0])))
        if strangers or writes_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({operation})")

    def _on_host(self, operation, arguments, options, given):
        if not operation.is_view:
            self.check_idle(given)
        if options.get("pin_memory"):
            return self.pin(operation(*arguments, **options | {"pin_memory": False}))
        return operation(*arguments, **options)

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = dict(options or {})
        name = operation.overloadpacket.__name__
        given = tensors(arguments, options)
        asked = getattr(options.get("device"), "type", None)
        if given or torch._C._current_graph_task_id() < 0:
            self.last_on_gpu = asked == "cuda" or any(map(on_gpu, given))
        # Otherwise autograd is making zeros for a missing gradient, and knows only the real device. They join the rest.
        if not self.last_on_gpu:
            return self._on_host(operation, arguments, options, given)
        if operation.namespace == "c10d":
            self.wait("a collective")
            return operation(*arguments, **options)
        if asked:
            options["device"] = torch.device("cpu")
        if (
            name == "copy_"
            and on_gpu(arguments[0]) != on_gpu(arguments[1])
            and (arguments[1].dim() or on_gpu(arguments[1]))
        ):
            target, source, non_blocking = (*arguments, False)[:3]
            self.transfer(*((source, "to the GPU") if on_gpu(target) else (target, "to the host")), non_blocking)
            self.stream.run([each.untyped_storage() for each in given if on_gpu(each)])
            return operation(*arguments, **options)

        self._check_devices(operation, name, arguments, given)
        if name == "copy_":  # Only copies share memory with the other streams.
            self.stream.run([each.untyped_storage() for each in given if on_gpu(each)])
        if name in WAITING or (operation is torch.ops.aten.repeat_interleave.Tensor and not options.get("output_size")):
            self.wait(name)
        if self.capturing and operation._schema.is_mutable:
            self.capturing.touch(given)
        if name in PRODUCTS and given[0].itemsize == 2:
            work = partial(_in_float32, operation)
        else:
            work = operation
        result = work(*arguments, **options)
        fresh = [self.claim(each) for each in tensors(result) if not on_gpu(each)]
        if "empty" in name:
            for each in fresh:
                spoil(each.untyped_storage())
        elif fresh or (operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags):
            self.launch(name, work, arguments, options, fresh)
        return result
