"""CUDA graphs. A replay repeats the recorded launches on the recorded addresses, and runs no Python of ours."""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_map_only

from tests.pretend.marks import block_of, spoil, tensors, unmasked


class Address:
    """What a graph keeps of a tensor, which does not keep it alive. A scalar on the host is baked in."""

    def __init__(self, tensor):
        self.block = block_of(tensor)
        self.dtype = tensor.dtype
        self.form = tensor.storage_offset(), tensor.shape, tensor.stride()
        if self.block:
            self.baked = None
        else:
            self.baked = tensor.detach().clone()

    def tensor(self, graph):
        if self.block is None:
            return self.baked
        storage = self.block.storage()
        temporaries = graph.pool().temporaries
        if storage is None and self.block not in temporaries:
            if self.block.graph not in graph.pool().tokens:
                raise RuntimeError("CUDA error: the graph reads GPU memory that has been freed")
            # One graph may allocate what the next is the first to write.
            spoil(temporaries.setdefault(self.block, torch.UntypedStorage(self.block.size)))
        if storage is None:
            storage = temporaries[self.block]
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.form)


class Pool:
    def __init__(self):
        self.temporaries = {}  # the memory of tensors that were freed during capture
        self.tokens = set()


class Graph:
    def __init__(self, gpu):
        self.gpu = gpu
        self.token = object()
        self.tape = []
        self.launches = []
        self._pool = None
        self._originals = {}
        self._own = set()
        self._continues = False

    def pool(self):
        return self._pool

    def touch(self, given):
        """Capture runs nothing on a real GPU. Here it does, so what it may change is put back afterwards."""
        with unmasked():
            for block in filter(None, map(block_of, given)):
                if block.graph is not self.token and block not in self._originals:
                    self._originals[block] = block.storage().clone()

    def append(self, launch, work, arguments, options, results):
        self.launches.append(launch)
        self._own |= {
            block for block in map(block_of, tensors(arguments, results)) if block and block.graph is self.token
        }
        births = {block.graph for block in map(block_of, tensors(arguments)) if block}
        self._continues |= bool(births & self._pool.tokens - {self.token})
        with unmasked():
            self.tape.append((work, tree_map_only(torch.Tensor, Address, (arguments, options, results))))

    def spoil(self):
        for block in self._own:
            storage = block.storage()
            if storage is not None:
                spoil(storage)

    @contextmanager
    def capturing(self, pool):
        gpu = self.gpu
        gpu.wait("capture")
        gpu.memory.empty_cache()
        if pool is not None and not gpu.memory.graphs[pool]:
            raise RuntimeError("CUDA error: the pool has no graph left")
        self._pool = pool or Pool()
        self._pool.tokens.add(self.token)
        gpu.memory.graphs[self._pool] += 1
        weakref.finalize(self, gpu.memory.graphs.subtract, [self._pool])
        gpu.graphs.add(self)
        gpu.capturing = self
        try:
            yield
        finally:
            gpu.capturing = None
            with unmasked():
                for block, original in self._originals.items():
                    storage = block.storage()
                    if storage is not None:
                        storage.copy_(original)
            self._originals.clear()

    def replay(self):
        self.gpu.replays += 1
        self.gpu.launches += self.launches
        # A graph may go on from the one before it in its pool. Any other may lie where those have their results.
        if not self._continues:
            self._pool.temporaries.clear()
            for other in self.gpu.graphs:
                if other.pool() is self._pool:
                    other.spoil()
        with unmasked():
            for work, addresses in self.tape:
                arguments, options, results = tree_map_only(Address, lambda address: address.tensor(self), addresses)
                for result, value in zip(results, tensors(work(*arguments, **options)), strict=False):
                    result.copy_(value)
